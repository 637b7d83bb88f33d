package zephyr

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"pgregory.net/rapid"
)

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func refused(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func workspace(t *testing.T) string {
	t.Setenv("ZEPHYR_BASE", "")
	dir := t.TempDir()
	archive, err := txtar.ParseFile("testdata/workspace.txtar")
	succeed(t, err)
	succeed(t, txtar.Write(archive, dir))
	return dir
}

func openScenarios(t *testing.T, name string, sources ...string) map[string]*Scenario {
	t.Helper()
	out, err := OpenTwister(name, sources)
	succeed(t, err)
	byName := map[string]*Scenario{}
	for _, s := range out.Scenarios {
		byName[s.ID()+"@"+strings.Split(s.Platform, "/")[0]] = &s
	}
	return byName
}

func outcomes(scenarios map[string]*Scenario) map[string]Outcome {
	got := map[string]Outcome{}
	for name, s := range scenarios {
		got[name] = s.Outcome
	}
	return got
}

func TestOnlyTheBuildDecidesAnOutcome(t *testing.T) {
	equal(t, outcomes(openScenarios(t, workspace(t)+"/out")), map[string]Outcome{
		"app.unit@native_sim":              Built, // passed before
		"app.unit@slow":                    Built, // failed before, and is found by its run id
		"app.unit.own@native_sim":          Built, // a later --test-only left it out of twister.json
		"app.renamed@native_sim":           Built,
		"sample.shell@native_sim":          Built,
		"sample.python@native_sim":         Built,
		"app.broken@native_sim":            BuildFailed,
		"app.broken.unreported@native_sim": BuildFailed,
		"app.big@slow":                     BuildSkipped,
		"app.listed@slow":                  BuildQuarantined,
		"app.lost@slow":                    NotBuilt,
	})
}

func TestPlanWithNoReport(t *testing.T) {
	dir := workspace(t)
	succeed(t, os.Remove(dir+"/out/twister.json"))
	got := outcomes(openScenarios(t, dir+"/out/testplan.json"))
	// Nothing says that it was filtered, so the build may just have been cut short.
	equal(t, got["app.filtered@native_sim"], NotBuilt)
	equal(t, got["app.unit@native_sim"], Built)
}

func TestDefinitionsMergeAsInTwister(t *testing.T) {
	dir := workspace(t)
	got := openScenarios(t, dir+"/out")
	equal(t, got["app.unit@slow"].Definition, &Definition{
		Dir: dir + "/app/tests/unit", Harness: "ztest", Seconds: 30, IgnoreFaults: true, NotOn: []string{"renode"},
		Config: HarnessConfig{Type: "one_line", Fixtures: []string{"loopback"}},
	})
	equal(t, got["app.unit.own@native_sim"].Definition, &Definition{
		Dir: dir + "/app/tests/unit", Harness: "console", Seconds: 5, ExpectReboot: true, NotOn: []string{"renode", "qemu"},
		Config: HarnessConfig{Type: "multi_line", Regex: []string{"a", "b"}, Record: Record{Regex: []string{"(?P<n>c)"}}},
	})
	equal(t, got["sample.shell@native_sim"].Definition.Config.Commands, []ShellCommand{{"kernel version", "Zephyr"}})
	equal(t, got["sample.python@native_sim"].Definition.Config.PytestRoot[0], "../../tests/py/test_a.py::test_one")
	equal(t, got["app.unit@slow"].Traits, &Traits{2.5, "na", dir + "/app/boards/slow"})
	equal(t, got["app.unit@native_sim"].Traits, &Traits{1, "native", dir + "/zephyr/boards/native"})
	if s := got["app.renamed@native_sim"]; s.Definition != nil || !strings.Contains(s.Why, "does not define app.renamed") {
		t.Errorf("a scenario that no file defines gave %+v", s)
	}
}

func TestSourcesThatMoved(t *testing.T) {
	dir := workspace(t)
	moved := filepath.Join(t.TempDir(), "out")
	succeed(t, os.Rename(dir+"/out", moved))
	if s := openScenarios(t, moved)["app.unit@slow"]; s.Definition != nil || !strings.Contains(s.Why, "--source") {
		t.Errorf("with no sources: %+v", s)
	}
	for _, source := range []string{"", "/zephyr", "/app", "/app/tests", "/app/tests/unit"} {
		if s := openScenarios(t, moved, dir+source)["app.unit@slow"]; s.Definition == nil {
			t.Errorf("--source WORKSPACE%s: %s", source, s.Why)
		}
	}
	_, err := OpenTwister(moved, []string{dir + "/typo"})
	refused(t, err, "is not there")
}

func TestBadLists(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"testsuites\": [\n{,": "x.json:3: not Twister's JSON",
		`{"results": []}`:          "no testsuites",
		`{"testsuites": [{"name": "../x", "platform": "p"}]}`: "plain name",
	} {
		_, err := parseList("x.json", []byte(text))
		refused(t, err, want)
	}
	_, err := parseList("x.json", []byte("\ufeff{\"testsuites\": []}\r\n"))
	succeed(t, err)
	_, err = OpenTwister(t.TempDir(), nil)
	refused(t, err, "has no twister.json")
}

