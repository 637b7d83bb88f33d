package qualify

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

const someLimits = "set: {ready: up}\nchecks:\n  flash:\n  idle-current:\n    current: {min: 1.5, max: 4, unit: mA}\nmanual:\n  - Is it lit?\n"

func TestLimitsReadAsPeopleSaveThem(t *testing.T) {
	l, err := parseLimits("l.yaml", []byte("\ufeff\r\n"+strings.ReplaceAll(someLimits, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	_, required := l.Checks["flash"]
	if got := l.Checks["idle-current"]["current"].Limit; !required || got != (plan.Limit{Min: "1.5", Max: "4", Unit: "mA"}) || l.Set["ready"] != "up" {
		t.Errorf("read %+v", l)
	}
}

func TestLimitsThatHoldNothingAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "l.yaml requires no checks",
		"checks:\n  a:\n    x:":                "l.yaml:1: x needs a min or a max",
		"checks:\n  a:\n    x: {unit: s}":      "l.yaml:3: x needs a min or a max",
		"checks:\n  a:\n    x: {max: 5 mA}":    "l.yaml:3: the limits of x must be numbers",
		"checks:\n  a:\n    x: {max: NaN}":     "l.yaml:3: the limits of x must be numbers",
		"checks: {a: {x: {min: 2, max: 1}}}":   "l.yaml:1: the min of x is above its max",
		"checks: {a: {x: {min: 2, maxx: 10}}}": `l.yaml:1: unknown key "maxx"`,
	} {
		if _, err := parseLimits("l.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}

func TestALimitsFileKeepsTheSideThatItLeavesOpen(t *testing.T) {
	l, _ := parseLimits("l.yaml", []byte("checks: {same: {v: {max: 3.4, unit: V}}, other: {v: {max: 3400, unit: mV}}}"))
	step := func() *plan.Step { return &plan.Step{Limits: map[string]plan.Limit{"v": {Min: "3.2", Unit: "V"}}} }
	if s := step(); l.apply("same", s) != nil || s.Limits["v"] != (plan.Limit{Min: "3.2", Max: "3.4", Unit: "V"}) {
		t.Errorf("got %+v", s.Limits)
	}
	if l.apply("other", step()) == nil {
		t.Error("3.2 V was taken for 3.2 mV")
	}
}

func TestALimitOnWhatIsNeverMeasuredIsRefused(t *testing.T) {
	timed := plan.Step{Action: control.Action{Expect: &control.Expect{Time: "boot_time"}}, Groups: []string{"volts"}}
	for _, c := range []struct {
		name, want string
		step       plan.Step
	}{
		{"boot_time.spread", "", timed},
		{"volts", "", timed},
		{"boot_tme", `l.yaml:1: c: unknown measurement "boot_tme"; did you mean "boot_time"?`, timed},
		{"peak_current", "", plan.Step{Action: control.Action{Measure: &control.Measure{}}}},
		{"time", `l.yaml:1: c: unknown measurement "time"; there are none`, plan.Step{Call: unbound}},
		{"anything", "", plan.Step{Run: &plan.Program{}}},
	} {
		l, _ := parseLimits("l.yaml", []byte("checks: {c: {"+c.name+": {max: 1}}}"))
		if err := l.apply("c", &plan.Step{Steps: []plan.Step{c.step}}); (err == nil) != (c.want == "") || err != nil && err.Error() != c.want {
			t.Errorf("%s gave %v, want %q", c.name, err, c.want)
		}
	}
}

func TestALimitsFileUnderANearNameIsNotPassedOver(t *testing.T) {
	for _, name := range []string{"limits.yml", "Limits.yaml", "limits.yaml.txt"} {
		t.Chdir(t.TempDir())
		if err := (Recipe{}).loadLimits(&setup{}); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(name, []byte(someLimits), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := (Recipe{}).loadLimits(&setup{}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestAGoldenUnitMeetsItsOwnDraft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		low := rapid.Float64Range(-1e6, 1e6).Filter(func(n float64) bool { return n == 0 || math.Abs(n) > 1e-12 }).Draw(t, "low")
		m := Measurement{Name: "x", Low: low, High: low + float64(rapid.IntRange(0, 1000).Draw(t, "range")), Unit: rapid.SampledFrom([]string{"", "ms", "µA"}).Draw(t, "unit")}
		text := rapid.String().Draw(t, "text")
		r := &Record{Serial: "G", Method: Method{Platform: "a/b", Settings: plan.Vars{"ready": text, "api_token": "***"}}, Checks: []Check{
			{Name: "made", Status: rig.Pass, Measurements: []Measurement{m}, limitable: true},
			{Name: "left-out", Status: rig.Skip, limitable: true}, {Name: "manual-1", Question: "Q: " + text, Status: rig.Pass},
		}}
		drafted := draft(r, DefaultMargin)
		l, err := parseLimits("l.yaml", []byte(drafted))
		if err != nil || len(l.Checks) != 1 || !reflect.DeepEqual(l.Set, map[string]string{"ready": text}) || l.Manual[0] != "Q: "+text {
			t.Fatalf("%v, from:\n%s", err, drafted)
		}
		bounds, _ := plan.Vars{}.Bounds(map[string]plan.Limit{"x": l.Checks["made"]["x"].Limit})
		if m.Min, m.Max = bounds[0].Min, bounds[0].Max; m.Outside() || m.Max == nil || (m.Min == nil) != (m.Unit == "ms") {
			t.Fatalf("%+v breaks:\n%s", m, drafted)
		}
	})
}

func TestADraftLeavesItsMargin(t *testing.T) {
	got := draft(&Record{Checks: []Check{{Name: "c", Status: rig.Pass, limitable: true, Measurements: []Measurement{
		{Name: "t", Low: 790, High: 800, Unit: "ms"}, {Name: "t.spread", Low: 10, High: 10, Unit: "ms"},
		{Name: "quick", Low: 0.01, High: 0.01, Unit: "s"}, {Name: "i", Low: 4, High: 4, Unit: "mA"}, {Name: "held", Low: 1, High: 1, Max: new(2.0)},
	}}}}, DefaultMargin)
	for _, want := range []string{"t: {max: 1000,", "t.spread: {max: 210,", "quick: {max: 0.060", "i: {min: 3.00, max: 5.00,"} {
		if !strings.Contains(got, want) || strings.Contains(got, "held") {
			t.Errorf("want %s in:\n%s", want, got)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"serial": "A", "outcome": "not_passed", "purpose": "unit", "batch": "b", "checks": [{"name": "c", "status": "fail", "reason": "limit", "measurements": [{"name": "x", "low": 1.5, "high": 2, "max": 1}]}]}`)
	run := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{evidence.ResultsFile, evidence.CertificateFile} {
			t.Cleanup(func() { os.Remove(filepath.Join(run, name)) }) // ext4 flushes a file that is written over
			if err := os.WriteFile(filepath.Join(run, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if r, err := readRecord(run); err == nil {
			batchOf(r.Batch, []*Record{r}).table(run)
			if certificate(r, []*Record{r}); r.Headline() == "PASS" && r.Outcome != Passed {
				t.Errorf("%s reads as a pass", r.Outcome)
			}
		}
	})
}

func FuzzLimits(f *testing.F) {
	f.Add(someLimits)
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := parseLimits("l.yaml", []byte(text)); err == nil && len(l.Checks) == 0 {
			t.Error("a file that requires nothing was accepted")
		}
	})
}
