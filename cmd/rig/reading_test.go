package main

import "testing"

func TestSmallCurrentsGetAPrefix(t *testing.T) {
	for amps, want := range map[float64]string{0: "0 A", 1.5: "1.5 A", 0.99999: "1 A", 0.1: "100 mA", 0.00772446: "7.724 mA", -2e-6: "-2 µA"} {
		if got := reading(amps, "A"); got != want {
			t.Errorf("%g A is written as %s, want %s", amps, got, want)
		}
	}
}
