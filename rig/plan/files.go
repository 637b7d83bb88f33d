package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Path fills in a path and makes it absolute.
func (s *Suite) Path(text string, vars Vars) string { return within(s.Base, vars.Fill(text)) }

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// IsGlob reports whether a path in a profile stands for many.
func IsGlob(text string) bool { return strings.ContainsAny(text, "*?") }

// Glob lists what a path matches, in order. * stays within a folder and **
// does not. Brackets, and wildcards in the suite's own folder or in ${build},
// are plain text.
func (s *Suite) Glob(text string, vars Vars) (root string, names []string) {
	escape := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`)
	base, filled := s.Base, vars.Fill(text)
	if rest, built := strings.CutPrefix(text, "${"+BuildVar+"}/"); built {
		base, filled = vars[BuildVar], vars.Fill(rest)
	}
	split := len(filled)
	if wild := strings.IndexAny(filled, "*?"); wild >= 0 {
		split = strings.LastIndex(filled[:wild], "/") + 1
	}
	root = within(base, filled[:split])
	if split < len(filled) {
		names, _ = doublestar.Glob(os.DirFS(root), escape.Replace(filled[split:]), doublestar.WithNoFollow()) // escaped, so valid
		slices.Sort(names)
	} else if _, err := os.Stat(root); err == nil {
		root, names = filepath.Dir(root), []string{filepath.Base(root)}
	}
	return root, names
}

// Sweeps reports whether the suite runs every binary that a glob matches.
func (s *Suite) Sweeps() bool { return len(s.Run) > 0 && IsGlob(s.Run[0]) }

// Binaries returns a case for each executable file that the suite's glob matches.
func (s *Suite) Binaries(vars Vars) (cases []Case) {
	root, names := s.Glob(s.Run[0], vars)
	for _, name := range names {
		path := filepath.Join(root, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || isScript(path)) {
			cases = append(cases, Case{Name: name, Program: path, Timeout: s.CaseTimeout})
		}
	}
	return cases
}

// isScript finds a test that has lost its execute bit, which must not drop out of a sweep unseen.
func isScript(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [2]byte
	n, _ := f.Read(start[:])
	return string(start[:n]) == "#!"
}

// FirmwarePath returns the one file or folder that the suite names, or "" if there is none.
func (s *Suite) FirmwarePath(vars Vars) (string, error) {
	root, names := s.Glob(s.Firmware, vars)
	switch len(names) {
	case 0:
		return "", nil
	case 1:
		return filepath.Join(root, names[0]), nil
	}
	return "", fmt.Errorf("firmware %s must match one file, but matches %s", vars.Fill(s.Firmware), strings.Join(names, ", "))
}
