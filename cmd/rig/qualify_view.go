package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"hilrig/rig"
	"hilrig/rig/qualify"
)

// introduce says what will be done, before the first question.
func (q *qualifier) introduce() {
	p := q.preview
	line := func(name, text string) {
		if text != "" {
			fmt.Fprintf(os.Stderr, "%s %s\n", paletteFor(os.Stderr).dim(fmt.Sprintf("%-10s", name)), oneLine(text))
		}
	}
	line("Fixture", p.Board+", for "+p.Platform)
	for _, image := range p.Images {
		line("Firmware", fmt.Sprintf("%s, SHA-256 %.12s…", image.Name, image.SHA256))
	}
	switch {
	case q.Golden:
		line("Limits", "to be drafted into "+q.LimitsPath()+", from a unit that you know is good")
	case p.Limits.Name == "":
		line("Limits", "none; --golden drafts them from a known-good unit")
	default:
		line("Limits", q.LimitsPath())
	}
	line("Checks", strings.Join(p.Checks, ", "))
	line("Not tested", strings.Join(p.Untested, ", "))
	fmt.Fprintln(os.Stderr)
}

// show prints a test, with its outcome last, where the eye is.
func (q *qualifier) show(r *qualify.Record) {
	w, colours := q.screen, paletteFor(q.screen)
	width := 0
	for _, c := range r.Checks {
		width = max(width, ansi.StringWidth(oneLine(c.Name)))
	}
	fmt.Fprintln(w)
	for _, c := range r.Checks {
		if q.Batch != "" && slices.Contains(q.preview.Untested, c.Name) {
			continue // the same for every unit, and said at the start
		}
		var lines []string
		if c.Remark() != "" {
			lines = strings.Split(printable(c.Remark()), "\n")
		}
		for _, m := range c.Measurements {
			text := oneLine(fmt.Sprintf("%s %s (%s)", m.Name, m.Reading(), m.Limit()))
			if m.Outside() {
				text = colours.status(rig.Fail, oneLine(fmt.Sprintf("%s %s, but must be %s", m.Name, m.Reading(), m.Limit())))
			}
			lines = append(lines, text)
		}
		indent := "\n" + strings.Repeat(" ", width+17)
		text := strings.Join(lines[:min(len(lines), maxDetailLines)], indent)
		if columns, _, _ := term.GetSize(int(w.Fd())); columns > len(indent)+20 {
			text = strings.ReplaceAll(ansi.Wrap(strings.ReplaceAll(text, indent, "\n"), columns-len(indent), ""), "\n", indent)
		}
		word := colours.status(c.Status, fmt.Sprintf("%-11s", c.Word()))
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-*s  %s  %s", width, oneLine(c.Name), word, text), " "))
	}
	for _, caveat := range r.Caveats {
		fmt.Fprintln(w, colours.dim("  Note: "+oneLine(caveat)))
	}
	if fmt.Fprintln(w); isTerminal(w) {
		columns, _, _ := term.GetSize(int(w.Fd()))
		fmt.Fprintln(w, colours.status(r.Tone(), banner(r.Headline(), columns)))
	}
	text := r.Serial
	if r.Test > 1 {
		text += fmt.Sprintf(", test %d", r.Test)
	}
	if cause := r.Cause(); cause.Name != "" {
		text += ", at " + cause.Name
	}
	fmt.Fprintf(w, "%s: %s\n", colours.status(r.Tone(), r.Headline()), oneLine(text))
	fmt.Fprintf(w, "%s: %s\n", r.Title(), oneLine(r.PagePath()))
}

func (q *qualifier) showDraft() {
	text, _ := os.ReadFile(q.LimitsPath()) // it was just written
	fmt.Fprintf(q.screen, "\nDrafted %s, which the next units are held to:\n\n", oneLine(q.LimitsPath()))
	for line := range strings.Lines(printable(string(text))) {
		fmt.Fprint(q.screen, "  ", line)
	}
}

func (q *qualifier) showBatch(b *qualify.Batch, path string, last bool) {
	if last {
		fmt.Fprintln(q.screen)
	}
	if fmt.Fprintf(q.screen, "Batch %s: %s\n", b.Name, b.Yield()); !last {
		return
	}
	if len(b.NotPassed) > 0 {
		fmt.Fprintln(q.screen, "Not passed:", oneLine(strings.Join(b.NotPassed, ", ")))
	}
	fmt.Fprintln(q.screen, "Table:", oneLine(path))
}

func (q *qualifier) showDoubt(streak []*qualify.Record) {
	cause := streak[0].Cause()
	text := fmt.Sprintf("%d units in a row (%s) failed alike, at %s. The fixture may be at fault.", len(streak), serialsOf(streak), cause.Name)
	fmt.Fprintf(os.Stderr, "\n%s\n", paletteFor(os.Stderr).status(rig.Blocked, oneLine(text)))
}

func serialsOf(records []*qualify.Record) string {
	var serials []string
	for _, r := range records {
		serials = append(serials, r.Serial)
	}
	return strings.Join(serials, ", ")
}

// banner writes a headline in letters that can be read across a room, or
// returns "" for a terminal that is too narrow. A width of 0 is unknown.
func banner(text string, width int) string {
	// Each letter is five rows of cells, end to end.
	font := map[rune]string{
		'A': "####.#####.##.#", 'D': "##.#.##.##.###.", 'E': "####..##.#..###", 'F': "####..##.#..#..", 'I': "###.#..#..#.###",
		'K': "#.##.###.#.##.#", 'L': "#..#..#..#..###", 'M': "#...###.###.#.##...##...#", 'N': "#..###.##.###..##..#", 'O': "####.##.##.####",
		'P': "####.#####..#..", 'R': "##.#.###.#.##.#", 'S': "####..###..####", 'T': "###.#..#..#..#.", 'U': "#.##.##.##.####",
		'X': "#.##.#.#.#.##.#",
	}
	for _, cell := range []int{2, 1} {
		var rows [5]string
		for _, letter := range text {
			n := len(font[letter]) / len(rows)
			for i := range rows {
				if letter == ' ' {
					rows[i] += "   "
					continue
				}
				rows[i] += " " + strings.NewReplacer("#", strings.Repeat("█", cell), ".", strings.Repeat(" ", cell)).Replace(font[letter][n*i:n*i+n])
			}
		}
		if ansi.StringWidth(rows[0]) < cmp.Or(width, 80) {
			return strings.Join(rows[:], "\n") + "\n"
		}
	}
	return ""
}
