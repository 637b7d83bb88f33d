package judge

import (
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"hilrig/rig"
)

type output struct{ format, text string }

func samples(t testing.TB) (all []output) {
	for _, s := range []output{
		{"ztest", "ztest/pass.log"}, {"ztest", "ztest/fail.log"}, {"ztest", "ztest/xfault.log"}, {"gtest", "results/googletest-fail.stdout"},
		{"unity", "results/unity-fail.stdout"}, {"tap", "results/bats-fail.stdout"}, {"go", "results/go-fail-json.stdout"},
		{"junit", "results/pytest-error.xml"}, {"junit", "results/xmllint-utf16.xml"},
	} {
		all = append(all, output{s.format, sample(t, s.text)})
	}
	return append(all, output{"checks", green}, output{"rows", "case=a grade=pass x=\"y\"\ncase=b grade=fail\n"})
}

// TestLiveEqualsReplay writes both streams at once, damaged and cut anywhere.
func TestLiveEqualsReplay(t *testing.T) {
	all := samples(t)
	rapid.Check(t, func(r *rapid.T) {
		s := rapid.SampledFrom(all).Draw(r, "sample")
		at := rapid.IntRange(0, len(s.text)).Draw(r, "at")
		stdout := s.text[:at] + string(rapid.SliceOfN(rapid.Byte(), 0, 4).Draw(r, "noise")) + s.text[at:]
		const stderr = "SKIP tls\noops\na.c:1:1: runtime error: overflow\n"
		job := &rig.Job{Suite: "s", Stdout: "out", Stderr: "err", Ending: exited(1),
			Criteria: rig.Criteria{Format: s.format, Sanitize: true, Expect: []rig.Expect{{Never: "o"}}}}
		j, size := fed(t, job.Criteria, ""), rapid.IntRange(1, 40).Draw(r, "size")
		var writers sync.WaitGroup
		for w, text := range map[io.Writer]string{j.Stdout(): stdout, j.Stderr(): stderr} {
			writers.Go(func() {
				for ; text != ""; text = text[min(size, len(text)):] {
					_, _ = io.WriteString(w, text[:min(size, len(text))])
					j.State()
				}
			})
		}
		writers.Wait()
		replayed, err := Replay(job, fstest.MapFS{"out": {Data: []byte(stdout)}, "err": {Data: []byte(stderr)}})
		if diff := cmp.Diff(j.Results(job), replayed); err != nil || diff != "" {
			r.Fatal(err, diff)
		}
	})
}

// TestCountingChangesNoVerdict draws a log from the lines of a sample, in any order.
func TestCountingChangesNoVerdict(t *testing.T) {
	all := append(samples(t), output{"tap", "1..3\nok\nok a\nok b {\n    ok\n    not ok\n    1..2\n}\nnot ok\nok # skip\nSKIP x\n"})
	rapid.Check(t, func(r *rapid.T) {
		s := rapid.SampledFrom(all).Draw(r, "sample")
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(strings.SplitAfter(s.text, "\n")), 0, 60).Draw(r, "lines"), "")
		c := rig.Criteria{Format: s.format, Total: rapid.IntRange(0, 9).Draw(r, "total")}
		summary := func(counting bool) (rig.Summary, rig.Status) {
			j := fed(t, c, "")
			if counting {
				j.CountPasses()
			}
			_, _ = io.WriteString(j.Stdout(), text)
			report := rig.NewReport(nil, j.Results(&rig.Job{Ending: exited(0)}))
			report.Summary.Pass += j.Counted()
			return report.Summary, report.Verdict
		}
		want, wantVerdict := summary(false)
		if got, verdict := summary(true); got != want || verdict != wantVerdict {
			r.Fatalf("got %s %+v, want %s %+v", verdict, got, wantVerdict, want)
		}
	})
	j := fed(t, as("tap"), "")
	j.CountPasses()
	_, _ = io.WriteString(j.Stdout(), "1..1000\n"+strings.Repeat("ok\n", 1000))
	if rows := j.Results(&rig.Job{Ending: exited(0)}); len(rows) != 2 || j.Counted() != 998 {
		t.Errorf("%d rows and %d counted", len(rows), j.Counted())
	}
}

func TestReplayNeedsItsEvidence(t *testing.T) {
	if _, err := Replay(&rig.Job{Stdout: "gone", Ending: exited(0)}, fstest.MapFS{}); err == nil {
		t.Error("a missing log was judged")
	}
}

func TestConsoleDressingChangesNothing(t *testing.T) {
	for _, s := range samples(t) {
		if s.format == "junit" {
			continue
		}
		dressed := byteOrderMark + "\x00"
		for line := range strings.Lines(s.text) {
			dressed += "[00:00:01.000,000] \x1b[1;32m<inf> app: " + strings.TrimRight(line, "\r\n") + "\x1b[0m\r\n\r\n"
		}
		judge := func(text string) string {
			return outline(trial{criteria: as(s.format), stdout: text, end: stopped}.rows(t))
		}
		if got, want := judge(dressed), judge(s.text); got != want {
			t.Errorf("%s: got %s, want %s", s.format, got, want)
		}
	}
}

func TestTruncatedOutputNeverPasses(t *testing.T) {
	for _, s := range []output{
		{"ztest", sample(t, "ztest/pass.log")}, {"unity", sample(t, "results/unity-pass.stdout")}, {"junit", sample(t, "results/pytest-pass.xml")},
		{"gtest", strings.TrimSuffix(sample(t, "results/googletest-pass.stdout"), " tests.\n")}, {"checks", green},
	} {
		for n := range len(strings.TrimSpace(s.text)) {
			if rows := (trial{criteria: as(s.format), stdout: s.text[:n], end: exited(0)}).rows(t); rig.NewReport(nil, rows).Verdict == rig.Pass {
				t.Errorf("%s passes when cut after %q", s.format, s.text[max(0, n-30):n])
			}
		}
	}
}

func FuzzJudge(f *testing.F) {
	for _, s := range samples(f) {
		f.Add(s.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range append([]string{rig.FormatListing}, Formats()...) {
			rows := trial{criteria: rig.Criteria{Format: format, Firmware: true}, stdout: text, end: segfault}.rows(t)
			report := rig.NewReport(nil, rows)
			if _, err := json.Marshal(report); err != nil || report.Verdict == rig.Pass {
				t.Fatalf("%s: a crash gives %s, %v", format, outline(rows), err)
			}
		}
	})
}
