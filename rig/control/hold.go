package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// releaseLimit bounds the work of making one board safe.
const releaseLimit = 30 * time.Second

// Hold is the sole use of some boards, NICs and radios, until Release. It is
// safe for concurrent use.
type Hold struct {
	controller *Controller
	request    Request
	locks      locks
	roles      []string // sorted, and then those of adopted programs
	boards     []*board // one for each role
	// dismissGuard is nil for a hold that has no guard.
	dismissGuard func()

	observing sync.Mutex
	release   sync.Once
	listeners sync.Map // of a device's name to its *listener
	radios    sync.Map // of a name to its *heldRadio
	lastCause atomic.Pointer[time.Time]

	mu       sync.Mutex
	nics     map[string]*heldNIC
	cleanups []func() error // run last to first, before the boards are made safe
}

func (h *Hold) add(role string, b *bench.Board) {
	if b.OnDemand && len(h.roles) > 1 && role != b.Name && role != b.Platform {
		b.Name += "-" + role
	}
	h.boards = append(h.boards, &board{Board: b, hold: h, lines: map[string]devices.Line{}})
}

// open makes the hold ready. With no error, false means that a board was found dead.
func (h *Hold) open(ctx context.Context) (usable bool, err error) {
	if h.Cause(); h.request.ByHand {
		return true, nil
	}
	if err := h.guard(); err != nil {
		return false, err
	}
	for _, name := range h.request.Devices {
		if h.controller.bench.NICs[name] != nil {
			// One that lacks a prerequisite blocks only what uses it.
			_, err := h.nic(ctx, name)
			if fault, _ := errors.AsType[*rig.Fault](err); err != nil && (fault == nil || fault.Reason != rig.MissingPrerequisite) {
				return false, err
			}
		}
	}
	for _, b := range h.boards {
		if b.Console != nil {
			if _, err := b.console(ctx); err != nil {
				return false, err
			}
		}
		if alive, err := b.revive(ctx); !alive {
			return false, err
		}
	}
	return true, nil
}

// Boards returns the held boards by role. While a USB console is connected, a
// board's identity is that unit's serial number, even if the bench names a port.
func (h *Hold) Boards() map[string]rig.Board {
	boards := map[string]rig.Board{}
	for i, b := range h.boards {
		if b.adopted {
			continue
		}
		described := b.Describe()
		if s := b.stream.Load(); s != nil {
			conn, _ := s.Link()
			if port, isPort := conn.(*console.Port); isPort {
				described.Identity = cmp.Or(port.USB.Serial, described.Identity)
			}
		}
		boards[h.roles[i]] = described
	}
	return boards
}

// board finds a held board by its role or its name. A lone board needs neither.
func (h *Hold) board(name string) (*board, error) {
	if i := slices.Index(h.roles, name); i >= 0 {
		return h.boards[i], nil
	}
	var names []string
	for _, b := range h.boards {
		if name == b.Name || b.OnDemand && name == b.Platform || name == "" && len(h.boards) == 1 {
			return b, nil
		}
		names = append(names, b.Name)
	}
	switch {
	case len(names) == 0:
		return nil, errors.New("no board is held here")
	case name == "":
		return nil, fmt.Errorf("several boards are held; say which of %s", strings.Join(h.roles, ", "))
	}
	return nil, fmt.Errorf("%s is not held here, only %s", name, strings.Join(names, ", "))
}

// site is what a driver needs that uses no other part of a board.
func (h *Hold) site() bench.Site { return bench.Site{Dir: h.controller.bench.Dir()} }

// onRelease adds to the work of Release.
func (h *Hold) onRelease(cleanup func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cleanups = append(h.cleanups, cleanup)
}

// Release leaves each board in its safe state, restores the NICs and frees the
// locks. It does all that it can whatever fails. An error is a teardown Fault.
func (h *Hold) Release() (err error) {
	h.release.Do(func() {
		var errs []error
		for _, b := range h.boards {
			errs = append(errs, b.afterUse()) // which has a deadline of its own
		}
		defer h.controller.forget(h)
		for _, cleanup := range slices.Backward(h.cleanups) {
			errs = append(errs, cleanup())
		}
		for _, b := range h.boards {
			ctx, cancel := context.WithTimeout(context.Background(), releaseLimit)
			errs = append(errs, b.close(ctx))
			cancel()
		}
		if h.dismissGuard != nil {
			h.dismissGuard()
		}
		if all := errors.Join(append(errs, h.closeNICs())...); all != nil {
			err = &rig.Fault{Reason: rig.Teardown, Detail: strings.ReplaceAll(all.Error(), "\n", "; ")}
		}
	})
	return err
}

func (h *Hold) observe(o rig.Observation) {
	if h.request.Observe != nil {
		h.observing.Lock()
		defer h.observing.Unlock()
		h.request.Observe(o)
	}
}

// record times some work, which fills in the observation, and passes that on.
func (h *Hold) record(action, device string, work func(o *rig.Observation) error) (rig.Observation, error) {
	return h.report(timed(action, device, work))
}

func timed(action, device string, work func(o *rig.Observation) error) (rig.Observation, error) {
	o := rig.Observation{Action: action, Device: device, Started: time.Now()}
	err := work(&o)
	o.Seconds = time.Since(o.Started).Seconds()
	o.Fault, _ = errors.AsType[*rig.Fault](err)
	return o, err
}

// report passes an observation on, unless the action was a mistake.
func (h *Hold) report(o rig.Observation, err error) (rig.Observation, error) {
	if err == nil || o.Fault != nil {
		h.observe(o)
	}
	return o, err
}

// blame turns an error into a Fault. It has the given reason, unless the error
// is a Fault already, or a missing prerequisite, or ctx was cancelled.
func blame(ctx context.Context, reason rig.Reason, err error) error {
	if err == nil {
		return nil
	}
	if fault, known := errors.AsType[*rig.Fault](err); known {
		return fault
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled) && !errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		reason = rig.Interrupted
	case errors.Is(err, devices.ErrPrerequisite):
		reason = rig.MissingPrerequisite
	}
	return &rig.Fault{Reason: reason, Detail: err.Error()}
}
