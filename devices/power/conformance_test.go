package power_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/power"
	"hilrig/fixtures/emulated"
	"hilrig/fixtures/guest"
)

func TestMain(m *testing.M) { guest.Main(m, "usbrelay") }

// subject is a device with outputs 1 and 2, which start in any state.
type subject struct {
	driver  func(output int) power.Driver
	outputs *emulated.Outputs // what the device really does
	blind   bool              // it cannot report its state
	remove  func()            // takes the device away for good
}

// conform is what every power driver must do.
func conform(t *testing.T, s subject) {
	one, two := s.driver(1), s.driver(2)
	must(t, errors.Join(one.Check(), two.Check()))
	s.switches(t, one, two)
	s.shares(t, one, two)
	if !s.blind {
		s.readsBack(t, one)
	}

	must(t, errors.Join(one.Set(t.Context(), true), two.Set(t.Context(), false), one.Close(), two.Close()))
	last := s.driver(1)
	defer last.Close()
	must(t, last.Probe(t.Context()))
	s.has(t, "after Close and Probe", true, false)

	s.remove()
	fails(t, last.Set(t.Context(), false), last.String())
	fails(t, last.Probe(t.Context()), last.String())
	if _, err := last.Get(t.Context()); !s.blind {
		fails(t, err, last.String())
	}
}

func (s subject) has(t *testing.T, when string, one, two bool) {
	t.Helper()
	if s.outputs.On(1) != one || s.outputs.On(2) != two {
		t.Fatalf("%s the outputs are %t and %t, want %t and %t", when, s.outputs.On(1), s.outputs.On(2), one, two)
	}
}

func (s subject) switches(t *testing.T, one, two power.Driver) {
	for _, want := range [][2]bool{{true, false}, {true, true}, {false, true}} {
		must(t, errors.Join(one.Set(t.Context(), want[0]), two.Set(t.Context(), want[1])))
		s.has(t, "after Set", want[0], want[1])
		got, err := one.Get(t.Context())
		if s.blind && !errors.Is(err, devices.ErrUnreadable) || !s.blind && (err != nil || got != want[0]) {
			t.Fatalf("Get gave %t, %v after Set(%t)", got, err, want[0])
		}
	}
}

// Two boards use one device at once.
func (s subject) shares(t *testing.T, one, two power.Driver) {
	var group sync.WaitGroup
	for i, d := range []power.Driver{one, two} {
		group.Go(func() {
			for turn := range 2 {
				if err := d.Set(t.Context(), turn%2 == i); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	s.has(t, "after switching at once", false, true)
}

// leaksNothing checks, when the test ends, that it has left no descriptor or goroutine.
func leaksNothing(t *testing.T) {
	guest.Tool(t, "true") // The first program leaves its keeper behind, for the next.
	running, before := goleak.IgnoreCurrent(), openFiles(t)
	t.Cleanup(func() {
		settles(t, func() error {
			if now := openFiles(t); now > before {
				return fmt.Errorf("%d descriptors leaked", now-before)
			}
			return goleak.Find(running)
		})
	})
}

func (s subject) readsBack(t *testing.T, d power.Driver) {
	if _, onlyOurs := d.(*power.GPIO); onlyOurs { // Nothing else moves a line that is held.
		return
	}
	s.outputs.Force(1, true)
	if on, err := d.Get(t.Context()); !on || err != nil {
		t.Errorf("power came back by itself, and Get gave %t, %v", on, err)
	}
	s.outputs.Stuck.Store(true)
	fails(t, d.Set(t.Context(), false), "after it was switched off")
	s.outputs.Stuck.Store(false)
}

func openFiles(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

// settles waits for check to pass.
func settles(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if host.Until(ctx, func() bool { return check() == nil }) != nil {
		t.Fatal(check())
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}
