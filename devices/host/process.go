// Package host drives the machine that rig runs on: processes, namespaces,
// locks, ports and CPUs. It is the one place that starts programs.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// DefaultGrace is how long a process has between SIGTERM and SIGKILL.
const DefaultGrace = time.Second

// Command says what to start. No shell is involved.
type Command struct {
	// Args[0] is looked up in PATH unless it has a slash; then it is relative to Dir.
	Args []string
	Dir  string
	// Env holds KEY=VALUE pairs to lay over rig's own environment.
	Env []string
	// A nil stream is /dev/null. An *os.File is handed over as it is; any other
	// writer is fed from a pipe. One writer given twice shares one pipe.
	Stdin          *os.File
	Stdout, Stderr io.Writer
	// Files become descriptors 3 and up. The caller still closes its own.
	Files []*os.File
	NetNS string        // a network namespace to run in, as for InNetNS
	CPUs  []int         // the CPUs it may use; none means all
	Grace time.Duration // 0 means DefaultGrace
}

// Exit is how a program ended.
type Exit struct {
	Code   int            // its exit status, or -1 after a signal
	Signal syscall.Signal // or 0
	// Stopped is true if it was still running when Stop was called.
	Stopped bool
	Took    time.Duration
	// Orphans names the processes that outlived it, and were ended.
	Orphans []string
}

// OK reports whether it exited 0 by itself.
func (e Exit) OK() bool { return e.Code == 0 && !e.Stopped }

func (e Exit) String() string {
	if e.Signal != 0 {
		return fmt.Sprintf("signal %d (%s)", int(e.Signal), e.Signal)
	}
	return fmt.Sprintf("exit status %d", e.Code)
}

// Process is a program together with everything that it starts. All of that
// ends when the program does, and when rig does, even by SIGKILL.
type Process struct {
	PID int

	grace  time.Duration
	copies sync.WaitGroup
	pipes  []*os.File
	done   chan struct{}
	exit   Exit
	err    error

	mu     sync.Mutex
	keeper *keeper // nil once the tree is gone
}

// Start starts a program. One that is not in PATH is a devices.ErrPrerequisite.
func Start(c Command) (*Process, error) {
	launch, err := resolve(c)
	if err != nil {
		return nil, err
	}
	p := &Process{grace: launch.Grace, done: make(chan struct{})}
	files, closeOurs, err := p.connect(c)
	if err == nil {
		p.keeper, p.PID, err = launchKept(launch, files)
	}
	closeOurs()
	if err != nil {
		p.copies.Wait()
		return nil, fmt.Errorf("start %s: %w", c.Args[0], explainRefusal(launch, err))
	}
	go p.await(p.keeper)
	return p, nil
}

// Run runs a program to its end, or stops it when ctx ends. A status other
// than 0 is no error: look at the Exit.
func Run(ctx context.Context, c Command) (Exit, error) {
	p, err := Start(c)
	if err != nil {
		return Exit{}, err
	}
	select {
	case <-p.Done():
		return p.Wait()
	case <-ctx.Done():
		return p.Stop()
	}
}

// Done is closed once the whole tree is gone and its output has been written.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for Done. An error means that some process could not be ended.
func (p *Process) Wait() (Exit, error) {
	<-p.done
	return p.exit, p.err
}

// Stop sends SIGTERM, and SIGKILL after the grace period, then waits.
func (p *Process) Stop() (Exit, error) { return p.end(syscall.SIGTERM) }

// Kill is Stop with no warning.
func (p *Process) Kill() (Exit, error) { return p.end(syscall.SIGKILL) }

func (p *Process) end(first syscall.Signal) (Exit, error) {
	p.mu.Lock()
	if p.keeper != nil {
		p.keeper.stop(first, time.Now().Add(2*p.grace+2*killPatience))
	}
	p.mu.Unlock()
	return p.Wait()
}

func (p *Process) await(k *keeper) {
	p.exit, p.err = k.outcome(p.PID)
	p.mu.Lock()
	p.keeper = nil
	p.mu.Unlock()
	k.release(p.err == nil)
	// The pipes end with the tree, unless one was passed to an outsider.
	for _, pipe := range p.pipes {
		_ = pipe.SetReadDeadline(time.Now().Add(killPatience)) // fails once it is closed
	}
	p.copies.Wait()
	close(p.done)
}

// LookPath finds a program as Start does, and returns its absolute path.
func LookPath(name, dir string) (string, error) {
	if strings.Contains(name, "/") {
		if !filepath.IsAbs(name) {
			name = filepath.Join(dir, name)
		}
		return filepath.Abs(name)
	}
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) {
		return "", notInPath(name, dir)
	}
	return path, err
}

// CanRun reports whether LookPath gives a program that this user may run.
func CanRun(name, dir string) error {
	path, err := LookPath(name, dir)
	if err == nil {
		_, err = exec.LookPath(path)
	}
	return err
}

func resolve(c Command) (*launch, error) {
	if len(c.Args) == 0 || c.Args[0] == "" {
		return nil, errors.New("start: the command is empty")
	}
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return nil, err
	}
	path, err := LookPath(c.Args[0], dir)
	if err != nil {
		return nil, err
	}
	env := os.Environ()
	for _, pair := range append([]string{"PWD=" + dir}, c.Env...) {
		key, _, _ := strings.Cut(pair, "=")
		key += "="
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, key) }), pair)
	}
	return &launch{Path: path, Args: c.Args, Dir: dir, Env: env, NetNS: c.NetNS, CPUs: c.CPUs, Grace: cmp.Or(c.Grace, DefaultGrace)}, nil
}

var devNull = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_RDWR, 0) })

// connect returns the child's descriptors, and a function that closes rig's
// copies of the pipe ends among them.
func (p *Process) connect(c Command) (files []*os.File, closeOurs func(), err error) {
	var ours []*os.File
	closeOurs = func() {
		for _, f := range ours {
			f.Close()
		}
	}
	null, err := devNull()
	if err != nil {
		return nil, closeOurs, err
	}
	files = []*os.File{cmp.Or(c.Stdin, null)}
	for i, w := range []io.Writer{c.Stdout, c.Stderr} {
		f, isFile := w.(*os.File)
		switch {
		case w == nil:
			f = null
		case i == 1 && w == c.Stdout:
			f = files[1]
		case !isFile:
			if f, err = p.feed(w); err != nil {
				return nil, closeOurs, err
			}
			ours = append(ours, f)
		}
		files = append(files, f)
	}
	return append(files, c.Files...), closeOurs, nil
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// feed copies a new pipe into w, and returns the pipe's write end. It drains
// the pipe even when w fails, so that the program never blocks on it.
func (p *Process) feed(w io.Writer) (*os.File, error) {
	var fds [2]int
	if err := syscall.Pipe2(fds[:], syscall.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	_ = syscall.SetNonblock(fds[0], true) // cannot fail on a new pipe
	r := os.NewFile(uintptr(fds[0]), "pipe")
	p.pipes = append(p.pipes, r)
	p.copies.Go(func() {
		buffer := buffers.Get().(*[64 << 10]byte)
		defer buffers.Put(buffer)
		defer r.Close()
		for {
			n, err := r.Read(buffer[:])
			if err != nil {
				return
			}
			if _, err := w.Write(buffer[:n]); err != nil {
				w = io.Discard
			}
		}
	})
	return os.NewFile(uintptr(fds[1]), "pipe"), nil
}
