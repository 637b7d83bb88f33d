package judge

import (
	"bytes"
	"cmp"
	"strings"

	"hilrig/rig"
)

// gtest reads googletest's console output.
type gtest struct {
	*book
	failure    excerpt // from the first failure or skip of the running case, or outside any
	outside    string  // the first failure that belongs to no case, as in SetUpTestSuite
	explaining bool
	last       []byte
	round      gtestRound
}

// gtestRound is one iteration of --gtest_repeat.
type gtestRound struct {
	announced, ran int
	begun, ended   bool // its first line has arrived, and its "N tests ran"
	passed, others int
	lost           []*entry
}

func newGtest(j *Judge) parser { return &gtest{book: &j.book} }

func (g *gtest) line(l *line) bool {
	const width = len("[       OK ] ")
	for text := l.text; l.may("[]"); text = text[1:] {
		at := bytes.IndexByte(text, '[')
		if at < 0 || len(text)-at < width {
			break
		}
		if text = text[at:]; text[width-2] == ']' && g.tagged(text[1:width-2], text[width:]) {
			return true
		}
	}
	if !g.explaining && (hasSuffix(l.text, ": Failure") || hasSuffix(l.text, ": Skipped") || l.has(": error: ")) {
		g.explaining = true
		g.pointHere()
	}
	if g.explaining {
		g.failure.add(l.text)
	}
	if g.console {
		g.last = append(g.last[:0], head(l.text)...)
	}
	return false
}

func (g *gtest) tagged(tag, rest []byte) bool {
	switch string(tag) {
	case " RUN      ":
		if g.running == nil && g.outside == "" && bytes.Contains(g.failure, []byte(": Failure")) {
			g.outside = string(g.failure)
		}
		g.moveOn()
		if g.round.ended {
			g.round = gtestRound{}
		}
		g.explaining = false
		g.failure.reset()
		g.start(g.named(rest))
	case "       OK ":
		g.result(rest, "")
	case "  FAILED  ":
		g.result(rest, rig.Assertion)
	case "  SKIPPED ":
		g.result(rest, rig.Declared)
	case " DISABLED ":
		if _, _, isCount := number(rest); !isCount {
			g.finish(g.named(rest), rig.Declared, "disabled")
		}
	case "==========":
		g.moveOn()
		if count, ok := cutPrefix(rest, "Running "); ok {
			g.round, g.finished = gtestRound{}, false
			g.round.announced, _, g.round.begun = number(count) // Pigweed's runner says "all"
		} else if n, _, ok := number(rest); ok {
			if g.round.ended {
				g.round = gtestRound{}
			}
			g.round.ran, g.round.ended = n, true
		}
	case "  PASSED  ":
		if n, _, ok := number(rest); ok && g.running == nil {
			g.tally(n)
		}
	case "----------":
		g.moveOn()
	default:
		return false
	}
	return true
}

func (g *gtest) moveOn() {
	if g.running != nil {
		g.round.lost = append(g.round.lost, g.running)
		g.lose(g.last)
	}
}

// result reads "NAME[, where GetParam() = 11][ (3 ms)]", in the run or in the closing lists.
func (g *gtest) result(rest []byte, reason rig.Reason) {
	name := rest
	if at := bytes.IndexAny(rest, " ,"); at >= 0 {
		name = rest[:at]
	}
	if n, tail, ok := number(name); ok && len(tail) == 0 { // "2 tests, listed below:"
		if reason == rig.Assertion && (n == 0 || g.failures == 0 && len(g.round.lost) == 0) {
			g.complain(rig.Assertion, "%s", joinLines("googletest reports a failure outside any case", cmp.Or(g.outside, g.failure.take())))
		}
		return
	}
	if hasSuffix(rest, "SetUpTestSuite or TearDownTestSuite") {
		g.complain(rig.Assertion, "%s", joinLines(string(head(rest))+" failed", cmp.Or(g.outside, g.failure.take())))
		return
	}
	e := g.named(name)
	if g.round.ended && !e.lost && (e.failures > 0 || reason == rig.Declared && e.skipped > 0) {
		return
	}
	if at := bytes.LastIndexByte(rest, '('); at >= 0 && hasSuffix(rest, " ms)") {
		ms, _, _ := number(rest[at+1:])
		e.seconds = max(e.seconds, float64(ms)/1000)
	}
	if e.lost = false; reason == "" {
		g.round.passed++
	} else {
		g.round.others++
	}
	g.explaining = false
	g.finish(e, reason, g.failure.take())
}

// tally holds the closing counts against the lines of this round.
func (g *gtest) tally(passed int) {
	r := &g.round
	g.finished = true
	switch lost := len(r.lost); {
	case !r.begun && r.passed == 0 && lost == 0 && r.ended: // --gtest_brief names only failures
		g.unnamed("", passed, "")
	case lost > 0 && passed == r.passed+lost && r.ran == passed+r.others:
		for _, e := range r.lost {
			e.lost = false
			g.finish(e, "", "")
		}
	case lost > 0:
	case passed != r.passed, r.ended && r.ran != r.passed+r.others, r.begun && r.announced != r.passed+r.others:
		g.disagree(passed > r.passed, "googletest counts %d passed of %d, but its lines show %d of %d",
			passed, max(r.ran, r.announced), r.passed, r.passed+r.others)
	}
	r.ended = true
}

func (g *gtest) end(job *rig.Job) string {
	if g.running != nil {
		g.running.detail = joinLines(g.running.detail, g.failure.take())
	}
	if !g.finished {
		return "googletest's closing tally"
	}
	// A listing names disabled tests, which a run need not mention.
	for _, id := range job.Criteria.Cases {
		if g.byName[id] == nil && (strings.HasPrefix(id, "DISABLED_") || strings.Contains(id, ".DISABLED_") || strings.Contains(id, "/DISABLED_")) {
			g.finish(g.named([]byte(id)), rig.Declared, "disabled")
		}
	}
	return ""
}
