package judge

import (
	"bytes"

	"hilrig/rig"
)

// checks reads [PASS] and [FAIL] lines, and a tally such as "24/24 checks green".
type checks struct {
	*book
	all, section checkCounts // section is since the last tally
}

type checkCounts struct{ pass, fail, skip int }

// agree allows a total with or without the skips.
func (c checkCounts) agree(green, total int) bool {
	return green == c.pass && (total == c.pass+c.fail || total == c.pass+c.fail+c.skip)
}

func (c *checkCounts) add(reason rig.Reason) {
	switch reason {
	case "":
		c.pass++
	case rig.Declared:
		c.skip++
	default:
		c.fail++
	}
}

func newChecks(j *Judge) parser { return &checks{book: &j.book} }

func (c *checks) line(l *line) bool {
	name, reason, isCheck := checkLine(l)
	if l.may("/") {
		text := l.text
		if isCheck { // "[PASS] 24/24 checks green", but not "[PASS] got 5/5 checks passed"
			text = name[:min(len(name), 40)]
		}
		if green, total, at := findTally(text); at == 0 || at > 0 && !isCheck {
			c.tally(green, total, reason)
			return false
		}
	}
	if !isCheck {
		return false
	}
	e := c.report(name, reason, "")
	e.alias = firstWord(e.name)
	if reason != "" {
		e.detail = string(head(l.bare()))
	}
	if reason == rig.Declared {
		e.more().skips = addSkip(e.more().skips, l.text)
	}
	c.all.add(reason)
	c.section.add(reason)
	return true
}

// checkLine finds the line's first marker. The name follows it, or else precedes it.
func checkLine(l *line) (name []byte, reason rig.Reason, ok bool) {
	for at := 0; l.may("[]"); at++ {
		n := bytes.IndexByte(l.text[at:], '[')
		if n < 0 {
			break
		}
		at += n
		window := l.text[at+1 : min(len(l.text), at+12)]
		end := bytes.IndexByte(window, ']')
		if end < 0 {
			continue
		}
		switch string(bytes.TrimSpace(window[:end])) {
		case "PASS", "PASSED":
		case "FAIL", "FAILED":
			reason = rig.Assertion
		case "SKIP", "SKIPPED":
			reason = rig.Declared
		default:
			continue
		}
		if name = bytes.TrimSpace(bytes.TrimPrefix(l.text[at+end+2:], []byte(":"))); len(name) == 0 {
			name = bytes.Trim(withoutPrefixes(l.text[:at]), " \t.:")
		}
		return name, reason, true
	}
	return nil, "", false
}

// findTally finds "N/M [checks|tests|cases] green|passed|ok". at is -1 with none.
func findTally(text []byte) (green, total, at int) {
	for slash, b := range text {
		if b != '/' {
			continue
		}
		for at = slash; at > 0 && isDigit(text[at-1]); {
			at--
		}
		green, _, hasGreen := number(text[at:slash])
		total, rest, hasTotal := number(text[slash+1:])
		if !hasGreen || !hasTotal {
			continue
		}
		words := bytes.Fields(bytes.ToLower(rest[:min(len(rest), 24)]))
		for _, word := range words[:min(len(words), 2)] {
			switch string(bytes.TrimRight(word, ".,;:!)")) {
			case "green", "passed", "pass", "passing", "ok":
				return green, total, at
			case "check", "checks", "test", "tests", "case", "cases":
				continue
			}
			break
		}
	}
	return 0, 0, -1
}

// tally accepts a count of its own section or of everything so far.
func (c *checks) tally(green, total int, marked rig.Reason) {
	switch all := c.all; {
	case !all.agree(green, total) && !c.section.agree(green, total):
		c.disagree(green > all.pass && total-green == all.fail, "the tally says %d/%d, but the lines show %d passed and %d failed", green, total, all.pass, all.fail)
	case marked == rig.Assertion && all.fail == 0:
		c.complain(rig.Mismatch, "the tally is marked as failed, but no check is")
	}
	c.section, c.finished = checkCounts{}, true
}

func (c *checks) end(job *rig.Job) string {
	// A case in a process of its own needs only its own marker.
	if c.finished || job.Case != "" && len(job.Criteria.Cases) > 0 {
		return ""
	}
	return "a closing tally, such as 24/24 checks green"
}
