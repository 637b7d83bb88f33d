package judge

import (
	"bytes"
	"strings"

	"hilrig/rig"
)

const (
	ztestPassed = "PROJECT EXECUTION SUCCESSFUL"
	ztestFailed = "PROJECT EXECUTION FAILED"
)

// ztest reads the console of Zephyr's test framework, from 1.x on.
type ztest struct {
	*book
	judge *Judge

	suite      string   // the open suite, or "" between suites or if its header was lost
	block      []*entry // cases started since the last suite ended
	started    map[string]bool
	name       []byte // scratch
	last       []byte // the last line that might have been a result
	lastLikely bool   // it holds part of one

	checks      excerpt           // failed checks of the running case
	messageNext bool              // the next line is a check's message
	byFunction  map[string]string // checks that failed outside any case, as in a quiet build
	function    string            // of the last of those
	remarks     excerpt           // other lines that explain a failed run

	summary     ztestSummary
	failedSuite string // the last one that said so
	runIDs      []string
	failed      bool // a final line said so
}

func newZtest(j *Judge) parser {
	return &ztest{book: &j.book, judge: j, started: map[string]bool{}, byFunction: map[string]string{}}
}

func (z *ztest) line(l *line) bool {
	if hasPrefix(l.text, "=====") && hasSuffix(l.text, "=====") {
		z.messageNext = false
		return false
	}
	if l.may(" -") && (z.summaryLine(l) || z.caseLine(l)) || z.suiteLine(l) || z.closingLine(l) {
		z.messageNext, z.last, z.lastLikely = false, z.last[:0], false
		return true
	}
	z.remark(l)
	if likely := l.has("PASS") || l.has("FAIL") || hasSuffix(l.text, " seconds"); z.running != nil && (likely || !z.lastLikely) {
		z.last, z.lastLikely = append(z.last[:0], head(l.text)...), likely
	}
	return false
}

func isName(text []byte) bool {
	for _, b := range text {
		if b <= ' ' || b == 0x7f {
			return false
		}
	}
	return len(text) > 0
}

func (z *ztest) fullName(name []byte) []byte {
	z.name = z.name[:0]
	if z.suite != "" {
		z.name = append(append(z.name, z.suite...), '.')
	}
	z.name = append(z.name, name...)
	return z.name
}

// enter returns a case of the open suite.
func (z *ztest) enter(name []byte) *entry {
	known := len(z.cases)
	e := z.named(z.fullName(name))
	if len(z.cases) > known {
		z.block = append(z.block, e)
	}
	return e
}

var ztestResults = [...]struct {
	marker string
	reason rig.Reason
}{{"PASS - ", ""}, {"FAIL - ", rig.Assertion}, {"SKIP - ", rig.Declared}, {"FLAKY - ", rig.Flaky}}

func (z *ztest) caseLine(l *line) bool {
	name, ok := l.after("START - ")
	if !ok {
		name, ok = l.after("starting test - ")
	}
	if ok && isName(name) {
		z.lose(z.last)
		z.checks.reset()
		z.start(z.enter(name))
		return true
	}
	for _, result := range ztestResults[:3] {
		if rest, ok := l.after(result.marker); ok && z.result(rest, result.reason) {
			return true
		}
	}
	return false
}

// result reads "NAME in 0.001 seconds", or before Zephyr 3 just "NAME".
func (z *ztest) result(rest []byte, reason rig.Reason) bool {
	name, took, timed := cut(rest, " in ")
	if !isName(name) || timed && !hasSuffix(took, " seconds") {
		return false
	}
	e := z.running
	if full := z.fullName(name); e == nil || e.name != string(full) {
		// Either a line was damaged, or the test prints results of its own.
		if e = z.byName[string(full)]; !timed && (e == nil || !e.lost) {
			return false
		}
		e = z.enter(name)
		e.lost = false
	}
	if timed {
		e.seconds = max(e.seconds, duration(took[:len(took)-len(" seconds")]))
	}
	detail := ""
	if reason != "" {
		detail = string(z.checks)
	}
	z.finish(e, reason, detail)
	return true
}

func (z *ztest) suiteLine(l *line) bool {
	if !l.has("TESTSUITE ") && !l.has("est suite ") {
		return false
	}
	name, ok := l.after("Running TESTSUITE ")
	if !ok {
		name, ok = l.after("Running test suite ")
	}
	if ok && isName(name) {
		z.startSuite(l, string(name))
		return true
	}
	rest, ok := l.after("TESTSUITE ")
	if !ok {
		rest, _ = l.after("Test suite ")
	}
	name, outcome, _ := cut(rest, " ")
	if string(outcome) != "succeeded" && string(outcome) != "failed." {
		return false
	}
	z.lose(z.last)
	if string(outcome) == "failed." {
		z.failedSuite = string(name)
	}
	z.endSuite(string(name))
	return true
}

