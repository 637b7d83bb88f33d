package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"hilrig/rig"
)

// WriteMarkdown writes a summary that is short enough for a CI job's page or a comment.
func WriteMarkdown(w io.Writer, report *rig.Report) error {
	out := bufio.NewWriter(w)
	var counts []string
	for _, t := range Tallies(report.Summary) {
		counts = append(counts, Grouped(t.Rows)+" "+t.Word)
	}
	fmt.Fprintf(out, "## %s %s: %s\n\n%s\n", Sign(report.Verdict), verdictWord(report), code(title(report)), strings.Join(counts, ", "))
	list := func(heading string, n int, item func(int) string) {
		if n > 0 {
			fmt.Fprintf(out, "\n### %s\n\n", heading)
		}
		for i := range min(n, maxListed) {
			fmt.Fprintln(out, "-", item(i))
		}
		if n > maxListed {
			fmt.Fprintf(out, "- and %s more, in %s\n", Grouped(n-maxListed), HTMLFile)
		}
	}
	caveats := caveatsOf(report)
	list("Not one complete sweep", len(caveats), func(i int) string { return code(caveats[i]) })
	for _, s := range sides {
		causes := causesOf(report.Results, s.status)
		list(s.title, len(causes), func(i int) string {
			c := causes[i]
			text := "**" + cmp.Or(spaced(c.reason), "skip marker") + "** " + code(nameOf(c.rows[0])+place(c.rows[0]))
			if len(c.rows) > 1 {
				text += " and " + Grouped(len(c.rows)-1) + " more"
			}
			return joined(": ", text, code(c.first))
		})
	}
	for _, g := range GroupFindings(report.Findings) {
		list(g.Title, len(g.Findings), func(i int) string { return code(g.Findings[i].Case) + ": " + code(g.Findings[i].Detail) })
	}
	remarks := remarksOf(report)
	list("Notes", len(remarks), func(i int) string { return code(remarks[i].suite) + ": " + code(remarks[i].text) })
	return out.Flush()
}

// code puts text in a code span, where markup, links and mentions mean nothing.
func code(text string) string {
	if text == "" {
		return ""
	}
	text = strings.ReplaceAll(visible(shortened(text, maxLineBytes)), "\n", " ")
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 {
		text = " " + text + " "
	}
	return fence + text + fence
}
