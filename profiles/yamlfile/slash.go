package yamlfile

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"
)

// YAML and JSON both allow \/ between double quotes, but the YAML library
// refuses it. So it is swapped for an escape of a private character, which the
// library reads between double quotes and leaves as text anywhere else.
const (
	slashEscape = `\uF72F`
	slashRune   = "\uF72F"
)

// hideSlashes returns the text to parse, and what mends the tree afterwards.
func hideSlashes(data []byte) ([]byte, func(*yaml.Node)) {
	if !bytes.Contains(data, []byte(`\/`)) {
		return data, func(*yaml.Node) {}
	}
	back := strings.NewReplacer(slashRune, "/", slashEscape, `\/`)
	var restore func(*yaml.Node)
	restore = func(n *yaml.Node) {
		n.Value = back.Replace(n.Value)
		for _, child := range n.Content {
			restore(child)
		}
	}
	return bytes.ReplaceAll(data, []byte(`\/`), []byte(slashEscape)), restore
}
