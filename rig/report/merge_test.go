package report

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"hilrig/fixtures/frames"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

const (
	junitText = `<testsuite><testcase classname="Fifo" name="Put"/><testcase classname="Fifo" name="Get"><failure message="empty"/></testcase></testsuite>`
	tapText   = "1..2\nok 1 - put\nok 2 - get # SKIP no queue\n"
	goText    = `{"Action":"run","Package":"fifo","Test":"TestPut"}
{"Action":"pass","Package":"fifo","Test":"TestPut"}
{"Action":"pass","Package":"fifo"}
`
	googletestText = `{"tests": 3, "failures": 1, "testsuites": [{"name": "Fifo", "testsuite": [
{"name": "Put", "status": "RUN", "result": "COMPLETED", "time": "0.25s"},
{"name": "Get", "status": "RUN", "result": "COMPLETED", "failures": [{"failure": "fifo.cc:3"}]},
{"name": "DISABLED_Peek", "status": "NOTRUN", "result": "SUPPRESSED"}]}]}`
)

func TestEachFormatIsKnownByItsContent(t *testing.T) {
	for text, want := range map[string]string{
		junitText:      "in/Fifo.Put=pass in/Fifo.Get=assertion",
		tapText:        "in/put=pass in/get=declared",
		goText:         "in/fifo.TestPut=pass",
		googletestText: "in/Fifo.Put=pass in/Fifo.Get=assertion in/Fifo.DISABLED_Peek=declared",
	} {
		for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "\n\n" + text} {
			if report, _ := merged(t, file(t, "in.txt", saved)); outline(report.Results) != want {
				t.Errorf("%q gave %s, want %s", saved, outline(report.Results), want)
			}
		}
	}
}

func TestTwistersFailuresAreExplainedFromTheirLogs(t *testing.T) {
	report, _ := merged(t, "testdata")
	for id, want := range map[string]string{
		"lab.fail/lab.a_ok":     ": ",
		"lab.fail/lab.b_assert": "assertion: Assertion failed at apps/fail/src/main.c:4",
		"lab.fail/lab.c_expect": "assertion: Expectation failed at apps/fail/src/main.c:5",
		"lab.fault/lab.b_fault": "crash: usage fault",
		"lab.fault/lab.c_never": "not_reached: ",
		"lab.flaky/lab.b_flaky": "flaky: ",
		"lab.hang/lab.b_hang":   "timeout: ",
		"lab.skip/lab.b_skip":   "declared: ztest skip",
	} {
		at := slices.IndexFunc(report.Results, func(r rig.Result) bool { return r.ID() == id })
		if at < 0 {
			t.Errorf("%s is missing", id)
		} else if row := report.Results[at]; !strings.HasPrefix(string(row.Reason)+": "+row.Detail, want) || row.Kind != rig.Simulated {
			t.Errorf("%s is %s: %q on %s, want %q", id, row.Reason, row.Detail, row.Kind, want)
		}
	}
	if want := (rig.Summary{Pass: 15, Fail: 5, Blocked: 2, Skip: 2}); report.Summary != want {
		t.Errorf("%+v, want %+v", report.Summary, want)
	}
}

func TestAFailedScenarioFailsThoughItsCasesPassed(t *testing.T) {
	report, _ := merged(t, file(t, "twister.json", `{"environment": {}, "testsuites": [{"name": "k", "platform": "dk", "dut": "683", "status": "failed",
"reason": "Exited with 1", "testcases": [{"identifier": "k.fifo.put", "status": "passed"}]}]}`))
	if got := outline(report.Results); got != "k/fifo.put=pass k=exit_status" || report.Results[0].Kind != rig.Hardware {
		t.Errorf("%s on %s", got, report.Results[0].Kind)
	}
}

func TestSpellingsLineUp(t *testing.T) {
	for _, c := range []struct {
		same bool
		a, b string
	}{
		{true, "kernel/fifo.test_put", "unit/Fifo.Put"},
		{true, "kernel/fifo.test_put_many", "unit/FifoTest.PutMany"},
		{true, "kernel/fifo.test_put", "kernel.fifo/kernel.fifo.fifo.put"},
		{true, "kernel/fifo.test_put", "go/example.com/fifo.TestPut"},
		{true, "kernel/fifo.test_put", "py/tests.test_fifo.test_put"},
		{false, "kernel/fifo.test_put", "kernel/lifo.test_put"},
		{false, "a/fifo.test_put[1.5]", "b/fifo.test_put[2.5]"},
		{false, "a/fifo.size_1_23", "b/fifo.size_12_3"},
		{false, "a/rssi.at_-7", "b/rssi.at_7"},
		{false, "a/init", "b/init"},
		{false, "a/#1", "b/#1"},
	} {
		rows := rowsOf(c.a+" dk1", c.b+" host")
		if lineUp(rows); (len(matrixOf(rows).cases) == 1) != c.same {
			t.Errorf("%s and %s: the lines are %q", c.a, c.b, matrixOf(rows).cases)
		}
	}
	rows := rowsOf("a/fifo.test_put dk1", "b/fifo.test_put dk1", "b/Fifo.Put host")
	if lineUp(rows); !slices.Equal(matrixOf(rows).caseOf, []int32{0, 1, 1}) {
		t.Errorf("cases that ran side by side are on lines %v", matrixOf(rows).caseOf)
	}
}

