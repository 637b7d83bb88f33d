package qualify

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"hilrig/fixtures/browser"
	"hilrig/rig"
)

func TestWhoIsToBlame(t *testing.T) {
	for want, runs := range map[Outcome][][]rig.Reason{
		Passed:    {{"", rig.Declared}},
		NotPassed: {{rig.Timeout}, {rig.Flash}, {"", rig.Power}, {rig.Console}, {rig.Limit, rig.Interrupted}, {rig.Crash, rig.Teardown}},
		NoVerdict: {{"", rig.Interrupted}, {"", rig.MissingPrerequisite}, {rig.Power, rig.Teardown}, {"", rig.Capture}, {"", rig.InputsChanged}},
	} {
		for _, reasons := range runs {
			var rows []rig.Result
			for _, reason := range reasons {
				rows = append(rows, rig.Result{Status: reason.Status(), Reason: reason})
			}
			if got := outcomeOf(rig.NewReport([]rig.Run{{Complete: true}}, rows)); got != want {
				t.Errorf("%q gave %s, want %s", reasons, got, want)
			}
		}
	}
}

func TestAReadingIsNeverRoundedAcrossItsLimit(t *testing.T) {
	for value, want := range map[float64]string{99.9999: "100 ms", 100.0004: "100.0004 ms", 1234.56: "1235 ms", 0.012345: "0.0123 ms"} {
		if got := (Measurement{Low: value, High: value, Unit: "ms", Max: new(100.0)}).Reading(); got != want {
			t.Errorf("%v reads %s, want %s", value, got, want)
		}
	}
}

func TestSerialNumbersAndHardwareStayPaired(t *testing.T) {
	chip := func(id string) Hardware { return Hardware{id, fromUSB} }
	records := []*Record{
		{Serial: "A", Hardware: chip("aa")}, {Serial: "B", Hardware: chip("aa"), Outcome: Refused}, {Serial: "DEAD"},
		{Serial: "C", Hardware: chip("cc")}, {Serial: "D", Hardware: chip("cc"), Relabelled: "yes"},
	}
	for _, c := range []struct {
		serial string
		h      Hardware
		want   string
	}{
		{"a", chip("AA"), ""}, {"B", chip("bb"), ""}, {"DEAD", chip("dd"), ""}, {"D", chip("cc"), ""}, {"C", chip("new"), ""},
		{"A", Hardware{"other", fromConsole}, ""},
		{"B", chip("AA"), "was tested as A"}, {"C", chip("cc"), "was tested as D"}, {"A", chip("new"), "with other hardware, aa"},
	} {
		if got := conflict(records, c.serial, c.h); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s on %s: %q, want %q", c.serial, c.h, got, c.want)
		}
	}
	for id, want := range map[string]bool{"0001": true, "0123456789ABCDEF": true, "ffffffff": true, "000000000001": true, "A50285BJ": false, "10000000": false} {
		if stock(id) != want {
			t.Errorf("stock(%s) is %t", id, !want)
		}
	}
}

