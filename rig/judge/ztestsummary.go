package judge

import (
	"bytes"
	"strings"

	"github.com/agnivade/levenshtein"

	"hilrig/rig"
)

// ztestSummary is the table that ztest prints before its final line.
type ztestSummary struct {
	tallies []ztestTally
	listed  map[*entry]bool
	// doubtful cases were printed under a suite name that may be damaged.
	doubtful map[*entry]bool
}

// ztestTally is a SUITE line.
type ztestTally struct {
	suite                   string
	pass, fail, skip, total int
	line                    int
}

func (s *ztestSummary) doubt(e *entry) {
	if s.doubtful == nil {
		s.doubtful = map[*entry]bool{}
	}
	s.doubtful[e] = true
}

func (z *ztest) summaryLine(l *line) bool {
	if !l.may("[]") {
		return false
	}
	if l.has("SUITE ") && l.has("]: pass = ") {
		before, rest, _ := cut(l.text, "]: pass = ")
		if n, ok := numbers(rest, ", fail = ", ", skip = ", ", total = ", " "); ok && len(z.summary.tallies) < maxCases {
			z.lose(z.last)
			suite := string(before[bytes.LastIndexByte(before, '[')+1:])
			z.summary.tallies = append(z.summary.tallies, ztestTally{suite, n[0], n[1], n[2], n[3], l.number})
			z.suite = ""
			if l.has("SUITE FAIL") {
				z.failedSuite = suite
			}
		}
		return true
	}
	for _, result := range ztestResults {
		rest, ok := l.after(result.marker)
		if !ok || !hasPrefix(rest, "[") {
			continue
		}
		name, rest, _ := cut(rest[1:], "] ")
		attempts, took, ok := cut(rest, "duration = ")
		if ok && isName(name) && hasSuffix(took, " seconds") {
			e := z.named(name)
			e.seconds = max(e.seconds, duration(took[:len(took)-len(" seconds")]))
			z.settle(e, result.reason, string(bytes.Trim(attempts, "-() ")))
		}
		return true
	}
	return false
}

// settle holds a case's own lines against its line in the summary.
func (z *ztest) settle(e *entry, reason rig.Reason, attempts string) {
	if z.summary.listed == nil {
		z.summary.listed = map[*entry]bool{}
	}
	z.summary.listed[e] = true
	unsettled := e.lost || e.open || e.passes+e.failures+e.skipped == 0
	e.lost, e.open = false, false
	switch {
	case reason == rig.Flaky && e.failures == 0:
		z.finish(e, rig.Flaky, strings.ToLower(attempts))
	case e.failures > 0:
		if reason != rig.Flaky && e.passes > 0 { // it passed only after a reset
			e.passes = 0
		}
	case unsettled && reason == "":
		z.finish(e, reason, "")
	case unsettled:
		z.finish(e, reason, z.byFunction[strings.Replace(e.name, ".", "_", 1)])
	case reason == rig.Assertion:
		z.finish(e, rig.Mismatch, "the summary says that it failed, but its own line does not")
	case reason != e.reason:
		z.finish(e, rig.Mismatch, "the summary and the case's own line disagree on whether it was skipped")
	}
}

// checkSummary holds each suite's tally against its cases.
func (z *ztest) checkSummary() {
	s := &z.summary
	if len(s.tallies) == 0 {
		return
	}
	type counts struct{ listed, pass, fail, lost int }
	suites, latest := map[string]*counts{}, map[string]ztestTally{}
	for _, t := range s.tallies {
		suites[t.suite], latest[t.suite] = &counts{}, t
	}
	of := func(e *entry) (*counts, ztestTally) {
		suite, _, _ := strings.Cut(e.name, ".")
		return suites[suite], latest[suite]
	}
	for e := range s.listed {
		if c, _ := of(e); c != nil {
			c.listed++
		}
	}
	for _, e := range z.cases {
		c, t := of(e)
		// A name that a full list lacks is a damaged one, or a test's own step.
		stray := !s.listed[e] && (c != nil && c.listed == t.total || c == nil && len(s.listed) > 0 && (s.doubtful[e] || !strings.Contains(e.name, ".")))
		switch {
		case stray:
			e.hidden = !e.bad()
		case c == nil:
		case e.bad():
			c.fail++
		case e.lost:
			c.lost++
		case e.reason == "":
			c.pass++
		}
	}
	if !z.finished {
		return
	}
	for _, t := range s.tallies {
		c := suites[t.suite]
		z.book.line = t.line
		switch {
		case t != latest[t.suite], c.lost > 0, c.fail > t.fail:
		case c.pass == t.pass && c.fail == t.fail && t.pass+t.fail+t.skip == t.total:
		case *c == counts{} && len(s.listed) == 0 && z.started[t.suite]: // a build that names no case
			z.unnamed(t.suite+".", t.pass, "")
			z.unnamed(t.suite+".", t.fail, rig.Assertion)
			z.unnamed(t.suite+".", t.skip, rig.Declared)
		case len(s.listed) > 0 && c.listed != t.total && t.fail == c.fail && t.pass+t.fail+t.skip == t.total:
			z.complain(rig.Console, "the summary of suite %s counts %d cases, but %d of its lines arrived whole", t.suite, t.total, c.listed)
		default:
			z.complain(rig.Mismatch, "the summary of suite %s counts %d passed and %d failed of %d, but its cases show %d and %d", t.suite, t.pass, t.fail, t.total, c.pass, c.fail)
		}
	}
}

// checkRunID returns why the output cannot be trusted to come from the build, if so.
func (z *ztest) checkRunID(want string) *entry {
	for _, got := range z.runIDs {
		switch {
		case strings.EqualFold(got, want):
		case levenshtein.ComputeDistance(got, want) <= len(want)/8, strings.HasPrefix(want, got), strings.Contains(got, want):
			return problem(rig.Console, "the RunID line is damaged: %q, want %s", got, want)
		default:
			return problem(rig.WrongFirmware, "another image ran: its RunID is %s, and the build's is %s", got, want)
		}
	}
	if z.runIDs == nil && z.finished {
		return problem(rig.WrongFirmware, "another image ran: it printed no RunID, and the build's is %s", want)
	}
	return nil
}
