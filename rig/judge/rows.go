package judge

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"

	"hilrig/rig"
)

// rows reads "case=NAME grade=GRADE reason=REASON" lines, and keeps their other fields.
type rows struct {
	*book
	expected int // how many make the output whole, or 0 if that is unknown
	graded   int
	started  map[string]*entry // cases named with no grade so far
	fields   [][2][]byte       // of the line being read
}

func newRows(j *Judge) parser {
	return &rows{book: &j.book, expected: cmp.Or(j.criteria.Total, len(j.criteria.Cases)), started: map[string]*entry{}}
}

func (r *rows) line(l *line) bool {
	if !l.has("case=") {
		return false
	}
	text := l.bare()
	r.split(text)
	var name, grade, reason, detail []byte
	hasName, hasGrade := false, false
	for _, field := range r.fields {
		switch key, value := field[0], field[1]; {
		case string(key) == "case" && !hasName:
			name, hasName = value, true
		case string(key) == "grade" && !hasGrade:
			grade, hasGrade = value, true
		case string(key) == "case", string(key) == "grade":
			r.disagree(true, "two rows have run together: %s", quote(text))
		case string(key) == "reason":
			reason = value
		case string(key) == "detail":
			detail = value
		}
	}
	if !hasName || !hasGrade && !hasPrefix(text, "case=") {
		return false
	}
	if !hasGrade {
		r.announce(firstWord(string(name)))
		return false
	}
	why, said := gradeOf(grade, reason)
	e := r.started[string(name)]
	if e != nil {
		delete(r.started, e.name)
		r.finish(e, why, joinLines(said, string(detail)))
	} else {
		e = r.report(name, why, joinLines(said, string(detail)))
	}
	r.keepFields(e)
	r.graded++
	r.finished = r.expected > 0 && r.graded >= r.expected && len(r.started) == 0
	return true
}

// announce starts a case on a line that names it and has no grade.
func (r *rows) announce(name string) {
	if n := len(r.cases); r.started[name] == nil && (n == 0 || r.cases[n-1].name != name) {
		r.started[name] = r.add(name)
		r.start(r.started[name])
	}
}

func (r *rows) keepFields(e *entry) {
	for _, field := range r.fields {
		switch string(field[0]) {
		case "case", "grade", "reason", "detail":
		case "seconds":
			e.seconds = duration(field[1])
		default:
			e.setField(string(field[0]), string(field[1]))
		}
	}
}

// split reads key=value pairs. A value is quoted as in Go, or runs to the next key.
func (r *rows) split(text []byte) {
	r.fields = r.fields[:0]
	open := -1 // where the last value starts, if more words may join it
	for at := 0; at < len(text); {
		end, equals := at, -1
		for ; end < len(text) && text[end] != ' ' && text[end] != '\t'; end++ {
			if text[end] == '=' && equals < 0 {
				equals = end
			}
		}
		if equals > at {
			value := text[equals+1 : end]
			if open = equals + 1; hasPrefix(value, `"`) {
				if unquoted, n := unquote(text[open:]); n > 0 {
					value, end, open = unquoted, open+n, -1
				}
			}
			if string(text[at:equals]) == "grade" {
				open = -1
			}
			r.fields = append(r.fields, [2][]byte{text[at:equals], value})
		} else if open >= 0 && end > at {
			r.fields[len(r.fields)-1][1] = text[open:end]
		}
		at = end + 1
	}
}

// unquote returns the quoted string that text starts with and its length, or 0.
func unquote(text []byte) ([]byte, int) {
	end := stringEnd(text)
	if end < 0 {
		return nil, 0
	}
	if bytes.IndexByte(text[:end], '\\') >= 0 {
		if value, err := strconv.Unquote(string(text[:end])); err == nil {
			return []byte(value), end
		}
	}
	return text[1 : end-1], end
}

// stringEnd returns the length of the double-quoted string that text starts with, or -1.
func stringEnd(text []byte) int {
	for at := 1; ; at++ {
		n := bytes.IndexByte(text[at:], '"')
		if n < 0 {
			return -1
		}
		at += n
		slashes := 0
		for text[at-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return at + 1
		}
	}
}

// gradeOf maps a row's words to a reason, and to what is left of them for a detail.
func gradeOf(grade, reason []byte) (rig.Reason, string) {
	for _, word := range [][]byte{grade, reason} {
		switch {
		case hasPrefix(word, "launch_error"):
			return rig.Launch, string(reason)
		case hasPrefix(word, "prepare_error"):
			return rig.Prepare, string(reason)
		case hasPrefix(word, "teardown_error"):
			return rig.Teardown, string(reason)
		case hasPrefix(word, "missing_result"):
			return rig.Incomplete, string(reason)
		}
	}
	var usual rig.Reason
	switch strings.ToLower(string(grade)) {
	case "pass", "passed", "ok":
		return "", ""
	case "fail", "failed":
		usual = rig.Assertion
	case "skip", "skipped":
		usual = rig.Declared
	case "blocked":
		usual = rig.MissingPrerequisite
	case "error":
		usual = rig.Reported
	default:
		return rig.Mismatch, "its grade " + quote(grade) + " is not pass, fail, skip, blocked or error"
	}
	if own, ok := ownReason(string(reason), usual.Status()); ok {
		return own, ""
	}
	return usual, string(reason)
}

// ownReason recognises one of rig's reasons for that status.
func ownReason(word string, status rig.Status) (rig.Reason, bool) {
	switch reason := rig.Reason(word); reason {
	case rig.Prepare, rig.Launch, rig.Power, rig.Flash, rig.WrongFirmware, rig.Console, rig.Capture, rig.Teardown, rig.InputsChanged, rig.Interrupted:
		return reason, status == rig.Error
	default:
		return reason, reason.Status() == status && status != rig.Error
	}
}

func (r *rows) end(*rig.Job) string { return "" }
