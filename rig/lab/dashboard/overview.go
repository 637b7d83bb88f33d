package dashboard

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/report"
)

// conditions gives each of a board's a tone and a sign, in the order that they are counted in.
var conditions = []struct {
	lab.Condition
	tone, sign string
}{
	{lab.Free, "pass", "✓"}, {lab.Held, "busy", "▶"}, {lab.Unhealthy, "fail", "✕"}, {lab.Maintenance, "blocked", "○"}, {lab.Offline, "skip", "–"},
}

func conditionBadge(p *report.Page, condition lab.Condition, word string) {
	for _, c := range conditions {
		if c.Condition == condition {
			p.HTML(`<span class="badge %s"><span aria-hidden="true">%s</span> %s</span> `, c.tone, c.sign, word)
		}
	}
}

func (d *Dashboard) overview(v visit) {
	state := d.lab.State()
	queue := slices.DeleteFunc(state.Jobs, func(j lab.JobState) bool { return j.Phase != lab.Queued })
	counts := map[lab.Condition]int{}
	for _, b := range state.Boards {
		counts[b.Condition]++
	}
	v.page("Boards and queue", true, func(p *report.Page) {
		p.HTML(`<p id="counts">`)
		for _, c := range conditions {
			if n := counts[c.Condition]; n > 0 {
				conditionBadge(p, c.Condition, fmt.Sprint(n, " ", c.Condition))
			}
		}
		p.HTML(`<span class="soft">%s waiting</span></p>`, report.Count(len(queue), "job"))
		table(p, "boards", "Boards", "No bench has been offered. Start rig agent on a machine that has one.",
			[]string{"Board and its console", "Platform", "Condition", "Holder", "Doing"}, state.Boards, func(b lab.BoardState) { boardRow(p, b) })
		table(p, "queue", "Queue", "Nothing is waiting.", []string{"Job", "Owner", "Why it waits", "Since", "Gives up"}, queue, func(j lab.JobState) {
			p.HTML(`<td>%s</td><td>%s</td><td>%s</td><td class="time">%s</td><td class="time">%s</td>`, j.Name, j.Owner, strings.TrimPrefix(j.Stage, "waiting: "), when(j.Submitted), when(j.Until))
		})
		table(p, "runs", "Latest runs", "There are none yet. Start one with rig run PROFILE --lab FILE.",
			[]string{"Run", "Owner", "Started", "Verdict", "Results"}, state.Runs, func(r lab.RunState) { runRow(p, r) })
		table(p, "agents", "Agents", "There are none.", []string{"Agent", "State", "Version", "NICs and radios"}, state.Agents, func(a lab.AgentState) {
			p.HTML("<td>%s</td><td>", a.Name)
			if a.Live {
				conditionBadge(p, lab.Free, "live")
			} else {
				conditionBadge(p, lab.Offline, "offline")
				p.HTML("%s", when(a.Seen))
			}
			p.HTML("</td><td>%s</td><td>%s</td>", a.Version, strings.Join(a.Devices, ", "))
		})
	})
}

func boardRow(p *report.Page, b lab.BoardState) {
	agent, own, _ := strings.Cut(b.Name, "/")
	p.HTML(`<td><a href="/console/%s/%s">%s</a></td><td>%s <span class="soft">%s</span></td><td>`,
		url.PathEscape(agent), url.PathEscape(own), b.Name, b.Platform, strings.Join(b.Tags, ", "))
	conditionBadge(p, b.Condition, string(b.Condition))
	holder, doing := "", b.Why
	if j := b.Holder; j != nil {
		if holder = j.Owner; b.Condition == lab.Held && j.Run == "" {
			doing = "a lease until " + when(j.Until)
		} else if b.Condition == lab.Held {
			doing = j.Name + ": " + cmp.Or(j.Stage, "starting")
		}
	}
	p.HTML("</td><td>%s</td><td>%s</td>", holder, doing)
}

func runRow(p *report.Page, r lab.RunState) {
	p.HTML("<td>")
	if r.Verdict != "" && r.Lost == "" {
		reportLink(p, r.ID, r.Name)
	} else {
		p.HTML("%s", r.Name)
	}
	p.HTML(` <span class="soft">%s</span></td><td>%s</td><td class="time">%s</td><td>`, r.ID, r.Owner, when(r.Started))
	switch {
	case r.Ended.IsZero():
		conditionBadge(p, lab.Held, "running")
		p.HTML("</td><td>%s of %s done %s</td>", report.Grouped(r.Done), report.Count(r.Jobs, "job"), r.Stop)
	case r.Lost != "":
		p.Badge(rig.Error, "lost")
		p.HTML("</td><td>%s</td>", r.Lost)
	default:
		p.Badge(r.Verdict, string(r.Verdict))
		p.HTML("</td><td>%s</td>", tallies(r.Summary))
	}
}

func reportLink(p *report.Page, id, text string) {
	p.HTML(`<a href="%s">%s</a>`, reportURL(id), text)
}

func reportURL(id string) string { return "/runs/" + url.PathEscape(id) + "/" + report.HTMLFile }

func tallies(s rig.Summary) string {
	var words []string
	for _, t := range report.Tallies(s) {
		words = append(words, report.Grouped(t.Rows)+" "+t.Word)
	}
	return strings.Join(words, ", ")
}
