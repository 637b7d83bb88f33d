package judge

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// line is one line of output, without its colours or its ending.
type line struct {
	text   []byte
	padded []byte // text with its trailing blanks, for the user's patterns
	number int
	logged bool // a shell erased its prompt to print it
	// seen[b] == stamp for each byte b of the line. Most searches end on this
	// table, without a pass over the text. A stale match only costs that pass.
	seen  [256]byte
	stamp byte
}

// scan notes the bytes of p up to its first CR or LF, and returns their number.
func (l *line) scan(p []byte) int {
	seen, stamp := &l.seen, l.stamp
	for i, b := range p {
		if b <= '\r' && (b == '\n' || b == '\r') {
			return i
		}
		seen[b] = stamp
	}
	return len(p)
}

// may is false if the line cannot contain the marker.
func (l *line) may(marker string) bool {
	for i := range len(marker) {
		if l.seen[marker[i]] != l.stamp {
			return false
		}
	}
	return true
}

func (l *line) has(marker string) bool {
	return l.may(marker) && bytes.Contains(l.text, []byte(marker))
}

// after returns what follows the marker's first occurrence.
func (l *line) after(marker string) (rest []byte, found bool) {
	if l.may(marker) {
		_, rest, found = bytes.Cut(l.text, []byte(marker))
	}
	return rest, found
}

// bare returns the text without timestamps, shell prompts and log prefixes,
// but with its indentation.
func (l *line) bare() []byte { return withoutPrefixes(l.text) }

func withoutPrefixes(text []byte) []byte {
	for {
		n := prefixLength(text)
		if n == 0 {
			return text
		}
		text = text[n:]
	}
}

func prefixLength(text []byte) int {
	through := func(end string) int {
		if at := bytes.Index(text[:min(len(text), 48)], []byte(end)); at >= 0 {
			return at + len(end)
		}
		return 0
	}
	switch {
	case len(text) < 3:
		return 0
	case text[0] == '[': // [00:00:01.000,000] or [    1.234567]
		if n := through("] "); n > 3 && isDigit(text[n-3]) {
			return n
		}
	case text[0] == '<' && len(text) > 4 && text[4] == '>': // <inf> module:
		return through(": ")
	case text[1] == ':' && text[2] == ' ' && strings.IndexByte("EWID", text[0]) >= 0:
		return 3
	case hasPrefix(text, "uart:~$ "), hasPrefix(text, "rtt:~$ "):
		return through("$ ")
	}
	return 0
}

// resembles reports whether the line, numbers aside, is want with a few bytes
// lost, added or changed.
func (l *line) resembles(want string) bool {
	third := len(want) / 3
	if !l.has(want[:third]) && !l.has(want[len(want)-third:]) {
		return false
	}
	text := bytes.TrimSpace(l.bare())
	if len(text) > 2*len(want) {
		return false
	}
	words := strings.FieldsFunc(string(text), func(r rune) bool { return r == ' ' || '0' <= r && r <= '9' })
	return levenshtein.ComputeDistance(strings.Join(words, ""), strings.ReplaceAll(want, " ", "")) <= 3
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func hasSuffix(text []byte, suffix string) bool {
	return len(text) >= len(suffix) && string(text[len(text)-len(suffix):]) == suffix
}

func cutPrefix(text []byte, prefix string) ([]byte, bool) {
	if hasPrefix(text, prefix) {
		return text[len(prefix):], true
	}
	return text, false
}

func cut(text []byte, separator string) (before, after []byte, found bool) {
	return bytes.Cut(text, []byte(separator))
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isWordByte(b byte) bool { return isDigit(b) || b == '_' || 'a' <= b|0x20 && b|0x20 <= 'z' }

// number reads the decimal number that text starts with.
func number(text []byte) (n int, rest []byte, ok bool) {
	i := 0
	for ; i < len(text) && isDigit(text[i]); i++ {
		n = min(n*10+int(text[i]-'0'), 1<<40)
	}
	return n, text[i:], i > 0
}

// numbers reads text as a number before each of the words, in order.
func numbers(text []byte, words ...string) (values []int, ok bool) {
	for _, word := range words {
		var n int
		if n, text, ok = number(text); !ok {
			return nil, false
		}
		if text, ok = cutPrefix(text, word); !ok {
			return nil, false
		}
		values = append(values, n)
	}
	return values, true
}

// duration reads a number of seconds. Anything else is 0.
func duration(text []byte) float64 {
	if s, err := strconv.ParseFloat(string(text), 64); err == nil && s >= 0 && s < 1e9 {
		return s
	}
	return 0
}

const (
	maxQuote  = 200  // bytes of one line that a detail shows
	maxDetail = 2000 // bytes in a detail
	maxName   = 1000 // bytes in a case's name
)

func head(text []byte) []byte { return text[:min(len(text), maxQuote)] }

// quote shows a line's bytes exactly.
func quote(text []byte) string { return strconv.Quote(string(head(text))) }

// clip makes text valid UTF-8 of about limit bytes at most.
func clip(text string, limit int) string {
	if len(text) > limit {
		for n := 0; n < utf8.UTFMax && !utf8.RuneStart(text[limit]); n++ {
			limit--
		}
		text = text[:limit] + "…"
	}
	if utf8.ValidString(text) {
		return text
	}
	return strings.ToValidUTF8(text, "\ufffd")
}

// excerpt collects lines for a detail, and drops those that do not fit.
type excerpt []byte

func (x *excerpt) add(text []byte) {
	if len(*x) > maxDetail {
		return
	}
	if len(*x) > 0 {
		*x = append(*x, '\n')
	}
	*x = append(*x, text[:min(len(text), maxDetail)]...)
}

// take returns the lines and empties the excerpt.
func (x *excerpt) take() string {
	text := string(*x)
	x.reset()
	return text
}

func (x *excerpt) reset() { *x = (*x)[:0] }

// joinLines joins two parts of a detail, either of which may be empty.
func joinLines(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "\n" + second
}
