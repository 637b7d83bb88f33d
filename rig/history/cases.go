package history

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A case is flaky once it has had minSpells spells of failure that each ended within shortSpell runs.
const minSpells, shortSpell = 2, 2

// night is a case's verdicts in one run, on the targets of one series.
type night struct {
	run int
	// good and bad are a sheet where it passed and one where it failed, or nil.
	good, bad *sheet
	flags     outcome
	// sound is a failure on anything but a sick board.
	sound    bool
	verdicts []verdict
}

func sameSource(a, b *sheet) bool {
	return a.Revision != "" && a.Revision == b.Revision && a.Changes == b.Changes
}

// diagnoser explains the failures of one case after another, in buffers that it reuses.
type diagnoser struct {
	*record
	series []int
	nights [][]night // by series
}

// split sorts verdicts into nights. It leaves out what a sick board's twins contradict.
func (d *diagnoser) split(verdicts []verdict) {
	for _, series := range d.series {
		d.nights[series] = d.nights[series][:0]
	}
	d.series = d.series[:0]
	for i, v := range verdicts {
		s := d.sheets[v.sheet]
		onSick := s.board >= 0 && d.boards[s.board].sick
		if onSick && v.disputed {
			continue
		}
		for len(d.nights) <= s.series {
			d.nights = append(d.nights, nil)
		}
		nights := d.nights[s.series]
		if len(nights) == 0 {
			d.series = append(d.series, s.series)
		}
		if len(nights) == 0 || nights[len(nights)-1].run != s.run {
			nights = append(nights, night{run: s.run, verdicts: verdicts[i:]})
			d.nights[s.series] = nights
		}
		if n := &nights[len(nights)-1]; v.outcome.passed() {
			n.good = s
		} else {
			n.bad, n.flags, n.sound = s, n.flags|v.outcome, n.sound || !onSick
		}
	}
}

// diagnose returns what the verdicts of one case point to.
func (d *diagnoser) diagnose(verdicts []verdict) (findings []Finding) {
	d.split(verdicts)
	var past []night // the window's failures, but for those that have a finding
	var spells []int // the runs in which short ones began
	var grounds string
	runs := make([]bool, len(d.runs)-d.from)
	for _, series := range d.series {
		nights := d.nights[series]
		for _, n := range nights[d.windowIn(nights):] {
			runs[n.run-d.from] = true
		}
		why, began := d.flakiness(nights)
		grounds, spells = cmp.Or(grounds, why), append(spells, began...)
	}
	if slices.Sort(spells); grounds == "" && len(slices.Compact(spells)) >= minSpells {
		grounds = "it fails now and then, and passes again"
	}
	for _, series := range d.series {
		nights := d.nights[series]
		if f, length := d.present(nights, grounds != "", len(spells) > 0); length > 0 {
			findings, nights = joinFinding(findings, f), nights[:len(nights)-length]
		}
		for _, n := range nights[d.windowIn(nights):] {
			if n.bad != nil {
				past = append(past, n)
			}
		}
	}
	if len(past) == 0 || grounds == "" && len(findings) > 0 {
		return findings
	}
	slices.SortStableFunc(past, func(a, b night) int { return a.run - b.run })
	f := d.finding(Recovered, past)
	f.Runs = len(slices.DeleteFunc(runs, func(ran bool) bool { return !ran }))
	if f.Detail = fmt.Sprintf("failed in %d of %d runs", f.Bad, f.Runs); grounds != "" {
		f.Cause, f.Detail = Flaky, f.Detail+"; "+grounds
	}
	return append(findings, f)
}

// windowIn returns the place of the first night that is in the window.
func (d *diagnoser) windowIn(nights []night) int {
	at, _ := slices.BinarySearchFunc(nights, d.from, func(n night, from int) int { return n.run - from })
	return at
}

// flakiness returns any proof that a case is flaky, and where its short spells of failure began.
func (d *diagnoser) flakiness(nights []night) (proof string, spells []int) {
	length := 0
	for i := range nights {
		n := &nights[i]
		if n.bad != nil {
			if length++; n.flags&wavered != 0 && n.run >= d.from {
				proof = "it both passed and failed within one run"
			}
			// Among twins, the failure may move to another board as its spell on one ends.
			if n.run >= d.from && n.sound && n.good != nil && i+1 < len(nights) && nights[i+1].bad != nil && d.passedOn(&nights[i+1], n.bad) {
				spells = append(spells, n.run)
			}
			continue
		}
		if length > 0 && nights[i-1].run >= d.from && nights[i-1].flags&unbuilt == 0 {
			if last := &nights[i-1]; last.sound && length <= shortSpell {
				spells = append(spells, nights[i-length].run)
				if last.good == nil && last.bad.Target == n.good.Target && sameSource(last.bad, n.good) {
					proof = cmp.Or(proof, "it failed and then passed with no change to the sources")
				}
			}
		}
		length = 0
	}
	return proof, spells
}

