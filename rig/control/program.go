package control

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// Program is a program of this machine that a hold treats as a board. Its
// streams are the console, power on starts it, and power off kills it.
type Program struct {
	board    *board
	terminal *os.File // its end of the console

	mu      sync.Mutex
	command host.Command
	process *host.Process // nil while it is off
}

// Adopt adds a program to the hold, switched off, under a role and a name. No
// action may be in progress.
func (h *Hold) Adopt(ctx context.Context, role, name string, options console.Options) (*Program, error) {
	ours, theirs, err := console.OpenPTY()
	if err != nil {
		return nil, rig.Faultf(rig.Prepare, "%s: make its console: %v", name, err)
	}
	p := &Program{terminal: theirs}
	described := &bench.Board{Name: name, Safe: "leave", ConsoleOptions: bench.ConsoleOptions{Options: options}}
	described.ConsoleOptions.Wait = console.DefaultWait
	described.Power = &bench.Device[devices.Switch]{Keys: ready[devices.Switch]{p}}
	described.Console = &bench.Device[console.Dial]{Keys: ready[console.Dial]{func(context.Context) (console.Conn, error) { return ours, nil }}}
	p.board = &board{Board: described, hold: h, power: p, adopted: true}
	h.roles, h.boards = append(h.roles, role), append(h.boards, p.board)
	_, err = p.board.console(ctx)
	return p, err
}

// ready is the keys of a device that is open already.
type ready[T any] struct{ device T }

func (ready[T]) Check() error                                  { return nil }
func (ready[T]) Identity() string                              { return "" }
func (r ready[T]) Open(context.Context, bench.Site) (T, error) { return r.device, nil }

// Use says what to start from now on.
func (p *Program) Use(command host.Command) {
	p.mu.Lock()
	defer p.mu.Unlock()
	command.Stdin, command.Stdout, command.Stderr = p.terminal, p.terminal, p.terminal
	p.command = command
}

// Get is true from the start until the program is switched off, even if it has ended by itself.
func (p *Program) Get(context.Context) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process != nil, nil
}

func (p *Program) Set(_ context.Context, on bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch process := p.process; {
	case on == (process != nil):
	case !on:
		p.process = nil
		_, err = process.Kill()
	case len(p.command.Args) == 0:
		return rig.Faultf(rig.Prepare, "%s: no step has given its command yet", p.board.Name)
	default:
		// A write that its last life never read could mend what the kill had lost.
		_ = unix.IoctlSetInt(int(p.terminal.Fd()), unix.TCFLSH, unix.TCIFLUSH) // cannot fail on an open terminal
		if p.process, err = host.Start(p.command); err != nil {
			return blame(context.Background(), rig.Launch, err)
		}
		go p.mourn(p.process)
	}
	return err
}

// mourn tells the console's readers if the program ends by itself.
func (p *Program) mourn(process *host.Process) {
	exit, _ := process.Wait() // Set and Close report a process that cannot be ended
	p.mu.Lock()
	defer p.mu.Unlock()
	reason := rig.Incomplete
	switch {
	case p.process != process:
		return
	case exit.Signal != 0:
		reason = rig.Crash
	case exit.Code != 0:
		reason = rig.ExitStatus
	}
	p.board.stream.Load().Fail(rig.Faultf(reason, "%s ended with %v", p.board.Name, exit))
}

// Close gives the program its chance to end cleanly.
func (p *Program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.terminal.Close()
	if process := p.process; process != nil {
		p.process = nil
		if _, err := process.Stop(); err != nil {
			return fmt.Errorf("end the program: %w", err)
		}
	}
	return nil
}
