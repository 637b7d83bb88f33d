package plan

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"hilrig/profiles"
	"hilrig/rig"
)

// loadFiles writes files into a new current folder, and loads p.yaml.
func loadFiles(t testing.TB, files map[string]string) (*Plan, error) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	return Load("p.yaml", Options{})
}

func TestMistakesInASuite(t *testing.T) {
	for suite, want := range map[string]string{
		// Rule 3.
		"{name: a, run: [x]}": "would pass by merely running",
		"{name: a, run: [x], cases: [{name: b, expect: {exit: 0}}, c]}": "c would pass by merely running",
		"{name: a, run: [x], expect: {}}":                               "needs exit or output",
		"{name: a, run: [x], expect: {output: 'x*'}}":                   "proves nothing",
		"{name: a, firmware: f, expect: {exit: 0}}":                     "needs an expect with output",
		// Rule 4.
		"{name: a, run: [x], expect: {exit: 1}}": "needs its output too",

		"{name: a, run: [x], expect: {output: '('}}":                     "missing closing )",
		"{name: a, run: [x], format: tap, cases: []}":                    "cases cannot be zero or empty",
		"{name: a, run: [x], format: tap, timeout: 0s}":                  "timeout cannot be zero",
		"{name: a, run: [x], format: gtset}":                             `did you mean "gtest"`,
		"{name: a, run: [x], import: y}":                                 "exactly one of",
		"{run: [x], format: tap}":                                        "needs a name",
		"{name: a, run: x y, format: tap}":                               "run must be a list",
		"{name: a, import: x, env: {A: b}}":                              "env has no meaning in a suite with import",
		"{name: a, run: ['${worl}'], format: tap}":                       `unknown variable "worl"; did you mean "work"`,
		"{name: a, run: ['${build}/x'], format: tap}":                    "has build steps",
		"{name: a, run: [x, '${case}'], format: tap}":                    "needs cases, catalog or list",
		"{name: a, run: [x], format: tap, cases: [b, b]}":                "given twice",
		"{name: a, run: [x], format: tap, ports: 70000}":                 "from 1 to 1024",
		"{name: a, run: [x], format: tap, requires: [cmake>3]}":          "TOOL>=VERSION",
		"{name: a, run: [x], format: tap, timeout: 10}":                  "with a unit",
		"{name: a, run: [x], format: tap, catalog: none.yaml}":           "no catalog none.yaml",
		"{name: a, run: [x], format: tap, overlay: {from: x, to: ../y}}": "inside the work folder",
		"{name: a, firmware: '*.hex', platform: b, format: ztest}":       "must match one file, but matches 1.hex, 2.hex",
		"{name: first, run: [x], format: tap}":                           `is named "first" too`,
	} {
		_, err := loadFiles(t, map[string]string{"1.hex": "", "2.hex": "", "p.yaml": "suites:\n- {name: first, run: [x], format: TAP}\n- " + suite})
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", suite, err, want)
		}
	}
}

func TestIncludes(t *testing.T) {
	p, err := loadFiles(t, map[string]string{
		"p.yaml":     "include: [sub/a.yaml, sub/b.yaml]\nparams: {x: outer}\nskips: fail\nsuites: [{name: top, run: [x], format: tap}]",
		"sub/a.yaml": "include: b.yaml\nparams: {x: inner, y: kept}\nsuites: [{name: a, run: [test_*], format: tap, skips: allow}]",
		"sub/b.yaml": "suites: [{name: b, run: [x], format: tap}]",
		"sub/test_1": "",
	})
	if err != nil {
		t.Fatal(err)
	}
	b, a := p.Suites[0], p.Suites[1]
	if len(p.Suites) != 3 || p.Params.Fill("${x} ${y}") != "outer kept" || !b.Criteria.FailSkips || a.Criteria.FailSkips ||
		filepath.Base(a.Base) != "sub" || !slices.Equal(a.KnownCases(), []string{"test_1"}) {
		t.Errorf("got %v, %+v, %+v", p.Params, a, b)
	}
	if _, err = loadFiles(t, map[string]string{"p.yaml": "include: q.yaml", "q.yaml": "\ninclude: p.yaml"}); err == nil || err.Error() != "q.yaml:2: p.yaml includes itself" {
		t.Errorf("a loop gave %v", err)
	}
	if _, err = loadFiles(t, map[string]string{"p.yaml": "include: q.yaml", "q.yaml": "jobs: 100000000"}); err == nil || err.Error() != "q.yaml:1: jobs must be from 1 to 1024" {
		t.Errorf("too many jobs gave %v", err)
	}
}

func TestShippedProfilesLoadOrAskForAParameter(t *testing.T) {
	for _, name := range profiles.Names() {
		if _, err := Load(name, Options{}); err != nil && !strings.Contains(err.Error(), "--set") && !strings.Contains(err.Error(), "twister-out") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTextSurvivesFilling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[${}av]*`).Draw(t, "text")
		vars := Vars{"v": text, "a": "wrong"}
		if got := vars.Fill("<${v}>"); got != "<"+text+">" {
			t.Fatalf("a value became %q", got)
		}
		if got := vars.Fill(Literal(text)); got != text {
			t.Fatalf("a literal became %q", got)
		}
	})
}

// Rule 17.
func TestAMarkerNamesItsWholeCase(t *testing.T) {
	for _, c := range []struct {
		pattern, line string
		want          bool
	}{
		{"PASS ${case}", "PASS TC-1", true}, {"PASS ${case}", "PASS TC-1: joins", true},
		{"PASS ${case}", "PASS TC-10", false}, {"PASS ${case}", "PASS TC-1-b", false},
		{"${case}.*ok", "TC-1 is ok", true}, {"${case}.*ok", "TC-12 is ok", false}, {"${case}.*ok", "XTC-1 is ok", false},
		{"test_${case}_done", "test_TC-1_done", true}, {`\$${case}`, "${case}x", true},
	} {
		filled := Vars{CaseVar: "TC-1"}.FillCriteria(rig.Criteria{Expect: []rig.Expect{{Output: c.pattern}}}).Expect[0].Output
		if got := regexp.MustCompile(filled).MatchString(c.line); got != c.want {
			t.Errorf("%s on %q gave %v", filled, c.line, got)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, name := range profiles.Names() {
		text, _ := profiles.Read(name)
		f.Add(string(text))
	}
	path := filepath.Join(f.TempDir(), "p.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "/", "_") // so that no path leaves the folder
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		defer os.Remove(path) // ext4 flushes a file that is written over
		p, err := Load(path, Options{})
		if err == nil && len(p.Suites) == 0 {
			t.Error("an empty plan was accepted")
		}
	})
}
