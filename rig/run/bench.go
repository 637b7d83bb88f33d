package run

import (
	"fmt"
	"slices"
	"strings"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// CheckBench refuses a plan that names a board, NIC or radio that the bench
// does not have. A platform with no board is no mistake: its suites are blocked.
// elsewhere names NICs and radios that a lab has.
func CheckBench(p *plan.Plan, c *control.Controller, elsewhere ...string) error {
	b := c.Bench()
	for _, s := range p.Suites {
		for _, want := range Wants(s) {
			if _, err := b.Board(want.Name); err != nil && want.Name != "" {
				return s.At.Key("board").Errorf("%v", err)
			}
		}
		for _, name := range devicesOf(s) {
			if _, err := b.Locks(name); err != nil && !slices.Contains(elsewhere, name) {
				return s.At.Key("capture").Errorf("%v", err)
			}
		}
	}
	return nil
}

// SelectBoards takes all other boards off the bench, and drops the suites that
// need one of those. Suites that need no board stay.
func SelectBoards(p *plan.Plan, c *control.Controller, names []string) error {
	b := c.Bench()
	var chosen []string
	for _, name := range names {
		board, err := b.Board(name)
		if err != nil {
			return fmt.Errorf("--board: %w", err)
		}
		chosen = append(chosen, board.Name)
	}
	kept := b.Boards[:0]
	for _, board := range b.Boards {
		if slices.Contains(chosen, board.Name) {
			kept = append(kept, board)
		}
	}
	b.Boards = kept
	used := false
	why := "--board " + strings.Join(names, " --board ")
	err := p.Keep(why, func(s *plan.Suite) bool {
		wants := Wants(s)
		for _, want := range wants {
			if !slices.ContainsFunc(c.Match(want), func(board rig.Board) bool { return slices.Contains(chosen, board.Name) }) {
				return false
			}
		}
		used = used || len(wants) > 0
		return !s.Native
	})
	if err == nil && !used {
		return fmt.Errorf("%s: no suite can run there; see rig list", why)
	}
	return err
}