func (z *ztest) startSuite(l *line, name string) {
	if z.started[name] && z.suite != "" { // a build with no banner has booted again
		if !z.judge.criteria.ExpectReset {
			z.judge.reset(l)
			return
		}
		z.running = nil
	}
	z.lose(z.last)
	z.checks.reset()
	if len(z.started) < maxCases {
		z.started[name] = true
	}
	z.suite, z.block, z.finished, z.damagedFinal = name, z.block[:0], false, nil
}

// endSuite names the cases of a suite whose header was lost.
func (z *ztest) endSuite(name string) {
	for _, e := range z.block {
		if full := name + "." + e.name; z.suite == "" && z.byName[full] == nil {
			delete(z.byName, e.name)
			e.name, z.byName[full] = full, e
		} else if z.suite != name {
			z.summary.doubt(e)
		}
	}
	z.suite, z.block = "", z.block[:0]
}

// closingLine reads the RunID and the final line, which must stand alone.
func (z *ztest) closingLine(l *line) bool {
	if id, ok := l.after("RunID: "); ok && z.running == nil {
		if len(z.runIDs) < 100 {
			z.runIDs = append(z.runIDs, string(head(id)))
		}
		return true
	}
	if l.has("PROJECT EXECUTION ") {
		if text := string(bytes.TrimSpace(l.bare())); text == ztestPassed || text == ztestFailed {
			z.failed = z.failed || text == ztestFailed
			if z.running != nil && z.failed {
				z.finish(z.running, rig.Assertion, joinLines(z.checks.take(), "the firmware reported failure during this case"))
			}
			z.finished = z.running == nil
			return true
		}
	}
	if z.running == nil && !z.finished && len(z.cases) > 0 && z.suite == "" && z.resemblesFinal(l) {
		z.damageFinal(l)
	}
	return false
}

func (z *ztest) resemblesFinal(l *line) bool {
	if l.has("PROJECT EXEC") || l.has("TION SUCCESSFUL") || l.resembles(ztestPassed) || l.resembles(ztestFailed) {
		return true
	}
	// Another writer's bytes can fall anywhere between those of the final line.
	want := "PROJECTEXECUTION"
	if !l.may(want) {
		return false
	}
	for _, b := range l.text {
		if want != "" && want[0] == b {
			want = want[1:]
		}
	}
	return want == ""
}

// remark keeps the lines that explain a failure.
func (z *ztest) remark(l *line) {
	isCheck := l.has("Assertion failed at ") || l.has("Expectation failed at ") || l.has("Assumption failed at ")
	isMessage := z.messageNext && !isCheck
	z.messageNext = isCheck
	switch {
	case isCheck, isMessage, l.has("Unused mock"), l.has("ERROR: cannot "), l.has("FAIL - ") && l.has("@"):
		text := withoutDots(bytes.TrimSpace(l.bare()))
		if len(z.checks) == 0 {
			z.pointHere()
		}
		z.checks.add([]byte(text))
		if parts := strings.SplitN(text, ": ", 3); isCheck && len(parts) == 3 {
			z.function = parts[1]
		}
		if old := z.byFunction[z.function]; z.running == nil && len(old) < maxDetail && len(z.byFunction) < 10_000 {
			z.byFunction[z.function] = joinLines(old, text)
		}
		if isCheck && (z.running == nil || l.has("Assumption")) {
			z.remarks.add([]byte(text))
		}
	case l.has("ERROR: Test "), l.has("Bad stats for "), l.has("TESTSUITE crashed."):
		z.complain(rig.Assertion, "%s", head(l.bare()))
	}
}

func (z *ztest) end(*rig.Job) string {
	z.checkSummary()
	explained := z.failures > 0
	for _, e := range z.cases {
		suite, name, _ := strings.Cut(e.name, ".")
		if short, ok := strings.CutPrefix(name, "test_"); ok && z.judge.usesAliases() {
			e.alias = suite + "." + short
		}
		explained = explained || e.lost && !e.hidden
	}
	switch {
	case explained:
	case z.failedSuite != "":
		z.complain(rig.Mismatch, "suite %s says that it failed, but none of its cases did", z.failedSuite)
	case z.failed && len(z.remarks) > 0:
		z.complain(rig.Assertion, "%s", z.remarks)
	case z.failed:
		z.complain(rig.Mismatch, "the final line is %s, but no case failed", ztestFailed)
	}
	if z.running != nil {
		z.running.detail = joinLines(z.running.detail, z.checks.take())
	}
	if !z.finished {
		return "ztest's final line"
	}
	return ""
}
