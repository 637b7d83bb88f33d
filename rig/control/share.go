package control

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/rig/bench"
)

// What a controller offers to a process that shares its bench with other machines.

// Choose gives each role a board of its own from among boards, or returns nil.
func Choose(boards []*bench.Board, wants map[string]Want) map[string]*bench.Board {
	roles := slices.Sorted(maps.Keys(wants))
	choices := make([][]*bench.Board, len(roles))
	for i, role := range roles {
		choices[i] = slices.DeleteFunc(slices.Clone(boards), func(b *bench.Board) bool { return !wants[role].Matches(b) })
	}
	assigned := assign(choices)
	if assigned == nil {
		return nil
	}
	chosen := map[string]*bench.Board{}
	for i, b := range assigned {
		chosen[roles[i]] = b
	}
	return chosen
}

// HeldElsewhere names the process that has a board's locks, unless that is this
// controller. It returns "" if there is none.
func (c *Controller) HeldElsewhere(b *bench.Board) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for h := range c.holds {
		if slices.ContainsFunc(b.Locks, func(name string) bool { return h.locks[name] != nil }) {
			return ""
		}
	}
	trial, ticket := locks{}, host.NewTicket()
	defer ticket.Close()
	defer trial.keep(nil)
	if busy, held := errors.AsType[*host.BusyError](trial.take(ticket, b.Name, b.Locks)); held {
		return busy.Holder
	}
	return ""
}

// Retired says why a board has left the pool, or returns "".
func (c *Controller) Retired(board string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.health[board].retired
}

// Reinstate puts a board back in the pool. Its next hold has to revive it.
func (c *Controller) Reinstate(board string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health[board] = health{trouble: c.health[board].retired}
}

// Overhear passes on what a board prints under any hold, until ctx ends. It
// takes no lock and opens nothing.
func (c *Controller) Overhear(ctx context.Context, board string, each func([]byte)) {
	var heard *console.Stream
	for ctx.Err() == nil {
		if s := c.streamOf(board); s != nil && s != heard {
			heard = s
			reader := s.From(console.Position{})
			for chunk, err := reader.Next(ctx); err == nil; chunk, err = reader.Next(ctx) {
				each(chunk.Data)
			}
			reader.Close()
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockPoll):
		}
	}
}

func (c *Controller) streamOf(name string) *console.Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	for h := range c.holds {
		for _, b := range h.boards {
			if b.Name == name {
				return b.stream.Load()
			}
		}
	}
	return nil
}
