package qemu

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices/host"
)

// patience is how long QEMU may take over one request, on a very busy machine.
const patience = 30 * time.Second

// emulator is one QEMU process, driven through its QMP monitor by one
// goroutine at a time.
type emulator struct {
	process *host.Process
	monitor *os.File
	console *terminal
	stderr  tail
	// answers holds the replies to requests, and the end of each reset that we asked for.
	answers chan message
	// live is true from the end of start-up until kill, when an ending is news.
	live   atomic.Bool
	exited atomic.Bool // from before Wiring.Died is told
	ended  chan struct{}
	why    error // set once ended is closed
}

type request struct {
	Execute   string       `json:"execute"`
	Arguments *memoryRange `json:"arguments,omitempty"`
}

type memoryRange struct {
	Start uint32 `json:"val"`
	Size  uint32 `json:"size"`
	File  string `json:"filename"`
}

type message struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Guest bool }
}

// start returns once QEMU takes requests, with the processor halted.
func start(ctx context.Context, args []string, console *terminal, wiring Wiring) (*emulator, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket for QEMU's monitor: %w", err)
	}
	e := &emulator{
		monitor: os.NewFile(uintptr(fds[0]), "monitor"), console: console,
		answers: make(chan message, 8), ended: make(chan struct{}),
	}
	files := []*os.File{os.NewFile(uintptr(fds[1]), "monitor"), console.uart}
	if wiring.Cable != nil {
		files = append(files, wiring.Cable)
	}
	e.process, err = host.Start(host.Command{Args: append([]string{Program}, args...), Stderr: &e.stderr, Files: files})
	files[0].Close()
	if err != nil {
		e.monitor.Close()
		return nil, err
	}
	// A lockup aborts QEMU. A limit of 1 byte stops a core dump, even into a
	// crash reporter's pipe. Failing to set it costs only that dump.
	_ = unix.Prlimit(e.process.PID, unix.RLIMIT_CORE, &unix.Rlimit{Cur: 1, Max: 1}, nil)
	go e.watch(wiring.Died)
	if err := e.call(ctx, "qmp_capabilities", nil); err != nil {
		e.kill()
		return nil, err
	}
	return e, nil
}

func (e *emulator) watch(died func(error)) {
	for messages := json.NewDecoder(e.monitor); ; {
		var m message
		if messages.Decode(&m) != nil {
			break
		}
		if m.Return != nil || m.Error != nil || m.Event == "RESET" && !m.Data.Guest {
			select {
			case e.answers <- m:
			default: // a debugger's resets, which nobody waits for
			}
		}
	}
	exit, err := e.process.Wait()
	e.why = errors.Join(explain(exit, e.stderr.String()), err)
	if e.exited.Store(true); e.live.Load() && died != nil {
		died(e.why)
	}
	close(e.ended)
}

// explain says why QEMU ended.
func explain(exit host.Exit, stderr string) error {
	if exit.Signal == syscall.SIGABRT && strings.Contains(stderr, "qemu: fatal: Lockup") {
		if r := regexp.MustCompile(`R14=(\w+) R15=(\w+)`).FindStringSubmatch(stderr); r != nil {
			return fmt.Errorf("%w at pc 0x%s, lr 0x%s", ErrLockup, r[2], r[1])
		}
		return ErrLockup
	}
	var said []string
	for line := range strings.Lines(stderr) {
		// QEMU prints these on healthy boards too.
		if !strings.Contains(line, "warning: ") && !strings.HasPrefix(line, "Timer with period zero") {
			said = append(said, strings.TrimSpace(line))
		}
	}
	if len(said) == 0 {
		return fmt.Errorf("QEMU ended with %s", exit)
	}
	return fmt.Errorf("QEMU ended with %s: %s", exit, strings.Join(said, "; "))
}

// broken is why QEMU has ended, unless it still runs or the firmware locked up.
func (e *emulator) broken() error {
	if !e.exited.Load() {
		return nil
	}
	if <-e.ended; errors.Is(e.why, ErrLockup) {
		return nil
	}
	return e.why
}

// call makes one request. One that was sent is always waited for, so that its
// reply cannot be taken for the next one's.
func (e *emulator) call(ctx context.Context, command string, arguments *memoryRange) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for len(e.answers) > 0 {
		<-e.answers
	}
	// If the write fails QEMU has ended, and the wait below says why.
	_ = json.NewEncoder(e.monitor).Encode(request{command, arguments})
	replied, settled := false, command != "system_reset"
	deadline := time.Now().Add(patience)
	for !replied || !settled {
		select {
		case m := <-e.answers:
			if m.Error != nil {
				return fmt.Errorf("QEMU refused %s: %s", command, m.Error.Desc)
			}
			replied, settled = replied || m.Return != nil, settled || m.Event != ""
		case <-e.ended:
			return e.why
		case now := <-time.After(time.Second):
			if now.After(deadline) {
				e.kill()
				return fmt.Errorf("QEMU did not answer %s within %s, and was ended", command, patience)
			}
			e.console.dropBacklog()
		}
	}
	return nil
}

// reset returns once a halted processor is at its reset vector.
func (e *emulator) reset(ctx context.Context) error { return e.call(ctx, "system_reset", nil) }

// resume runs the firmware. A lockup is for Wiring.Died to report, however soon it comes.
func (e *emulator) resume(ctx context.Context) error {
	if err := e.call(ctx, "cont", nil); !errors.Is(err, ErrLockup) {
		return err
	}
	return nil
}

func (e *emulator) kill() {
	e.live.Store(false)
	_, _ = e.process.Kill() // watch takes the outcome
	e.monitor.Close()
	<-e.ended
}

// tail keeps the end of what is written to it.
type tail struct{ bytes.Buffer }

func (t *tail) Write(p []byte) (int, error) {
	const keep = 4 << 10
	n, err := t.Buffer.Write(p)
	t.Next(max(0, t.Len()-keep))
	return n, err
}
