package main

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/rig"
)

// Past these, the summary points to the report.
const (
	maxListed      = 50
	maxDetailLines = 8
)

// printSummary summarises the report of one log, which had counted more passes than rows.
func printSummary(f *os.File, report *rig.Report, counted int) {
	report.Summary.Pass += counted
	summary{bufio.NewWriter(f), paletteFor(f), report.Results, "", counted}.print(report)
}

// printSummaryIn summarises the run folder dir, and points to its logs.
func printSummaryIn(f *os.File, report *rig.Report, dir string) {
	summary{bufio.NewWriter(f), paletteFor(f), report.Results, dir, 0}.print(report)
}

// print writes a report for people: what went wrong and why, then skips, then
// a line for each suite, then the verdict.
func (s summary) print(report *rig.Report) {
	defer s.Flush()
	s.problems("Failed", func(r *rig.Result) bool { return r.Status == rig.Fail })
	s.problems("Faults of the rig, not of the code", func(r *rig.Result) bool { return r.Status == rig.Error && r.Reason != rig.Reported })
	s.problems("Errors that a report states", func(r *rig.Result) bool { return r.Reason == rig.Reported })
	s.problems("Could not run", func(r *rig.Result) bool { return r.Status == rig.Blocked })
	s.problems("Skipped", func(r *rig.Result) bool { return r.Status == rig.Skip || !r.Status.Bad() && len(r.Skips) > 0 })
	s.findings(report)
	s.suites(report.Runs)
	s.verdict(report)
}

type summary struct {
	*bufio.Writer
	palette
	rows []rig.Result
	dir  string
	// counted passes belong to the one suite, and have no row.
	counted int
}

// problems lists rows under a heading. Neighbours with one cause share an entry.
func (s summary) problems(heading string, wanted func(*rig.Result) bool) {
	var groups [][]*rig.Result
	for i := range s.rows {
		row := &s.rows[i]
		if last := len(groups) - 1; !wanted(row) {
			continue
		} else if last >= 0 && sameCause(groups[last][0], row) {
			groups[last] = append(groups[last], row)
		} else {
			groups = append(groups, []*rig.Result{row})
		}
	}
	if len(groups) == 0 {
		return
	}
	fmt.Fprintln(s, s.bold(heading))
	for _, group := range groups[:min(len(groups), maxListed)] {
		s.problem(group[0], len(group)-1)
	}
	if len(groups) > maxListed {
		fmt.Fprintf(s, "  and %d more; the report has them all\n", len(groups)-maxListed)
	}
	fmt.Fprintln(s)
}

func sameCause(a, b *rig.Result) bool {
	return (a.Status == rig.Blocked || a.Reason == rig.Build) && a.Suite == b.Suite && a.Target == b.Target && a.Reason == b.Reason && a.Detail == b.Detail
}

func (s summary) problem(row *rig.Result, others int) {
	title := s.bold(oneLine(cmp.Or(row.ID(), "the run")))
	if others > 0 {
		title += fmt.Sprintf(" and %d more", others)
	}
	if row.Target != "" {
		title += " on " + oneLine(row.Target)
	}
	if row.Attempt > 1 {
		title += fmt.Sprintf(", attempt %d", row.Attempt)
	}
	fmt.Fprintf(s, "  %s: %s\n", title, s.status(row.Status, oneLine(cmp.Or(string(row.Reason), "passed, but printed"))))
	var lines []string
	if row.Detail != "" {
		lines = strings.Split(strings.TrimSpace(row.Detail), "\n")
	}
	if lines = append(lines, row.Skips...); len(lines) > maxDetailLines {
		lines = append(lines[:maxDetailLines], "...")
	}
	for _, line := range lines {
		fmt.Fprintln(s, "    "+printable(line))
	}
	for _, note := range row.Notes {
		fmt.Fprintln(s, "    "+s.dim("note: "+oneLine(note)))
	}
	if len(row.Evidence) > 0 && row.Status.Bad() {
		place := filepath.Join(s.dir, row.Evidence[0])
		if row.Line > 0 {
			place += ":" + strconv.Itoa(row.Line)
		}
		fmt.Fprintln(s, "    "+s.dim(oneLine(place)))
	}
}

