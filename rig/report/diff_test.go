package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"hilrig/rig"
)

func TestAPlaceAloneIsNoCause(t *testing.T) {
	for detail, want := range map[string]string{
		"fifo.cc:7\nValue of: full\nActual: false": "fifo.cc:7: Value of: full",
		"fifo.cc:7: Failure\nValue of: full":       "fifo.cc:7: Value of: full",
		"stuck at fifo.c:7\nlog":                   "stuck at fifo.c:7",
	} {
		if got := firstLine(detail); got != want {
			t.Errorf("%q gave %q, want %q", detail, got, want)
		}
	}
}

func TestDiff(t *testing.T) {
	before := rowsOf("s/breaks dk1", "s/fixed dk1 crash", "s/skips dk1", "s/gone dk1", "s/unflashed dk1", "s/old dk1 timeout", "s/idle dk1", "s/host host", "t dk1 flash")
	after := rowsOf("s/breaks dk2", "s/breaks dk2 assertion", "s/fixed dk2", "s/skips dk2 declared", "s/unflashed dk2 flash", "s/old dk2 timeout", "s/idle dk2", "s/host dk2", "t/a dk2")
	before[6].Measurements = []rig.Measurement{{Name: "current", Value: 10}, {Name: "voltage", Value: 3.3}}
	after[6].Measurements = []rig.Measurement{{Name: "current", Value: 11}, {Name: "current", Value: 13}, {Name: "voltage", Value: 3.31}}
	narrowed := wholeRun("b")
	narrowed.Selection = "--board dk2"
	d := Compare(reportOf(wholeRun("a"), before), reportOf(narrowed, after), 0.05)
	var got []string
	for _, changes := range [][]Change{d.NewFailures, d.NewFaults, d.Fixes, d.NewSkips, d.Vanished, d.Added} {
		var names []string
		for _, c := range changes {
			names = append(names, c.Case)
		}
		got = append(got, fmt.Sprint(names))
	}
	if want := "[s/breaks] [s/unflashed] [s/fixed t] [s/skips] [s/gone s/host] [s/host t/a]"; strings.Join(got, " ") != want || d.StillBad != 1 {
		t.Errorf("got %s and %d still bad, want %s", got, d.StillBad, want)
	}
	if !slices.Equal(d.Measurements, []Movement{{"s/idle", "dk2", "current", "", 10, 12}}) || len(d.Caveats) != 1 {
		t.Errorf("moved: %v; caveats: %q", d.Measurements, d.Caveats)
	}
}
