package judge

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

// sighting is a pattern, which may be nil, and the first line that matched it.
type sighting struct {
	pattern *regexp.Regexp
	source  *stream // nil until a line matches
	line    int
	text    string
}

// look prefers a match on stdout, whichever stream was written first.
func (g *sighting) look(s *stream, l *line) {
	if g.pattern == nil || g.source == s || g.source == &s.judge.stdout {
		return
	}
	if matches(g.pattern, l) {
		g.source, g.line, g.text = s, l.number, quote(l.text)
	}
}

// matches lets a pattern end with or without the line's trailing blanks.
func matches(pattern *regexp.Regexp, l *line) bool {
	return pattern.Match(l.text) || len(l.padded) > len(l.text) && pattern.Match(l.padded)
}

// seenOr is true with no pattern, once it has matched, or if it matches the prompt.
func (g *sighting) seenOr(prompt []byte) bool {
	return g.pattern == nil || g.source != nil || len(prompt) > 0 && g.pattern.Match(prompt)
}

// ending is one rig.Expect, and what has been seen of it.
type ending struct {
	exit          *int
	output, never sighting
}

// watch applies the user's patterns to a line of stdout or stderr.
func (j *Judge) watch(s *stream, l *line) {
	for i := range j.endings {
		j.endings[i].output.look(s, l)
		j.endings[i].never.look(s, l)
	}
	j.proof.look(s, l)
	if s == &j.stdout {
		j.recordFrom(l)
	}
}

// Matched reports whether a line matched this pattern of Expect or Proof. Call it after Results.
func (j *Judge) Matched(pattern string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	seen := func(g sighting) bool { return g.source != nil && g.pattern.String() == pattern }
	return seen(j.proof) || slices.ContainsFunc(j.endings, func(e ending) bool { return seen(e.output) || seen(e.never) })
}

// awaited reports whether an ending holds with no exit status.
func (j *Judge) awaited(prompt []byte, needsOutput bool) bool {
	for i := range j.endings {
		if e := &j.endings[i]; e.exit == nil && (e.output.pattern != nil || !needsOutput) && e.output.seenOr(prompt) {
			return true
		}
	}
	return false
}

// forbidden reports whether every ending has been ruled out by its `never`.
func (j *Judge) forbidden() bool {
	for i := range j.endings {
		if j.endings[i].never.source == nil {
			return false
		}
	}
	return len(j.endings) > 0
}

// awaitedOutput names the message that a job is still waiting for, if any.
func (j *Judge) awaitedOutput() string {
	var patterns []string
	for i := range j.endings {
		if g := &j.endings[i].output; g.pattern != nil && g.source != nil {
			return ""
		} else if g.pattern != nil {
			patterns = append(patterns, "`"+g.pattern.String()+"`")
		}
	}
	if patterns == nil {
		return ""
	}
	return "a line that matches " + strings.Join(patterns, " or ")
}

// checkEnding holds an exit, or output that just ends, to the allowed endings.
// With explained, failed cases account for any status. It returns the ending
// that held, or what is wrong.
func (j *Judge) checkEnding(end rig.Ending, explained bool) (*ending, *entry) {
	endings := j.endings
	if len(endings) == 0 {
		endings = []ending{{}}
	}
	var wrong *entry
	var allowed []string
	for i := range endings {
		e := &endings[i]
		want := 0
		if e.exit != nil {
			want = *e.exit
		}
		rightStatus := explained || end.How == rig.Exited && end.Code == want || end.How != rig.Exited && e.exit == nil
		switch {
		case e.never.source != nil && (rightStatus || j.forbidden()):
			wrong = problem(rig.Assertion, "a line matches `%s`, which must never appear: %s", e.never.pattern, e.never.text)
			wrong.source, wrong.line = e.never.source, e.never.line
		case !rightStatus:
			allowed = append(allowed, strconv.Itoa(want))
		case e.output.seenOr(nil):
			return e, nil
		case wrong == nil && end.How == rig.Exited:
			wrong = problem(rig.Mismatch, "exit status %d, but no line matches `%s`%s", end.Code, e.output.pattern, j.lastWords())
		case wrong == nil:
			wrong = problem(rig.Incomplete, "the output ended with no line that matches `%s`%s", e.output.pattern, j.lastWords())
		}
	}
	switch want := strings.Join(allowed, " or "); {
	case wrong != nil:
		return nil, wrong
	case end.How != rig.Exited:
		return nil, problem(rig.ExitStatus, "it did not exit, want exit status %s", want)
	default:
		return nil, problem(rig.ExitStatus, "exit status %d, want %s%s", end.Code, want, j.lastWords())
	}
}

// lastWords gives a sanitizer's finding or the last line printed, to end a detail.
func (j *Judge) lastWords() string {
	for _, s := range []*stream{&j.stderr, &j.stdout} {
		if s.finding != nil {
			return "\n" + s.finding.detail
		}
	}
	if len(j.stderr.last) > 0 {
		return "\nlast line on stderr: " + string(j.stderr.last)
	}
	if len(j.stdout.last) > 0 && (j.format.whole || j.criteria.Report || !j.book.finished) {
		return "\nlast line: " + string(j.stdout.last)
	}
	return ""
}
