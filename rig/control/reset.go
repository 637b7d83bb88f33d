package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// strapTime is how long a boot-mode line stays active after the reset, for the chip to sample it.
const strapTime = 100 * time.Millisecond

// Reset restarts a board.
type Reset struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// Mode names a line, such as boot, that is held active through the reset.
	Mode string `json:"mode,omitempty" yaml:"mode"`
}

func (Reset) ShortKey() string { return "board" }

func (Reset) Check() error { return nil }

func (r Reset) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, r.Board, &r, o, (*board).doReset)
}

func (b *board) doReset(ctx context.Context, a *Reset, o *rig.Observation) (err error) {
	b.turn.Lock()
	defer b.turn.Unlock()
	o.Summary = "reset"
	if b.Power != nil {
		if state, err := b.powerState(ctx); err != nil {
			return err
		} else if state == "off" || b.off != nil {
			return rig.Faultf(rig.Power, "%s: reset: the power is off; switch it on first", b.Name)
		}
	}
	if a.Mode != "" {
		o.Summary += " with " + a.Mode + " held"
		if err := b.setLine(ctx, a.Mode, true); err != nil {
			return err
		}
		defer func() {
			console.Pause(ctx, strapTime)
			err = cmp.Or(err, b.setLine(context.WithoutCancel(ctx), a.Mode, false))
		}()
	}
	by, _, err := b.reset(ctx)
	if err == nil {
		o.Summary, o.Values = o.Summary+" by "+by, map[string]string{"by": by}
	}
	return err
}

// reset restarts the board in the best way that it has. It returns which, and
// where the new boot's output starts.
func (b *board) reset(ctx context.Context) (by string, start console.Position, err error) {
	s, err := b.witness(ctx)
	if err != nil {
		return "", start, err
	}
	mark := func() { start = b.mark(s) }
	if b.Lines[bench.ResetLine] != nil {
		err = b.excused(s, func() error { return b.pulse(ctx, bench.ResetLine, 0, mark) })
		return "its line", start, err
	}
	if b.emulator != nil {
		if err = b.emulator.Halt(ctx); err == nil {
			mark()
			err = b.emulator.Reset(ctx)
		}
		return "the emulator", start, b.fault(ctx, rig.Power, "reset: ", err)
	}
	if b.Flash != nil {
		flasher, err := b.openFlasher(ctx)
		if err != nil {
			return "", start, err
		}
		if probe, can := flasher.(devices.Resetter); can {
			mark()
			err = b.withConsoleLent(s, flasher, func() error { return probe.Reset(ctx) })
			if err == nil {
				start = latestBoot(ctx, s, start) // the old boot printed on while the tool started
			}
			return "its flasher", start, b.fault(ctx, rig.Power, "reset: ", err)
		}
	}
	if b.Power == nil {
		return "", start, b.lacks("way to be reset", "a reset line, a power switch or a debug probe")
	}
	_, start, err = b.cycle(ctx, b.OffTime)
	return "a power cycle", start, err
}

// mark says that the board is stopped, and that what it prints next is a new boot's.
func (b *board) mark(s *console.Stream) console.Position {
	if s == nil {
		return console.Position{}
	}
	at := s.Now()
	defer func() { b.restarted.Store(new(time.Now())) }()
	b.hold.Cause()
	if restarting := b.hold.request.Restarting; restarting != nil {
		restarting(b.Name)
	}
	s.Restart(at)
	if b.unattended() {
		s.Suspend()
	}
	return at
}

// unattended is true when the next command, not this one, should read what the
// board prints. An emulator's console keeps that until it is read.
func (b *board) unattended() bool {
	return b.hold.request.ByHand && b.Emulator != nil && !b.watched.Load()
}

// excused does some work during which the console may go away.
func (b *board) excused(s *console.Stream, work func() error) error {
	if s != nil {
		s.Excuse(true)
		defer s.Excuse(false)
	}
	return work()
}

// resetLine is a board's reset line, for a flasher that has to press it.
type resetLine struct{ b *board }

func (r resetLine) Reset(ctx context.Context) error {
	// Flattened, so that the flasher's own account of the failure is kept around it.
	if err := r.b.pulse(ctx, bench.ResetLine, 0, func() {}); err != nil {
		return errors.New(err.Error())
	}
	return nil
}
