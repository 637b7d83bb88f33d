package control

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/qemu"
	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// board is a held board. Each of its devices is opened when it is first needed.
type board struct {
	*bench.Board
	hold    *Hold
	adopted bool // it is a Program
	// stream is nil until the console is opened.
	stream  atomic.Pointer[console.Stream]
	watched atomic.Bool // it has had a reader
	awaited atomic.Bool // work has counted on it to print
	// restarted is when this hold last let it boot.
	restarted atomic.Pointer[time.Time]

	// turn is held through a power change, a reset or a flash.
	turn     sync.Mutex
	off      *offState // while this hold has the power off
	prepared bool      // a flash has begun, so the post script is due
	booted   bool      // this hold has started firmware

	metered  sync.Mutex
	metering *metering // nil while nobody reads the meter

	opening  sync.Mutex
	closed   bool
	emulator bench.Emulator
	power    devices.Switch
	flasher  flash.Flasher
	lines    map[string]devices.Line
}

// fault names the board and the operation in an error, and gives it a side.
func (b *board) fault(ctx context.Context, reason rig.Reason, operation string, err error) error {
	if _, known := errors.AsType[*rig.Fault](err); known || err == nil {
		return err
	}
	err = blame(ctx, reason, fmt.Errorf("%s: %s%w", b.Name, operation, err))
	b.suspect(err)
	return err
}

func (b *board) lacks(what, key string) error {
	return rig.Faultf(rig.MissingPrerequisite, "%s has no %s; give it %s in the bench file", b.Name, what, key)
}

// site returns what a driver needs, and starts the board's emulator if it has one.
// The caller holds b.opening.
func (b *board) site(ctx context.Context) (bench.Site, error) {
	site := bench.Site{Dir: b.hold.controller.bench.Dir(), Board: b.Board}
	if b.closed {
		return site, errors.New("the board has been released")
	}
	if b.Lines[bench.ResetLine] != nil {
		site.ResetLine = resetLine{b}
	}
	if b.Emulator != nil && b.emulator == nil {
		site.Died = b.died
		emulator, err := b.openEmulator(ctx, site)
		if err != nil {
			return site, b.fault(ctx, rig.Power, "start the emulator: ", err)
		}
		b.emulator = emulator
	}
	site.Emulator = b.emulator
	return site, nil
}

func (b *board) openEmulator(ctx context.Context, site bench.Site) (_ bench.Emulator, err error) {
	if byHand := b.hold.request.ByHand; byHand || !b.OnDemand && !b.hasCable() {
		if k, err := b.keep(ctx, "emulator", b.Emulator.Keys, !byHand); err != nil {
			return nil, err
		} else if k != nil {
			return newKeptEmulator(k, site.Died), nil
		}
	}
	if site.Cable, err = b.cable(ctx); err != nil {
		return nil, err
	}
	return b.Emulator.Open(ctx, site)
}

// died passes an emulator's end to whoever reads its console.
func (b *board) died(err error) {
	reason := rig.Console
	if errors.Is(err, qemu.ErrLockup) {
		reason = rig.Crash
	}
	if s := b.stream.Load(); s != nil {
		s.Fail(rig.Faultf(reason, "%s: %v", b.Name, err))
	}
}

// opened returns the device in a slot, and first opens it if the slot is empty.
func opened[T comparable](ctx context.Context, b *board, slot *T, open func(context.Context, bench.Site) (T, error)) (T, error) {
	b.opening.Lock()
	defer b.opening.Unlock()
	var none T
	if *slot != none && !b.closed {
		return *slot, nil
	}
	site, err := b.site(ctx)
	if err != nil {
		return none, err
	}
	device, err := open(ctx, site)
	if err != nil {
		return none, err
	}
	*slot = device
	return device, nil
}

// close makes the board safe, and closes its devices.
func (b *board) close(ctx context.Context) error {
	b.turn.Lock()
	defer b.turn.Unlock()
	errs := []error{b.makeSafe(ctx)}
	b.opening.Lock()
	defer b.opening.Unlock()
	b.closed = true
	if s := b.stream.Load(); s != nil {
		s.Close()
		if silent := s.Silent(); !silent || b.awaited.Load() {
			b.noteSilence(silent)
		}
	}
	note := func(what string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: close %s: %w", b.Name, what, err))
		}
	}
	for name, line := range b.lines {
		note("line "+name, line.Close())
	}
	if b.power != nil {
		note("the power switch", b.power.Close())
	}
	if b.emulator != nil {
		note("the emulator", b.emulator.Close())
	}
	return errors.Join(errs...)
}
