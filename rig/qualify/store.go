package qualify

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

// DefaultStore is the folder of records that is used when none is named.
const DefaultStore = "certificates"

// The layout of a store: units/SERIAL/test-N/ holds the page and the run folder.
const (
	unitsDir   = "units"
	batchesDir = "batches"
	testPrefix = "test-"
	runDir     = "run"
	pageFile   = "certificate.html"
)

// Store is a folder of records. They are all that it knows, so a batch can be
// resumed, and several stations can share one.
type Store struct {
	Dir  string
	read map[string]*Record // by folder; a sealed record never changes
}

// Records lists the tests that came to an end, the oldest first.
func (s *Store) Records() ([]*Record, error) {
	if s.read == nil {
		s.read = map[string]*Record{}
	}
	units, err := os.ReadDir(filepath.Join(s.Dir, unitsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, unit := range units {
		if !unit.IsDir() {
			continue
		}
		tests, err := testsIn(filepath.Join(s.Dir, unitsDir, unit.Name()))
		if err != nil {
			return nil, err
		}
		for _, dir := range tests {
			if s.read[dir] != nil {
				continue
			}
			if r, err := readRecord(filepath.Join(dir, runDir)); err == nil {
				s.read[dir] = r
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%w; restore it from a backup, or move %s away", err, dir)
			}
		}
	}
	return slices.SortedFunc(maps.Values(s.read), func(a, b *Record) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.Dir, b.Dir))
	}), nil
}

// testsIn maps the numbers of a unit's tests to their folders.
func testsIn(unit string) (map[int]string, error) {
	entries, err := os.ReadDir(unit)
	tests := map[int]string{}
	for _, entry := range entries {
		if digits, isTest := strings.CutPrefix(entry.Name(), testPrefix); isTest && entry.IsDir() {
			if n, err := strconv.Atoi(digits); err == nil {
				tests[n] = filepath.Join(unit, entry.Name())
			}
		}
	}
	return tests, err
}

// readRecord returns fs.ErrNotExist for a run that has no record, or was never sealed.
func readRecord(run string) (*Record, error) {
	if _, err := os.Stat(filepath.Join(run, evidence.ResultsFile)); err != nil {
		return nil, err
	}
	path := filepath.Join(run, evidence.CertificateFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := &Record{Dir: filepath.Join(run, "..")}
	switch err := json.Unmarshal(data, r); {
	case r.Format > rig.Format:
		return nil, fmt.Errorf("%s has format %d, and this rig reads up to %d", path, r.Format, rig.Format)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	case r.Serial == "" || r.Tone() == "":
		return nil, fmt.Errorf("%s is damaged: it has no serial number or no outcome", path)
	}
	return r, nil
}

// claim makes the folder of a unit's next test. No two tests get one folder.
func (s *Store) claim(serial string) (dir string, number int, err error) {
	unit := filepath.Join(s.Dir, unitsDir, evidence.FileName(key(serial)))
	if err := os.MkdirAll(unit, 0o777); err != nil {
		return "", 0, err
	}
	tests, err := testsIn(unit)
	if err != nil {
		return "", 0, err
	}
	for n := range tests {
		number = max(number, n)
	}
	for {
		number++
		dir = filepath.Join(unit, fmt.Sprint(testPrefix, number))
		if err := os.Mkdir(dir, 0o777); !errors.Is(err, fs.ErrExist) {
			return dir, number, err
		}
	}
}

// history picks the records of one serial number.
func history(records []*Record, serial string) (own []*Record) {
	for _, r := range records {
		if key(r.Serial) == key(serial) {
			own = append(own, r)
		}
	}
	return own
}
