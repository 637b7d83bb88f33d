package host

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	keeperName = "rig-keeper"
	// linger lets a child such as tee finish by itself before it counts as an orphan.
	linger       = 100 * time.Millisecond
	killPatience = 3 * time.Second
)

// Any binary that starts programs can be their keeper, test binaries too.
// During init this goroutine is held to the main thread, which Pdeathsig needs.
func init() {
	if len(os.Args) == 1 && os.Args[0] == keeperName {
		os.Exit(keep())
	}
}

// kept is the program that this keeper is running.
type kept struct {
	sync.Mutex
	pid     int // 0 once it has been reaped
	grace   time.Duration
	stopped bool
}

// keep is the keeper's side of the wire.
func keep() int {
	w, err := newWire(3)
	if err != nil || unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != nil {
		return 1
	}
	// A test that signals its parent, or a service manager that signals
	// everything, must not stop the clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	_ = os.WriteFile("/proc/self/comm", []byte("keeper"), 0) // only its name in ps

	type order struct {
		*launch
		fds     []int
		program *kept
	}
	orders := make(chan order)
	var temps tempDirs
	defer temps.remove()
	go func() {
		program := &kept{}
		for {
			var m message
			fds, err := w.receive(&m)
			switch {
			case err != nil:
				program.stop(syscall.SIGKILL)
				close(orders)
				return
			case m.Launch != nil:
				program = &kept{grace: m.Launch.Grace}
				program.Lock() // until it has started
				orders <- order{m.Launch, fds, program}
			case m.Temp != "":
				temps.add(m.Temp)
			case m.Dismiss:
				temps = nil
			default:
				program.stop(m.Stop)
			}
		}
	}()
	for o := range orders {
		began := time.Now()
		pid, err := spawn(o.launch, o.fds)
		o.program.pid = pid
		o.program.Unlock()
		started := &message{PID: pid}
		if errno, plain := err.(syscall.Errno); plain { //nolint:errorlint // a wrapped one needs its text
			started.Errno = errno
		} else if err != nil {
			started.Failure = err.Error()
		}
		// A failed send means that rig is gone, which the reader acts on.
		_ = w.send(started, nil)
		if err == nil {
			_ = w.send(o.program.wait(began), nil)
		}
	}
	return 0
}

func spawn(l *launch, fds []int) (pid int, err error) {
	attr := &syscall.ProcAttr{Dir: l.Dir, Env: l.Env, Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}}
	for _, fd := range fds {
		defer syscall.Close(fd)
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if len(l.CPUs) > 0 {
		var all, some unix.CPUSet
		for _, cpu := range l.CPUs {
			some.Set(cpu)
		}
		if err := errors.Join(unix.SchedGetaffinity(0, &all), unix.SchedSetaffinity(0, &some)); err != nil {
			return 0, fmt.Errorf("pin to CPUs %v: %w", l.CPUs, err)
		}
		defer unix.SchedSetaffinity(0, &all) //nolint:errcheck // it was allowed a moment ago
	}
	_, err = visitNetNS(l.NetNS, func() (err error) {
		pid, err = syscall.ForkExec(l.Path, l.Args, attr)
		return err
	})
	return pid, err
}

// stop signals the program's group. Those that left the group are found
// once the program is gone.
func (k *kept) stop(first syscall.Signal) {
	k.Lock()
	defer k.Unlock()
	if first == syscall.SIGKILL {
		k.grace = 0
	}
	if k.pid == 0 {
		return
	}
	k.stopped = true
	if group, _ := syscall.Getpgid(k.pid); group != k.pid {
		_ = syscall.Kill(k.pid, first)
	}
	_ = syscall.Kill(-k.pid, first)
	if first != syscall.SIGKILL {
		time.AfterFunc(k.grace, func() { k.stop(syscall.SIGKILL) })
	}
}

// wait reaps children until the program ends, and then ends the rest.
func (k *kept) wait(began time.Time) *message {
	var status syscall.WaitStatus
	for {
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == k.pid || errors.Is(err, syscall.ECHILD) {
			break
		}
	}
	k.Lock()
	k.pid = 0
	m := &message{Exit: Exit{Code: status.ExitStatus(), Stopped: k.stopped, Took: time.Since(began)}}
	grace := k.grace
	k.Unlock()
	if status.Signaled() {
		m.Exit.Signal = status.Signal()
	}
	if childless() || !m.Exit.Stopped && until(linger, childless) {
		return m
	}
	m.Exit.Orphans = signalDescendants(syscall.SIGTERM)
	var left []string
	killed := func() bool {
		left = signalDescendants(syscall.SIGKILL) // again each time: they may be forking
		return childless()
	}
	if !until(grace, childless) && !until(killPatience, killed) {
		m.Failure = "could not end " + strings.Join(left, ", ")
	}
	return m
}

// childless reaps what has died, and reports whether nothing is left.
func childless() bool {
	for {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WALL, nil); pid <= 0 {
			return errors.Is(err, syscall.ECHILD)
		}
	}
}

func signalDescendants(s syscall.Signal) (names []string) {
	for _, p := range descendants(os.Getpid()) {
		_ = syscall.Kill(p.PID, s) // one that refuses is still there afterwards
		names = append(names, fmt.Sprintf("%s (pid %d)", p.Comm, p.PID))
	}
	return names
}

// until reports whether the condition came true within the limit.
func until(limit time.Duration, condition func() bool) bool {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(limit); !condition(); <-tick.C {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