func TestFindings(t *testing.T) {
	for results, want := range map[string]string{
		"host, dk1":                           "",
		"host assertion, dk1 assertion":       "",
		"host assertion, dk1 assertion, dk2":  "",
		"host, qemu, dk1 crash, dk2 crash":    HardwareOnly,
		"dk1, dk2 timeout, dk3":               OneBoardOnly,
		"host, dk1, dk2 timeout":              HardwareOnly + " " + OneBoardOnly,
		"dk1, dk2, dk2 assertion":             OneBoardOnly, // the worst attempt wins
		"dk1, dk2 flash":                      "",           // a fault of the rig is no failure
		"host declared, dk1":                  ProvedOnHardware,
		"qemu, dk1 no_board":                  SoftwareOnly,
		"qemu, dk1 declared":                  SoftwareOnly,
		"host declared, dk1 not_reached":      NeverRun,
		"host declared, qemu, dk1 power, dk2": ProvedOnHardware,
	} {
		report := reportOf(wholeRun("r"), rowsOf(strings.Split("s/c "+strings.ReplaceAll(results, ",", ",s/c"), ",")...))
		var causes []string
		for _, f := range matrixOf(report.Results).findings(report) {
			causes = append(causes, f.Cause)
		}
		if got := strings.Join(causes, " "); got != want {
			t.Errorf("%s: found %q, want %q", results, got, want)
		}
	}
}

func TestSoftwareNeverStandsInForHardware(t *testing.T) {
	report, _ := merged(t, sealed(t, wholeRun("bench"), rowsOf("kernel/fifo.test_put dk1 no_board")), file(t, "unit.json", goText)+",target=dk1")
	if m := matrixOf(report.Results); report.Verdict != rig.Blocked || len(m.cases) != 1 || len(m.targets) != 2 {
		t.Errorf("%s, with lines %q and columns %v", report.Verdict, m.cases, m.targets)
	}
}

// Rule 29.
func TestOnlyWholeRunsOfOneRevisionAreASweep(t *testing.T) {
	first := sealed(t, wholeRun("first"), rowsOf("s/a dk1"))
	second := func(change func(*rig.Run)) string {
		run := wholeRun("second")
		change(&run)
		return sealed(t, run, rowsOf("s/a dk2"))
	}
	tap := file(t, "unit.tap", tapText)
	for input, want := range map[string]string{
		second(func(*rig.Run) {}):                                   "",
		tap + ",revision=" + commit[:7]:                             "",
		frames.Ethernet("dut0").Save(t):                             "",
		second(func(r *rig.Run) { r.Selection = "--case a" }):       "second ran only --case a",
		second(func(r *rig.Run) { r.Complete = false }):             "second is incomplete",
		second(func(r *rig.Run) { r.Source.Revision = "0123abc" }):  "the revisions differ",
		second(func(r *rig.Run) { r.Source.Changes = "deadbeef0" }): "the revisions differ",
		tap:                  "the revision is unknown for unit.tap",
		tap + ",revision=v2": "the revisions differ",
		second(func(r *rig.Run) { r.Source.Revision = "v2" }) + ",revision=" + commit: "the revisions differ",
	} {
		report, out := merged(t, first, input)
		again, _ := merged(t, out, first)
		for _, r := range []*rig.Report{report, again} {
			if got := strings.Join(r.Sweep.Caveats, "; "); r.Sweep.Complete != (want == "") || !strings.HasPrefix(got, want) {
				t.Errorf("complete is %v with caveats %q, want %q", r.Sweep.Complete, got, want)
			}
		}
		for _, name := range []string{HTMLFile, MarkdownFile} {
			if text := contentOf(t, out, name); strings.Contains(text, "PARTIAL PASS") != (want != "") || !strings.Contains(text, want) {
				t.Errorf("%s does not agree with %q", name, want)
			}
		}
	}
}

func TestNeitherOrderNorRepeatsMatter(t *testing.T) {
	inputs := []string{
		sealed(t, wholeRun("bench"), rowsOf("kernel/fifo.test_put dk1 crash", "kernel/fifo.test_get dk1")), "testdata",
		file(t, "a.xml", junitText), file(t, "b.tap", tapText), file(t, "c.json", googletestText) + ",target=qemu,kind=simulated", file(t, "junk", "junk"),
	}
	_, want := merged(t, inputs...)
	_, half := merged(t, inputs[:3]...)
	backwards := slices.Clone(inputs)
	slices.Reverse(backwards)
	for name, args := range map[string][]string{
		"backwards": backwards, "twice": slices.Concat(backwards, inputs), "in two steps": append([]string{half}, inputs[2:]...),
		"with a copy": append([]string{file(t, "copy.xml", junitText)}, inputs...),
	} {
		_, got := merged(t, args...)
		for _, output := range []string{evidence.ResultsFile, JUnitFile, HTMLFile, MarkdownFile, CSVFile} {
			if contentOf(t, got, output) != contentOf(t, want, output) {
				t.Errorf("%s: %s differs", name, output)
			}
		}
	}
}

