package evidence

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// HashFile returns a file's SHA-256 in hex.
func HashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	buffer := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	sum := sha256.New()
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{f}, buffer[:]); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// hashEvidence hashes every file that a manifest covers.
func hashEvidence(dir string) (map[string]string, error) {
	sums := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case name == WorkDir && entry.IsDir():
			return fs.SkipDir
		case name != ManifestFile && entry.Type().IsRegular():
			sums[name], err = HashFile(filepath.Join(dir, name))
		}
		return err
	})
	return sums, err
}

// writeManifest lists the file named pending as results.json, which it is about to become.
func writeManifest(dir, pending string) error {
	sums, err := hashEvidence(dir)
	if err != nil {
		return err
	}
	sums[ResultsFile] = sums[pending]
	delete(sums, pending)
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		text = fmt.Appendf(text, "%s  %s\n", sums[name], name)
	}
	return os.WriteFile(filepath.Join(dir, ManifestFile), text, 0o666)
}

// CheckManifest returns one line for each file that was changed, removed or
// added since the folder was sealed.
func CheckManifest(dir string) (problems []string, err error) {
	manifest, err := os.ReadFile(filepath.Join(dir, ManifestFile))
	if err != nil {
		return nil, err
	}
	sums, err := hashEvidence(dir)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(manifest)) {
		want, name, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "  ")
		if got, there := sums[name]; !there {
			problems = append(problems, name+" is missing")
		} else if got != want {
			problems = append(problems, name+" has changed")
		}
		delete(sums, name)
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		problems = append(problems, name+" is not in the manifest")
	}
	return problems, nil
}
