package control

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// bare is a bench whose boards have only locks. Each controller of it stands for a process.
func bare(t *testing.T, names ...string) *Controller {
	b := &bench.Bench{}
	for _, name := range names {
		b.Boards = append(b.Boards, &bench.Board{Name: name, Platform: "p", Tags: []string{name}, Safe: "leave", Locks: []string{t.Name() + name}})
	}
	return New(b)
}

func TestHoldsNeitherOverlapNorDeadlock(t *testing.T) {
	names := []string{"a", "b", "c"}
	users := map[string]*atomic.Int32{"a": {}, "b": {}, "c": {}}
	var all sync.WaitGroup
	for i := range 6 {
		c := bare(t, names...)
		all.Go(func() {
			for range 20 {
				h, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"x": {Name: names[i%3]}, "y": {Name: names[(i+1+i/3)%3]}}})
				if err != nil {
					t.Error(err)
					return
				}
				for _, step := range []int32{1, -1} {
					for _, b := range h.Boards() {
						if users[b.Name].Add(step) > 1 {
							t.Errorf("%s has two holders", b.Name)
						}
					}
				}
				_ = h.Release()
			}
		})
	}
	all.Wait()
}

func TestABusyBoardIsPassedOverThenWaitedFor(t *testing.T) {
	first := holdOne(t, bare(t, "a", "b"), Want{})
	c := bare(t, "a", "b")
	if got := holdOne(t, c, Want{}).Boards()[""].Name; got != "b" {
		t.Fatalf("got %s", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := c.Hold(ctx, Request{Boards: map[string]Want{"": {Name: "a"}}})
	wantFault(t, err, rig.NoBoard, "a is held by process")

	h, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"": {}}, Waiting: func(string) { _ = first.Release() }})
	must(t, err)
	if got := h.Boards()[""].Name; got != "a" {
		t.Fatalf("got %s", got)
	}
	must(t, c.Close())
}

func TestWhatCanNeverBeHeldIsBlockedAtOnce(t *testing.T) {
	c := bare(t, "a")
	_, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"": {Platform: "p", Tags: []string{"ble"}}}})
	wantFault(t, err, rig.NoBoard, "the bench has no board with platform p and the tags ble")
	_, err = c.Hold(t.Context(), Request{Boards: map[string]Want{"x": {}, "y": {}}})
	wantFault(t, err, rig.NoBoard, "too few boards")
	_, err = c.Hold(t.Context(), Request{Devices: []string{"sniffer"}})
	wantFault(t, err, rig.MissingPrerequisite, "sniffer")

	h, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"x": {Platform: "qemu_cortex_m3"}, "y": {Platform: "qemu_cortex_m3"}}})
	must(t, err)
	if boards := h.Boards(); boards["x"].Identity == boards["y"].Identity {
		t.Errorf("boards on demand are not told apart: %+v", boards)
	}
	must(t, h.Release())
}

func TestAssignFindsAWayIfThereIsOne(t *testing.T) {
	boards := []*bench.Board{{}, {}, {}, {}}
	var possible func(choices [][]*bench.Board, taken []*bench.Board) bool
	possible = func(choices [][]*bench.Board, taken []*bench.Board) bool {
		return len(choices) == 0 || slices.ContainsFunc(choices[0], func(b *bench.Board) bool {
			return !slices.Contains(taken, b) && possible(choices[1:], append(taken, b))
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		choices := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(boards), 1, 3), 1, 4).Draw(t, "choices")
		chosen := assign(choices)
		if (chosen != nil) != possible(choices, nil) {
			t.Fatalf("got %v", chosen)
		}
		for role, b := range chosen {
			if !slices.Contains(choices[role], b) || slices.Index(chosen, b) != role {
				t.Fatalf("got %v", chosen)
			}
		}
	})
}

// A nightly asks for its board again as soon as it has let go.
func TestWaitersAreServedInTurn(t *testing.T) {
	nightly := bare(t, "a")
	first := holdOne(t, nightly, Want{})
	served := make(chan int, 3)
	var all sync.WaitGroup
	for i := range 3 {
		queued := make(chan struct{})
		waiting := sync.OnceFunc(func() { close(queued) })
		all.Go(func() {
			h, err := bare(t, "a").Hold(t.Context(), Request{Boards: map[string]Want{"": {}}, Waiting: func(string) { waiting() }})
			if served <- i; err == nil {
				_ = h.Release()
			}
		})
		<-queued
	}
	must(t, first.Release())
	holdOne(t, nightly, Want{})
	if len(served) != 3 || <-served != 0 || <-served != 1 {
		t.Error("someone jumped the queue")
	}
	must(t, nightly.Close())
	all.Wait()
}

func TestAWaiterKeepsNothingIdle(t *testing.T) {
	a, b := holdOne(t, bare(t, "a", "b"), Want{Name: "a"}), holdOne(t, bare(t, "a", "b"), Want{Name: "b"})
	queued, done := make(chan struct{}), make(chan error)
	waiting := sync.OnceFunc(func() { close(queued) })
	go func() {
		h, err := bare(t, "a", "b").Hold(t.Context(), Request{Boards: map[string]Want{"x": {Name: "a"}, "y": {Name: "b"}}, Waiting: func(string) { waiting() }})
		if err == nil {
			err = h.Release()
		}
		done <- err
	}()
	<-queued
	must(t, a.Release())
	must(t, holdOne(t, bare(t, "a", "b"), Want{Name: "a"}).Release()) // while it waits for b
	must(t, b.Release())
	must(t, <-done)
}

func TestAStoppedWaiterLosesItsTurn(t *testing.T) {
	c := bare(t, "a")
	first, stopped := holdOne(t, c, Want{}), host.NewTicket()
	defer stopped.Close()
	if _, err := stopped.TryLock(c.bench.Boards[0].Locks[0]); err == nil {
		t.Fatal("the lock has two holders")
	}
	must(t, first.Release())
	var why string
	h, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"": {}}, Waiting: func(said string) { why = said }})
	if must(t, err); why != "a is held by a job that has waited longer" {
		t.Errorf("it waited because %q", why)
	}
	must(t, h.Release())
}
