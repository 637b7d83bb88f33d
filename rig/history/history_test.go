package history

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/report"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runOf(night int) rig.Run {
	return rig.Run{ID: fmt.Sprintf("night-%02d", night), Name: "nightly", Complete: true, Selection: "all",
		Started: time.Date(2026, 3, 1+night, 2, 0, 0, 0, time.UTC), Source: rig.Source{Revision: fmt.Sprint("r", night)}}
}

func rowOf(name, board string, reason rig.Reason) rig.Result {
	return rig.Result{Attempt: 1, Suite: "s", Case: name, Target: board, Platform: "nrf52840dk", Kind: rig.Hardware, Status: reason.Status(), Reason: reason}
}

// save writes a run as a CI system often keeps it: results.json alone.
func save(t *testing.T, root string, run rig.Run, rows ...rig.Result) string {
	t.Helper()
	for i := range rows {
		rows[i].Run = run.ID
	}
	dir := filepath.Join(root, run.ID)
	must(t, os.MkdirAll(dir, 0o777))
	f, err := os.Create(filepath.Join(dir, evidence.ResultsFile))
	must(t, err)
	must(t, errors.Join(evidence.WriteReport(f, rig.NewReport([]rig.Run{run}, rows)), f.Close()))
	return dir
}

func overview(t *testing.T, x Index, q Query) *Overview {
	t.Helper()
	o, err := x.Overview(t.Context(), q)
	must(t, err)
	return o
}

// outline leaves out what failed once and passed again, which is no diagnosis.
func outline(findings []Finding) string {
	var lines []string
	for _, f := range findings {
		if f.Cause != Recovered {
			lines = append(lines, string(f.Cause)+" "+cmp.Or(f.Case, f.Targets[0]))
		}
	}
	return strings.Join(lines, ", ")
}

// month simulates 30 nightlies of 20 cases on three boards. One case is flaky, one breaks on
// night 21, and from night 8 dk2 fails cases at random. In a pool, a case runs on one board a night.
func month(t *testing.T, seed uint64, pool bool) Index {
	root, random := t.TempDir(), rand.New(rand.NewPCG(seed, 0))
	for night := range 30 {
		var rows []rig.Result
		for c := range 20 {
			name, boards := fmt.Sprintf("case_%02d", c), []string{"dk1", "dk2", "dk3"}
			if pool {
				boards = boards[random.IntN(3):][:1]
			}
			for _, board := range boards {
				var reason rig.Reason
				switch {
				case c == 3 && random.Float64() < 0.25:
					reason = rig.Timeout
				case c == 7 && night >= 21:
					reason = rig.Assertion
				case board == "dk2" && night >= 8 && random.Float64() < 0.15:
					reason = rig.Reset
				}
				rows = append(rows, rowOf(name, board, reason))
			}
		}
		save(t, root, runOf(night), rows...)
	}
	return Index{Root: root}
}

func TestAMonthTellsARegressionASickBoardAndAFlakyTestApart(t *testing.T) {
	for seed := range uint64(4) {
		for _, pool := range []bool{false, true} {
			findings := overview(t, month(t, seed, pool), Query{}).Findings
			// In a pool, nothing can yet be said of what the sick board failed on the last nights.
			findings = slices.DeleteFunc(findings, func(f Finding) bool { return pool && f.Cause == Unclear && slices.Equal(f.Targets, []string{"dk2"}) })
			if got := outline(findings); got != "regression s/case_07, sick_board dk2, flaky s/case_03" {
				t.Errorf("seed %d, pool %v: %s", seed, pool, got)
			} else if f := findings[0]; !pool && (f.FirstBad.Revision != "r21" || f.FirstBad.Folder != "night-21" || f.LastGood.Revision != "r20") {
				t.Errorf("seed %d: the regression is between %+v and %+v", seed, f.LastGood, f.FirstBad)
			}
		}
	}
}

// A night is a letter for each of dk1 and dk2: p passed, F failed, E could not be flashed, and - did not run.
func TestPatterns(t *testing.T) {
	for nights, want := range map[string]string{
		"pp pp pp":                      "",
		"pp pp FF":                      "regression s/c",
		"pp FF FF FF pp":                "",
		"FF FF FF":                      "never_passed s/c",
		"pp Fp pF Fp pF":                "flaky s/c",
		"p- F- p- p- F-":                "unclear s/c",
		"pp pp pF":                      "unclear s/c",
		"p- F- p- p- F- p-":             "flaky s/c",
		"pp pF pF pF pF pF":             "sick_board dk2",
		"pp pE pp pE pp pE":             "sick_board dk2",
		"pp EE pp EE pp EE":             "",
		"pp FF EE FF":                   "regression s/c",
		"p- F- p- F- p- p- p- p- p- F-": "flaky s/c",
		"p- F- p- F- p- p- p- p- F- F- F- F- F- F-": "regression s/c, flaky s/c",
	} {
		root := t.TempDir()
		for night, letters := range strings.Fields(nights) {
			var rows []rig.Result
			for i, letter := range letters {
				if letter != '-' {
					rows = append(rows, rowOf("c", fmt.Sprint("dk", i+1), map[rune]rig.Reason{'F': rig.Assertion, 'E': rig.Flash}[letter]))
				}
			}
			save(t, root, runOf(night), rows...)
		}
		if got := outline(overview(t, Index{Root: root}, Query{}).Findings); got != want {
			t.Errorf("%s: %q, want %q", nights, got, want)
		}
	}
}

