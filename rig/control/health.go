package control

import (
	"context"
	"errors"
	"time"

	"hilrig/rig"
)

// maxFlashFaults is how many flashes in a row may fail before a board leaves the
// pool: the first earns it a reset, and the second a power cycle.
const maxFlashFaults = 3

// health is what is known against a board.
type health struct {
	trouble     string // the latest fault of the rig's that it has not recovered from
	flashFaults int    // in a row
	retired     string // why it left the pool
	// silentAt is when its latest work ended, if that heard nothing for no known cause. It may be
	// the image's fault, so the board stays in the pool, but goes to the back of the queue.
	silentAt time.Time
}

func (b *board) updateHealth(change func(*health)) health {
	c := b.hold.controller
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.health[b.Name]
	change(&h)
	// An emulator is new for each hold, so it has nothing to recover from.
	if b.Emulator == nil {
		c.health[b.Name] = h
	}
	return h
}

// suspect notes a fault that may mean that the board has stopped answering.
func (b *board) suspect(err error) {
	fault, _ := errors.AsType[*rig.Fault](err)
	if fault.Reason == rig.Power || fault.Reason == rig.Flash || fault.Reason == rig.Console {
		b.updateHealth(func(h *health) {
			if h.trouble = fault.Detail; fault.Reason == rig.Flash {
				h.flashFaults++
			}
		})
	}
}

// trust notes a flash that worked.
func (b *board) trust() { b.updateHealth(func(h *health) { *h = health{} }) }

// noteSilence notes whether the hold that is ending heard nothing from the board.
func (b *board) noteSilence(silent bool) {
	b.updateHealth(func(h *health) {
		if h.silentAt = (time.Time{}); silent && h.trouble == "" {
			h.silentAt = time.Now()
		}
	})
}

// revive gives a board that had trouble in an earlier hold a reset, and then a
// power cycle, until it answers. If it stays dead, it leaves the pool.
func (b *board) revive(ctx context.Context) (alive bool, err error) {
	known := b.updateHealth(func(*health) {})
	if known.trouble == "" {
		return true, nil
	}
	b.turn.Lock()
	defer b.turn.Unlock()
	remedies := []struct {
		name  string
		apply func(context.Context) error
	}{{"a reset", b.tryReset}, {"a power cycle", b.tryCycle}}
	last := errors.New(known.trouble)
	// Only the next flash can show that a flasher works again, so each failure earns the next remedy.
	for _, remedy := range remedies[min(max(known.flashFaults, 1), maxFlashFaults)-1:] {
		_, last = b.hold.record("recover", b.Name, func(o *rig.Observation) error {
			o.Summary = "recover by " + remedy.name
			if err := remedy.apply(ctx); err != nil {
				return err
			}
			return b.answers(ctx)
		})
		if last == nil {
			b.updateHealth(func(h *health) { h.trouble, h.flashFaults = "", known.flashFaults })
			return true, nil
		}
		if ctx.Err() != nil {
			return false, blame(ctx, rig.NoBoard, last)
		}
	}
	b.updateHealth(func(h *health) { h.retired = last.Error() })
	_, _ = b.hold.record("recover", b.Name, func(o *rig.Observation) error {
		o.Summary = "left the pool: " + last.Error()
		return nil
	})
	return false, nil
}

// tryReset counts a board with no way to be reset as reset: it may have come back by itself.
func (b *board) tryReset(ctx context.Context) error {
	if b.Power != nil {
		if _, err := b.powerOn(ctx, false); err != nil {
			return err
		}
	}
	_, _, err := b.reset(ctx)
	if fault, known := errors.AsType[*rig.Fault](err); known && fault.Reason == rig.MissingPrerequisite {
		return nil
	}
	return err
}

func (b *board) tryCycle(ctx context.Context) error {
	if b.Power == nil {
		return b.tryReset(ctx)
	}
	_, _, err := b.cycle(ctx, b.OffTime)
	return err
}

// answers checks that the board's console is there.
func (b *board) answers(ctx context.Context) error {
	s, err := b.witness(ctx)
	if s == nil {
		return err
	}
	return b.fault(ctx, rig.Console, "", b.awaitConsole(ctx, s, 0))
}
