package control

import (
	"errors"
	"slices"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// locks are the machine-wide locks that one hold has, by name.
type locks map[string]*host.Lease

// choose locks the named devices, and a board for each role. A *host.BusyError
// means that it may work later.
func (l locks) choose(ticket *host.Ticket, b *bench.Bench, devices []string, choices [][]*bench.Board) ([]*bench.Board, error) {
	var needed []string
	for _, name := range devices {
		names, err := b.Locks(name)
		if err != nil {
			return nil, rig.Faultf(rig.MissingPrerequisite, "%v; add it to the bench file", err)
		}
		if err := l.take(ticket, name, names); err != nil {
			return nil, err
		}
		needed = append(needed, names...)
	}
	// Each round that meets a busy board tries again without it.
	for {
		chosen := assign(choices)
		busy, err := l.takeBoards(ticket, chosen)
		if err == nil {
			for _, board := range chosen {
				needed = append(needed, board.Locks...)
			}
			l.keep(needed)
			return chosen, nil
		}
		for i := range choices {
			choices[i] = slices.DeleteFunc(choices[i], func(b *bench.Board) bool { return b == busy })
		}
		if _, waiting := errors.AsType[*host.BusyError](err); !waiting || assign(choices) == nil {
			return nil, err
		}
	}
}

// takeBoards returns the first board that it cannot lock.
func (l locks) takeBoards(ticket *host.Ticket, boards []*bench.Board) (*bench.Board, error) {
	for _, b := range boards {
		if err := l.take(ticket, b.Name, b.Locks); err != nil {
			return b, err
		}
	}
	return nil, nil
}

func (l locks) take(ticket *host.Ticket, owner string, names []string) error {
	for _, name := range names {
		if l[name] != nil {
			continue
		}
		lease, err := ticket.TryLock(name)
		if busy, waiting := errors.AsType[*host.BusyError](err); waiting {
			return &host.BusyError{Name: owner, Holder: busy.Holder}
		} else if err != nil {
			return rig.Faultf(rig.MissingPrerequisite, "%s: lock: %v", owner, err)
		}
		l[name] = lease
	}
	return nil
}

// keep frees every lock but the named ones.
func (l locks) keep(names []string) {
	for name, lease := range l {
		if !slices.Contains(names, name) {
			lease.Release()
			delete(l, name)
		}
	}
}

// assign gives each role a board of its own from among its choices, or returns
// nil. It is a bipartite matching: a role gives up its board to another if it
// can have a different one.
func assign(choices [][]*bench.Board) []*bench.Board {
	chosen := make([]*bench.Board, len(choices))
	var place func(role int, asked map[*bench.Board]bool) bool
	place = func(role int, asked map[*bench.Board]bool) bool {
		if i := slices.IndexFunc(choices[role], func(b *bench.Board) bool { return !slices.Contains(chosen, b) }); i >= 0 {
			chosen[role] = choices[role][i]
			return true
		}
		for _, b := range choices[role] {
			if !asked[b] {
				asked[b] = true
				if place(slices.Index(chosen, b), asked) {
					chosen[role] = b
					return true
				}
			}
		}
		return false
	}
	for role := range choices {
		if !place(role, map[*bench.Board]bool{}) {
			return nil
		}
	}
	return chosen
}
