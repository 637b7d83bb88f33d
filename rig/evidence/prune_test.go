package evidence

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/rig"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// begin starts a run that is of the given age at noon. It is live until it is closed.
func begin(t *testing.T, dir string, age time.Duration) *Folder {
	t.Helper()
	f, err := Create(dir)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	must(t, f.Append(&rig.Event{Time: noon.Add(-age), Type: rig.RunStarted, Run: &rig.Run{ID: filepath.Base(dir)}}))
	return f
}

func put(t *testing.T, name, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o777))
	must(t, os.WriteFile(name, []byte(text), 0o666))
}

func left(t *testing.T, root string) string {
	t.Helper()
	names, err := Find(root, JournalFile)
	must(t, err)
	return strings.Join(names, " ")
}

func TestARunExactlyAtTheLimitStays(t *testing.T) {
	for _, c := range []struct {
		keep Retention
		want string
	}{
		{Retention{}, "at over under way-over"},
		{Retention{MaxAge: 30 * day}, "at under"},
		{Retention{Newest: 1}, "under"},
		{Retention{Newest: 4}, "at over under way-over"},
		{Retention{MaxAge: 30 * day, Newest: 1}, "at under"},
		{Retention{MaxAge: 30 * day, Newest: 3}, "at over under"},
	} {
		root := t.TempDir()
		for name, age := range map[string]time.Duration{"under": 30*day - 1, "at": 30 * day, "over": 30*day + 1, "way-over": 300 * day} {
			must(t, begin(t, filepath.Join(root, name), age).Close())
		}
		preview, err := c.keep.Preview(root, noon)
		must(t, err)
		if got := left(t, root); got != "at over under way-over" {
			t.Fatalf("a preview left %s", got)
		}
		done, err := c.keep.Prune(root, noon)
		must(t, err)
		if got := left(t, root); got != c.want || !slices.Equal(preview.Remove, done.Remove) {
			t.Errorf("%+v left %q, want %q; previewed %v, removed %v", c.keep, got, c.want, preview.Remove, done.Remove)
		}
	}
}

func TestPruneRemovesOnlyFinishedRuns(t *testing.T) {
	root, elsewhere := t.TempDir(), t.TempDir()
	in := func(name string) string { return filepath.Join(root, name) }
	for _, name := range []string{"batch/unit", "merged", "outer", "plain", "resumable", "team/plain"} {
		must(t, begin(t, in(name), 99*day).Close())
	}
	begin(t, in("live"), 99*day)
	begin(t, in("outer/inner"), 0)
	must(t, begin(t, filepath.Join(elsewhere, "run"), 99*day).Close())
	must(t, os.Symlink(elsewhere, in("link")))
	must(t, os.Symlink(elsewhere, in("plain/link")))
	put(t, in("batch/unit/"+CertificateFile), "{}")
	put(t, in("merged/inputs/1/run/"+CertificatePage), "")
	put(t, in("diary/"+JournalFile), `{"time":"2001-01-01T00:00:00Z","type":"run"}`+"\n")
	put(t, in("team/notes.txt"), "mine")

	p, err := Retention{MaxAge: day, InUse: func(dir string) bool { return dir == in("resumable") }}.Prune(root, noon)
	must(t, err)
	if got, want := left(t, root), "batch/unit diary live merged outer resumable"; got != want || len(p.Spared) != 6 || len(p.Remove) != 2 {
		t.Errorf("left %q, want %q: %+v", got, want, p)
	}
	if _, err := os.Stat(in("team/notes.txt")); err != nil || left(t, elsewhere) != "run" {
		t.Errorf("something that is no run under the root is gone: %v", err)
	}
	if _, err := (Retention{MaxAge: day}).Prune(in("resumable"), noon); err == nil || !strings.Contains(err.Error(), "itself a run folder") {
		t.Errorf("a run folder as the root gave %v", err)
	}
}

func TestAge(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30d": 30 * day, "2w": 14 * day, "36h": 36 * time.Hour,
		"30": 0, "0": 0, "0d": 0, "-1d": 0, "-1h": 0, "d": 0, "": 0, "99999999w": 0,
	} {
		var a Age
		if err := a.Set(text); time.Duration(a) != want || (err == nil) != (want > 0) {
			t.Errorf("%q gave %v, %v", text, a, err)
		}
	}
}
