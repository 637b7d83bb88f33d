package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/bench/doctor"
	"hilrig/rig/control"
	"hilrig/rig/lab"
)

// checkLimit bounds the health check of one board.
const checkLimit = 2 * time.Minute

func (a *Agent) listOffers() {
	b := a.Control.Bench()
	for _, board := range b.Boards {
		a.boards = append(a.boards, lab.Offer{Board: board.Describe(), Tags: board.Tags, NIC: board.NIC, Locks: board.Locks})
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(b.NICs)), slices.Sorted(maps.Keys(b.Radios))) {
		locks, _ := b.Locks(name) // the name is the bench's own
		a.devices = append(a.devices, lab.Offer{Board: rig.Board{Name: name}, Locks: locks})
	}
}

// board returns a board of the bench file, and never one that starts on demand.
func (a *Agent) board(name string) *bench.Board {
	boards := a.Control.Bench().Boards
	if i := slices.IndexFunc(boards, func(b *bench.Board) bool { return b.Name == name }); i >= 0 {
		return boards[i]
	}
	return nil
}

func (a *Agent) anyRetired(wants map[string]control.Want) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(wants)), func(w control.Want) bool { return a.Control.Retired(w.Name) != "" })
}

// lookForLocalUse notes which boards and devices other processes of this machine hold.
func (a *Agent) lookForLocalUse() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, offers := range [][]lab.Offer{a.boards, a.devices} {
		for i, o := range offers {
			offers[i].Busy = a.Control.HeldElsewhere(&bench.Board{Name: o.Name, Locks: o.Locks})
		}
	}
}

func (a *Agent) keepHealthy(ctx context.Context) {
	for {
		a.sweepFirmware()
		select {
		case <-ctx.Done():
			return
		case <-time.After(a.Health):
			a.checkHealth(ctx)
		}
	}
}

func (a *Agent) checkHealth(ctx context.Context) {
	var checks errgroup.Group
	checks.SetLimit(8)
	for i, b := range a.Control.Bench().Boards {
		checks.Go(func() error {
			a.check(ctx, i, b)
			return nil
		})
	}
	_ = checks.Wait() // no check returns an error
}

// idle reports whether nothing uses a board. The caller holds a.mu.
func (a *Agent) idle(i int) bool {
	for _, w := range a.work {
		select {
		case <-w.released:
		default:
			if slices.Contains(w.Names(), a.boards[i].Name) {
				return false
			}
		}
	}
	return a.boards[i].Busy == ""
}

// doubt puts a board that has left the pool back in it, but out of service until a check finds it well.
// The caller holds a.mu.
func (a *Agent) doubt(i int) {
	o := &a.boards[i]
	if why := a.Control.Retired(o.Name); why != "" {
		o.Trouble, a.probing[o.Name] = lab.Clip(why), true
		a.Control.Reinstate(o.Name)
	}
}

// check looks at an idle board as rig doctor does, which switches nothing. One
// that has stopped answering is also reset and power-cycled, and must answer.
func (a *Agent) check(outer context.Context, i int, b *bench.Board) {
	a.mu.Lock()
	idle := a.idle(i)
	if idle {
		a.doubt(i)
	}
	probe := a.probing[b.Name]
	a.mu.Unlock()
	if !idle {
		return
	}
	ctx, cancel := context.WithTimeout(outer, checkLimit)
	defer cancel()
	trouble := doctor.Trouble(ctx, a.Control.Bench(), b)
	if trouble == "" && probe {
		if err := a.touch(ctx, b.Name); errors.Is(err, errDeclined) {
			return
		} else if err != nil {
			trouble = err.Error()
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	o := &a.boards[i]
	if !a.idle(i) || outer.Err() != nil {
		return
	} else if trouble != "" && o.Trouble == "" {
		a.Log.Warn("board is out of service", "board", b.Name, "why", trouble)
	} else if trouble == "" && o.Trouble != "" {
		a.Log.Info("board is back in service", "board", b.Name)
	}
	o.Trouble, a.probing[b.Name] = lab.Clip(trouble), probe && trouble != ""
	lab.Signal(a.news)
}
