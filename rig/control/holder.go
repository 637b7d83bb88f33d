package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"hilrig/devices"
	"hilrig/devices/qemu"
	"hilrig/rig/bench"
)

// The holder is a process that keeps volatile devices open between commands:
// the kernel frees a GPIO line, and an emulator dies, with the process that
// opened it. It takes no locks, since its callers have them. It exits once it
// keeps nothing.
const holderName = "rig-holder"

// Any binary that can hold a board can be the holder, test binaries too.
func init() {
	if len(os.Args) == 1 && os.Args[0] == holderName {
		os.Exit(runHolder())
	}
}

// order is a request to the holder.
type order struct {
	// Op is open (which lasts until the caller hangs up), release, or a method of a kept device.
	Op  string
	Key string // which device
	On  bool

	// For open. Settings changes whenever the device's keys do.
	Socket, Bench, Board, Role, Settings string
	// OnlyKept asks for the device only if the holder has it already.
	OnlyKept bool
}

// receipt is the holder's reply.
type receipt struct {
	Open         bool
	Console, GDB string
	On           bool
	At           time.Time
	Released     []string

	Error string
	// Kind is 1 more than the index in errorKinds of what the error is, or 0.
	Kind int
}

func errorKinds() []error {
	return []error{devices.ErrPrerequisite, devices.ErrUnreadable, qemu.ErrLockup}
}

func (r receipt) with(err error) receipt {
	if err != nil {
		r.Error = err.Error()
		r.Kind = 1 + slices.IndexFunc(errorKinds(), func(kind error) bool { return errors.Is(err, kind) })
	}
	return r
}

type holder struct {
	listener net.Listener

	mu      sync.Mutex
	devices map[string]*heldDevice // nil once the holder is ending
	socket  string
}

// heldDevice is a line, a switch, or an emulator and its switch.
type heldDevice struct {
	order
	io.Closer
	line     devices.Line
	power    devices.Switch
	emulator bench.Emulator
	died     chan error

	users int
	set   bool // it has a state worth keeping
}

func runHolder() int {
	socket := os.NewFile(3, "socket")
	l, err := net.FileListener(socket)
	if err != nil {
		return 1
	}
	socket.Close()
	_ = os.WriteFile("/proc/self/comm", []byte(holderName), 0) // only its name in ps
	h := &holder{listener: l, devices: map[string]*heldDevice{}}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, func() { l.Close() })
	go h.watchSocket()
	serve(l, h.answer)
	for _, d := range h.devices {
		d.Close()
	}
	return 0
}

// watchSocket ends a holder that nobody can reach, since it would block its
// lines for good, and one whose starter died before the first order.
func (h *holder) watchSocket() {
	for range time.Tick(20 * time.Second) {
		h.change(func() {
			if _, err := os.Stat(h.socket); err != nil {
				h.listener.Close()
			}
		})
	}
}

// change alters the set of devices, and ends the holder if that leaves none.
func (h *holder) change(alter func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if alter(); len(h.devices) == 0 {
		h.listener.Close()
		h.devices = nil
	}
}

func (h *holder) answer(ctx context.Context, o order, reply func(receipt) error) {
	switch o.Op {
	case "open":
		h.lend(ctx, o, reply)
	case "release":
		h.change(func() { _ = reply(h.release(o)) })
	default:
		h.mu.Lock()
		d := h.devices[o.Key]
		if d != nil && o.Op == "set" {
			d.set = true
		}
		h.mu.Unlock()
		if d != nil {
			_ = reply(d.perform(ctx, o))
		}
	}
}

// lend opens a device, and keeps it at least until the caller hangs up.
func (h *holder) lend(ctx context.Context, o order, reply func(receipt) error) {
	var d *heldDevice
	h.change(func() {
		if h.devices == nil {
			return // too late: the caller starts another holder
		}
		var err error
		h.socket = o.Socket
		d, err = h.find(ctx, o)
		r := receipt{Open: d != nil}
		if d != nil {
			d.users++
		}
		if d != nil && d.emulator != nil {
			r.Console, r.GDB = d.emulator.ConsolePath(), d.emulator.GDBSocket()
		}
		_ = reply(r.with(err))
	})
	if d == nil {
		return
	}
	<-ctx.Done()
	h.change(func() {
		if d.users--; d.users == 0 && !d.set && h.devices[o.Key] == d {
			_ = h.drop(d) // nobody is left to tell
		}
	})
}

func (h *holder) find(ctx context.Context, o order) (*heldDevice, error) {
	d := h.devices[o.Key]
	if d != nil && d.Settings == o.Settings || d == nil && o.OnlyKept {
		return d, nil
	}
	if d != nil {
		if err := h.drop(d); err != nil {
			return nil, err
		}
	}
	d = &heldDevice{order: o, died: make(chan error, 1)}
	if err := d.open(ctx); err != nil {
		return nil, err
	}
	h.devices[o.Key] = d
	return d, nil
}

func (h *holder) drop(d *heldDevice) error {
	delete(h.devices, d.Key)
	return d.Close()
}

// release closes the devices of one board, or all if the order names none.
func (h *holder) release(o order) (r receipt) {
	var errs []error
	for _, d := range h.devices {
		if o.Board == "" || d.Board == o.Board && d.Bench == o.Bench {
			r.Released = append(r.Released, d.Board+": "+d.Role)
			errs = append(errs, h.drop(d))
		}
	}
	slices.Sort(r.Released)
	return r.with(errors.Join(errs...))
}

func (d *heldDevice) open(ctx context.Context) (err error) {
	b := &bench.Bench{}
	if d.Bench != "" {
		if b, err = bench.Load(d.Bench); err != nil {
			return err
		}
	}
	board, err := b.Board(d.Board)
	if err != nil {
		return err
	}
	site := bench.Site{Dir: b.Dir(), Board: board, Kept: true, Died: func(err error) {
		select {
		case d.died <- err:
		default:
		}
	}}
	name, isLine := strings.CutPrefix(d.Role, "line ")
	switch {
	case isLine && board.Lines[name] != nil:
		d.line, err = board.Lines[name].Open(ctx, site)
		d.Closer = d.line
	case d.Role == "power" && board.Power != nil:
		d.power, err = board.Power.Open(ctx, site)
		d.Closer = d.power
	case d.Role == "emulator" && board.Emulator != nil:
		d.emulator, err = board.Emulator.Open(ctx, site)
		d.Closer, d.power = d.emulator, d.emulator
	default:
		err = fmt.Errorf("%s has changed, and %s no longer has a %s", d.Bench, d.Board, d.Role)
	}
	return err
}

func (d *heldDevice) perform(ctx context.Context, o order) (r receipt) {
	var err error
	if d.line != nil {
		switch o.Op {
		case "set":
			err = d.line.Set(o.On)
		case "get":
			r.On, err = d.line.Get()
		case "edge":
			r.On, r.At, err = d.line.Edge(ctx)
		}
		return r.with(err)
	}
	switch o.Op {
	case "set":
		if err = d.power.Set(ctx, o.On); !o.On {
			d.forgetDeath()
		}
	case "get":
		r.On, err = d.power.Get(ctx)
	case "halt":
		err = d.emulator.Halt(ctx)
		d.forgetDeath()
	case "reset":
		err = d.emulator.Reset(ctx)
	case "watch":
		select {
		case err = <-d.died:
			d.died <- err // it stays true for the next to ask
		case <-ctx.Done():
		}
	}
	return r.with(err)
}

func (d *heldDevice) forgetDeath() {
	select {
	case <-d.died: //nolint:errcheck // dropping it is the point
	default:
	}
}
