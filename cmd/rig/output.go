package main

import (
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"hilrig/rig"
)

// jsonFlag adds --json to a command.
func jsonFlag(c *cobra.Command) *bool {
	return c.Flags().Bool("json", false, "print the answer as JSON")
}

func printJSON[T any](w io.Writer, value T) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false)
	return e.Encode(value)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// palette colours text when it is true.
type palette bool

func paletteFor(f *os.File) palette { return palette(isTerminal(f) && os.Getenv("NO_COLOR") == "") }

func (p palette) paint(code, text string) string {
	if !p || text == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (p palette) bold(text string) string { return p.paint("1", text) }

func (p palette) dim(text string) string { return p.paint("2", text) }

// status paints text in the colour of a status.
func (p palette) status(s rig.Status, text string) string {
	return p.paint(map[rig.Status]string{
		rig.Pass: "32", rig.Fail: "1;31", rig.Skip: "36", rig.Blocked: "33", rig.Error: "1;35",
	}[s], text)
}

// printable escapes control characters other than newline and tab, so that
// text from a test or a device cannot drive the terminal.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// count writes "1 case" or "2 cases".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
