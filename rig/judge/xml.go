package judge

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"github.com/orisano/gosax"
	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxToken = 64 << 20 // bytes in one XML tag or run of text

var errLongToken = fmt.Errorf("a tag or a run of text is longer than the limit of %d MiB", maxToken>>20)

// toUTF8 decodes a document by its byte order mark, or else by its declaration.
func toUTF8(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	var start []byte // up to the first ">", which is all that a live console may have sent
	for n := 1; n <= 200 && len(start) == n-1 && !hasSuffix(start, ">"); n++ {
		start, _ = in.Peek(n)
	}
	if hasPrefix(start, "\xff\xfe") || hasPrefix(start, "\xfe\xff") {
		return transform.NewReader(in, unicode.BOMOverride(transform.Nop)), nil
	}
	declaration, _, _ := cut(bytes.TrimSpace(start), "?>")
	if rest, ok := cutPrefix(declaration, "<?xml "); ok {
		// UTF-16 that could be read this far has been converted already.
		if label := bytes.ToLower(attribute(rest, "encoding")); len(label) > 0 && !hasPrefix(label, "utf") {
			return charset.NewReaderLabel(string(label), in)
		}
	}
	return in, nil
}

// tokenReader refuses a token that never ends.
type tokenReader struct {
	io.Reader
	sinceToken int
}

func (t *tokenReader) Read(p []byte) (int, error) {
	if t.sinceToken > maxToken {
		return 0, errLongToken
	}
	n, err := t.Reader.Read(p)
	t.sinceToken += n
	return n, err
}

// eachAttribute visits a tag's attributes, and reports whether they are well formed.
func eachAttribute(rest []byte, visit func(key, value []byte)) bool {
	for len(rest) > 0 {
		a, next, err := gosax.NextAttribute(rest)
		if err != nil || len(a.Value) < 2 {
			return err == nil && a.Key == nil
		}
		visit(a.Key, a.Value[1:len(a.Value)-1])
		rest = next
	}
	return true
}

func attribute(rest []byte, name string) (found []byte) {
	eachAttribute(rest, func(key, value []byte) {
		if string(key) == name {
			found = xmlText(value)
		}
	})
	return found
}

// xmlText expands character references. Text that uses a document's own entities stays as it is.
func xmlText(text []byte) []byte {
	if bytes.IndexByte(text, '&') < 0 && bytes.IndexByte(text, '\r') < 0 {
		return text
	}
	if expanded, err := gosax.Unescape(bytes.Clone(text)); err == nil {
		return expanded
	}
	return text
}
