package judge

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"hilrig/rig"
)

// goTest reads the events of `go test -json`.
type goTest struct {
	*book
	packages map[string]*goPackage // that have not ended
	builds   map[string]*excerpt   // the compiler's output, by import path
	name     []byte                // scratch
}

type goPackage struct {
	name     string
	open     map[string]*goCase
	all      []*entry
	output   goOutput
	failures int
	timedOut bool
}

// goCase is an attempt that has not ended.
type goCase struct {
	*entry
	output        goOutput
	parent        *goCase
	paused, timed bool   // timed is true once a benchmark has printed its figures
	failedChild   *entry // the subtest that failed last
}

// goOutput is what a test printed: its latest lines, or those from its panic on.
type goOutput struct {
	escaped  []byte // as inside a JSON string
	panicked bool
}

func newGoTest(j *Judge) parser {
	return &goTest{book: &j.book, packages: map[string]*goPackage{}, builds: map[string]*excerpt{}}
}

func (g *goTest) line(l *line) bool {
	text := l.bare()
	if !hasPrefix(text, `{"`) {
		return false
	}
	var e goEvent
	if !e.parse(text) {
		if l.has(`"Action"`) || hasPrefix(text, `{"Time"`) {
			g.complain(rig.Incomplete, "an event is damaged: %s", quote(text))
		}
		return false
	}
	switch {
	case e.action == nil:
		return false
	case string(e.action) == "build-output" && len(g.builds) < 10_000:
		if g.builds[string(e.build)] == nil {
			g.builds[string(e.build)] = &excerpt{}
		}
		g.builds[string(e.build)].add(bytes.TrimSpace(unescape(e.output)))
	case hasPrefix(e.action, "build-"):
	case len(e.test) == 0:
		g.packageEvent(g.pkg(e.pkg), &e, l)
	default:
		g.testEvent(g.pkg(e.pkg), &e, l)
	}
	g.finished = len(g.packages) == 0
	return true
}

func (g *goTest) pkg(name []byte) *goPackage {
	p := g.packages[string(name)]
	if p == nil {
		if len(g.packages) >= maxCases {
			g.abort(rig.Limit, "the output holds more packages than the limit of %d", maxCases)
		}
		p = &goPackage{name: string(name), open: map[string]*goCase{}}
		g.packages[p.name] = p
	}
	return p
}

func (g *goTest) begin(p *goPackage, test []byte) *goCase {
	if g.name = append(g.name[:0], p.name...); p.name != "" {
		g.name = append(g.name, '.')
	}
	prefix := len(g.name)
	g.name = append(g.name, test...)
	c := &goCase{entry: g.named(g.name)}
	if c.alias == "" {
		p.all = append(p.all, c.entry)
	}
	c.alias = c.name[min(prefix, len(c.name)):]
	for at := len(test); c.parent == nil && at > 0; {
		if at = bytes.LastIndexByte(test[:at], '/'); at > 0 {
			c.parent = p.open[string(test[:at])]
		}
	}
	if c.parent != nil && c.parent.failures == 0 {
		c.parent.hidden = true
	}
	p.open[c.alias] = c
	g.start(c.entry)
	return c
}

func (g *goTest) testEvent(p *goPackage, e *goEvent, l *line) {
	test := unescape(e.test)
	c := p.open[string(test)]
	switch action := string(e.action); action {
	case "run":
		if c != nil && c.timed {
			g.conclude(p, c, "", "")
		}
		g.begin(p, test)
	case "pause", "cont":
		if c != nil {
			c.paused = action == "pause"
		}
	case "output":
		if c == nil {
			g.keep(p, &p.output, &g.loose, e.output, l)
			return
		}
		c.timed = c.timed || l.has(" ns/op")
		g.keep(p, &c.output, c.entry, e.output, l)
	case "pass", "fail", "skip", "bench":
		if c == nil {
			c = g.begin(p, test)
		}
		c.seconds = max(c.seconds, duration(e.elapsed))
		switch {
		case action == "skip":
			g.conclude(p, c, rig.Declared, c.output.String())
		case action != "fail":
			g.conclude(p, c, "", "")
		case c.output.panicked:
			g.conclude(p, c, rig.Crash, c.output.String())
		default:
			g.conclude(p, c, rig.Assertion, c.output.String())
		}
	}
}

