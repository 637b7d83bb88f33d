package judge

import (
	"bytes"

	"hilrig/rig"
)

// unity reads the output of the Unity test framework and of its fixture add-on.
type unity struct {
	*book
	pass, fail, ignore int  // since the last tally
	tallied            bool // the next line is OK or FAIL
	tallyFailed        bool
	fixture            bool // whose quiet mode names only what did not pass
	last               []byte
}

func newUnity(j *Judge) parser { return &unity{book: &j.book} }

var unityResults = [...]struct {
	marker string
	reason rig.Reason
}{{":PASS", ""}, {":FAIL", rig.Assertion}, {":IGNORE", rig.Declared}}

func (u *unity) line(l *line) bool {
	text := l.bare()
	if u.closing(l, text) {
		return true
	}
	if hasPrefix(text, "Unity test run ") {
		u.fixture, u.finished = true, false
		return true
	}
	started := u.fixtureStart(text)
	if u.result(l, text) {
		return true
	}
	if u.running != nil && (hasSuffix(text, " PASS") || l.has(" PASS (") && hasSuffix(text, " ms)")) {
		u.count("")
		u.finish(u.running, "", "")
		return true
	}
	if u.running != nil {
		u.last = append(u.last[:0], head(text)...)
	}
	return started
}

// fixtureStart reads the "TEST(group, name)" that a verbose fixture prints first.
func (u *unity) fixtureStart(text []byte) bool {
	ignored := hasPrefix(text, "IGNORE_TEST(")
	end := -1
	if ignored || hasPrefix(text, "TEST(") {
		end = bytes.IndexByte(text, ')')
	}
	if end < 0 {
		return false
	}
	u.lose(u.last)
	e := u.named(fixtureName(text[:end+1]))
	if u.start(e); ignored {
		u.count(rig.Declared)
		u.finish(e, rig.Declared, "")
	}
	return true
}

// fixtureName turns "TEST(group, name)" into "group.name".
func fixtureName(text []byte) []byte {
	_, inside, _ := cut(text, "(")
	return bytes.Replace(bytes.TrimSuffix(inside, []byte(")")), []byte(", "), []byte("."), 1)
}

// result reads "FILE:LINE:NAME:RESULT[: message]".
func (u *unity) result(l *line, text []byte) bool {
	at, found := len(text), -1
	for i, result := range unityResults {
		if l.may(result.marker) {
			if n := bytes.Index(text, []byte(result.marker)); n >= 0 && n < at {
				at, found = n, i
			}
		}
	}
	if found < 0 || l.may(":INFO") && bytes.Contains(text[:at], []byte(":INFO:")) { // TEST_MESSAGE may say anything
		return false
	}
	reason, message := unityResults[found].reason, text[at+len(unityResults[found].marker):]
	place, name, ok := splitPlace(text[:at])
	if !ok || len(message) > 0 && message[0] != ':' && message[0] != ' ' {
		return false
	}
	detail := ""
	if reason != "" {
		detail = string(bytes.TrimLeft(message, ": "))
	}
	if reason == rig.Assertion {
		if u.running != nil && hasPrefix(place, "TEST(") {
			_, place, _ = cut(place, ")")
		}
		detail = string(place) + ": " + detail
	}
	u.count(reason)
	switch {
	case u.running != nil:
		u.finish(u.running, reason, detail)
	case hasPrefix(name, "TEST("):
		u.finish(u.named(fixtureName(name)), reason, detail)
	default:
		e := u.report(name, reason, detail)
		if ms, ok := cutPrefix(message, " ("); ok {
			n, _, _ := number(ms)
			e.seconds = float64(n) / 1000
		}
	}
	return true
}

// splitPlace cuts "FILE:LINE:NAME". Either end may hold colons.
func splitPlace(text []byte) (place, name []byte, ok bool) {
	for i, b := range text {
		if b != ':' {
			continue
		}
		if _, rest, ok := number(text[i+1:]); ok && hasPrefix(rest, ":") && !isClock(text[:i]) {
			return text[:len(text)-len(rest)], rest[1:], true
		}
	}
	return nil, nil, false
}

// isClock tells the "12" of a timestamp such as 12:30:05 from a file's name.
func isClock(text []byte) bool { return len(text) > 0 && isDigit(text[len(text)-1]) }

func (u *unity) count(reason rig.Reason) {
	switch reason {
	case "":
		u.pass++
	case rig.Declared:
		u.ignore++
	default:
		u.fail++
	}
}

// closing reads the tally and the OK or FAIL under it.
func (u *unity) closing(l *line, text []byte) bool {
	if u.tallied && (string(text) == "OK" || string(text) == "FAIL" || string(text) == "FAILED") {
		if string(text) != "OK" && !u.tallyFailed {
			u.complain(rig.Mismatch, "Unity's last line is %s, but its tally counts no failure", text)
		}
		u.tallied, u.finished, u.damagedFinal = false, true, nil
		return true
	}
	if u.tallied && u.console {
		u.damageFinal(l)
	}
	if !l.has(" Failures ") {
		return false
	}
	n, ok := numbers(text, " Tests ", " Failures ", " Ignored")
	if !ok {
		return false
	}
	total, fail, ignore := n[0], n[1], n[2]
	u.lose(u.last)
	if u.fixture && u.pass == 0 && u.fail == fail && u.last == nil {
		u.unnamed("", total-fail-ignore, "")
		u.unnamed("", ignore-u.ignore, rig.Declared)
	} else if lines := u.pass + u.fail + u.ignore; total != lines || fail != u.fail || ignore != u.ignore {
		u.disagree(lines < total && fail == u.fail, "Unity counts %d tests, %d failed and %d ignored, but its lines show %d, %d and %d",
			total, fail, ignore, lines, u.fail, u.ignore)
	}
	u.pass, u.fail, u.ignore, u.tallied, u.tallyFailed = 0, 0, 0, true, fail > 0
	return true
}

func (u *unity) end(*rig.Job) string {
	if !u.finished {
		return "Unity's closing tally and its OK or FAIL"
	}
	return ""
}
