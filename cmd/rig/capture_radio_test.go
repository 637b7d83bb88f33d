package main

import (
	"os"
	"testing"
)

func TestABrokenBenchFileStopsOnlyTheCapturesThatNeedIt(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("bench.yaml", []byte("bords:"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		bench, name string
		goesOn      bool
	}{{"", "lo", true}, {"", "rx:eth0", true}, {"", "sniffer", false}, {"bench.yaml", "lo", false}} {
		o, used := &captureFlags{reach: &reach{bench: c.bench}}, false
		err := o.withRadios(t.Context(), []string{c.name}, func() error { used = true; return nil })
		if used != c.goesOn || (err == nil) != c.goesOn {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
