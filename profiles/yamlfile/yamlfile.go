// Package yamlfile reads YAML and JSON files into structs. Every mistake comes
// back with its file and line.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Limits on one file. Aliases count as what they expand to.
const (
	MaxBytes  = 16 << 20
	MaxDepth  = 64
	MaxValues = 2_000_000
)

// Error is a mistake in a file.
type Error struct {
	File string
	Line int // 0 for the file as a whole
	Text string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Text
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Text)
}

// At is a place in a file. A struct field of this type, tagged `yaml:"-"`, is
// set to where the struct was written.
type At struct {
	File string
	node *yaml.Node
}

// Line is the line number, or 0 for a value that came from no file.
func (a At) Line() int {
	if a.node == nil {
		return 0
	}
	return a.node.Line
}

func (a At) String() string { return fmt.Sprintf("%s:%d", a.File, a.Line()) }

// Key returns the place of a key of this mapping, or a itself if it has none.
func (a At) Key(name string) At {
	if a.node != nil && a.node.Kind == yaml.MappingNode {
		for i := 0; i < len(a.node.Content); i += 2 {
			if a.node.Content[i].Value == name {
				return At{a.File, a.node.Content[i]}
			}
		}
	}
	return a
}

// Keys lists the keys that were written in this mapping.
func (a At) Keys() (keys []string) {
	if a.node != nil && a.node.Kind == yaml.MappingNode {
		for i := 0; i < len(a.node.Content); i += 2 {
			keys = append(keys, a.node.Content[i].Value)
		}
	}
	return keys
}

// Errorf describes a mistake at this place.
func (a At) Errorf(format string, args ...any) error {
	return &Error{a.File, a.Line(), fmt.Sprintf(format, args...)}
}

// Raw is a value whose type is known only later, such as a driver's keys.
// Decode it with Into.
type Raw struct{ At }

// Given reports whether the file had the value.
func (r Raw) Given() bool { return r.node != nil }

// Text returns the text of one key of a mapping, or "".
func (r Raw) Text(key string) string {
	var keys map[string]Raw
	if r.node == nil || Into(r, &keys) != nil || !keys[key].Given() {
		return ""
	}
	return keys[key].node.Value
}

// Shorthand is a struct that a file may write as a bare value, which then
// stands for the key that ShortKey names.
type Shorthand interface{ ShortKey() string }

// Items is a list that a file may also write as its only item.
type Items[T any] []T

func (Items[T]) oneOrMany() {}

// Read decodes the file at path into out, and refuses keys that out lacks.
func Read[T any](path string, out *T) error { return read(path, out, true) }

// ReadKnown is Read for another tool's file: it ignores keys that out lacks.
func ReadKnown[T any](path string, out *T) error { return read(path, out, false) }

// Parse is Read for bytes in memory. Errors give name as the file.
func Parse[T any](name string, data []byte, out *T) error { return parse(name, data, out, true) }

// Into decodes a Raw into out, and refuses keys that out lacks, apart from others.
func Into[T any](raw Raw, out *T, others ...string) error {
	if raw.node == nil {
		return nil
	}
	d := decoder{file: raw.File, strict: true, others: others}
	return d.value(raw.node, reflect.ValueOf(out).Elem(), "the value")
}

// Filler rewrites a single value before it is decoded, into text or into another type.
type Filler func(value string, staysText bool) (string, error)

// IntoFilled is Into with each single value passed through fill.
func IntoFilled[T any](raw Raw, out *T, what string, fill Filler) error {
	if raw.node == nil {
		return nil
	}
	d := decoder{file: raw.File, strict: true, fill: fill}
	return d.value(raw.node, reflect.ValueOf(out).Elem(), what)
}

func read[T any](path string, out *T, strict bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return err
	}
	return parse(path, data, out, strict)
}

func parse[T any](name string, data []byte, out *T, strict bool) error {
	if len(data) > MaxBytes {
		return &Error{name, 0, fmt.Sprintf("the file is over the limit of %d MiB", MaxBytes>>20)}
	}
	var root *yaml.Node
	data, restoreSlashes := hideSlashes(joinSurrogates(data))
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return syntaxError(name, data, err)
		}
		if top := document.Content[0]; isNull(top) {
			continue
		} else if root != nil {
			return &Error{name, document.Line, "a second YAML document starts here; keep one to a file"}
		}
		root = document.Content[0]
	}
	if root == nil {
		return nil
	}
	restoreSlashes(root)
	budget := MaxValues
	if err := measure(At{name, root}, root, 0, &budget); err != nil {
		return err
	}
	d := decoder{file: name, strict: strict}
	return d.value(root, reflect.ValueOf(out).Elem(), "the file")
}

var syntaxText = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func syntaxError(name string, data []byte, err error) error {
	text, line := err.Error(), 0
	if m := syntaxText.FindStringSubmatch(text); m != nil {
		line, _ = strconv.Atoi(m[1])
		text = text[len(m[0]):]
	}
	return &Error{name, line, "not valid YAML: " + text + slip(data, line)}
}

// slip names what is hard to see in the line of a syntax error, or next to it.
func slip(data []byte, line int) string {
	number := 0
	for text := range bytes.Lines(data) {
		switch number++; {
		case number < line-1 || number > line+1:
		case bytes.HasPrefix(bytes.TrimLeft(text, " "), []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, so use spaces", number)
		case bytes.ContainsRune(text, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space, so type it again", number)
		case bytes.HasPrefix(text, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence, so delete it", number)
		}
	}
	return ""
}

// measure holds the expanded tree to the limits, which also ends alias loops.
func measure(root At, n *yaml.Node, depth int, budget *int) error {
	n = resolve(n)
	// Long text counts by its size, so that aliases cannot multiply it freely.
	if *budget -= 1 + len(n.Value)/64; *budget < 0 {
		return &Error{root.File, 0, fmt.Sprintf("the file expands to over the limit of %d values", MaxValues)}
	}
	if depth > MaxDepth {
		return &Error{root.File, n.Line, fmt.Sprintf("values are nested past the limit of %d levels", MaxDepth)}
	}
	for _, child := range n.Content {
		if err := measure(root, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
