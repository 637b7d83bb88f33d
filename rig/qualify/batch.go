package qualify

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/report"
)

// Alike is how many units in a row must fail in one way before the fixture is in doubt.
const Alike = 3

// Batch is the tests that were made under one name.
type Batch struct {
	Name string `json:"batch"`
	// Units counts the serial numbers that have a verdict. FirstPass are those that
	// passed their first test in the batch, and Passed those that passed their latest.
	Units     int `json:"units"`
	FirstPass int `json:"first_pass"`
	Passed    int `json:"passed"`
	// NotPassed lists the others.
	NotPassed []string  `json:"not_passed"`
	Tests     []*Record `json:"tests"`
}

// Batch gathers a batch from the records. One that has not begun has no tests.
func (s *Store) Batch(name string) (*Batch, error) {
	records, err := s.Records()
	return batchOf(name, records), err
}

func batchOf(name string, records []*Record) *Batch {
	b := &Batch{Name: name, NotPassed: []string{}, Tests: []*Record{}}
	latest := map[string]*Record{}
	for _, r := range records {
		if name == "" || key(r.Batch) != key(name) {
			continue
		}
		if b.Tests = append(b.Tests, r); !r.counts() {
			continue
		}
		if latest[key(r.Serial)] == nil && r.Outcome == Passed {
			b.FirstPass++
		}
		latest[key(r.Serial)] = r
	}
	for _, r := range b.Tests {
		if latest[key(r.Serial)] == r && r.Outcome != Passed {
			b.NotPassed = append(b.NotPassed, r.Serial)
		}
	}
	b.Units, b.Passed = len(latest), len(latest)-len(b.NotPassed)
	return b
}

// Yield words how the batch stands.
func (b *Batch) Yield() string {
	if b.Units == 0 {
		return "no unit has been tested"
	}
	// Rounded down, so that 100% means all.
	percent := func(n int) string { return plain(float64(1000*n/b.Units)/10) + "%" }
	text := fmt.Sprintf("%d of %s passed, yield %s", b.Passed, report.Count(b.Units, "unit"), percent(b.Passed))
	if b.FirstPass != b.Passed {
		text += fmt.Sprintf(" (%s at the first test)", percent(b.FirstPass))
	}
	return text
}

// Failed reports whether a unit did not pass its latest test in the batch.
func (b *Batch) Failed(serial string) bool {
	return slices.ContainsFunc(b.NotPassed, func(other string) bool { return key(other) == key(serial) })
}

// Doubt returns the tests that put a fixture in doubt, until a known-good unit has passed there.
func (b *Batch) Doubt(board string) (streak []*Record) {
	for _, r := range b.Tests {
		switch {
		case r.Board != board:
		case r.Outcome == Passed:
			streak = nil
		case r.counts():
			if cause := r.Cause(); len(streak) > 0 {
				if last := streak[0].Cause(); last.Name != cause.Name || last.Reason != cause.Reason {
					streak = nil
				}
			}
			// One bad unit that is tried again says nothing of the fixture.
			streak = append(slices.DeleteFunc(streak, func(o *Record) bool { return key(o.Serial) == key(r.Serial) }), r)
		}
	}
	if len(streak) < Alike {
		return nil
	}
	return streak
}

// suspect returns the tests after which the fixture failed its own.
func (b *Batch) suspect() map[*Record]bool {
	found := map[*Record]bool{}
	for i, r := range b.Tests {
		if r.Purpose == ForFixture && r.Outcome == NotPassed {
			for _, earlier := range (&Batch{Tests: b.Tests[:i]}).Doubt(r.Board) {
				found[earlier] = true
			}
		}
	}
	return found
}

// WriteCSV replaces the batch's table, which has a line for each test, and returns its path.
func (s *Store) WriteCSV(b *Batch) (string, error) {
	dir := filepath.Join(s.Dir, batchesDir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	name := b.Name
	if len(b.Tests) > 0 {
		name = b.Tests[0].Batch // as it was first spelled
	}
	var text bytes.Buffer
	if err := csv.NewWriter(&text).WriteAll(b.table(s.Dir)); err != nil {
		return "", err
	}
	path := filepath.Join(dir, evidence.FileName(name)+".csv")
	return path, renameio.WriteFile(path, text.Bytes(), 0o666, renameio.WithTempDir(dir))
}

func (b *Batch) table(store string) [][]string {
	lines := [][]string{{
		"serial", "test", "result", "counts", "failed_check", "reason", "detail", "note", "not_tested", "hardware_id",
		"started", "seconds", "operator", "board", "image_sha256", "certificate",
	}}
	suspect := b.suspect()
	for _, r := range b.Tests {
		var untested, hashes []string
		for _, c := range r.Checks {
			if c.Status == rig.Skip {
				untested = append(untested, c.Name)
			}
		}
		for _, image := range r.Images {
			hashes = append(hashes, image.SHA256)
		}
		note, cause := "", r.Cause()
		if suspect[r] {
			note = "the fixture failed its own check afterwards"
		}
		page, _ := filepath.Rel(store, r.PagePath()) // the one is inside the other
		line := []string{
			r.Serial, strconv.Itoa(r.Test), r.Headline(), strconv.FormatBool(r.counts()), cause.Name, string(cause.Reason), cause.Detail, note,
			strings.Join(untested, " "), r.Hardware.ID, r.Started.Format(time.RFC3339), strconv.FormatFloat(r.Seconds, 'f', 1, 64),
			r.Operator, r.Board, strings.Join(hashes, " "), page,
		}
		for i := range line {
			line[i] = report.Cell(line[i])
		}
		lines = append(lines, withReadings(&lines[0], line, r))
	}
	for i := range lines {
		lines[i] = append(lines[i], make([]string, len(lines[0])-len(lines[i]))...)
	}
	return lines
}

// withReadings adds a record's measurements to its line, and headings for those that have none yet.
func withReadings(headings *[]string, line []string, r *Record) []string {
	for _, c := range r.Checks {
		for _, m := range c.Measurements {
			for i, end := range []string{"low", "high"} {
				heading := report.Cell(strings.TrimSuffix(fmt.Sprintf("%s %s %s (%s)", c.Name, m.Name, end, m.Unit), " ()"))
				if !slices.Contains(*headings, heading) {
					*headings = append(*headings, heading)
				}
				line = append(line, make([]string, len(*headings)-len(line))...)
				line[slices.Index(*headings, heading)] = strconv.FormatFloat([]float64{m.Low, m.High}[i], 'g', 7, 64)
			}
		}
	}
	return line
}
