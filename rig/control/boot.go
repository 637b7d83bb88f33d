package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/firmware/flash"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// Boot is firmware that has just been started.
type Boot struct {
	// Verified is how the flasher knows that the board holds the image, if it does.
	Verified flash.Proof
	// Notes belong in the report.
	Notes []string
	// Console gives all that the board has printed since this flash and reset,
	// and nothing from before. The caller closes it.
	Console *Console
}

// Boot powers a board, flashes it and starts the firmware. The flasher's
// output goes to log. An error is a *rig.Fault.
func (h *Hold) Boot(ctx context.Context, role string, f *firmware.Firmware, log io.Writer) (*Boot, error) {
	b, err := h.board(role)
	if err != nil {
		return nil, blame(ctx, rig.NoBoard, err)
	}
	s, err := b.console(ctx)
	if err != nil {
		return nil, err
	}
	var done flashed
	if _, err := h.record("flash", b.Name, func(o *rig.Observation) (err error) {
		done, err = b.flash(ctx, f, log, o)
		return err
	}); err != nil {
		return nil, err
	}
	b.awaited.Store(true)
	return &Boot{done.verified, done.notes, &Console{board: b, reader: s.From(done.start)}}, nil
}

// Flash writes firmware to a board, and starts it.
type Flash struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// Firmware is the path of an image or a build folder, on the controller's machine.
	Firmware string `json:"firmware" yaml:"firmware" is:"path"`
	// Address places an image that holds none.
	Address *uint64 `json:"address,omitempty" yaml:"address"`
}

func (Flash) ShortKey() string { return "firmware" }

func (f Flash) Check() error {
	if f.Firmware == "" {
		return errors.New("firmware is missing")
	}
	return nil
}

func (f Flash) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, f.Board, &f, o, (*board).doFlash)
}

func (b *board) doFlash(ctx context.Context, a *Flash, o *rig.Observation) error {
	o.Summary = "flash " + a.Firmware
	var f *firmware.Firmware
	var err error
	if load := b.hold.request.Load; load != nil {
		f, err = load(ctx, a.Firmware)
	} else {
		f, err = zephyr.Load(a.Firmware, zephyr.Options{Address: a.Address})
	}
	if err != nil {
		return err
	}
	_, err = b.flash(ctx, f, b.hold.request.Log, o)
	return err
}

// flashed is what a flash that succeeded leaves.
type flashed struct {
	verified flash.Proof
	start    console.Position // of the new firmware's output
	notes    []string
}

func (b *board) openFlasher(ctx context.Context) (flash.Flasher, error) {
	if b.Flash == nil {
		return nil, b.lacks("flasher", "a flash key")
	}
	flasher, err := opened(ctx, b, &b.flasher, b.Flash.Open)
	return flasher, b.fault(ctx, rig.Flash, "flash: ", err)
}

func (b *board) flash(ctx context.Context, f *firmware.Firmware, log io.Writer, o *rig.Observation) (done flashed, err error) {
	b.turn.Lock()
	defer b.turn.Unlock()
	o.Summary = "flash " + f.Path
	if err := f.Fits(b.Platform); err != nil {
		return done, rig.Faultf(rig.WrongFirmware, "%s: %v", b.Name, err)
	}
	flasher, err := b.openFlasher(ctx)
	if err != nil {
		return done, err
	}
	s, err := b.witness(ctx)
	if err != nil {
		return done, err
	}
	if err := b.beforeFlash(ctx, log); err != nil {
		return done, err
	}
	if b.Power != nil {
		if _, err := b.powerOn(ctx, false); err != nil {
			return done, err
		}
	}
	if s != nil {
		done.start = s.Now()
	}
	request := flash.Request{Firmware: f, Log: cmp.Or(log, io.Discard), Progress: b.hold.request.Progress, Starting: func() {
		if s != nil {
			done.start = b.mark(s)
			s.Resume()
		}
	}}
	request.CanRestart = b.Power != nil || b.Lines[bench.ResetLine] != nil
	var outcome flash.Outcome
	limited, cancel := context.WithTimeout(ctx, b.FlashTimeout)
	defer cancel()
	err = b.withConsoleLent(s, flasher, func() (err error) {
		outcome, err = flasher.Flash(limited, request)
		return err
	})
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("out of time: %w", err)
	}
	if _, unfit := errors.AsType[flash.Unfit](err); unfit {
		return done, rig.Faultf(rig.Flash, "%s: flash: %v", b.Name, err)
	} else if err != nil {
		return done, b.fault(ctx, rig.Flash, "flash: ", err)
	}
	if err := b.afterFlash(ctx, outcome, &done, log); err != nil {
		return done, err
	}
	b.trust()
	done.verified = outcome.Verified
	o.Values = map[string]string{"verified": cmp.Or(string(outcome.Verified), "no")}
	if outcome.Verified == flash.Unverified {
		o.Summary += ", not verified"
	} else {
		o.Summary += ", verified by " + string(outcome.Verified)
	}
	if outcome.Note != "" {
		o.Summary += "; " + outcome.Note
		done.notes = []string{outcome.Note}
	}
	return done, b.start(ctx, s, outcome, &done)
}

// start runs new firmware if the flasher has not, and settles where its output begins.
func (b *board) start(ctx context.Context, s *console.Stream, outcome flash.Outcome, done *flashed) (err error) {
	// QEMU's reset leaves the last firmware's UART interrupts on, and the next
	// hangs on early input. So only a first boot makes do with one.
	resets := b.Lines[bench.ResetLine] != nil || b.emulator != nil && !b.booted
	b.booted = true
	switch {
	case outcome.Halted && b.Power != nil && !resets:
		_, done.start, err = b.cycle(ctx, b.OffTime)
	case outcome.Halted:
		_, done.start, err = b.reset(ctx)
	case outcome.Unfenced && s != nil:
		var how string
		done.start, how = findBoot(ctx, s, done.start)
		s.Restart(done.start)
		done.notes = append(done.notes, "the board has no reset line or power switch, so its output counts from "+how)
	}
	return err
}

// withConsoleLent does a flasher's work. It lets go of the console meanwhile if
// the flasher needs that port.
func (b *board) withConsoleLent(s *console.Stream, flasher flash.Flasher, work func() error) error {
	return b.excused(s, func() error {
		if user, says := flasher.(interface{ UsesConsole() bool }); says && user.UsesConsole() && s != nil {
			s.Suspend()
			defer s.Resume()
		}
		return work()
	})
}

// Locate says where a board's processor is, as after a hang. It returns false
// for a board whose flasher cannot tell.
func (h *Hold) Locate(ctx context.Context, role string) (at firmware.Registers, known bool, err error) {
	b, err := h.board(role)
	if err != nil || b.Flash == nil {
		return at, false, err
	}
	b.turn.Lock()
	defer b.turn.Unlock()
	flasher, err := b.openFlasher(ctx)
	locator, can := flasher.(flash.Locator)
	if !can {
		return at, false, err
	}
	if at, err = locator.Locate(ctx); err != nil {
		return at, false, fmt.Errorf("%s: read the processor: %w", b.Name, err)
	}
	return at, true, nil
}
