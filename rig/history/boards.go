package history

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"hilrig/rig"
)

// What it takes to call a board sick.
const (
	// minTroubled is the number of runs in which it had trouble of its own.
	minTroubled = 3
	// minFaultRate is the share of its runs, from the first fault on, in which it faulted.
	minFaultRate = 0.1
	// maxChance is how likely it may be that failures fell so unevenly by luck.
	maxChance = 0.01
	// maxWeight limits what one run counts for, as its failures may have one cause.
	maxWeight = 3
)

// board is a physical board's runs in the window.
type board struct {
	name, platform, identity string
	visits                   []*visit
	sick                     bool
}

// visit is one run on a board.
type visit struct {
	*sheet // the first
	counts rig.Summary
	fault  string
	// failures counts the cases that failed here and nowhere else, and weight is the evidence that they are.
	failures, weight int
}

func (b *board) add(s *sheet) {
	if len(b.visits) == 0 || b.visits[len(b.visits)-1].run != s.run {
		b.visits = append(b.visits, &visit{sheet: s})
	}
	v, n := b.visits[len(b.visits)-1], s.Summary
	v.fault, b.identity = cmp.Or(v.fault, s.Fault), cmp.Or(s.Identity, b.identity)
	c := &v.counts
	c.Pass, c.Fail, c.Skip, c.Blocked, c.Error = c.Pass+n.Pass, c.Fail+n.Fail, c.Skip+n.Skip, c.Blocked+n.Blocked, c.Error+n.Error
}

// in returns the board's part in a run, or nil.
func (b *board) in(run int) *visit {
	if at, found := slices.BinarySearchFunc(b.visits, run, func(v *visit, run int) int { return v.run - run }); found {
		return b.visits[at]
	}
	return nil
}

func (v *visit) trouble() string {
	if v.fault == "" && v.failures > 0 {
		return fmt.Sprintf("%d failed here, and passed on a twin", v.failures)
	}
	return v.fault
}

// dispute marks the failures of a case that a twin contradicts. If the case
// failed on one board and nowhere else, they count against that board.
func (r *record) dispute(verdicts []verdict) {
	only, alone := -1, true
	for i := range verdicts {
		if v := &verdicts[i]; v.outcome.failed() {
			if s := r.sheets[v.sheet]; s.run >= r.from && v.outcome&unbuilt == 0 {
				v.disputed = s.board >= 0 && r.twinPassed(verdicts, i)
				alone, only = alone && s.board >= 0 && (only < 0 || only == s.board), s.board
			}
		}
	}
	if !alone || only < 0 {
		return
	}
	again := false
	for _, v := range verdicts {
		if s := r.sheets[v.sheet]; s.board == only {
			if v.disputed {
				visit := r.boards[only].in(s.run)
				visit.failures++
				if visit.weight++; again { // chance seldom strikes twice running
					visit.weight++
				}
			}
			again = v.disputed
		}
	}
}

func (r *record) twinPassed(verdicts []verdict, failure int) bool {
	s, start, next := r.sheets[verdicts[failure].sheet], failure, -1
	for start > 0 && r.sheets[verdicts[start-1].sheet].run == s.run {
		start--
	}
	compared := false // with a twin in the same run, which settles it
	for _, v := range verdicts[start:] {
		other := r.sheets[v.sheet]
		if other.series != s.series {
			continue
		}
		if other.run != s.run {
			if compared || next >= 0 && other.run != next {
				break
			}
			next = other.run
		}
		if other.board != s.board && v.outcome.passed() {
			return true
		}
		compared = compared || other.board != s.board && other.run == s.run
	}
	return false
}

// sickBoards diagnoses each board, once every case has been through dispute.
func (r *record) sickBoards() (findings []Finding) {
	// A fault on every board of a run is the bench's.
	used, faulted := make([]int, len(r.runs)), make([]int, len(r.runs))
	for _, b := range r.boards {
		for _, v := range b.visits {
			if used[v.run]++; v.fault != "" {
				faulted[v.run]++
			}
		}
	}
	for _, b := range r.boards {
		for _, v := range b.visits {
			if used[v.run] > 1 && faulted[v.run] == used[v.run] {
				v.fault = ""
			}
		}
	}
	for _, b := range r.boards {
		if f, sick := r.examine(b); sick {
			b.sick, findings = true, append(findings, f)
		}
	}
	return findings
}

func (r *record) examine(b *board) (f Finding, sick bool) {
	var troubled []*visit
	faults, sinceFault, failures, weight := 0, 0, 0, 0
	for _, v := range b.visits {
		if v.fault != "" {
			faults++
		}
		if faults > 0 {
			sinceFault++
		}
		if v.fault != "" || v.failures > 0 {
			troubled, failures, weight = append(troubled, v), failures+v.failures, weight+v.evidence()
		}
	}
	var twins []string
	allVisits, allWeight := len(b.visits), weight
	for _, twin := range r.boards {
		if twin != b && twin.platform == b.platform && b.platform != "" {
			twins, allVisits = append(twins, twin.name), allVisits+len(twin.visits)
			for _, v := range twin.visits {
				allWeight += v.evidence()
			}
		}
	}
	faulty := faults >= minTroubled && float64(faults) >= minFaultRate*float64(sinceFault)
	uneven := len(troubled) >= minTroubled && failures > 0 && atLeast(weight, allWeight, float64(len(b.visits))/float64(allVisits)) < maxChance
	if !faulty && !uneven {
		return f, false
	}
	var grounds []string
	if faults > 0 {
		grounds = append(grounds, fmt.Sprintf("power, flashing or the console failed in %d", faults))
	}
	if slices.Sort(twins); failures > 0 {
		grounds = append(grounds, fmt.Sprintf("%d of its failures passed on %s", failures, strings.Join(twins, " or ")))
	}
	last := troubled[len(troubled)-1]
	return Finding{
		Cause: SickBoard, Targets: []string{b.name}, Bad: len(troubled), Runs: len(b.visits), Latest: last.trouble(),
		Detail:   fmt.Sprintf("trouble of its own in %d of %d runs: %s", len(troubled), len(b.visits), strings.Join(grounds, ", and ")),
		FirstBad: r.ref(troubled[0].sheet), LastBad: r.ref(last.sheet),
	}, true
}

func (v *visit) evidence() int {
	if v.fault != "" {
		return maxWeight
	}
	return min(v.weight, maxWeight)
}

// atLeast is the chance of k or more successes in n trials.
func atLeast(k, n int, p float64) (chance float64) {
	if p >= 1 {
		return 1
	}
	logFactorial := func(n int) float64 {
		value, _ := math.Lgamma(float64(n + 1))
		return value
	}
	for ; k <= n; k++ {
		chance += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p))
	}
	return chance
}

// described returns a board's record for an Overview.
func (r *record) described(b *board) Board {
	out := Board{Name: b.name, Platform: b.platform, Identity: b.identity, Sick: b.sick}
	for _, v := range b.visits {
		status, n := rig.Pass, v.counts
		for other, rows := range map[rig.Status]int{rig.Fail: n.Fail, rig.Error: n.Error, rig.Blocked: n.Blocked} {
			if rows > 0 {
				status = rig.Worst(status, other)
			}
		}
		out.Runs = append(out.Runs, BoardRun{v.run - r.from, status, n, v.trouble()})
	}
	return out
}
