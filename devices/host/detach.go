package host

import (
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Detach runs this program again under another name, with no arguments and no
// terminal. Unlike what Start starts, it outlives rig, so it must end by
// itself. It gets files from descriptor 3 on. kill returns once it has gone.
func Detach(name string, files ...*os.File) (kill func(), err error) {
	KeepDescriptors() // It must not keep a pipe or a lock that rig's own caller passed down.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{name}, Dir: "/", ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	gone := make(chan struct{})
	go func() {
		_ = cmd.Wait() // only so that it leaves no zombie
		close(gone)
	}()
	return func() {
		_ = cmd.Process.Kill() // fails if it has ended already
		<-gone
	}, nil
}

// KeepDescriptors keeps what this process inherited from its children. Before Linux 5.11 it cannot.
func KeepDescriptors() { _ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

// Foreground runs a person's own program on rig's terminal, and returns its
// status as a shell does. Stop signals are passed on for it to act on, so that
// Ctrl-C in a debugger ends nothing. It dies with rig, but what it has put in
// the background stays.
func Foreground(args, env []string) (status int, err error) {
	path, err := LookPath(args[0], "")
	if err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{
		Path: path, Args: args, Env: append(os.Environ(), env...), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for caught := range signals {
			// The terminal has sent its Ctrl-C to the program already.
			if front, err := unix.IoctlGetInt(0, unix.TIOCGPGRP); caught != syscall.SIGINT || err != nil || front != unix.Getpgrp() {
				_ = cmd.Process.Signal(caught)
			}
		}
	}()
	_ = cmd.Wait() // the status is read below
	return shellStatus(cmd.ProcessState), nil
}

func shellStatus(state *os.ProcessState) int {
	if wait := state.Sys().(syscall.WaitStatus); wait.Signaled() {
		return 128 + int(wait.Signal())
	}
	return state.ExitCode()
}
