package evidence

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"hilrig/rig"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func started(t testing.TB) (*Folder, *rig.Report) {
	f, err := Create(t.TempDir())
	must(t, err)
	t.Cleanup(func() { f.Close() })
	report := rig.NewReport([]rig.Run{{ID: "r", Complete: true}}, []rig.Result{{Case: "a", Status: rig.Pass}, {Case: "<b>", Status: rig.Pass}})
	must(t, f.Append(&rig.Event{Type: rig.RunStarted, Run: &report.Runs[0]}))
	must(t, f.Append(&rig.Event{Type: rig.JobFinished, Results: report.Results}))
	return f, report
}

func TestSealedFolderReadsBackAndShowsChanges(t *testing.T) {
	f, want := started(t)
	for _, name := range []string{"a/changed", "gone"} {
		must(t, f.CopyIn(name, f.Path(JournalFile), 1<<20))
	}
	must(t, f.Seal(want))
	if got, err := Read(f.Dir); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	must(t, os.WriteFile(f.Path("a/changed"), nil, 0o666))
	must(t, os.Rename(f.Path("gone"), f.Path("new")))
	problems, err := CheckManifest(f.Dir)
	if !slices.Equal(problems, []string{"a/changed has changed", "gone is missing", "new is not in the manifest"}) {
		t.Errorf("got %q, %v", problems, err)
	}
}

func TestAJournalCutAnywhereNeverPasses(t *testing.T) {
	f, _ := started(t)
	if !Live(f.Dir) {
		t.Error("an open folder is not live")
	}
	journal, err := os.ReadFile(f.Path(JournalFile))
	must(t, err)
	dir := t.TempDir()
	for cut := range len(journal) + 1 {
		must(t, os.WriteFile(filepath.Join(dir, JournalFile), journal[:cut], 0o666))
		report, err := Read(dir)
		must(t, err)
		if report.Verdict != rig.Error || report.Runs[0].Complete || (report.Summary.Pass == 2) != (cut == len(journal)) {
			t.Fatalf("cut at %d: %+v", cut, report)
		}
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), ResultsFile)
	must(t, os.WriteFile(path, []byte(`{"format": 2, "results": {}}`), 0o666))
	if _, err := ReadReport(path); err == nil || !strings.Contains(err.Error(), "upgrade rig") {
		t.Errorf("got %v", err)
	}
}

func TestFileNamesAreSafeAndDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.StringMatching(`[./_a é]{0,120}`).Draw(t, "a"), rapid.StringMatching(`[./_a é]{0,4}`).Draw(t, "b")
		name := FileName(a)
		if !filepath.IsLocal(name) || filepath.Base(name) != name || name == "." || len(name) > 100 || (name == FileName(b)) != (a == b) {
			t.Fatalf("%q became %q, and %q became %q", a, name, b, FileName(b))
		}
	})
}

func FuzzJournal(f *testing.F) {
	folder, _ := started(f)
	journal, _ := os.ReadFile(folder.Path(JournalFile))
	f.Add(journal)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, journal []byte) {
		defer os.Remove(filepath.Join(dir, JournalFile)) // ext4 flushes a file that is written over
		must(t, os.WriteFile(filepath.Join(dir, JournalFile), journal, 0o666))
		if report, err := Read(dir); err == nil && !report.Verdict.Bad() {
			t.Errorf("a journal alone gave %s", report.Verdict)
		}
	})
}
