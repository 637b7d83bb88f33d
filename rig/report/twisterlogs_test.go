package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
)

// twisterOut is an output folder in which Twister passed a scenario with this log.
func twisterOut(t *testing.T, log string) string {
	dir := filepath.Dir(file(t, TwisterFile, `{"environment": {}, "testsuites": [{"name": "gone", "platform": "dk/1", "status": "filtered"},
{"name": "k", "platform": "dk/1", "path": "app", "toolchain": "gcc", "run_id": "688ba13427ba4f791c2b98debf66dace", "status": "passed",
"testcases": [{"identifier": "k.lab.a", "status": "passed"}, {"identifier": "k.lab.compiled_out", "status": "None"}]}]}`))
	must(t, os.MkdirAll(filepath.Join(dir, "dk_1/gcc/app/k"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "dk_1/gcc/app/k/handler.log"), []byte(log), 0o600))
	return dir
}

func TestOtherToolsResultsAreKnown(t *testing.T) {
	_, out := merged(t, "testdata")
	for path, want := range map[string]bool{
		"testdata": true, "testdata/twister.json": true, file(t, "a.xml", junitText): true,
		out: false, filepath.Join(out, "results.json"): false, file(t, "cut.json", `{"verdict": `): false, "absent": false,
	} {
		if IsForeign(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestWithNoLogACaseWithNoStatusIsASkipOnlyIfItsScenarioPassed(t *testing.T) {
	text := contentOf(t, twisterOut(t, ""), TwisterFile)
	for status, want := range map[string]string{"passed": "=declared", "failed": "=not_reached", "None": "=not_reached"} {
		report, _ := merged(t, file(t, TwisterFile, strings.Replace(text, "passed", status, 1)))
		if got := outline(report.Results); !strings.Contains(got, "k/lab.compiled_out"+want) {
			t.Errorf("a scenario that is %s gave %s", status, got)
		}
	}
}

func TestTwistersPassesAreHeldToTheirLogs(t *testing.T) {
	const (
		begun  = "*** Booting Zephyr OS build 4.2 ***\nRunning TESTSUITE lab\nSTART - test_a\n"
		failed = " FAIL - test_a in 0.001 seconds\n"
		passed = " PASS - test_a in 0.001 seconds\nTESTSUITE lab succeeded\nRunID: 688ba13427ba4f791c2b98debf66dace\nPROJECT EXECUTION SUCCESSFUL\n"
		fault  = "E: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\n"
	)
	older := begun + failed + "RunID: 00000000000000000000000000000000\nPROJECT EXECUTION FAILED\n"
	for _, c := range []struct{ definition, log, want string }{
		{"", begun + passed, "k/lab.a=pass"},
		{"", begun + begun + passed, "k/lab.a=reset"},
		{"", begun + failed + begun + passed, "k/lab.a=assertion k=reset"},
		{"", begun + passed + fault + "E: Halting system\n", "k/lab.a=pass k=crash"},
		{"", begun + fault + passed, "k/lab.a=pass"},
		{"{}", begun + fault + passed, "k/lab.a=crash"},
		{"{ignore_faults: true}", begun + fault + passed, "k/lab.a=pass"},
		{"{expect_reboot: true}", begun + begun + passed, "k/lab.a=pass"},
		{"{harness: pytest}", begun + begun + passed, "k/lab.a=pass"},
		// What the board printed before it was flashed.
		{"", older + begun + passed, "k/lab.a=pass"},
		{"", strings.Replace(begun, "lab", "other", 1) + fault + begun + passed, "k/lab.a=pass"},
	} {
		base := t.TempDir()
		if t.Setenv("ZEPHYR_BASE", base); c.definition != "" {
			must(t, os.Mkdir(filepath.Join(base, "app"), 0o700))
			must(t, os.WriteFile(filepath.Join(base, "app/testcase.yaml"), []byte("tests: {k: "+c.definition+"}"), 0o600))
		}
		in := twisterOut(t, c.log)
		report, out := merged(t, in)
		if got := outline(report.Results); got != c.want {
			t.Errorf("%s with\n%sgave %s, want %s", c.definition, c.log, got, c.want)
		}
		if again, _ := merged(t, out, in); outline(again.Results) != c.want {
			t.Errorf("merged with its own input, %s became %s", c.want, outline(again.Results))
		}
		must(t, os.RemoveAll(base))
		if again, _, err := Remerge(out); err != nil || outline(again.Results) != c.want {
			t.Errorf("without its sources, %s does not follow from the copies: %v", c.want, err)
		}
	}

	report, out := merged(t, twisterOut(t, older+begun+begun+passed))
	row := &report.Results[0]
	if e := excerptsOf(out, []*rig.Result{row})[row]; e == nil || e.At != 10 || !strings.Contains(e.Lines[e.At-e.First], "Booting") {
		t.Errorf("the log is quoted as %+v", e)
	}
}

func FuzzHandlerLog(f *testing.F) {
	f.Add([]byte("RunID: 01\n*** Booting Z\nRunning TESTSUITE lab\nSTART - test_a\n*** Booting Z\nRunID: 02\n"))
	f.Fuzz(func(t *testing.T, log []byte) {
		s := &twisterScenario{Instance: zephyr.Instance{Name: "k", RunID: "02"}, Cases: []twisterCase{{Identifier: "k.lab.a"}}}
		for _, row := range s.missedIn(log, zephyr.HandlerLog{}) {
			if row.Status != rig.Fail {
				t.Errorf("a log gave a %s", row.Status)
			}
		}
	})
}