// passedOn reports whether a night has a pass on the target of an earlier sheet.
func (d *diagnoser) passedOn(n *night, earlier *sheet) bool {
	for _, v := range n.verdicts {
		if s := d.sheets[v.sheet]; s.run != n.run {
			break
		} else if s.series == earlier.series && s.Target == earlier.Target {
			return v.outcome.passed()
		}
	}
	return false
}

// present explains a case that failed in its latest run, and returns how many
// nights that covers. lapsed is a case that has had a short spell of failure before.
func (d *diagnoser) present(nights []night, flaky, lapsed bool) (f Finding, length int) {
	last := nights[len(nights)-1]
	if last.bad == nil || last.run < d.from {
		return f, 0
	}
	start, mixed := len(nights), last.good != nil
	for start > 0 && nights[start-1].bad != nil && mixed == (nights[start-1].good != nil) {
		start--
	}
	before, streak := nights[:start], nights[start:]
	if flaky && (mixed || couldBeChance(before[d.windowIn(before):], streak)) {
		return f, 0
	}
	f = d.finding(Unclear, streak)
	f.Runs, f.Detail = len(nights), "has failed for "+counted(len(streak))
	if start > 0 && !mixed {
		good := d.ref(before[start-1].good)
		f.LastGood = &good
	}
	switch {
	case mixed:
		f.Detail += ", but passes on " + last.good.Target
	case !slices.ContainsFunc(streak, func(n night) bool { return n.sound }) && streak[0].flags&unbuilt == 0:
		f.Detail += ", but ran only on a sick board"
	case start == 0:
		f.Cause, f.Detail = NeverPassed, "has failed in every run that gave it a verdict, "+counted(len(streak))
	case sameSource(before[start-1].good, streak[0].bad):
		f.Detail += ", but passed before with the same sources; look at the bench and the tools"
	case lapsed && len(streak) <= shortSpell && streak[0].flags&unbuilt == 0:
		f.Detail += ", but has failed briefly before"
	default:
		f.Cause = Regression
	}
	return f, len(streak)
}

// couldBeChance reports whether a flaky case might fail this many runs in a row by luck.
func couldBeChance(before, streak []night) bool {
	if streak[len(streak)-1].flags&wavered != 0 {
		return true
	}
	bad := 1
	for _, n := range before {
		if n.bad != nil {
			bad++
		}
	}
	return streak[0].flags&unbuilt == 0 && math.Pow(float64(bad)/float64(len(before)+2), float64(len(streak)-1)) >= maxChance
}

// finding describes nights of failure, which are in the order of their runs.
func (d *diagnoser) finding(cause Cause, nights []night) Finding {
	last := nights[len(nights)-1].bad
	f := Finding{Cause: cause, FirstBad: d.ref(nights[0].bad), LastBad: d.ref(last), last: last}
	for i, n := range nights {
		if i == 0 || n.run != nights[i-1].run {
			f.Bad++
		}
		for _, v := range n.verdicts {
			s := d.sheets[v.sheet]
			if s.run != n.run {
				break
			} else if v.outcome.failed() && s.series == n.bad.series && !slices.Contains(f.Targets, s.Target) {
				f.Targets = append(f.Targets, s.Target)
			}
		}
	}
	slices.Sort(f.Targets)
	return f
}

// joinFinding makes one finding of those that several platforms share.
func joinFinding(findings []Finding, f Finding) []Finding {
	for i := range findings {
		if old := &findings[i]; old.Cause == f.Cause && old.FirstBad.Folder == f.FirstBad.Folder && old.Cause != Unclear {
			old.Targets = slices.Compact(slices.SortedFunc(slices.Values(append(old.Targets, f.Targets...)), strings.Compare))
			return findings
		}
	}
	return append(findings, f)
}

func counted(runs int) string {
	if runs == 1 {
		return "1 run"
	}
	return fmt.Sprint(runs, " runs")
}