// conclude ends an attempt. A parent is a row only for a failure of its own.
func (g *goTest) conclude(p *goPackage, c *goCase, reason rig.Reason, detail string) {
	delete(p.open, c.alias)
	if reason.Status().Bad() {
		p.failures++
		culprit := c.failedChild
		switch {
		case c.hidden && culprit != nil && reason != rig.Crash:
			reason = ""
		case c.hidden && culprit != nil && culprit.detail == "": // a subtest's panic is printed under its parent
			culprit.reason, culprit.detail, reason = reason, detail, ""
		default:
			c.hidden, culprit = false, c.entry
		}
		if c.parent != nil {
			c.parent.failedChild = culprit
		}
	}
	g.finish(c.entry, reason, detail)
}

// keep holds a line of output, unless it is go test's own.
func (g *goTest) keep(p *goPackage, o *goOutput, owner *entry, text []byte, l *line) {
	if bare := skipSpaces(text); hasPrefix(bare, "=== ") || hasPrefix(bare, "--- ") || hasPrefix(text, "FAIL") || hasPrefix(text, "PASS") {
		return
	}
	if l.may("kip") || l.may("KIP") {
		if marksSkip(text) || bytes.Contains(text, []byte(`\tSKIP`)) {
			owner.more().skips = addSkip(owner.more().skips, bytes.TrimSpace(unescape(text)))
		}
	}
	if !o.panicked && (hasPrefix(text, "panic: ") || hasPrefix(text, "fatal error: ")) {
		o.escaped, o.panicked = o.escaped[:0], true
		p.timedOut = p.timedOut || hasPrefix(text, "panic: test timed out")
	}
	if len(o.escaped) > maxDetail && !o.panicked {
		_, o.escaped, _ = cut(o.escaped[len(o.escaped)/2:], `\n`)
	}
	if len(o.escaped) <= maxDetail && (!o.panicked || len(o.escaped) < maxQuote) {
		o.escaped = append(o.escaped, text...)
	}
}

func (o *goOutput) String() string {
	text, _, _ := strings.Cut(string(unescape(o.escaped)), "\n\ngoroutine ")
	return strings.ReplaceAll(strings.TrimSpace(text), "\n    ", "\n")
}

func (g *goTest) packageEvent(p *goPackage, e *goEvent, l *line) {
	switch action := string(e.action); action {
	case "output":
		if hasPrefix(e.output, "ok  ") && l.has("(cached)") {
			for _, c := range p.all {
				c.note("go test took this result from its cache; pass -count=1 to run it")
			}
		}
		g.keep(p, &p.output, &g.loose, e.output, l)
	case "pass", "skip", "fail":
		delete(g.packages, p.name)
		g.endTests(p, action == "fail")
		switch {
		case action != "fail", p.failures > 0 && !p.output.panicked:
		case e.build != nil:
			g.complain(rig.Build, "%s does not build\n%s", p.name, *cmp.Or(g.builds[string(e.build)], &excerpt{}))
		case p.output.panicked:
			g.complain(rig.Crash, "%s crashed\n%s", p.name, &p.output)
		default:
			g.complain(rig.ExitStatus, "%s", joinLines(p.name+" failed, but none of its tests did", p.output.String()))
		}
	}
}

// endTests deals with the tests that were still running when their package ended.
func (g *goTest) endTests(p *goPackage, failed bool) {
	var open []*goCase
	for _, c := range p.open {
		open = append(open, c)
	}
	slices.SortFunc(open, func(x, y *goCase) int { return strings.Compare(y.name, x.name) }) // children first
	for _, c := range open {
		switch {
		case strings.HasPrefix(c.alias, "Benchmark") && (c.timed || !failed): // which get no closing event
			g.conclude(p, c, "", "")
		case c.paused:
			g.conclude(p, c, rig.NotReached, "its package ended while it waited to run")
		case p.timedOut:
			g.conclude(p, c, rig.Timeout, cmp.Or(c.output.String(), "go test timed out"))
		case c.output.panicked:
			g.conclude(p, c, rig.Crash, c.output.String())
		default:
			g.conclude(p, c, rig.Incomplete, joinLines("its package ended during this test", c.output.String()))
		}
	}
}

func (g *goTest) end(*rig.Job) string {
	first := ""
	for name, p := range g.packages {
		if first == "" || name < first {
			first = name
		}
		for _, c := range p.open {
			c.open = !c.hidden && !c.paused
			if c.paused {
				c.hidden, c.reason, c.detail = false, rig.NotReached, "the output ended while it waited to run"
			}
		}
	}
	if len(g.packages) > 0 {
		return "the result of package " + first
	}
	return ""
}
