package judge

import (
	"regexp"
	"slices"

	"hilrig/rig"
)

// patterns waits for a line to match each pattern, as Twister's console harness does.
type patterns struct {
	*book
	waiting   []*regexp.Regexp
	unordered bool
}

func newPatterns(j *Judge) parser {
	return &patterns{&j.book, slices.Clone(j.patterns), j.criteria.Unordered}
}

// line claims no line, since one that matches may be a skip marker or part of a dump.
func (p *patterns) line(l *line) bool {
	if p.unordered {
		p.waiting = slices.DeleteFunc(p.waiting, func(pattern *regexp.Regexp) bool { return matches(pattern, l) })
	} else if len(p.waiting) > 0 && matches(p.waiting[0], l) {
		p.waiting = p.waiting[1:]
	}
	p.finished = len(p.waiting) == 0
	return false
}

func (p *patterns) finishedBy(prompt []byte) bool {
	return p.finished || len(p.waiting) == 1 && len(prompt) > 0 && p.waiting[0].Match(prompt)
}

func (p *patterns) end(*rig.Job) string {
	if p.finished {
		return ""
	}
	return "a line that matches `" + p.waiting[0].String() + "`"
}
