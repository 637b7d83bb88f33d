package control

import (
	"context"
	"fmt"
	"time"

	"hilrig/rig"
)

// Do performs one action. An error is a *rig.Fault, which the observation has
// too, unless it is a mistake in the action: then nothing was done or observed.
func (h *Hold) Do(ctx context.Context, a Action) (rig.Observation, error) {
	o, err := h.Perform(ctx, a)
	if gap := o.Values[unheard]; gap != "" && (o.Fault == nil || o.Fault.Reason == rig.Timeout) {
		o.Fault = rig.Faultf(rig.Console, "%s: %s, so the wait proves nothing: what the board printed then is lost", o.Device, gap)
		err = o.Fault
	}
	return h.report(o, err)
}

// Perform is Do for a caller that records the observation, and weighs console gaps, itself.
func (h *Hold) Perform(ctx context.Context, a Action) (rig.Observation, error) {
	name, keys, err := a.Chosen()
	if err != nil {
		return rig.Observation{}, err
	}
	if err := keys.Check(); err != nil {
		return rig.Observation{}, fmt.Errorf("%s: %w", name, err)
	}
	if _, passive := keys.(watcher); !passive {
		h.Cause()
	}
	return timed(name, "", func(o *rig.Observation) error { return keys.perform(ctx, h, o) })
}

// Cause says that something is being done now, which a later packets action looks back to.
func (h *Hold) Cause() { h.lastCause.Store(new(time.Now())) }

func onBoard[A any](ctx context.Context, h *Hold, name string, a A, o *rig.Observation, do func(*board, context.Context, A, *rig.Observation) error) error {
	b, err := h.board(name)
	if err != nil {
		return err
	}
	o.Device = b.Name
	return do(b, ctx, a, o)
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
