package main

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/rig"
	"hilrig/rig/history"
	"hilrig/rig/report"
)

// What a history shows of long lists. --json has all of them.
const (
	maxStrip   = 45 // runs in a strip of signs
	maxLatest  = 10 // lines of a table of runs
	maxEntries = 15 // findings of one cause
)

type historyView struct {
	*bufio.Writer
	palette
	root string
}

func latest[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }

func dated(run history.Ref) string { return run.Started.Local().Format("2006-01-02 15:04") }

func revisionOf(run history.Ref) string {
	return oneLine(report.ShortRevision(rig.Source{Revision: run.Revision, Changes: run.Changes}))
}

// where gives a run's date, revision and folder.
func (v historyView) where(run history.Ref) string {
	return dated(run) + ", revision " + cmp.Or(revisionOf(run), "unknown") + "  " + v.dim(oneLine(filepath.Join(v.root, run.Folder)))
}

// strip draws a sign for each run, the newest last.
func (v historyView) strip(statuses []rig.Status) (text string) {
	for _, status := range latest(statuses, maxStrip) {
		if status == "" {
			text += " "
		} else {
			text += v.status(status, report.Sign(status))
		}
	}
	return text
}

// sparkline draws values between their least and their greatest, and gives that range.
func sparkline(values []float64, unit string) string {
	values = latest(values, maxStrip)
	least, most, text := slices.Min(values), slices.Max(values), ""
	for _, value := range values {
		level := 0
		if most > least {
			level = int(7.99 * (value/2 - least/2) / (most/2 - least/2))
		}
		text += string('▁' + rune(level))
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %.4g to %.4g %s", text, least, most, oneLine(unit)))
}

func (v historyView) section(heading string, t table) {
	if len(t) > 1 {
		fmt.Fprintln(v, v.bold(heading))
		t.print(v, v.palette, "  ")
		fmt.Fprintln(v)
	}
}

func (v historyView) overview(o *history.Overview, oneBoard bool) {
	v.findings(o.Findings)
	v.trends(o.Trends)
	boards := table{{"BOARD", "PLATFORM", "OLDEST TO NEWEST", ">RUNS", ">OWN TROUBLE", "STATE"}}
	runs := table{{"STARTED", "REVISION", "PROFILE", "VERDICT", "RESULTS", "NOTE"}}
	for _, b := range o.Boards {
		statuses, troubled, state := make([]rig.Status, len(o.Runs)), 0, ""
		for _, visit := range b.Runs {
			if statuses[visit.Run] = visit.Status; visit.Trouble != "" {
				troubled++
			}
			if run := o.Runs[visit.Run]; oneBoard {
				runs = append(runs, []string{dated(run.Ref), revisionOf(run.Ref), oneLine(run.Profile), v.word(visit.Status), tally(visit.Summary), oneLine(visit.Trouble)})
			}
		}
		if b.Sick {
			state = v.status(rig.Error, "sick")
		}
		boards = append(boards, []string{oneLine(b.Name), oneLine(b.Platform), v.strip(statuses), fmt.Sprint(len(b.Runs)), fmt.Sprint(troubled), state})
	}
	verdicts, passes := map[string][]rig.Status{}, map[string][]float64{}
	for _, run := range o.Runs {
		verdicts[run.Profile], passes[run.Profile] = append(verdicts[run.Profile], run.Verdict), append(passes[run.Profile], float64(run.Summary.Pass))
		if note := map[bool]string{true: "partial"}[run.Partial]; !oneBoard {
			runs = append(runs, []string{dated(run.Ref), revisionOf(run.Ref), oneLine(run.Profile), v.word(run.Verdict), tally(run.Summary), note})
		}
	}
	profiles := table{{"PROFILE", "OLDEST TO NEWEST", "CASES THAT PASSED"}}
	for _, name := range slices.Sorted(maps.Keys(verdicts)) {
		profiles = append(profiles, []string{oneLine(name), v.strip(verdicts[name]), sparkline(passes[name], "")})
	}
	v.section("Boards", boards)
	if !oneBoard {
		v.section("Profiles", profiles)
	}
	v.section("Latest runs", append(runs[:1:1], latest(runs[1:], maxLatest)...))
	v.notes(o.Notes)
	if n := len(o.Runs); n > 0 {
		fmt.Fprintln(v, v.bold(fmt.Sprintf("%s, %s to %s: %s", count(n, "run"), dated(o.Runs[0].Ref), dated(o.Runs[n-1].Ref), totals(o.Findings))))
	}
}

func totals(findings []history.Finding) string {
	n := map[history.Cause]int{}
	for _, f := range findings {
		n[f.Cause]++
	}
	text := count(n[history.Regression], "regression") + ", " + count(n[history.SickBoard], "sick board") + ", " + count(n[history.Flaky], "flaky test")
	if others := n[history.NeverPassed] + n[history.Unclear]; others > 0 {
		text += fmt.Sprintf(", %d more failing", others)
	}
	return text
}

func (v historyView) oneCase(c *history.Case) {
	fmt.Fprintf(v, "%s\n\n", v.bold(oneLine(c.Name)))
	v.findings(c.Findings)
	v.trends(c.Trends)
	type quantity struct{ target, name, unit string }
	var quantities []quantity
	statuses, values := map[string][]rig.Status{}, map[quantity][]float64{}
	results := table{{"STARTED", "REVISION", "TARGET", "STATUS", ">TIME", "DETAIL"}}
	for _, p := range c.Points {
		statuses[p.Target] = append(statuses[p.Target], p.Status)
		measurements := p.Measurements
		if p.Status == rig.Pass && p.Seconds > 0 {
			measurements = append(slices.Clip(measurements), rig.Measurement{Name: "time to pass", Value: p.Seconds, Unit: "s"})
		}
		for _, m := range measurements {
			key := quantity{p.Target, m.Name, m.Unit}
			if values[key] = append(values[key], m.Value); len(values[key]) == 1 {
				quantities = append(quantities, key)
			}
		}
		results = append(results, []string{dated(p.Run), revisionOf(p.Run), oneLine(p.Target), v.word(p.Status), brief(p.Seconds),
			oneLine(strings.Trim(string(p.Reason)+": "+p.Detail, ": "))})
	}
	targets := table{{"TARGET", "OF", "OLDEST TO NEWEST"}}
	for _, target := range slices.Sorted(maps.Keys(statuses)) {
		var counts rig.Summary
		for _, status := range statuses[target] {
			counts.Add(status)
		}
		targets = append(targets, []string{oneLine(target), "results", v.strip(statuses[target]) + "  " + tally(counts)})
		for _, key := range quantities {
			if key.target == target {
				targets = append(targets, []string{"", oneLine(key.name), sparkline(values[key], key.unit)})
			}
		}
	}
	v.section("Targets", targets)
	v.section("Latest results", append(results[:1:1], latest(results[1:], maxLatest)...))
	v.notes(c.Notes)
}

// findings lists each cause's. Cases that broke together share an entry.
func (v historyView) findings(all []history.Finding) {
	for _, cause := range history.Causes {
		var groups [][]history.Finding
		for _, f := range all {
			if last := len(groups) - 1; f.Cause != cause {
				continue
			} else if last >= 0 && cause != history.Flaky && cause != history.SickBoard && alike(groups[last][0], f) {
				groups[last] = append(groups[last], f)
			} else {
				groups = append(groups, []history.Finding{f})
			}
		}
		if len(groups) == 0 {
			continue
		}
		fmt.Fprintln(v, v.bold(cause.Title()))
		for _, group := range groups[:min(len(groups), maxEntries)] {
			v.finding(group)
		}
		if len(groups) > maxEntries {
			fmt.Fprintf(v, "  and %d more; --json has them all\n", len(groups)-maxEntries)
		}
		fmt.Fprintln(v)
	}
}

func alike(a, b history.Finding) bool {
	return a.FirstBad.Folder == b.FirstBad.Folder && a.Detail == b.Detail && slices.Equal(a.Targets, b.Targets) &&
		(a.LastGood == nil) == (b.LastGood == nil) && (a.LastGood == nil || a.LastGood.Folder == b.LastGood.Folder)
}

func (v historyView) finding(group []history.Finding) {
	f := group[0]
	title := v.bold(oneLine(strings.Join(f.Targets, ", ")))
	if f.Case != "" {
		title = v.bold(oneLine(f.Case)) + " on " + oneLine(strings.Join(f.Targets, ", "))
	}
	fmt.Fprintf(v, "  %s: %s\n", title, oneLine(f.Detail))
	if f.Cause == history.Recovered {
		fmt.Fprintln(v, "    last bad ", v.where(f.LastBad))
	} else {
		if f.LastGood != nil {
			fmt.Fprintln(v, "    last good", v.where(*f.LastGood))
		}
		fmt.Fprintln(v, "    first bad", v.where(f.FirstBad))
		if f.Cause == history.Flaky || f.Cause == history.SickBoard {
			fmt.Fprintln(v, "    last bad ", v.where(f.LastBad))
		}
		fmt.Fprintln(v, "    latest   ", oneLine(f.Latest))
	}
	for i, other := range group[1:] {
		if i == 5 {
			fmt.Fprintf(v, "    and %d more\n", len(group)-1-i)
			break
		}
		fmt.Fprintln(v, "    likewise ", oneLine(other.Case))
	}
}

func (v historyView) trends(trends []history.Trend) {
	t := table{{"CASE", "TARGET", "MEASUREMENT", "FIRST RUNS -> LAST RUNS"}}
	for _, trend := range trends[:min(len(trends), maxListed)] {
		t = append(t, []string{oneLine(trend.Case), oneLine(trend.Target), oneLine(trend.Name), oneLine(movement(trend.Before, trend.After, trend.Unit))})
	}
	if len(trends) > maxListed {
		t = append(t, []string{fmt.Sprintf("and %d more", len(trends)-maxListed), "", "", ""})
	}
	v.section("Measurements that drifted", t)
}

func (v historyView) notes(notes []string) {
	for _, note := range notes {
		fmt.Fprintln(v, "Note:", oneLine(note))
	}
}
