package console

import (
	"bytes"
	"slices"
	"time"
)

const (
	// Of a line longer than maxLine only the last half is kept, so a wait's cost stays flat.
	maxLine = 8 << 10
	// echoLife is how long a line that was sent without an expect may take to come back.
	echoLife = 5 * time.Second
)

// scanner cuts output into lines, and remembers how much of it has been matched.
type scanner struct {
	at   Position // of the first byte that it has not been given
	line []byte   // the unfinished line before that
	used int      // bytes of the line's plain text that no pattern may see again

	echoes  []string // lines that were sent and have not come back
	sentAt  time.Time
	wrapped []byte // the end of the earlier lines, since a shell wraps a long echo
	deaf    bool   // nothing counts until an echo has passed
}

func (s scanner) clone() scanner {
	s.line, s.echoes, s.wrapped = slices.Clone(s.line), slices.Clone(s.echoes), slices.Clone(s.wrapped)
	return s
}

// test looks at the unused text of a line, which is whole if nothing more will
// be added. It returns how much of the text a hit uses up, or -1.
type test func(text []byte, whole bool) int

// feed gives the scanner the chunk at its position, and reports a hit.
func (s *scanner) feed(c Chunk, t test) bool {
	if c.sent != "" {
		s.echoes, s.sentAt = append(s.echoes, c.sent), c.Time
	} else if len(s.echoes) > 0 && !s.deaf && c.Time.Sub(s.sentAt) > echoLife {
		s.echoes, s.wrapped = nil, nil
	}
	for data := c.Data; len(data) > 0; {
		end := bytes.IndexByte(data, '\n')
		if end < 0 {
			s.line = append(s.line, data...)
			break
		}
		line := data[:end]
		if len(s.line) > 0 {
			s.line = append(s.line, line...)
			line = s.line
		}
		s.at.offset += end
		if s.try(line, true, true, t) {
			s.line = append(s.line[:0], line...)
			return true
		}
		s.line, s.used, data = s.line[:0], 0, data[end+1:]
		s.at.offset++
	}
	s.at = Position{chunk: s.at.chunk + 1}
	if len(s.line) <= maxLine {
		return false
	}
	if s.partial(false, t) {
		return true
	}
	text := plain(s.line)
	cut := max(0, len(text)-maxLine/2)
	s.line, s.used = append(s.line[:0], text[cut:]...), max(0, s.used-cut)
	return false
}

// partial tests the unfinished line, such as a prompt.
func (s *scanner) partial(whole bool, t test) bool {
	return len(s.line) > 0 && s.try(s.line, false, whole, t)
}

func (s *scanner) try(line []byte, ended, whole bool, t test) bool {
	text := plain(line)
	s.used = min(s.used, len(text))
	if len(s.echoes) > 0 {
		s.passEcho(text, ended)
	}
	// An unfinished line may be the start of an echo.
	if s.deaf || len(s.echoes) > 0 && !whole || s.used > 0 && s.used == len(text) {
		return false
	}
	n := t(text[s.used:], whole)
	s.used += max(0, n)
	return n >= 0
}

// passEcho uses up the text as far as the end of an echo, if it holds one.
func (s *scanner) passEcho(text []byte, ended bool) {
	joined := append(s.wrapped, text[s.used:]...)
	longest := 0
	for i, echo := range s.echoes {
		if at := bytes.Index(joined, []byte(echo)); at >= 0 && at+len(echo) > len(s.wrapped) {
			s.used += at + len(echo) - len(s.wrapped)
			s.echoes, s.wrapped, s.deaf = s.echoes[i+1:], nil, false
			return
		}
		longest = max(longest, len(echo))
	}
	if ended {
		s.wrapped = joined[max(0, len(joined)-longest+1):]
	}
}

// plain returns a line without its colours, cursor movements and line ends.
func plain(line []byte) []byte {
	if bytes.IndexByte(line, escape) >= 0 {
		line = stripCSI(line)
	}
	for len(line) > 0 && (line[0] == '\r' || line[0] == 0) {
		line = line[1:]
	}
	for len(line) > 0 && line[len(line)-1] == '\r' {
		line = line[:len(line)-1]
	}
	return line
}

const escape = 0x1b

// stripCSI removes sequences of the form ESC [ ... letter, and nothing else. A
// full terminal parser takes a byte of line noise for the start of a control
// string, and drops the text after it.
func stripCSI(line []byte) []byte {
	text := make([]byte, 0, len(line))
	for {
		before, rest, found := bytes.Cut(line, []byte{escape})
		if text = append(text, before...); !found {
			return text
		}
		if line = rest; len(line) > 0 && line[0] == '[' {
			for line = line[1:]; len(line) > 0 && line[0] >= ' ' && line[0] < '@'; {
				line = line[1:]
			}
			line = line[min(1, len(line)):]
		}
	}
}
