package judge

import (
	"bytes"
	"fmt"

	"github.com/charmbracelet/x/ansi"

	"hilrig/rig"
)

const (
	maxLine   = 1 << 20 // bytes in one line
	maxPrompt = 4 << 10 // bytes of an unfinished line that State looks at
)

// stream cuts one output into lines, and holds what was seen on it alone, so
// that the order of writes to different streams cannot matter.
type stream struct {
	judge    *Judge
	name     string
	file     string // that holds it, for a console of a suite of steps
	written  bool
	pending  []byte // the start of a line that has not ended
	newlines int
	line     line
	overflow *entry
	last     []byte // the start of the last line
	skips    []string
	finding  *finding
	failure  *entry // the first failed check on a stream that the format does not read
}

func (s *stream) Write(p []byte) (int, error) {
	s.judge.mu.Lock()
	defer s.judge.mu.Unlock()
	s.write(p)
	return len(p), nil
}

func (s *stream) write(p []byte) {
	j := s.judge
	if j.ended || len(p) == 0 || s == &j.report && !j.criteria.Report {
		return
	}
	s.written = true
	isDocument := j.document != nil && s == j.judged()
	if isDocument {
		j.document.write(p)
		if s == &j.report {
			return
		}
	}
	for len(p) > 0 && s.overflow == nil {
		n := s.line.scan(p)
		text := p[:n]
		if room := maxLine - len(s.pending); n > room {
			text = text[:room]
			if !isDocument { // which may well be one line
				s.overflow = &entry{reason: rig.Limit, source: s, line: s.newlines + 1,
					detail: fmt.Sprintf("line %d of %s is longer than the limit of %d MiB", s.newlines+1, s.name, maxLine>>20)}
				return
			}
		}
		if n == len(p) || len(s.pending) > 0 {
			s.pending = append(s.pending, text...)
			text = s.pending
		}
		if n == len(p) {
			return
		}
		s.emit(text)
		if p[n] == '\n' {
			s.newlines++
		}
		p = p[n+1:]
	}
}

// emit hands a line to the judge, unless it is blank.
func (s *stream) emit(text []byte) {
	l := &s.line
	s.pending, l.logged = s.pending[:0], false // text may be those bytes, which are no longer an unfinished line
	if l.may("\x1b") || l.may("\x00") || l.may(byteOrderMark) {
		l.logged, text = bytes.Contains(text, []byte(erasePrompt)), plain(text)
	}
	l.padded = text
	for len(text) > 0 && (text[len(text)-1] == ' ' || text[len(text)-1] == '\t') {
		text = text[:len(text)-1]
	}
	if len(text) > 0 {
		l.text, l.number = text, s.newlines+1
		s.judge.line(s, l)
		s.last = append(s.last[:0], head(text)...)
	}
	l.stamp++
}

// flush ends a last line that has no line ending.
func (s *stream) flush() {
	if s.overflow == nil {
		s.emit(s.pending)
	}
}

// unfinishedLine returns what has been printed of the next line, such as a prompt.
func (s *stream) unfinishedLine() []byte {
	if len(s.pending) == 0 || len(s.pending) > maxPrompt {
		return nil
	}
	return plain(s.pending)
}

const (
	byteOrderMark = "\ufeff"
	erasePrompt   = "D\x1b[J" // the end of "move left, then erase"
)

// plain drops colours, cursor movements, NULs and a byte order mark.
func plain(text []byte) []byte {
	text = bytes.ReplaceAll(bytes.TrimPrefix(text, []byte(byteOrderMark)), []byte{0}, nil)
	// Only whole CSI sequences go. A terminal would let a stray ESC from line
	// noise swallow the text after it.
	kept := text[:0]
	for {
		at := bytes.Index(text, []byte("\x1b["))
		if at < 0 {
			return append(kept, text...)
		}
		_, _, n, _ := ansi.DecodeSequence(text[at:], ansi.NormalState, nil)
		kept, text = append(kept, text[:at]...), text[at+n:]
	}
}