func FuzzTwisterList(f *testing.F) {
	f.Add([]byte(`{"testsuites": [{"name": "a.b", "platform": "p/q", "path": "../x", "testcases": [{"identifier": "a.b.c.d"}]}]}`))
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := parseList("x.json", data)
		if err != nil {
			return
		}
		out := Twister{Origin: Origin{Root: root}}
		out.resolve(list.Entries, &sourceFinder{root: root})
		for _, s := range out.Scenarios {
			if s.Cases(); s.Dir != "" && !filepath.IsLocal(s.Dir) {
				t.Errorf("build folder %q is outside the output folder", s.Dir)
			}
		}
	})
}

func TestCaseNames(t *testing.T) {
	s := openScenarios(t, workspace(t)+"/out")["app.unit@native_sim"]
	equal(t, s.Cases(), []string{"sums.one", "sums.two"})
	equal(t, (&Scenario{Instance: Instance{Name: "a.b"}, Identifiers: []string{"a.b", "a.b.suiteless"}}).Cases(), nil)
	for symbol, want := range map[string]string{
		"z_ztest_unit_test__fifo__test_put":                     "fifo.test_put",
		"z_ztest_unit_test__a__b__test_c__d.lto_priv.0":         "a__b.test_c__d",
		"z_ztest_unit_test__fifo__put":                          "fifo.put",
		"_ZL33z_ztest_unit_test__fifo__test_put":                "fifo.test_put",
		"_ZN12_GLOBAL__N_133z_ztest_unit_test__fifo__test_putE": "fifo.test_put",
		"z_ztest_unit_test_stats_fifo_test_put":                 "",
	} {
		got, _ := caseOfSymbol(symbol)
		equal(t, got, want)
	}
}

func TestGoPattern(t *testing.T) {
	for python, want := range map[string]string{`a\Z`: `a\z`, `a\\Z`: `a\\Z`, `x{,3}`: `x{0,3}`, `\{,3}`: `\{,3}`, `{,a}`: `{,a}`} {
		got, err := GoPattern(python)
		succeed(t, err)
		equal(t, got, want)
	}
	_, err := GoPattern(`a(?!b)`)
	refused(t, err, "look-around")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(`\Z{,3}a(`))).Draw(t, "text")
		pattern, err := GoPattern(regexp.QuoteMeta(text))
		if err != nil || regexp.MustCompile(pattern).FindString(text) != text {
			t.Fatalf("quoted text became %q, %v", pattern, err)
		}
	})
}

