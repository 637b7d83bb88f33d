package report

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hilrig/fixtures/frames"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

const commit = "3f2a9c1d5e7b4a6c8d0e1f2a3b4c5d6e7f8a9b0c"

var epoch = time.Unix(0, frames.Epoch).UTC()

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func contentOf(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

// rowsOf reads rows written as "SUITE/CASE TARGET [REASON]". Targets named dk… are boards, and qemu is a simulator.
func rowsOf(lines ...string) (rows []rig.Result) {
	for _, line := range lines {
		words := append(strings.Fields(line), "")
		suite, name, _ := strings.Cut(words[0], "/")
		reason := rig.Reason(words[2])
		row := rig.Result{Attempt: 1, Suite: suite, Case: name, Target: words[1], Kind: rig.Host, Status: reason.Status(), Reason: reason}
		if strings.HasPrefix(row.Target, "dk") {
			row.Kind, row.Platform = rig.Hardware, "nrf52840dk"
		} else if row.Target == "qemu" {
			row.Kind = rig.Simulated
		}
		rows = append(rows, row)
	}
	return rows
}

func wholeRun(id string) rig.Run {
	return rig.Run{ID: id, Name: id, Complete: true, Selection: "all", Started: epoch, Source: rig.Source{Revision: commit}, Command: []string{"rig", "run", "nightly.yaml"}}
}

func reportOf(run rig.Run, rows []rig.Result) *rig.Report {
	for i := range rows {
		rows[i].Run = run.ID
	}
	return rig.NewReport([]rig.Run{run}, rows)
}

// sealed writes a run folder. The functions add to it first.
func sealed(t testing.TB, run rig.Run, rows []rig.Result, fill ...func(*evidence.Folder)) string {
	t.Helper()
	f, err := evidence.Create(t.TempDir())
	must(t, err)
	defer f.Close()
	must(t, f.Append(&rig.Event{Time: run.Started, Type: rig.RunStarted, Run: &run}))
	for _, add := range fill {
		add(f)
	}
	report := reportOf(run, rows)
	must(t, f.SealAfter(report, func() error { return Write(f.Dir, report) }))
	return f.Dir
}

func merged(t testing.TB, args ...string) (*rig.Report, string) {
	t.Helper()
	inputs := make([]Input, len(args))
	for i, arg := range args {
		var err error
		inputs[i], err = ParseInput(arg, Labels{})
		must(t, err)
	}
	out := t.TempDir()
	report, err := Merge(t.Context(), inputs, out)
	must(t, err)
	return report, out
}

func outline(rows []rig.Result) string {
	var words []string
	for _, row := range rows {
		words = append(words, row.ID()+"="+cmp.Or(string(row.Reason), "pass"))
	}
	return strings.Join(words, " ")
}