func TestADamagedInputIsNamedAndKeepsTheMergeFromPassing(t *testing.T) {
	good := sealed(t, wholeRun("good"), rowsOf("s/a dk1"))
	edited := sealed(t, wholeRun("hurt"), rowsOf("s/a dk1"))
	must(t, os.WriteFile(filepath.Join(edited, JUnitFile), nil, 0o600))
	killed := sealed(t, wholeRun("hurt"), rowsOf("s/a dk1"))
	must(t, os.Remove(filepath.Join(killed, evidence.ResultsFile)))
	capture := frames.Ethernet("dut0")
	capture.Add(0, 0, frames.UDP("192.0.2.1", "239.1.1.1:5000", nil))
	whole := string(capture.Bytes())
	inputs := []string{edited, killed}
	for _, text := range []string{
		"", "junk", "{}", "<html></html>", "<testsuites/>", junitText[:60], "1..2\nok 1\n", goText[:110], googletestText[:100], whole[:len(whole)-9],
		`{"testsuites": []}`, `{"failures": 1, "testsuites": [{"name": "S", "testsuite": [{"name": "T", "status": "RUN"}]}]}`,
		strings.Replace(contentOf(t, sealed(t, wholeRun("hurt"), rowsOf("s/a dk1", "s/b dk1 crash")), evidence.ResultsFile), `"verdict": "fail"`, `"verdict": "pass"`, 1),
	} {
		inputs = append(inputs, file(t, "hurt", text))
	}
	for i, input := range inputs {
		report, _ := merged(t, good, input)
		named := func(r rig.Result) bool { return r.Status.Bad() && strings.Contains(r.Suite+r.Detail, "hurt") }
		if !report.Verdict.Bad() || !slices.ContainsFunc(report.Results, named) || report.Summary.Pass == 0 {
			t.Errorf("input %d gave %s: %+v", i, report.Verdict, report.Results)
		}
	}
}

func TestJSONOfTheWrongShapeIsNoFailureOfTheCode(t *testing.T) {
	for _, text := range []string{`{"testsuites": 7}`, `{"environment": {}, "testsuites": [{"testcases": 7}]}`} {
		if report, _ := merged(t, file(t, "in.json", text)); outline(report.Results) != "in=prepare" || report.Sweep.Complete {
			t.Errorf("%s gave %+v", text, report.Results)
		}
	}
}

// checkAnyInput requires of any file a report that holds together and can be written.
func checkAnyInput(t rapid.TB, dir string, content []byte) {
	if err := os.WriteFile(filepath.Join(dir, "in"), content, 0o600); err != nil {
		t.Fatal(err)
	}
	defer os.Remove(filepath.Join(dir, "in")) // ext4 flushes a file that is written over
	report, _ := combine(dir, []Input{{Path: "in"}})
	for _, row := range report.Results {
		if row.Status != row.Reason.Status() || row.Status.Rank() > report.Verdict.Rank() {
			t.Fatalf("the verdict is %s, with the row %+v", report.Verdict, row)
		}
	}
	_, err := json.Marshal(report)
	if err = errors.Join(err, WriteJUnit(io.Discard, report), WriteMarkdown(io.Discard, report), WriteCSV(io.Discard, report),
		writeHTML(io.Discard, dir, report, matrixOf(report.Results))); err != nil {
		t.Fatal(err)
	}
}

func sampleInputs(t testing.TB) []string {
	results := contentOf(t, sealed(t, wholeRun("r"), rowsOf("s/a dk1", "s/a dk2 crash")), evidence.ResultsFile)
	return []string{junitText, tapText, goText, googletestText, results, contentOf(t, "testdata", TwisterFile)}
}

func TestAnyEditOfAnInputGivesAReport(t *testing.T) {
	dir, samples := t.TempDir(), sampleInputs(t)
	rapid.Check(t, func(t *rapid.T) {
		words := strings.Split(rapid.SampledFrom(samples).Draw(t, "sample"), `"`)
		at := rapid.IntRange(0, len(words)-1)
		words[at.Draw(t, "to")] = rapid.SampledFrom([]string{"", "NaN", "-1", words[at.Draw(t, "from")]}).Draw(t, "word")
		checkAnyInput(t, dir, []byte(strings.Join(words, `"`)))
	})
}

func FuzzInput(f *testing.F) {
	for _, text := range sampleInputs(f) {
		f.Add([]byte(text))
	}
	f.Add([]byte(`{"environment": {}, "testsuites": [{"name": "a.b", "platform": "p/q", "status": "failed", "reason": "Timeout", "runnable": true,
		"execution_time": "1.5", "testcases": [{"identifier": "a.b.c", "status": "blocked"}]}]}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content []byte) { checkAnyInput(t, dir, content) })
}
