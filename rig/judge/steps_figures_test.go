package judge

import (
	"strings"
	"testing"

	"hilrig/rig"
)

func TestABrokenLimitShowsOnlyTheFiguresThatMatter(t *testing.T) {
	for value, want := range map[float64]string{5.847013278: "5.84701", 2.0000001: "2.0000001", 12345678: "12345678"} {
		if fault := hold(&rig.Measurement{Name: "x", Value: value}, rig.Bound{Max: new(2.0)}); !strings.HasSuffix(fault.Detail, "it was "+want) {
			t.Errorf("%v: %s", value, fault.Detail)
		}
	}
}
