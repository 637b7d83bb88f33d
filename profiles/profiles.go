// Package profiles holds the profiles that ship inside rig.
package profiles

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed *.yaml
var files embed.FS

// Read returns the text of a shipped profile.
func Read(name string) (text []byte, shipped bool) {
	text, err := files.ReadFile(name + ".yaml")
	return text, err == nil
}

// Names lists the shipped profiles.
func Names() []string {
	names, _ := fs.Glob(files, "*.yaml") // the pattern is valid
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".yaml")
	}
	return names
}
