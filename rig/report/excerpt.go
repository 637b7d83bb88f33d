package report

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"hilrig/rig"
)

// What a page quotes of the logs.
const (
	maxExcerpts             = 1000
	linesBefore, linesAfter = 8, 4
	maxLineBytes            = 300
)

// excerpt is the part of a log around the line that a row points to, or its
// end when the row points to none.
type excerpt struct {
	File  string   `json:"file"`
	At    int      `json:"at"`
	First int      `json:"first"` // the number of Lines[0]
	Lines []string `json:"lines"`
}

// excerptsOf quotes the logs of the first rows, reading each file once. A log
// that cannot be read gives no excerpt; the row still names it.
func excerptsOf(dir string, rows []*rig.Result) map[*rig.Result]*excerpt {
	excerpts, byFile := map[*rig.Result]*excerpt{}, map[string][]*excerpt{}
	for _, row := range rows {
		// The detail already holds all that a report file says.
		if len(excerpts) < maxExcerpts && excerpts[row] == nil && len(row.Evidence) > 0 && !isDocument(row.Evidence[0]) {
			e := &excerpt{File: row.Evidence[0], At: row.Line}
			excerpts[row], byFile[e.File] = e, append(byFile[e.File], e)
		}
	}
	for name, wanted := range byFile {
		if log, err := os.OpenInRoot(dir, name); err == nil {
			quote(log, wanted)
			log.Close()
		}
	}
	return excerpts
}

func isDocument(name string) bool {
	return slices.Contains([]string{".xml", ".json", ".jsonl", ".pcap", ".pcapng"}, path.Ext(name))
}

// quote fills in the excerpts of one log.
func quote(log fs.File, wanted []*excerpt) {
	const window, end = linesBefore + 1 + linesAfter, 1 << 62
	last := func(e *excerpt) int {
		if e.At == 0 {
			return end
		}
		return e.At + linesAfter
	}
	slices.SortFunc(wanted, func(a, b *excerpt) int { return last(a) - last(b) })
	var recent [window][]byte
	fill := func(e *excerpt, upTo int) {
		e.First = max(1, upTo-window+1, e.At-linesBefore)
		for n := e.First; n <= upTo; n++ {
			e.Lines = append(e.Lines, logText(recent[n%window]))
		}
	}
	in, number := bufio.NewReaderSize(log, 16<<10), 0
	for len(wanted) > 0 {
		line, err := in.ReadSlice('\n')
		if len(line) == 0 {
			break
		}
		number++
		recent[number%window] = append(recent[number%window][:0], line[:min(len(line), 2*maxLineBytes)]...)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = in.ReadSlice('\n')
		}
		for ; len(wanted) > 0 && last(wanted[0]) == number; wanted = wanted[1:] {
			fill(wanted[0], number)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return
		}
	}
	for _, e := range wanted {
		fill(e, number)
	}
}

// logText makes a line of raw output fit to show.
func logText(line []byte) string {
	text := strings.ToValidUTF8(string(bytes.TrimRight(line, "\r\n")), "\uFFFD")
	if strings.Contains(text, "\x1b") {
		text = ansi.Strip(text)
	}
	return visible(shortened(text, maxLineBytes))
}