func TestARegressionIsTracedToBeforeTheWindow(t *testing.T) {
	x := month(t, 0, false)
	c, err := x.Case(t.Context(), "_07", Query{Window: 48 * time.Hour, Board: "dk1"})
	must(t, err)
	if c.Name != "s/case_07" || len(c.Points) != 3 || c.Points[0].Reason != rig.Assertion || len(c.Findings) != 1 || c.Findings[0].FirstBad.Revision != "r21" {
		t.Errorf("%+v", c)
	}
	for name, q := range map[string]Query{"case_": {}, "nothing": {}, "_07": {Board: "dk9"}, "_08": {Profile: "weekly"}} {
		if _, err := x.Case(t.Context(), name, q); !errors.Is(err, ErrUnknown) {
			t.Errorf("%s with %+v gave %v", name, q, err)
		}
	}
}

func TestADriftIsATrendAndNoiseIsNot(t *testing.T) {
	root := t.TempDir()
	for night := range 10 {
		row := rowOf("idle", "dk1", "")
		row.Measurements = []rig.Measurement{{Name: "current", Value: float64(10 + night), Unit: "mA"}, {Name: "rssi", Value: float64(-60 - night%2*20)}}
		save(t, root, runOf(night), row)
	}
	if got := overview(t, Index{Root: root}, Query{}).Trends; !slices.Equal(got, []Trend{{"s/idle", "dk1", "current", "mA", 12, 17}}) {
		t.Errorf("%+v", got)
	}
}

func TestTheIndexAlwaysFollowsFromTheFolders(t *testing.T) {
	x := month(t, 0, false)
	overview(t, x, Query{})
	must(t, os.RemoveAll(filepath.Join(x.Root, "night-21")))
	save(t, x.Root, runOf(22), rowOf("new", "dk4", rig.Crash))
	save(t, x.Root, runOf(30), rowOf("case_07", "dk1", ""))
	must(t, os.WriteFile(filepath.Join(x.Root, "night-05", evidence.ResultsFile), []byte("{"), 0o600))
	read := 0
	x.Progress = func(int, int) { read++ }
	updated := overview(t, x, Query{})
	if read != 3 || len(updated.Runs) != 29 || len(updated.Notes) != 1 || !strings.HasPrefix(updated.Notes[0], "night-05 is left out") {
		t.Errorf("read %d folders, and has %d runs with notes %q", read, len(updated.Runs), updated.Notes)
	}
	index := filepath.Join(x.Root, IndexFile)
	for name, harm := range map[string]func() error{
		"deleted":     func() error { return os.Remove(index) },
		"cut short":   func() error { return os.Truncate(index, 20_000) },
		"overwritten": func() error { return os.WriteFile(index, []byte("not a database"), 0o600) },
	} {
		must(t, harm())
		rebuilt := overview(t, x, Query{})
		if rebuilt.Notes = rebuilt.Notes[:1]; !reflect.DeepEqual(rebuilt, updated) {
			t.Errorf("an index that was %s gives another answer", name)
		}
	}
}

func TestAnotherFileIsNeverTakenForTheIndex(t *testing.T) {
	x := Index{Root: t.TempDir(), File: filepath.Join(t.TempDir(), "notes.txt")}
	must(t, os.WriteFile(x.File, []byte("my notes"), 0o600))
	_, err := x.Overview(t.Context(), Query{})
	if kept, _ := os.ReadFile(x.File); err == nil || string(kept) != "my notes" {
		t.Errorf("got %v, and the file holds %q", err, kept)
	}
}

func TestCopiesAndMergesCountOnceAndALiveRunNotYet(t *testing.T) {
	root := t.TempDir()
	dir := save(t, root, runOf(0), rowOf("c", "dk1", ""))
	must(t, os.CopyFS(filepath.Join(root, "z-copy"), os.DirFS(dir)))
	_, err := report.Merge(t.Context(), []report.Input{{Path: filepath.Join(dir, evidence.ResultsFile)}}, filepath.Join(root, "merged"))
	must(t, err)
	live, err := evidence.Create(filepath.Join(root, "live"))
	must(t, err)
	run := runOf(1)
	must(t, live.Append(&rig.Event{Time: run.Started, Type: rig.RunStarted, Run: &run}))
	if runs := overview(t, Index{Root: root}, Query{}).Runs; len(runs) != 1 || runs[0].Folder != "night-00" {
		t.Errorf("%+v", runs)
	}
	must(t, live.Close())
	if runs := overview(t, Index{Root: root}, Query{}).Runs; len(runs) != 2 || !runs[1].Partial || runs[1].Verdict != rig.Error {
		t.Errorf("after a kill: %+v", runs)
	}
}
