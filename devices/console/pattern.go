package console

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// ErrPattern marks a mistake in a query's pattern.
var ErrPattern = errors.New("bad pattern")

// pattern is a regular expression for one line, with what makes it fast.
type pattern struct {
	*regexp.Regexp
	// Every match holds one of needles, when there are any. Looking for those
	// is many times faster than running the expression.
	needles []needle
	// closed is true if more text on the line cannot change a match.
	closed bool
}

type needle struct {
	text []byte
	fold bool // text is lower-case ASCII, and stands for either case
}

// patterns keeps the latest patterns compiled, as steps that repeat ask for the same ones.
type patterns struct {
	mu   sync.Mutex
	kept map[string]*pattern
}

func (c *patterns) get(expression string) (*pattern, error) {
	const most = 64
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, ok := c.kept[expression]; ok {
		return p, nil
	} else if c.kept == nil || len(c.kept) == most {
		c.kept = map[string]*pattern{}
	}
	p, err := compile(expression)
	if err == nil {
		c.kept[expression] = p
	}
	return p, err
}

// compile returns nil for an empty expression.
func compile(expression string) (*pattern, error) {
	if expression == "" {
		return nil, nil
	}
	re, err := regexp.Compile(expression)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrPattern, err)
	}
	tree, _ := syntax.Parse(expression, syntax.Perl) // it has just compiled
	p := &pattern{Regexp: re, needles: needles(tree), closed: closed(tree)}
	if len(p.needles) > 0 && !slices.ContainsFunc(p.needles, func(n needle) bool { return !bytes.Contains(n.text, []byte("\n")) }) {
		return nil, fmt.Errorf("%w: `%s` cannot match, because patterns apply to one line at a time; use $ for a line's end", ErrPattern, expression)
	}
	return p, nil
}

// findSettled is find for a line that may not be whole yet. It passes over a
// match that more text might change.
func (p *pattern) findSettled(text []byte, whole bool) []int {
	found := p.find(text)
	if found == nil || whole || p.closed || len(text)-found[1] > maxLine/8 {
		return found
	}
	return nil
}

// find returns a match as FindSubmatchIndex does. A nil pattern matches nothing.
func (p *pattern) find(text []byte) []int {
	if p == nil {
		return nil
	}
	for _, n := range p.needles {
		if n.in(text) {
			return p.FindSubmatchIndex(text)
		}
	}
	if len(p.needles) > 0 {
		return nil
	}
	return p.FindSubmatchIndex(text)
}

func (n needle) in(text []byte) bool {
	if n.fold {
		// Upper case first, which turns the long s into an S.
		if slices.ContainsFunc(text, func(b byte) bool { return b > unicode.MaxASCII }) {
			text = bytes.ToUpper(text)
		}
		text = bytes.ToLower(text)
	}
	return bytes.Contains(text, n.text)
}

// needles returns texts of which every match holds one, or nil if it finds none.
func needles(re *syntax.Regexp) (found []needle) {
	switch re.Op {
	case syntax.OpLiteral:
		text, fold := string(re.Rune), re.Flags&syntax.FoldCase != 0
		// The replacement character also matches any byte that is not UTF-8.
		if slices.ContainsFunc(re.Rune, func(r rune) bool { return r == unicode.ReplacementChar || fold && r > unicode.MaxASCII }) {
			return nil
		}
		if fold {
			text = strings.ToLower(text)
		}
		return []needle{{[]byte(text), fold}}
	case syntax.OpCapture, syntax.OpPlus:
		return needles(re.Sub[0])
	case syntax.OpRepeat:
		if re.Min > 0 {
			return needles(re.Sub[0])
		}
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			if some := needles(sub); shortest(some) > shortest(found) {
				found = some
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			some := needles(sub)
			if some == nil {
				return nil
			}
			found = append(found, some...)
		}
	}
	return found
}

func shortest(list []needle) int {
	if len(list) == 0 {
		return 0
	}
	return len(slices.MinFunc(list, func(a, b needle) int { return len(a.text) - len(b.text) }).text)
}

// closed reports whether an expression ends in something of fixed length.
// `id=\d+` does not: it would match the first digit of a number still arriving.
func closed(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return true
	case syntax.OpCapture, syntax.OpConcat:
		return closed(re.Sub[len(re.Sub)-1])
	case syntax.OpRepeat:
		return re.Min == re.Max && closed(re.Sub[0])
	case syntax.OpAlternate:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !closed(sub) })
	}
	return false
}
