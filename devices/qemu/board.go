// Package qemu is an emulated board that behaves as a real one does. It has a
// power switch, a reset line, a serial console and a debug port. It starts
// blank, and keeps its flash and one storage region while the power is off.
//
// Each power-on starts a new QEMU, so nothing else survives a power cycle.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"hilrig/devices"
	"hilrig/devices/host"
)

// Program is the emulator that a Board runs.
const Program = "qemu-system-arm"

// ErrLockup marks a crash of the firmware: the processor faulted while it
// handled a fault. The board stays powered, and can be reset or flashed.
var ErrLockup = errors.New("the processor locked up")

// Files in a board's private folder.
const (
	debugSocket = "gdb"  // what debuggers connect to
	stubSocket  = "stub" // QEMU's own end of it
	dumpFile    = "dump"
)

// Wiring is what a board is connected to. Each field is optional.
type Wiring struct {
	// Cable is a datagram socket with one Ethernet frame to a message. It stays the caller's.
	Cable *os.File
	// Died is told when a powered board stops by itself: with ErrLockup when
	// the firmware is at fault, and with any other error when QEMU is. It is
	// called before a later Set or Reset returns, and must not call the Board.
	Died func(error)
}

// Board is one emulated board. It is safe for concurrent use.
type Board struct {
	name    string
	config  Config
	machine machine
	wiring  Wiring
	dir     string
	console *terminal
	debug   net.Listener
	serving sync.WaitGroup

	mu      sync.Mutex
	running *emulator // nil while the power is off; it may have ended
	flash   []byte    // without the erased bytes at its end
	storage []byte
	flashed bool // a debugger has written since flash was last saved
}

// Find reports a missing emulator as a missing prerequisite.
func Find() error {
	if _, err := host.LookPath(Program, ""); err != nil {
		return devices.Missing(Program + " is not installed; on Debian or Ubuntu run: sudo apt-get install qemu-system-arm")
	}
	return nil
}

// Open makes a blank board, with the power off. Its errors and those of its
// methods leave the board's name for the caller to add.
func Open(name string, config Config, wiring Wiring) (*Board, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	if err := Find(); err != nil {
		return nil, err
	}
	b := &Board{name: name, config: config, wiring: wiring, flash: blankFlash()}
	b.machine, _ = config.machine()
	var err error
	if b.dir, err = host.TempDir("rig-qemu-"); err != nil {
		return nil, fmt.Errorf("make a folder for QEMU: %w", err)
	}
	if b.debug, err = net.Listen("unix", b.GDBSocket()); err != nil {
		os.RemoveAll(b.dir)
		return nil, fmt.Errorf("open the debug port: %w; set TMPDIR to a short path", err)
	}
	if b.console, err = openTerminal(); err != nil {
		b.debug.Close()
		os.RemoveAll(b.dir)
		return nil, fmt.Errorf("make the console: %w", err)
	}
	b.serving.Go(b.serveDebuggers)
	return b, nil
}

// ConsolePath is the board's serial port, until Close. A board whose console
// nobody reads stalls once the port's buffer is full.
func (b *Board) ConsolePath() string { return b.console.port.Name() }

// GDBSocket is the Unix socket of the board's debug port, until Close. It
// serves one debugger at a time, while the power is on. Connecting halts the
// board, and it stays halted until the debugger resumes it or Reset is called.
func (b *Board) GDBSocket() string { return b.path(debugSocket) }

// Flash is the range of addresses that keeps what a debugger writes.
func (b *Board) Flash() (start, size uint32) { return b.machine.flash.start, b.machine.flash.size }

func (b *Board) path(file string) string { return filepath.Join(b.dir, file) }

// Set boots what the board holds, or cuts its power between two instructions.
func (b *Board) Set(ctx context.Context, on bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !on {
		return b.cut(ctx)
	}
	if b.running != nil {
		return b.running.broken()
	}
	if err := b.launch(ctx); err != nil {
		return err
	}
	return b.running.resume(ctx)
}

// Get reports whether the power is on, or why QEMU has ended.
func (b *Board) Get(context.Context) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running == nil {
		return false, nil
	}
	err := b.running.broken()
	return err == nil, err
}

// Halt stops the processor until the next Reset. All that it printed has been
// written to the console by then.
func (b *Board) Halt(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.halt(ctx)
}

// Reset restarts the firmware. RAM keeps its contents, unless the processor had locked up.
func (b *Board) Reset(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.halt(ctx); err != nil {
		return err
	}
	if err := b.save(ctx); err != nil {
		return err
	}
	if err := b.running.reset(ctx); err != nil {
		return err
	}
	return b.running.resume(ctx)
}

// Close cuts the power and discards the board.
func (b *Board) Close() error {
	b.debug.Close()
	b.mu.Lock()
	if b.running != nil {
		b.running.kill()
		b.running = nil
	}
	b.mu.Unlock()
	b.serving.Wait()
	return errors.Join(b.console.close(), os.RemoveAll(b.dir))
}

// launch starts QEMU with what the board holds, halted at its reset vector.
func (b *Board) launch(ctx context.Context) error {
	b.console.dropInput()
	dropFrames(b.wiring.Cable)
	e, err := start(ctx, b.arguments(), b.console, b.wiring)
	if err != nil {
		return err
	}
	if err = b.restore(ctx); err == nil {
		err = e.reset(ctx)
	}
	if err != nil {
		e.kill()
		return err
	}
	e.live.Store(true)
	b.running, b.flashed = e, false
	return nil
}

// halt stops the processor. A lockup ends QEMU, so then it starts another.
func (b *Board) halt(ctx context.Context) error {
	if b.running == nil {
		return errors.New("the board's power is off")
	}
	err := b.running.call(ctx, "stop", nil)
	if errors.Is(err, ErrLockup) {
		b.running.kill()
		return b.launch(ctx)
	}
	return err
}

// cut always leaves the power off. An error means that the board lost what it
// should have kept.
func (b *Board) cut(ctx context.Context) error {
	e := b.running
	if e == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	err := e.call(ctx, "stop", nil)
	if err == nil {
		err = b.save(ctx)
	}
	e.kill()
	b.running = nil
	if errors.Is(err, ErrLockup) {
		return nil
	}
	return err
}
