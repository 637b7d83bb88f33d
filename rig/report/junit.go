// Package report merges results, and writes them for people and for other tools.
package report

import (
	"bufio"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"strconv"
	"strings"

	"hilrig/rig"
)

// WriteJUnit writes one testsuite for each suite and target. The output is
// XML 1.0 whatever the rows hold: a character that XML forbids becomes U+FFFD.
func WriteJUnit(w io.Writer, report *rig.Report) error {
	x := junit{bufio.NewWriterSize(w, 64<<10)}
	x.raw(xml.Header, "<testsuites")
	x.counts(report.Summary)
	x.raw(">\n")
	notCovered := map[string][]string{}
	for _, run := range report.Runs {
		for suite, gaps := range run.NotCovered {
			notCovered[suite] = gaps
		}
	}
	for _, rows := range bySuite(report.Results) {
		x.suite(rows, notCovered[rows[0].Suite])
	}
	x.raw("</testsuites>\n")
	return x.Flush()
}

// bySuite groups rows by suite and target, in order of first appearance.
func bySuite(rows []rig.Result) (groups [][]*rig.Result) {
	index := map[[2]string]int{}
	for i := range rows {
		key := [2]string{rows[i].Suite, rows[i].Target}
		at, seen := index[key]
		if !seen {
			at, index[key], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], &rows[i])
	}
	return groups
}

// junit ignores the errors of its writes, as Flush reports them.
type junit struct{ *bufio.Writer }

func (x junit) raw(texts ...string) {
	for _, text := range texts {
		_, _ = x.WriteString(text)
	}
}

func (x junit) text(text string) {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '<' || c == '>' || c == '&' || c == '"' {
			_ = xml.EscapeText(x.Writer, []byte(text))
			return
		}
	}
	x.raw(text)
}

func (x junit) attribute(name, value string) {
	x.raw(" ", name, `="`)
	x.text(value)
	x.raw(`"`)
}

func (x junit) counts(s rig.Summary) {
	fmt.Fprintf(x, ` tests="%d" failures="%d" errors="%d" skipped="%d"`, s.Pass+s.Fail+s.Skip+s.Blocked+s.Error, s.Fail, s.Error+s.Blocked, s.Skip)
}

func (x junit) property(name, value string) {
	if value != "" {
		x.raw("<property")
		x.attribute("name", name)
		x.attribute("value", value)
		x.raw("/>")
	}
}

func (x junit) suite(rows []*rig.Result, notCovered []string) {
	var counts rig.Summary
	seconds := 0.0
	for _, row := range rows {
		counts.Add(row.Status)
		seconds += row.Seconds
	}
	first := rows[0]
	// CI systems tell cases apart by class and name, so the class holds the target.
	class := first.Suite
	if first.Target != "" && first.Target != string(rig.Host) {
		class += " on " + first.Target
	}
	x.raw("<testsuite")
	x.attribute("name", class)
	x.counts(counts)
	fmt.Fprintf(x, " time=\"%.3f\">\n<properties>", seconds)
	x.property("target", first.Target)
	x.property("platform", first.Platform)
	x.property("kind", string(first.Kind))
	for _, gap := range notCovered {
		x.property("not_covered", gap)
	}
	x.raw("</properties>\n")
	for _, row := range rows {
		x.testcase(class, row)
	}
	x.raw("</testsuite>\n")
}

func (x junit) testcase(class string, row *rig.Result) {
	name := cmp.Or(row.Case, "("+string(row.Reason)+")")
	if row.Attempt > 1 {
		name += " #" + strconv.Itoa(row.Attempt)
	}
	x.raw("<testcase")
	x.attribute("classname", class)
	x.attribute("name", name)
	_, _ = x.Write(append(appendSeconds(append(x.AvailableBuffer(), ` time="`...), row.Seconds), `">`...))
	if row.Status != rig.Pass {
		element := "error"
		switch row.Status {
		case rig.Fail:
			element = "failure"
		case rig.Skip:
			element = "skipped"
		}
		first, _, _ := strings.Cut(row.Detail, "\n")
		x.raw("<", element)
		x.attribute("type", string(row.Reason))
		x.attribute("message", cmp.Or(first, string(row.Reason)))
		x.raw(">")
		x.text(strings.Join(append([]string{row.Detail}, row.Evidence...), "\n"))
		x.raw("</", element, ">")
	}
	if len(row.Notes)+len(row.Skips) > 0 {
		x.raw("<system-out>")
		x.text(strings.TrimSpace(strings.Join(row.Notes, "\n") + "\n" + strings.Join(row.Skips, "\n")))
		x.raw("</system-out>")
	}
	x.raw("</testcase>\n")
}
