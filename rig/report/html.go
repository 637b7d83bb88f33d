package report

import (
	"cmp"
	_ "embed" // for the style sheet and the scripts
	"errors"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

var (
	//go:embed assets/report.css
	reportStyle string
	//go:embed assets/common.js
	commonScript string
	//go:embed assets/timeline.js
	timelineScript string
	//go:embed assets/matrix.js
	matrixScript string
)

// What the page lists without its script. The matrix has every row.
const (
	maxCauses = 50   // of one reason
	maxListed = 20   // items of one list
	maxOpen   = 3    // causes that start unfolded
	maxDetail = 4000 // bytes
)

// reportPage is report.html as it is being written.
type reportPage struct {
	*Page
	report     *rig.Report
	matrix     *matrix
	findings   []rig.Finding
	blame      map[string]rig.Finding // by line: the narrowest finding about its failures
	causes     [len(sides)][]*cause
	excerpts   map[*rig.Result]*excerpt
	recordings []*recording
	unfolded   int
}

// writeHTML writes the page for the results of the folder dir, whose evidence it quotes and links to.
func writeHTML(w io.Writer, dir string, report *rig.Report, m *matrix) error {
	p := &reportPage{report: report, matrix: m, findings: report.Findings, recordings: recordingsOf(dir, report)}
	if report.Sweep == nil { // in one run, what never ran is plain from its skips
		p.findings = slices.DeleteFunc(p.matrix.findings(report), func(f rig.Finding) bool { return f.Cause == NeverRun })
	}
	p.blame = map[string]rig.Finding{}
	for _, f := range p.findings {
		if f.Cause == OneBoardOnly || f.Cause == HardwareOnly && p.blame[f.Case].Cause == "" {
			p.blame[f.Case] = f
		}
	}
	var leading, others []*rig.Result
	for i, s := range sides {
		p.causes[i] = causesOf(report.Results, s.status)
		for _, c := range p.causes[i] {
			if s.status != rig.Skip && c.reason != rig.NotReached {
				leading, others = append(leading, c.rows[0]), append(others, c.rows[1:]...)
			}
		}
	}
	p.excerpts = excerptsOf(dir, append(leading, others...))

	p.Page = NewPage(w, verdictWord(report)+": "+title(report), reportStyle, commonScript+timelineScript+matrixScript)
	p.verdict()
	type section struct {
		anchor, title string
		present       bool
		write         func()
	}
	side := func(i int) section {
		return section{sides[i].anchor, sides[i].title, len(p.causes[i]) > 0, func() { p.side(i) }}
	}
	remarks := remarksOf(report)
	sections := slices.DeleteFunc([]section{
		side(0), side(1), side(2),
		{"findings", "Across targets", len(p.findings) > 0, p.acrossTargets},
		{"matrix", "Cases", true, p.cases},
		{"timeline", "Timeline", len(p.recordings) > 0, p.timeline},
		{"multicast", "Multicast", slices.ContainsFunc(p.recordings, (*recording).hasMulticast), p.multicast},
		side(3),
		{"notes", "Notes", len(remarks) > 0, func() { p.notes(remarks) }},
		{"provenance", "Provenance", true, p.provenance},
	}, func(s section) bool { return !s.present })
	p.HTML(`<nav aria-label="Sections"><div class="wide">`)
	for _, s := range sections {
		p.HTML(`<a href="#%s">%s</a>`, s.anchor, s.title)
	}
	p.HTML(`<button id="theme" class="control" hidden>Light or dark</button></div></nav><main>`)
	for _, s := range sections {
		p.HTML(`<section id="%s"><h2>%s</h2>`, s.anchor, s.title)
		s.write()
		p.HTML("</section>\n")
	}
	p.HTML("</main>")
	return errors.Join(p.data(), p.Close())
}

func (p *reportPage) verdict() {
	r := p.report
	p.HTML(`<header class="wide"><div class="verdict %s"><span class="sign" aria-hidden="true">%s</span><div>`, string(r.Verdict), Sign(r.Verdict))
	p.HTML(`<h1><b>%s</b> %s</h1><p class="headline">%s</p><p class="soft">%s</p></div><ul class="tally">`,
		verdictWord(r), title(r), headline(r.Summary, p.onOneBoard()), byline(r, len(p.matrix.targets)))
	for _, t := range Tallies(r.Summary) {
		p.HTML(`<li class="%s"><b>%s</b>%s %s</li>`, string(t.Status), Grouped(t.Rows), Sign(t.Status), t.Word)
	}
	p.HTML("</ul></div>")
	if caveats := caveatsOf(r); len(caveats) > 0 {
		p.HTML(`<div class="card caveats blocked"><b>This is not one complete sweep.</b>`)
		p.list(len(caveats), func(i int) { p.HTML("%s", caveats[i]) })
		p.HTML("</div>")
	}
	p.HTML("</header>\n")
}

// onOneBoard counts the failures of cases that pass on every other target that ran them.
func (p *reportPage) onOneBoard() (n int) {
	for _, c := range p.causes[0] {
		for _, row := range c.rows {
			if p.blame[keyOf(row)].Cause == OneBoardOnly {
				n++
			}
		}
	}
	return n
}

func (p *reportPage) side(i int) {
	s := sides[i]
	p.HTML(`<p class="soft">%s</p><div class="%s">`, s.why, string(s.status))
	for _, causes := range byReason(p.causes[i]) {
		reason := causes[0].reason
		p.HTML("<h3>")
		p.Badge(s.status, cmp.Or(spaced(reason), "skip marker"))
		p.HTML(` %s<span class="soft">: %s</span></h3>`, Count(rowsIn(causes), "case"), cmp.Or(meaning(reason), "a part of it may not have run"))
		for _, c := range causes[:min(len(causes), maxCauses)] {
			p.cause(c)
		}
		if len(causes) > maxCauses {
			p.HTML(`<p class="soft">And %s more, which the matrix and %s list.</p>`, Grouped(rowsIn(causes[maxCauses:])), CSVFile)
		}
	}
	p.HTML("</div>")
}

func (p *reportPage) cause(c *cause) {
	row := c.rows[0]
	p.HTML(`<details class="card cause" data-run="%s" data-job="%s"`, row.Run, row.Job)
	if (row.Status == rig.Fail || row.Status == rig.Error) && p.unfolded < maxOpen {
		p.unfolded++
		p.HTML(" open")
	}
	p.HTML(`><summary><b>%s</b>%s`, nameOf(row), place(row))
	if len(c.rows) > 1 {
		p.HTML(" <b>and %s more</b>", Grouped(len(c.rows)-1))
	}
	if f, found := p.blame[keyOf(row)]; found && row.Status == rig.Fail {
		p.HTML(` <span class="tag" title="%s">%s</span>`, f.Detail, map[string]string{OneBoardOnly: "this board only", HardwareOnly: "passes in software"}[f.Cause])
	}
	p.HTML(`<span class="first">%s</span></summary>`, c.first)
	rest := strings.TrimPrefix(strings.TrimSpace(row.Detail+"\n"+strings.Join(row.Skips, "\n")), c.first)
	if rest = strings.Trim(rest, "\n"); rest != "" {
		p.HTML("<pre>%s</pre>", shortened(rest, maxDetail))
	}
	for _, note := range row.Notes {
		p.HTML(`<p class="soft"><small>Note: %s</small></p>`, note)
	}
	p.log(row)
	if command := rerun(p.report, row); command != "" {
		p.HTML(`<p class="rerun"><span class="soft">Run again</span><code>%s</code></p>`, command)
	}
	if others := c.rows[1:]; len(others) > 0 {
		p.HTML(`<div><p class="soft">With the same cause:</p>`)
		p.list(len(others), func(i int) { p.HTML("%s%s", nameOf(others[i]), place(others[i])) })
		p.HTML("</div>")
	}
	p.HTML("</details>\n")
}

// list writes the first of n items, and how many more there are.
func (p *reportPage) list(n int, item func(int)) {
	p.HTML("<ul>")
	for i := range min(n, maxListed) {
		p.HTML("<li>")
		item(i)
		p.HTML("</li>")
	}
	if n > maxListed {
		p.HTML(`<li class="soft">and %s more</li>`, Grouped(n-maxListed))
	}
	p.HTML("</ul>")
}

func (p *reportPage) log(row *rig.Result) {
	e := p.excerpts[row]
	if e == nil || len(e.Lines) == 0 {
		if len(row.Evidence) > 0 {
			p.HTML(`<p class="soft">Evidence: <a href="%s">%s</a></p>`, link(row.Evidence[0]), row.Evidence[0])
		}
		return
	}
	p.HTML(`<figure class="log"><figcaption><a href="%s">%s</a></figcaption><pre>`, link(e.File), e.File)
	for i, line := range e.Lines {
		if n := strconv.Itoa(e.First + i); e.First+i == e.At {
			p.HTML(`<mark data-n="%s">%s</mark>`, n, line)
		} else {
			p.HTML(`<span data-n="%s">%s</span>`, n, line)
		}
	}
	p.HTML("</pre></figure>")
}

// link addresses a file of the folder. It never has a scheme or a host, whatever the name.
func link(name string) string { return "./" + (&url.URL{Path: name}).EscapedPath() }