func TestLabels(t *testing.T) {
	for text, want := range map[string]string{"\ufeff SN 1\r": "SN 1", "Zoë": "Zoë", " ": "", "A\x1b[2J": "", "A\u202eB": "", "\xff": "", strings.Repeat("9", 65): ""} {
		if got, err := Label(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

// played makes a batch from words such as A, for a pass, and B:flash or B:flash:socket2.
func played(tests string) *Batch {
	var records []*Record
	for word := range strings.FieldsSeq(tests) {
		parts := append(strings.Split(word, ":"), "", "")
		r := &Record{Serial: parts[0], Batch: "lot", Board: cmp.Or(parts[2], "socket1"), Purpose: ForUnit, Outcome: Passed}
		if parts[1] != "" {
			r.Outcome, r.Checks = NotPassed, []Check{{Name: parts[1], Status: rig.Fail, Reason: rig.Timeout}}
		}
		if r.Serial == "GOOD" {
			r.Purpose = ForFixture
		}
		records = append(records, r)
	}
	return batchOf("LOT", records)
}

func TestThreeAlikePutTheFixtureInDoubt(t *testing.T) {
	for tests, want := range map[string]bool{
		"A:x B:x C:x": true, "A:x B:x C:x GOOD:x": true, "A:x B:x P::socket2 C:x": true, "Z:y A:x B:x C:x": true,
		"A:x B:x": false, "A:x B:y C:x": false, "A:x B:x P C:x": false, "A:x a:x A:x": false, "A:x B:x C:x GOOD": false,
		"A:x B:x C:x GOOD D:x": false, "A:x B:x C:x:socket2": false,
	} {
		if got := played(tests).Doubt("socket1") != nil; got != want {
			t.Errorf("%s: doubt is %t", tests, got)
		}
	}
}

func TestYieldCountsUnitsByTheirFirstAndLatestTests(t *testing.T) {
	b := played("A B:x b C C:x D:x GOOD")
	if got := b.Yield(); got != "2 of 4 units passed, yield 50%" || b.FirstPass != 2 || !slices.Equal(b.NotPassed, []string{"C", "D"}) {
		t.Errorf("%s; %+v", got, b)
	}
	if got := (&Batch{Units: 10000, Passed: 9999, FirstPass: 5000}).Yield(); !strings.HasSuffix(got, "yield 99.9% (50% at the first test)") {
		t.Error(got)
	}
}

func TestAFormulaInABarcodeStaysText(t *testing.T) {
	b := played("A =1+1")
	b.Tests[1].Checks = []Check{{Name: "@c", Status: rig.Pass, Measurements: []Measurement{{Name: "rssi", Low: -40, High: -38}}}}
	lines := b.table("")
	if last := len(lines[0]) - 1; lines[2][0] != "'=1+1" || lines[0][last] != "'@c rssi high" || lines[2][last] != "-38" || lines[1][last] != "" {
		t.Errorf("%q", lines)
	}
}

func TestStationsNeverShareATestsFolder(t *testing.T) {
	dir, numbers := t.TempDir(), make([]int, 8)
	var stations sync.WaitGroup
	for i := range numbers {
		stations.Go(func() {
			folder, n, err := (&Store{Dir: dir}).claim("../sn")
			if numbers[i] = n; err != nil || filepath.Dir(filepath.Dir(folder)) != filepath.Join(dir, unitsDir) {
				t.Errorf("claimed %s, %v", folder, err)
			}
		})
	}
	stations.Wait()
	slices.Sort(numbers)
	// Those tests were cut off, so they have no records.
	if records, err := (&Store{Dir: dir}).Records(); !slices.Equal(numbers, []int{1, 2, 3, 4, 5, 6, 7, 8}) || len(records) != 0 || err != nil {
		t.Errorf("numbers %v, %d records, %v", numbers, len(records), err)
	}
}

func TestTheCertificateInABrowser(t *testing.T) {
	const markup = `<img src=x>%s`
	r := &Record{
		Serial: markup, Test: 3, Purpose: ForUnit, Outcome: NotPassed, Operator: markup, Kind: rig.Hardware,
		Method: Method{Images: []File{fileOf(markup, nil)}},
		Checks: []Check{
			{Name: "slow", Status: rig.Fail, Reason: rig.Limit, Detail: "too slow", Measurements: []Measurement{{Name: "boot_time", Low: 90, High: 510, Unit: "ms", Max: new(120.0)}}},
			{Name: "idle-current", Status: rig.Skip, Detail: markup},
		},
	}
	path := filepath.Join(t.TempDir(), pageFile)
	if err := os.WriteFile(path, certificate(r, []*Record{{Test: 2, Outcome: Passed, Operator: "OP-1"}}), 0o600); err != nil {
		t.Fatal(err)
	}
	p := browser.Open(t, path)
	for selector, want := range map[string]string{
		"h1": markup, ".stamp": "NOT PASSED", ".notice": "slow: too slow", "td.outside": "✕ 90 to 510 ms", "tbody": "at most 120 ms",
		"#untested": "idle-current\n" + markup, "#earlier": "Test 1\nno record: it was cut off, or has been moved\nTest 2\nPASS",
	} {
		if got := p.Text(selector); !strings.Contains(got, want) {
			t.Errorf("%s shows %q, want %q", selector, got, want)
		}
	}
	if p.Count("img") != 0 || len(p.Requests()) != 1 {
		t.Errorf("the page has an image, or asked for %q", p.Requests())
	}
}
