package judge

import (
	"bytes"
	"strconv"

	"hilrig/rig"
)

const maxDepth = 100 // of subtests, and of XML elements

// tap reads the Test Anything Protocol, versions 12 to 14.
type tap struct {
	*book
	levels []*tapLevel // the top level, then one for each open subtest
	// explained is the failed point that diagnostics are about.
	explained  *entry
	afterPoint bool
	yamlIndent int // of the open YAML block, or -1
}

// tapLevel is one TAP document: the whole, or a subtest.
type tapLevel struct {
	plan, points int // plan is -1 until it is read
	highest      int
	numbers      map[int]bool // nil while the points are in sequence
	first        int          // the index of its first case
	braced       *entry       // the parent, if it came first and ended in "{"
}

func newTAP(j *Judge) parser {
	return &tap{book: &j.book, levels: []*tapLevel{{plan: -1}}, yamlIndent: -1}
}

func (t *tap) line(l *line) bool {
	whole := l.bare()
	indent := 0
	for indent < len(whole) && whole[indent] == ' ' {
		indent++
	}
	text, afterPoint := whole[indent:], t.afterPoint
	t.afterPoint = false
	if t.yamlIndent >= 0 && indent >= t.yamlIndent {
		if indent == t.yamlIndent && string(text) == "..." {
			t.yamlIndent = -1
		} else {
			t.explain(whole[t.yamlIndent:])
		}
		return true
	}
	t.yamlIndent = -1
	switch {
	case afterPoint && indent > 0 && string(text) == "---":
		t.yamlIndent = indent
	case len(text) >= 9 && text[0]|0x20 == 'b' && bytes.EqualFold(text[:9], []byte("bail out!")):
		t.abort(rig.Incomplete, "the program bailed out: %s", bytes.TrimSpace(text[9:]))
	case hasPrefix(text, "#"):
		if !hasPrefix(text, "# Subtest") && !hasPrefix(text, "# not ok") {
			t.explain(bytes.TrimSpace(text[1:]))
		}
		return false
	case indent%4 != 0:
		return false
	case hasPrefix(text, "ok") && (len(text) == 2 || text[2] == ' '):
		t.point(indent/4, text[2:], "")
	case hasPrefix(text, "not ok") && (len(text) == 6 || text[6] == ' '):
		t.point(indent/4, text[6:], rig.Assertion)
	case hasPrefix(text, "1.."):
		return t.planLine(indent/4, text[3:])
	case string(text) == "}" && len(t.levels) == indent/4+2 && t.levels[indent/4+1].braced != nil:
		t.closeTo(indent/4, nil)
	default:
		return false
	}
	return true
}

func (t *tap) explain(text []byte) {
	if e := t.explained; e != nil && len(e.detail) < maxDetail {
		e.detail = joinLines(e.detail, string(head(text)))
	}
}

// level opens subtests down to depth.
func (t *tap) level(depth int) *tapLevel {
	if depth > maxDepth {
		t.abort(rig.Limit, "subtests are nested deeper than the limit of %d", maxDepth)
		depth = maxDepth
	}
	for len(t.levels) <= depth {
		t.levels = append(t.levels, &tapLevel{plan: -1, first: len(t.cases)})
	}
	return t.levels[depth]
}

func (t *tap) planLine(depth int, text []byte) bool {
	n, rest, ok := number(text)
	if rest = bytes.TrimSpace(rest); !ok || len(rest) > 0 && rest[0] != '#' {
		return false
	}
	t.closeTo(depth, nil)
	level := t.level(depth)
	if level.plan >= 0 { // another document follows, as for each of cmocka's groups
		t.check(level, "")
		*level = tapLevel{first: level.first, braced: level.braced}
	}
	level.plan, t.explained = n, nil
	if n == 0 && depth == 0 && level.points == 0 && len(rest) > 0 {
		if _, directive, why := splitDirective(rest); directive == "skip" {
			t.report(nil, rig.Declared, why)
		}
	}
	t.finished = len(t.levels) == 1 && level.points >= n
	return true
}

// splitDirective cuts a description at its "# SKIP" or "# TODO".
func splitDirective(text []byte) (name []byte, directive, why string) {
	for i := bytes.IndexByte(text, '#'); i >= 0 && i < len(text); i++ {
		if text[i] != '#' || i > 0 && text[i-1] != ' ' && text[i-1] != '\t' {
			continue
		}
		rest := bytes.TrimSpace(text[i+1:])
		for _, word := range []string{"skip", "todo", "time="} {
			if len(rest) >= len(word) && bytes.EqualFold(rest[:len(word)], []byte(word)) {
				_, reason, _ := cut(rest, " ")
				return text[:i], word, string(reason)
			}
		}
	}
	return text, "", ""
}