// suites writes one line for each suite and target.
func (s summary) suites(runs []rig.Run) {
	type key struct{ suite, target string }
	type line struct {
		key
		status rig.Status
		counts rig.Summary
		notes  map[string]bool
	}
	var lines []*line
	index := map[key]*line{}
	suiteWidth, targetWidth := 0, 0
	for i := range s.rows {
		row := &s.rows[i]
		k := key{row.Suite, row.Target}
		if index[k] == nil {
			index[k] = &line{key: k, counts: rig.Summary{Pass: s.counted}, notes: map[string]bool{}}
			lines = append(lines, index[k])
			suiteWidth, targetWidth = max(suiteWidth, min(len(k.suite), 50)), max(targetWidth, min(len(k.target), 30))
		}
		l := index[k]
		l.status = rig.Worst(l.status, row.Status)
		l.counts.Add(row.Status)
		for _, note := range row.Notes {
			if row.Status == rig.Pass && len(l.notes) < 4 {
				l.notes[note] = true
			}
		}
	}
	for _, l := range lines[:min(len(lines), 4*maxListed)] {
		notes := strings.Join(slices.Sorted(maps.Keys(l.notes)), "; ")
		text := fmt.Sprintf("%s %-*s  %-*s  %s  %s", s.word(l.status), suiteWidth, oneLine(l.suite),
			targetWidth, oneLine(l.target), tally(l.counts), s.dim(oneLine(notes)))
		fmt.Fprintln(s, strings.TrimRight(text, " "))
	}
	if len(lines) > 4*maxListed {
		fmt.Fprintf(s, "and %d more suites\n", len(lines)-4*maxListed)
	}
	for _, run := range runs {
		for _, suite := range slices.Sorted(maps.Keys(run.NotCovered)) {
			fmt.Fprintf(s, "Not covered by %s: %s\n", oneLine(suite), oneLine(strings.Join(run.NotCovered[suite], "; ")))
		}
	}
}

func (s summary) verdict(report *rig.Report) {
	text := tally(report.Summary)
	if n := report.Summary.Programs; n > 0 {
		text += " in " + count(n, "program")
	}
	if n := report.Summary.ProgramsWithSkips; n > 0 {
		text += fmt.Sprintf(" (%d with skips)", n)
	}
	if len(report.Runs) == 1 {
		run := report.Runs[0]
		if run.Seconds > 0 {
			text += ", " + brief(run.Seconds)
		}
		if run.Selection != "all" && run.Selection != "" {
			text += "; only " + oneLine(run.Selection)
		}
		if !run.Complete {
			text += "; the run is incomplete"
		}
	}
	word := strings.ToUpper(string(report.Verdict))
	if report.Sweep != nil && !report.Sweep.Complete {
		if report.Verdict == rig.Pass {
			word = "PARTIAL " + word
		}
		text += "; not one complete sweep:"
		for _, caveat := range report.Sweep.Caveats {
			text += "\n  " + oneLine(caveat)
		}
	}
	fmt.Fprintf(s, "\n%s: %s\n", s.status(report.Verdict, word), text)
}

// word is a status in capitals, padded to line up.
func (p palette) word(status rig.Status) string {
	return p.status(status, fmt.Sprintf("%-7s", strings.ToUpper(string(status))))
}

// tally writes the counts that are not 0.
func tally(s rig.Summary) string {
	var parts []string
	for i, n := range []int{s.Fail, s.Error, s.Blocked, s.Pass, s.Skip} {
		if word := []string{"failed", "erred", "blocked", "passed", "skipped"}[i]; n > 0 {
			parts = append(parts, strconv.Itoa(n)+" "+word)
		}
	}
	return strings.Join(parts, ", ")
}

// brief writes a time to about three digits.
func brief(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func oneLine(text string) string { return strings.ReplaceAll(printable(text), "\n", `\n`) }

// printRows writes each row as case=… grade=… reason=…, which the rows format reads back.
func printRows(f *os.File, report *rig.Report) {
	out := bufio.NewWriter(f)
	defer out.Flush()
	field := func(text string) string {
		if quoted := strconv.Quote(text); strings.ContainsAny(text, " =") || quoted != `"`+text+`"` {
			return quoted
		}
		return text
	}
	for i := range report.Results {
		row := &report.Results[i]
		fmt.Fprintf(out, "case=%s grade=%s reason=%s target=%s attempt=%d", field(row.ID()), row.Status,
			field(cmp.Or(string(row.Reason), "ok")), field(row.Target), row.Attempt)
		if row.Detail != "" {
			fmt.Fprintf(out, " detail=%s", field(row.Detail))
		}
		fmt.Fprintln(out)
	}
}
