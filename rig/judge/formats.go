package judge

import (
	"io"
	"unicode/utf8"

	"hilrig/rig"
)

// parser reads one format's lines into the judge's book.
type parser interface {
	// line reports whether the line belongs to the format's own grammar. The
	// line's bytes are only valid during the call.
	line(l *line) bool
	// end runs the checks that need the whole output. It returns what the
	// output still lacks, such as "the final line", or "" if it is whole.
	end(job *rig.Job) (missing string)
}

// format is one row of the table of formats. At most one of parser and document is set.
type format struct {
	name string
	// planned is true if only a plan gives it.
	planned  bool
	parser   func(*Judge) parser
	document func(*book, io.Reader)
	// whole is true when the output holds no cases, so the job has one verdict.
	whole bool
	// fragments of a result line, and the final line without its numbers, let
	// a console's damage be told from a test's failure.
	fragments []string
	final     string
}

var formats = []format{
	{name: "ztest", parser: newZtest},
	{name: "gtest", parser: newGtest, fragments: []string{"OK ]", "[  "}, final: "[  PASSED  ] tests."},
	{name: "unity", parser: newUnity, fragments: []string{".c:", "PASS", "FAIL", "IGNORE"}, final: "Tests Failures Ignored"},
	{name: "tap", parser: newTAP, fragments: []string{"ok ", " - "}},
	{name: "go", parser: newGoTest},
	{name: "junit", document: readJUnit},
	{name: "checks", parser: newChecks, fragments: []string{"[P", "SS]", "[F", "IL]"}, final: "/ checks green"},
	{name: "rows", parser: newRows, fragments: []string{"case", "grade"}},
	{name: "", planned: true, whole: true},
	{name: rig.FormatPatterns, planned: true, parser: newPatterns, whole: true},
	{name: rig.FormatSteps, planned: true},
	{name: rig.FormatListing, planned: true, parser: newListing},
}

// Formats lists the formats that a profile or `rig judge` may name.
func Formats() (names []string) {
	for _, f := range formats {
		if !f.planned {
			names = append(names, f.name)
		}
	}
	return names
}

// noteDamage remembers a console line that the format did not accept but that
// looks like one of its own. It only matters if a result turns out to be missing.
func (j *Judge) noteDamage(l *line) {
	b := &j.book
	if !utf8.Valid(l.text) {
		b.noise = append(b.noise[:0], head(l.text)...)
	}
	if j.format.final != "" && !b.finished && l.resembles(j.format.final) {
		b.damageFinal(l)
		return
	}
	for _, fragment := range j.format.fragments {
		if l.has(fragment) || !utf8.Valid(l.text) {
			b.damaged = append(b.damaged[:0], head(l.text)...)
			return
		}
	}
}
