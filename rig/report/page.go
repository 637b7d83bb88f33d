package report

import (
	"bufio"
	"crypto/sha256"
	_ "embed" // for the style sheet and the scripts
	"encoding/base64"
	"html"
	"io"
	"strings"
	"unicode"

	"hilrig/rig"
)

//go:embed assets/page.css
var pageStyle string

// Page writes a self-contained HTML page in rig's style. Its policy allows no
// request, no style attribute, and no script but its own.
type Page struct {
	out    *bufio.Writer
	script string
}

// NewPage writes everything up to the content of the body. The style follows
// the shared one, and the script runs once the content is there. Either may be empty.
func NewPage(w io.Writer, title, style, script string) *Page {
	return newPage(w, title, style, script, "'none'")
}

// NewServedPage is NewPage for one whose forms and script may reach the server that it came from.
func NewServedPage(w io.Writer, title, style, script string) *Page {
	return newPage(w, title, style, script, "'self'")
}

func newPage(w io.Writer, title, style, script, reach string) *Page {
	p := &Page{bufio.NewWriterSize(w, 32<<10), script}
	style = pageStyle + style
	p.HTML(`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action %s; connect-src %s; img-src data:; style-src '%s'; script-src '%s'">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>%s</title>
`, reach, reach, allowance(style), allowance(script), title)
	p.raw("<style>", style, "</style></head><body>\n")
	return p
}

func allowance(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// HTML writes markup, with each %s replaced by the next text, escaped.
// Attributes that take a text must be in quotes.
func (p *Page) HTML(markup string, texts ...string) {
	for _, text := range texts {
		before, after, _ := strings.Cut(markup, "%s")
		p.raw(before, html.EscapeString(visible(text)))
		markup = after
	}
	p.raw(markup)
}

// Badge writes a status as a sign and a word, so that colour is never alone.
func (p *Page) Badge(status rig.Status, word string) {
	p.HTML(`<span class="badge %s"><span aria-hidden="true">%s</span> %s</span>`, string(status), Sign(status), word)
}

// Fact writes one entry of a <dl class="facts">, unless its value is empty.
func (p *Page) Fact(name, value string) {
	if value != "" {
		p.HTML("<dt>%s</dt><dd>%s</dd>", name, value)
	}
}

// Close ends the page, and reports the failure of any write.
func (p *Page) Close() error {
	if p.script != "" {
		p.raw("<script>", p.script, "</script>")
	}
	p.raw("</body></html>\n")
	return p.out.Flush()
}

func (p *Page) raw(texts ...string) {
	for _, text := range texts {
		_, _ = p.out.WriteString(text) // Flush reports it
	}
}

// Sign returns the character that stands for a status.
func Sign(status rig.Status) string {
	switch status {
	case rig.Pass:
		return "✓"
	case rig.Fail:
		return "✕"
	case rig.Skip:
		return "–"
	case rig.Blocked:
		return "○"
	}
	return "!"
}

// visible replaces control characters with their pictures, and with U+FFFD what
// is not UTF-8 or would turn the text round.
func visible(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r >= ' ' && r < 0x7f, r == '\n', r == '\t':
			return r
		case r < ' ':
			return '␀' + r
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