func (t *tap) point(depth int, text []byte, reason rig.Reason) {
	text = bytes.TrimSpace(text)
	n, rest, numbered := number(text)
	if numbered = numbered && (len(rest) == 0 || rest[0] == ' '); numbered {
		text = rest
	}
	braced := hasSuffix(text, " {")
	if braced {
		text = text[:len(text)-2]
	}
	name, directive, why := splitDirective(text)
	if name = bytes.TrimSpace(name); hasPrefix(name, "- ") || string(name) == "-" {
		name = bytes.TrimSpace(name[1:])
	}
	if bytes.IndexByte(name, '\\') >= 0 {
		name = bytes.ReplaceAll(name, []byte(`\#`), []byte("#"))
	}
	if directive == "skip" || directive == "todo" && reason != "" {
		reason = rig.Declared
	}
	level := t.level(depth)
	if level.points++; !numbered {
		n = level.points
	}
	if len(name) == 0 {
		name = strconv.AppendInt([]byte("#"), int64(n), 10)
	}
	t.number(level, n)
	counting := t.counting
	t.counting = counting && len(t.levels) == 1 // a subtest needs its cases until it ends
	e := t.report(name, reason, why)
	t.counting = counting
	t.closeTo(depth, e)
	if braced {
		t.level(depth + 1).braced = e
	}
	t.explained, t.afterPoint = nil, true
	if reason == rig.Assertion {
		t.explained = e
	}
	t.finished = len(t.levels) == 1 && level.plan >= 0 && level.points >= level.plan
}

// number catches a point that comes twice. Points may come in any order.
func (t *tap) number(level *tapLevel, n int) {
	level.highest = max(level.highest, n)
	if level.numbers == nil && n == level.points {
		return
	}
	if level.numbers == nil {
		level.numbers = map[int]bool{0: true}
		for i := 1; i < level.points; i++ {
			level.numbers[i] = true
		}
	}
	if level.numbers[n] {
		t.complain(rig.Mismatch, "test number %d is repeated or out of range", n)
	}
	level.numbers[n] = true
}

// closeTo ends the subtests below depth. point, if any, is the line that sums them up.
func (t *tap) closeTo(depth int, point *entry) {
	for len(t.levels) > depth+1 {
		level := t.levels[len(t.levels)-1]
		t.levels = t.levels[:len(t.levels)-1]
		parent := level.braced
		if parent == nil && len(t.levels) == depth+1 {
			parent = point
		}
		if parent == nil {
			t.complain(rig.Incomplete, "a subtest ended with no line for its parent")
			continue
		}
		t.adopt(parent, level)
	}
	if top := t.levels[0]; len(t.levels) == 1 {
		t.finished = top.plan >= 0 && top.points >= top.plan
	}
}

// adopt names a subtest's cases after their parent, which stays a row only if
// it says something that they do not.
func (t *tap) adopt(parent *entry, level *tapLevel) {
	children, failed := 0, false
	for _, e := range t.cases[level.first:] {
		if e == parent || e.hidden {
			continue
		}
		e.name = clip(parent.name+"/"+e.name, maxName)
		if parent.reason == rig.Declared && e.bad() {
			e.reason = rig.Declared
		}
		children, failed = children+1, failed || e.bad()
	}
	parent.hidden = children > 0 && (failed || !parent.bad())
	if parent.reason != rig.Declared && (level.points > 0 || level.plan > 0) {
		t.check(level, " of "+parent.name)
	}
}

func (t *tap) check(level *tapLevel, of string) {
	switch {
	case level.plan < 0:
		t.complain(rig.Incomplete, "the subtests%s have no plan", of)
	case level.points < level.plan && t.damaged == nil:
		t.complain(rig.Incomplete, "the plan%s is %d tests, but %d were reported", of, level.plan, level.points)
	case level.points != level.plan:
		t.disagree(level.points < level.plan, "the plan%s is %d tests, but %d were reported", of, level.plan, level.points)
	case level.highest > level.plan:
		t.complain(rig.Mismatch, "test number %d is outside the plan%s of %d", level.highest, of, level.plan)
	}
}

func (t *tap) end(*rig.Job) string {
	top := t.levels[0]
	switch {
	case len(t.levels) > 1:
		return "the end of a subtest"
	case top.plan < 0:
		return "a plan, such as 1..4"
	case top.points < top.plan && (t.damaged == nil || top.highest < top.plan):
		return strconv.Itoa(top.plan-top.points) + " of the " + strconv.Itoa(top.plan) + " tests in its plan"
	}
	t.check(top, "")
	return ""
}
