package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

func (p *reportPage) acrossTargets() {
	p.HTML(`<p class="soft">What the same case shows on different targets.</p>`)
	for _, group := range GroupFindings(p.findings) {
		p.HTML(`<details class="card cause %s"`, string(group.Status))
		if group.Status == rig.Fail {
			p.HTML(" open")
		}
		p.HTML(`><summary><b>%s</b> <span class="soft">%s</span></summary>`, group.Title, Count(len(group.Findings), "case"))
		p.list(len(group.Findings), func(i int) {
			p.HTML(`<code>%s</code> <span class="soft">%s</span>`, group.Findings[i].Case, group.Findings[i].Detail)
		})
		p.HTML("</details>")
	}
}

// cases writes the frame that matrix.js fills.
func (p *reportPage) cases() {
	p.HTML(`<noscript><p class="soft">The matrix needs scripts. <a href="%s">%s</a> has every result.</p></noscript>
<div class="scripted" hidden><div class="tools" id="filters">
<input id="search" class="control" type="search" placeholder="Search cases (press /)" aria-label="Search cases">
<select id="target" class="control" aria-label="Target"><option value="">All targets</option></select>
<select id="finding" class="control" aria-label="Finding"><option value="">Any finding</option></select>
</div><div class="card sheet"><table id="grid"><thead></thead><tbody></tbody></table></div>
<div class="tools"><span id="shown" class="soft" role="status"></span><button id="previous" class="control">Previous</button><button id="next" class="control">Next</button></div>
<dialog id="case" aria-labelledby="case-name"><form method="dialog" class="tools"><h2 id="case-name"></h2><button class="control">Close</button></form><div id="attempts"></div></dialog></div>`,
		link(CSVFile), CSVFile)
}

// timeline writes the frame that timeline.js fills.
func (p *reportPage) timeline() {
	p.HTML(`<noscript><p class="soft">The timeline needs scripts.</p></noscript>
<div class="scripted card" hidden><div class="tools"><select id="recording" class="control" aria-label="Run"></select>
<button id="zoom-in" class="control">Zoom in</button><button id="zoom-out" class="control">Zoom out</button><button id="fit" class="control">Whole run</button>
<button id="trouble" class="control">Next problem</button><span id="window" class="soft" role="status"></span></div>
<svg id="lanes" tabindex="0" role="application" aria-label="Timeline" aria-describedby="keys"></svg>
<pre id="moments" tabindex="0" aria-label="Events near the cursor"></pre>
<p id="keys" class="soft"><small>Drag to zoom, click to place the cursor. Keys: + and − zoom, ← and → pan, N and P step through events, 0 shows the whole run.</small></p>`)
	for _, r := range p.recordings {
		for _, note := range r.notes {
			p.HTML(`<p class="soft"><small>%s: %s</small></p>`, r.Name, note)
		}
	}
	p.HTML("</div>")
}

// remark is a note, or a gap in what a suite proves, and what it applies to.
type remark struct {
	suite, text string
	rows        int // 0 for a gap
}

func remarksOf(report *rig.Report) (remarks []remark) {
	index := map[remark]int{}
	add := func(r remark, rows int) {
		at, seen := index[r]
		if !seen {
			at, index[r], remarks = len(remarks), len(remarks), append(remarks, r)
		}
		remarks[at].rows += rows
	}
	for _, run := range report.Runs {
		for _, suite := range slices.Sorted(maps.Keys(run.NotCovered)) {
			for _, gap := range run.NotCovered[suite] {
				add(remark{suite: suite, text: "Not covered: " + gap}, 0)
			}
		}
	}
	for i := range report.Results {
		for _, note := range report.Results[i].Notes {
			add(remark{suite: report.Results[i].Suite, text: note}, 1)
		}
	}
	return remarks
}

func (p *reportPage) notes(remarks []remark) {
	const maxNotes = 200
	p.HTML(`<p class="soft">What qualifies these results, and what they do not prove.</p><div class="card sheet"><table>`)
	p.HTML(`<thead><tr><th>Suite</th><th>Note</th><th class="number">Cases</th></tr></thead>`)
	for i, r := range remarks {
		if r.rows == 0 {
			p.HTML(`<tr><td>%s</td><td><b>%s</b></td><td class="number">all</td></tr>`, r.suite, r.text)
		} else if i < maxNotes {
			p.HTML(`<tr><td>%s</td><td>%s</td><td class="number">%s</td></tr>`, r.suite, shortened(r.text, maxDetail), Grouped(r.rows))
		} else {
			p.HTML(`<tr><td colspan="3" class="soft">And %s more, each shown with its case.</td></tr>`, Grouped(len(remarks)-i))
			break
		}
	}
	p.HTML("</table></div>")
}

func (p *reportPage) provenance() {
	p.HTML(`<p class="soft">A result holds for its revision and selection only. <code>rig verify</code> checks this folder and judges its evidence again.</p>`)
	for i := range p.report.Runs {
		run := &p.report.Runs[i]
		p.HTML(`<details class="card"`)
		if len(p.report.Runs) <= 2 {
			p.HTML(" open")
		}
		p.HTML(`><summary><b>%s</b> <span class="soft">%s</span></summary><dl class="facts">`, run.Name, run.ID)
		p.facts(run)
		p.HTML("</dl></details>")
	}
}

func (p *reportPage) facts(run *rig.Run) {
	if run.Input != "" {
		p.HTML(`<dt>Input</dt><dd><a href="%s">%s</a></dd>`, link(run.Input), run.Input)
	}
	p.Fact("Started", moment(run.Started))
	p.Fact("Took", span(run.Seconds))
	p.Fact("Selection", run.Selection)
	p.Fact("Revision", cmp.Or(run.Source.Revision, "unknown"))
	p.Fact("Uncommitted changes", run.Source.Changes)
	p.Fact("Input hash", run.Source.InputsBefore)
	if run.Source.InputsAfter != run.Source.InputsBefore {
		p.Fact("Input hash afterwards", run.Source.InputsAfter)
	}
	p.Fact("Command", shellLine(run.Command...))
	if run.Seed != 0 {
		p.Fact("Seed", strconv.FormatUint(run.Seed, 10))
	}
	if h := run.Host; h.CPUs > 0 {
		p.Fact("Host", joined(", ", h.Name, h.OS, h.Kernel, h.Arch, Count(h.CPUs, "CPU")))
	}
	p.Fact("rig", run.Host.Rig)
	for _, b := range run.Boards {
		p.Fact("Board "+b.Name, joined(", ", b.Platform, string(b.Kind), b.Identity))
	}
	for _, values := range []map[string]string{run.Tools, run.Settings} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			p.Fact(name, values[name])
		}
	}
}

// describeMeasurement gives a value with its unit and limits.
func describeMeasurement(m rig.Measurement) string {
	text := strings.TrimSpace(fmt.Sprintf("%s = %.6g %s", m.Name, m.Value, m.Unit))
	if m.Min != nil {
		text += fmt.Sprintf(", at least %g", *m.Min)
	}
	if m.Max != nil {
		text += fmt.Sprintf(", at most %g", *m.Max)
	}
	return text
}
