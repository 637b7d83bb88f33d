package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// table is a row of headings and then rows of cells, which may be coloured. A
// heading that starts with ">" aligns its column right. A column with only
// empty cells is left out.
type table [][]string

func (t table) print(w io.Writer, colours palette, indent string) {
	lines := make([]string, len(t))
	for column, heading := range t[0] {
		if !slices.ContainsFunc(t[1:], func(row []string) bool { return row[column] != "" }) {
			continue
		}
		heading, right := strings.CutPrefix(heading, ">")
		cells, width := []string{colours.dim(heading)}, len(heading)
		for _, row := range t[1:] {
			cells, width = append(cells, row[column]), max(width, ansi.StringWidth(row[column]))
		}
		for i, cell := range cells {
			if padding := strings.Repeat(" ", width-ansi.StringWidth(cell)); right {
				lines[i] += padding + cell + "  "
			} else {
				lines[i] += cell + padding + "  "
			}
		}
	}
	for _, line := range lines {
		fmt.Fprintln(w, indent+strings.TrimRight(line, " "))
	}
}

// grouped writes 1234567 as "1,234,567".
func grouped(n uint64) string {
	text := strconv.FormatUint(n, 10)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

// scaled writes a quantity to three figures with an SI prefix, such as "1.25 Mb/s".
func scaled(value float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for ; value >= 999.5 && len(prefixes) > 1; prefixes = prefixes[1:] {
		value /= 1000
	}
	return fmt.Sprintf("%.3g %s%s", value, prefixes[0], unit)
}
