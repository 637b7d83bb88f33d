package report

import (
	"cmp"
	_ "embed" // for the style sheet and the scripts
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"hilrig/captures/trace"
	"hilrig/rig"
	"time"
)

//go:embed assets/report.css
var reportStyle string

// What the page lists without its script. The matrix has every row.
const (
	maxCauses = 50 // of one reason
	maxListed = 20 // rows of one cause
	maxOpen   = 3  // causes that start unfolded
)

// reportPage is report.html as it is being written.
type reportPage struct {
	*Page
	report   *rig.Report
	causes   [len(sides)][]*cause
	excerpts map[*rig.Result]*excerpt
	unfolded int
}

// WriteHTML writes the page for the results of the folder dir, whose evidence it quotes and links to.
func WriteHTML(w io.Writer, dir string, report *rig.Report) error {
	p := &reportPage{report: report}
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
	p.Page = NewPage(w, strings.ToUpper(string(report.Verdict))+": "+title(report), reportStyle, "")
	p.verdict()
	p.HTML("<main>")
	for i := range sides {
		p.side(i)
	}
	p.provenance()
	p.HTML("</main>")
	return p.Close()
}

func title(report *rig.Report) string {
	if len(report.Runs) == 1 {
		return cmp.Or(report.Runs[0].Name, report.Runs[0].ID)
	}
	return Count(len(report.Runs), "input") + " merged"
}

func (p *reportPage) verdict() {
	r := p.report
	p.HTML(`<header class="wide"><div class="verdict %s"><span class="sign" aria-hidden="true">%s</span><div><h1><b>%s</b> %s</h1><p class="headline">%s</p></div></div></header>`,
		string(r.Verdict), Sign(r.Verdict), strings.ToUpper(string(r.Verdict)), title(r), headline(r.Summary))
}

func (p *reportPage) side(i int) {
	s := sides[i]
	if len(p.causes[i]) == 0 {
		return
	}
	p.HTML(`<section id="%s" class="%s"><h2>%s</h2><p class="soft">%s</p>`, s.anchor, string(s.status), s.title, s.why)
	for _, causes := range byReason(p.causes[i]) {
		reason := causes[0].reason
		p.HTML("<h3>")
		p.Badge(s.status, cmp.Or(spaced(reason), "skip marker"))
		p.HTML(` %s<span class="soft">: %s</span></h3>`, Count(rowsIn(causes), "case"), cmp.Or(meaning(reason), "a part of it may not have run"))
		for _, c := range causes[:min(len(causes), maxCauses)] {
			p.cause(c)
		}
		if len(causes) > maxCauses {
			p.HTML(`<p class="soft">And %s more, which the matrix and %s list.</p>`, Grouped(rowsIn(causes[maxCauses:])), "results.csv")
		}
	}
	p.HTML("</section>\n")
}

func (p *reportPage) cause(c *cause) {
	row := c.rows[0]
	p.HTML(`<details class="card cause"`)
	if (row.Status == rig.Fail || row.Status == rig.Error) && p.unfolded < maxOpen {
		p.unfolded++
		p.HTML(" open")
	}
	p.HTML(`><summary><b>%s</b>%s`, nameOf(row), place(row))
	if len(c.rows) > 1 {
		p.HTML(" <b>and %s more</b>", Grouped(len(c.rows)-1))
	}
	p.HTML(`<span class="first">%s</span></summary>`, c.first)
	rest := strings.TrimPrefix(strings.TrimSpace(row.Detail+"\n"+strings.Join(row.Skips, "\n")), c.first)
	if rest = strings.Trim(rest, "\n"); rest != "" {
		p.HTML("<pre>%s</pre>", shortened(rest, maxDetail))
	}
	for _, note := range row.Notes {
		p.HTML(`<p class="soft">Note: %s</p>`, note)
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

const maxDetail = 4000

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

func (p *reportPage) provenance() {
	p.HTML(`<section id="provenance"><h2>Provenance</h2>`)
	for i := range p.report.Runs {
		run := &p.report.Runs[i]
		p.HTML(`<dl class="card facts">`)
		p.Fact("Run", run.ID)
		p.Fact("Started", moment(run.Started))
		p.Fact("Took", trace.Brief(time.Duration(run.Seconds*float64(time.Second))))
		p.Fact("Selection", run.Selection)
		p.Fact("Revision", cmp.Or(run.Source.Revision, "unknown"))
		p.Fact("Command", shellLine(run.Command...))
		for _, name := range slices.Sorted(maps.Keys(run.Tools)) {
			p.Fact(name, run.Tools[name])
		}
		p.HTML("</dl>")
	}
	p.HTML("</section>\n")
}
