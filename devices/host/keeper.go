package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// A keeper is a second rig process that runs one program at a time. It is a
// subreaper, so whatever that program starts stays below it, setsid or not,
// and nothing else is ever there. It sees rig die as the end of their socket.
// Keepers are reused, since starting one costs more than a trivial test does.
type keeper struct {
	*wire
	pid int
}

var idle struct {
	sync.Mutex
	keepers []*keeper
}

// launchKept starts a program under an idle keeper, or a new one.
func launchKept(l *launch, files []*os.File) (*keeper, int, error) {
	k, err := takeKeeper()
	if err != nil {
		return nil, 0, err
	}
	var started message
	if err = k.send(&message{Launch: l}, files); err == nil {
		_, err = k.receive(&started)
	}
	switch {
	case err != nil:
		k.release(false)
		return nil, 0, fmt.Errorf("its keeper process is gone: %w", err)
	case started.Errno != 0:
		k.release(true)
		return nil, 0, started.Errno
	case started.Failure != "":
		k.release(false)
		return nil, 0, errors.New(started.Failure)
	}
	return k, started.PID, nil
}

func takeKeeper() (*keeper, error) {
	idle.Lock()
	if n := len(idle.keepers); n > 0 {
		defer idle.Unlock()
		k := idle.keepers[n-1]
		idle.keepers = idle.keepers[:n-1]
		return k, nil
	}
	idle.Unlock()
	// A goroutine of its own never runs on a thread that is in another namespace.
	var k *keeper
	made := make(chan error)
	go func() {
		var err error
		k, err = newKeeper()
		made <- err
	}()
	err := <-made
	return k, err
}

func newKeeper() (*keeper, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "keeper")
	defer theirs.Close()
	w, err := newWire(fds[0])
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{keeperName}, Dir: "/", ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of the terminal's signals
	}
	if err := cmd.Start(); err != nil {
		w.conn.Close()
		return nil, fmt.Errorf("start its keeper process: %w", err)
	}
	k := &keeper{w, cmd.Process.Pid}
	_ = cmd.Process.Release() // release reaps it by its id
	return k, nil
}

// stop asks for the program's end, and gives up waiting for it at the deadline.
func (k *keeper) stop(first syscall.Signal, deadline time.Time) {
	// If either call fails the socket is broken, which outcome reports.
	_ = k.conn.SetReadDeadline(deadline)
	_ = k.send(&message{Stop: first}, nil)
}

// outcome waits until the program's tree is gone.
func (k *keeper) outcome(pid int) (Exit, error) {
	var m message
	_, err := k.receive(&m)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Exit{Code: -1, Stopped: true}, fmt.Errorf("process %d survived SIGKILL", pid)
	case err != nil:
		_ = syscall.Kill(-pid, syscall.SIGKILL) // the best that is left
		return Exit{Code: -1, Stopped: true}, fmt.Errorf("the keeper of process %d was killed, so its children may live on", pid)
	case m.Failure != "":
		return m.Exit, errors.New(m.Failure)
	}
	return m.Exit, nil
}

func (k *keeper) release(reusable bool) {
	if reusable && k.conn.SetReadDeadline(time.Time{}) == nil {
		idle.Lock()
		defer idle.Unlock()
		idle.keepers = append(idle.keepers, k)
		return
	}
	_ = k.send(&message{Dismiss: true}, nil) // one that cannot hear is dead
	k.conn.Close()
	go func() { _, _ = syscall.Wait4(k.pid, nil, 0, nil) }()
}
