package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/firmware/flash"
	"hilrig/rig/bench"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// given is the keys of a device that a test has made.
type given[T any] struct {
	device   T
	identity string
}

func (given[T]) Check() error { return nil }

func (g given[T]) Identity() string { return g.identity }

func (g given[T]) Open(context.Context, bench.Site) (T, error) { return g.device, nil }

func deviceOf[T any](device T) *bench.Device[T] {
	return &bench.Device[T]{Driver: "played", Keys: given[T]{device: device}}
}

// played is a board behind a pseudo-terminal. It is its own power switch, and
// prints the path of its image at each boot.
type played struct {
	*bench.Board
	t    *testing.T
	path string

	mu         sync.Mutex
	far, near  *os.File
	on         bool
	image      string
	usb        bool // the console comes and goes with the power
	dead       bool // the console never comes
	welded     bool // the switch reports off, and the board stays on
	unreadable bool
	events     []string
}

func play(t *testing.T, name string) *played {
	p := &played{t: t, path: filepath.Join(t.TempDir(), "port"), on: true, image: "old"}
	p.Board = &bench.Board{
		Name: name, Platform: "played", Safe: "leave", OffTime: 20 * time.Millisecond, FlashTimeout: time.Minute,
		Locks: []string{t.Name() + name}, Lines: map[string]*bench.Line{},
		Console: &bench.Device[console.Dial]{Keys: &bench.SerialConsole{Serial: console.Serial{Path: p.path}}},
	}
	p.ConsoleOptions.Wait = time.Minute
	p.plug()
	t.Cleanup(func() { p.with(p.unplug) })
	return p
}

func (p *played) with(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *played) plug() {
	if p.far != nil || p.dead {
		return
	}
	far, near, err := pty.Open()
	if err == nil {
		_, err = term.MakeRaw(int(near.Fd()))
	}
	if err = errors.Join(err, os.Symlink(near.Name(), p.path)); err != nil {
		p.t.Error(err)
	}
	p.far, p.near = far, near
}

func (p *played) unplug() {
	if p.far != nil {
		os.Remove(p.path)
		p.far.Close()
		p.near.Close()
		p.far = nil
	}
}

func (p *played) print(text string) {
	if p.far != nil {
		_, _ = p.far.WriteString(text)
	}
}

func (p *played) boot() {
	p.plug()
	p.print("*** Booting " + p.image + "\ndone " + p.image + "\n")
}

func (p *played) withPower() *played {
	p.Power, p.Safe = deviceOf[devices.Switch](p), "off"
	return p
}

func (p *played) Set(_ context.Context, on bool) error {
	p.with(func() {
		switch p.events = append(p.events, "power "+onOff(on)); {
		case p.welded:
		case on && !p.on:
			p.boot()
		case !on && p.usb:
			p.unplug()
		}
		p.on = on
	})
	return nil
}

func (p *played) Get(context.Context) (on bool, err error) {
	p.with(func() { on = p.on })
	if p.unreadable {
		return false, devices.ErrUnreadable
	}
	return on, nil
}

func (*played) Close() error { return nil }

type playedLine struct {
	p      *played
	name   string
	active bool
	edges  chan time.Time
}

func (p *played) withLine(name string) *playedLine {
	line := &playedLine{p: p, name: name, edges: make(chan time.Time, 10)}
	p.Lines[name] = &bench.Line{Device: deviceOf[devices.Line](line), Pulse: time.Millisecond}
	return line
}

func (l *playedLine) Set(active bool) error {
	l.p.with(func() {
		l.active, l.p.events = active, append(l.p.events, l.name+" "+onOff(active))
		if l.name == bench.ResetLine && !active {
			l.p.boot()
		}
	})
	return nil
}

func (l *playedLine) Get() (active bool, _ error) {
	l.p.with(func() { active = l.active })
	return active, nil
}

func (l *playedLine) Edge(ctx context.Context) (bool, time.Time, error) {
	select {
	case at := <-l.edges:
		l.active = !l.active
		return l.active, at, nil
	case <-ctx.Done():
		return false, time.Time{}, ctx.Err()
	}
}

func (*playedLine) Close() error { return nil }

type flasherFunc func(r flash.Request) (flash.Outcome, error)

func (f flasherFunc) Flash(_ context.Context, r flash.Request) (flash.Outcome, error) { return f(r) }

// withFlasher restarts the old image, as a probe does when it attaches, then
// writes the new one and lets finish start it.
func (p *played) withFlasher(finish flasherFunc) *played {
	p.Flash = deviceOf[flash.Flasher](flasherFunc(func(r flash.Request) (flash.Outcome, error) {
		p.with(func() {
			p.print("*** Booting old\ndone old\n")
			p.image, p.events = r.Firmware.Path, append(p.events, "flash")
		})
		return finish(r)
	}))
	return p
}

func (p *played) history() (events []string) {
	p.with(func() { events, p.events = p.events, nil })
	return events
}

func controllerOf(boards ...*played) *Controller {
	b := &bench.Bench{}
	for _, p := range boards {
		b.Boards = append(b.Boards, p.Board)
	}
	return New(b)
}

func newImage() *firmware.Firmware { return &firmware.Firmware{Path: "new"} }
