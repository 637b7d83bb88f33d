package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/history"
	"hilrig/rig/report"
)

// ask answers the query that a request makes, or else writes why it cannot.
func ask[T any](d *Dashboard, v visit, question func(history.Index, history.Query) (*T, error)) *T {
	var window evidence.Age
	if err := window.Set(cmp.Or(v.FormValue("window"), "30d")); err != nil {
		v.refuse(http.StatusBadRequest, fmt.Errorf("window: %w", err))
		return nil
	}
	answer, err := question(history.Index{Root: d.lab.RunsDir()}, history.Query{Window: time.Duration(window), Profile: v.FormValue("profile")})
	if errors.Is(err, history.ErrUnknown) {
		v.refuse(http.StatusNotFound, err)
	} else if err != nil {
		v.refuse(http.StatusInternalServerError, err)
	} else {
		return answer
	}
	return nil
}

// link is the address of a page with this request's query, and one key changed.
func (v visit) link(path, key, value string) string {
	query := v.URL.Query()
	query.Set(key, value)
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

func (v visit) windows(p *report.Page) {
	p.HTML(`<p id="windows" class="soft">Back from the newest run:`)
	for _, window := range []string{"7d", "30d", "90d", "365d"} {
		p.HTML(` <a href="%s" aria-current="%s">%s</a>`, v.link(v.URL.Path, "window", window), fmt.Sprint(window == cmp.Or(v.FormValue("window"), "30d")), window)
	}
	p.HTML("</p>")
}

func (d *Dashboard) history(v visit) {
	o := ask(d, v, func(x history.Index, q history.Query) (*history.Overview, error) { return x.Overview(v.Context(), q) })
	if o == nil {
		return
	}
	v.page("History", false, func(p *report.Page) {
		v.windows(p)
		byProfile := map[string][]history.Run{}
		for _, r := range o.Runs {
			byProfile[r.Profile] = append(byProfile[r.Profile], r)
		}
		table(p, "profiles", "Trend", "No run has ended yet.", []string{"Profile", "Passed", "Runs, the oldest first"}, slices.Sorted(maps.Keys(byProfile)), func(name string) {
			runs := byProfile[name]
			failed := slices.DeleteFunc(slices.Clone(runs), func(r history.Run) bool { return r.Verdict == rig.Pass })
			p.HTML(`<td><a href="%s">%s</a></td><td class="time">%s of %s</td>`, v.link("/history", "profile", name), name, report.Grouped(len(runs)-len(failed)), report.Grouped(len(runs)))
			strip(p, runs, func(r history.Run) (history.Ref, rig.Status) { return r.Ref, r.Verdict })
		})
		v.findings(p, o.Findings)
		v.trends(p, o.Trends)
		table(p, "boards", "Boards", "No run has used a physical board.", []string{"Board", "Platform", "Runs, the oldest first"}, o.Boards, func(b history.Board) {
			p.HTML("<td>%s</td><td>%s</td>", b.Name, b.Platform)
			strip(p, b.Runs, func(r history.BoardRun) (history.Ref, rig.Status) { return o.Runs[r.Run].Ref, r.Status })
		})
		newest := slices.Clone(o.Runs)
		slices.Reverse(newest)
		table(p, "runs", "Runs", "There are none.", []string{"Run", "Started", "Revision", "Verdict", "Results"}, newest, func(r history.Run) {
			p.HTML("<td>")
			reportLink(p, r.Folder, r.Profile)
			p.HTML(` <span class="soft">%s</span></td><td class="time">%s</td><td><code>%s</code></td><td>`, r.Folder, when(r.Started), revision(r.Ref))
			p.Badge(r.Verdict, string(r.Verdict))
			p.HTML("</td><td>%s%s</td>", tallies(r.Summary), map[bool]string{true: "; not a complete sweep"}[r.Partial])
		})
		for _, note := range o.Notes {
			p.HTML(`<p class="soft">%s</p>`, note)
		}
	})
}

func revision(r history.Ref) string {
	return report.ShortRevision(rig.Source{Revision: r.Revision, Changes: r.Changes})
}

// strip writes a cell with a mark for each run, which leads to its report.
func strip[T any](p *report.Page, runs []T, describe func(T) (history.Ref, rig.Status)) {
	p.HTML(`<td class="strip">`)
	for _, r := range runs[max(0, len(runs)-maxRows):] {
		ref, status := describe(r)
		label := when(ref.Started) + ": " + string(status)
		p.HTML(`<a class="%s" href="%s" title="%s" aria-label="%s">%s</a>`, string(status), reportURL(ref.Folder), label, label, report.Sign(status))
	}
	p.HTML("</td>")
}

func (v visit) findings(p *report.Page, findings []history.Finding) {
	table(p, "findings", "What the failures point to", "Nothing has failed.", []string{"Cause", "Case", "Where", "Grounds", "First bad run"}, findings, func(f history.Finding) {
		p.HTML(`<td class="time"><b>%s</b></td><td>`, strings.ReplaceAll(string(f.Cause), "_", " "))
		if f.Case != "" {
			p.HTML(`<a href="%s">%s</a>`, v.link("/case", "name", f.Case), f.Case)
		}
		p.HTML(`</td><td>%s</td><td>%s</td><td class="time">`, strings.Join(f.Targets, ", "), f.Detail)
		reportLink(p, f.FirstBad.Folder, when(f.FirstBad.Started))
		p.HTML(" <code>%s</code></td>", revision(f.FirstBad))
	})
}

func (v visit) trends(p *report.Page, trends []history.Trend) {
	table(p, "trends", "Measurements that drift", "None does.", []string{"Case", "Target", "Measurement", "Was", "Is"}, trends, func(t history.Trend) {
		p.HTML(`<td><a href="%s">%s</a></td><td>%s</td><td>%s</td><td>%s</td><td>%s</td>`, v.link("/case", "name", t.Case), t.Case, t.Target, t.Name, quantity(t.Before, t.Unit), quantity(t.After, t.Unit))
	})
}

func quantity(value float64, unit string) string { return fmt.Sprintf("%.4g %s", value, unit) }

func (d *Dashboard) oneCase(v visit) {
	c := ask(d, v, func(x history.Index, q history.Query) (*history.Case, error) {
		return x.Case(v.Context(), v.FormValue("name"), q)
	})
	if c == nil {
		return
	}
	v.page(c.Name, false, func(p *report.Page) {
		v.windows(p)
		byTarget := map[string][]history.Point{}
		for _, point := range c.Points {
			byTarget[point.Target] = append(byTarget[point.Target], point)
		}
		table(p, "targets", c.Name, "It has not run in this time.", []string{"Target", "Runs, the oldest first"}, slices.Sorted(maps.Keys(byTarget)), func(target string) {
			p.HTML("<td>%s</td>", target)
			strip(p, byTarget[target], func(point history.Point) (history.Ref, rig.Status) { return point.Run, point.Status })
		})
		v.findings(p, c.Findings)
		v.trends(p, c.Trends)
		slices.Reverse(c.Points)
		table(p, "results", "Results", "There are none.", []string{"Run", "Target", "Status", "Detail"}, c.Points, func(point history.Point) {
			p.HTML(`<td class="time">`)
			reportLink(p, point.Run.Folder, when(point.Run.Started))
			p.HTML(" <code>%s</code></td><td>%s</td><td>", revision(point.Run), point.Target)
			p.Badge(point.Status, string(cmp.Or(point.Reason, rig.Reason(point.Status))))
			p.HTML("</td><td>%s", point.Detail)
			for _, m := range point.Measurements {
				p.HTML(` <span class="soft">%s</span> %s`, m.Name, quantity(m.Value, m.Unit))
			}
			p.HTML("</td>")
		})
	})
}