func TestQuarantine(t *testing.T) {
	read := func(text string) ([]QuarantineEntry, error) {
		file := filepath.Join(t.TempDir(), "q.yaml")
		succeed(t, os.WriteFile(file, []byte(text), 0o644))
		return ReadQuarantine([]string{file})
	}
	s := &Scenario{Instance: Instance{Name: "tests/x/kernel.fifo", Platform: "qemu_x86/atom", Arch: "x86"}, Traits: &Traits{Simulation: "qemu"}}
	for entry, want := range map[string]bool{
		`{scenarios: [kernel.fifo]}`:                       true,
		`{scenarios: [kernel]}`:                            false,
		`{scenarios: ["kernel|x"]}`:                        false,
		`{scenarios: [other, "kernel.*"], platforms: all}`: true,
		`{scenarios: [kernel.fifo], architectures: [arm]}`: false,
		`{platforms: ["qemu_.*"], simulations: [qemu]}`:    true,
		`{simulations: [native]}`:                          false,
	} {
		entries, err := read("- " + entry)
		succeed(t, err)
		if got := entries[0].Covers(s); got != want {
			t.Errorf("%s covers it: %t", entry, got)
		}
	}
	entries, err := read("- {cases: [a.b], expires: 2030-01-31, comment: why}")
	succeed(t, err)
	midnight := time.Date(2030, 2, 1, 0, 0, 0, 0, time.UTC)
	equal(t, []bool{entries[0].Whole(), entries[0].Expired(midnight.Add(-1)), entries[0].Expired(midnight)}, []bool{false, false, true})
	equal(t, entries[0].String(), "why (until 2030-01-31)")
	for text, want := range map[string]string{
		"- {platforms: [all], comment: x}":  "q.yaml:1: this entry would quarantine everything",
		"- {scenario: [a]}":                 `did you mean "scenarios"`,
		"- {cases: [a], expires: tomorrow}": "not a date",
		"- {cases: ['(']}":                  "cannot use the pattern",
	} {
		_, err := read(text)
		refused(t, err, want)
	}
}

func TestReadCoverage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 1, 99).Draw(t, "data"), 4)
		end := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
		console := strings.Join([]string{"*** Booting", CoverageStart, "*/b/a.gcda<" + hex.EncodeToString(want), CoverageEnd}, end)
		var got []byte
		save := func(_ string, data []byte) error { got = data; return nil }
		if err := ReadCoverage(strings.NewReader(console), save); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %x, %v", got, err)
		}
		at := rapid.IntRange(0, len(console)-1).Draw(t, "cut")
		if ReadCoverage(strings.NewReader(console[:at]), save) == nil {
			t.Fatal("a dump that was cut short was accepted")
		}
	})
	refused(t, ReadCoverage(strings.NewReader(CoverageStart+"\n*a<No memory\n"+CoverageEnd), nil), "damaged")
}

func TestRecordings(t *testing.T) {
	const console = "boot\r\n\x1b[1mrate: 10 \x1b[0m\r\nrate: 20\r\ndata={\"a\":1}\ndata={"
	record := Record{Regex: []string{`rate:(?P<rate>.*)`, `^data=(?P<data>.*)`}, AsJSON: []string{"data"}}
	for merge, want := range map[bool]string{
		false: `[{"rate":"10"},{"rate":"20"},{"data":{"a":1}},{"data":"{"}]`,
		true:  `[{"data":[{"a":1},"{"],"rate":["10","20"]}]`,
	} {
		record.Merge = merge
		records, err := record.Extract(strings.NewReader(console))
		succeed(t, err)
		got, err := json.Marshal(records)
		succeed(t, err)
		equal(t, string(got), want)
	}
}

func TestRunIDThatNeverReachedTheImage(t *testing.T) {
	for program, want := range map[string]string{"\x7fELF RunID: abc": "abc", "\x7fELF": ""} {
		dir := t.TempDir()
		succeed(t, os.WriteFile(dir+"/testbinary", []byte(program), 0o755))
		succeed(t, os.WriteFile(dir+"/run_id.txt", []byte("abc"), 0o644))
		f, err := Load(dir, Options{})
		succeed(t, err)
		equal(t, f.RunID, want)
	}
}
