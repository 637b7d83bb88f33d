package control

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/bench"
)

func power(state string) Action { return Action{Power: &Power{State: state}} }

func wantEvents(t *testing.T, p *played, want ...string) {
	t.Helper()
	if got := p.history(); !slices.Equal(got, want) {
		t.Fatalf("%s saw %q, want %q", p.Name, got, want)
	}
}

func TestOnlyOutputFromAfterThisFlashCounts(t *testing.T) {
	halted := func(flash.Request) (flash.Outcome, error) { return flash.Outcome{Halted: true}, nil }
	for name, setUp := range map[string]func(p *played){
		"halted, with a reset line": func(p *played) { p.withFlasher(halted).withLine(bench.ResetLine) },
		"halted, with power":        func(p *played) { p.withFlasher(halted).withPower() },
		"started by the flasher": func(p *played) {
			p.withFlasher(func(r flash.Request) (flash.Outcome, error) {
				r.Starting()
				p.with(p.boot)
				return flash.Outcome{}, nil
			})
		},
		"started by a tool, at a moment of its own": func(p *played) {
			p.withFlasher(func(flash.Request) (flash.Outcome, error) {
				p.with(p.boot)
				return flash.Outcome{Unfenced: true}, nil
			})
		},
		"a USB console that comes back late": func(p *played) {
			p.withFlasher(func(r flash.Request) (flash.Outcome, error) {
				p.with(p.unplug)
				r.Starting()
				time.AfterFunc(50*time.Millisecond, func() { p.with(p.boot) })
				return flash.Outcome{}, nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := play(t, "dk")
			setUp(p)
			h := holdOne(t, controllerOf(p), Want{})
			boot, err := h.Boot(t.Context(), "", newImage(), nil)
			must(t, err)
			if output, err := readUntil(t, boot.Console, "done new\n"); output != "*** Booting new\ndone new\n" {
				t.Fatalf("read %q, %v", output, err)
			}
			do(t, h, Action{Expect: &Expect{Output: "done new", Never: "old"}})
		})
	}
}

func TestAFailedFlashIsAnErrorWhateverTheConsoleSays(t *testing.T) {
	p := play(t, "dk").withFlasher(func(flash.Request) (flash.Outcome, error) { return flash.Outcome{}, errors.New("no target") })
	_, err := holdOne(t, controllerOf(p), Want{}).Boot(t.Context(), "", newImage(), nil)
	wantFault(t, err, rig.Flash, "dk: flash: no target")
}

func TestAPowerCycleIsProved(t *testing.T) {
	for proof, setUp := range map[string]func(p *played){
		"the console went away and came back": func(p *played) { p.usb, p.ConsoleOptions.Drops = true, new(true) },
		"the switch read back off, then on":   func(*played) {},
		"the console fell silent, then spoke": func(p *played) { p.unreadable = true },
	} {
		p := play(t, "dk").withPower()
		setUp(p)
		h := holdOne(t, controllerOf(p), Want{})
		p.with(func() { p.print("stale\n") })
		if o := do(t, h, power("cycle")); o.Values["proof"] != proof {
			t.Errorf("got %+v, want the proof %q", o, proof)
		}
		do(t, h, Action{Expect: &Expect{Output: "done old", Never: "stale"}})
		must(t, h.Release())
		wantEvents(t, p, "power off", "power on", "power off")
	}
}

func TestPowerThatIsNotCutIsAnError(t *testing.T) {
	for says, setUp := range map[string]func(p *played){
		"the console is still there": func(p *played) { p.ConsoleOptions.Drops = new(true) },
		"nothing shows":              func(p *played) { p.unreadable, p.ConsoleOptions.Wait = true, 50*time.Millisecond },
		"it is still printing": func(p *played) {
			p.OffTime = time.Second
			go func() {
				for tick := time.Tick(5 * time.Millisecond); t.Context().Err() == nil; <-tick {
					p.with(func() { p.print("alive\n") })
				}
			}()
		},
	} {
		p := play(t, says).withPower()
		p.welded = true
		setUp(p)
		_, err := holdOne(t, controllerOf(p), Want{}).Do(t.Context(), power("cycle"))
		wantFault(t, err, rig.Power, says)
	}
}

func TestPowerThatReturnsByItselfIsAnError(t *testing.T) {
	p := play(t, "dk").withPower()
	h := holdOne(t, controllerOf(p), Want{})
	do(t, h, power("off"))
	p.with(func() { p.on = true })
	_, err := h.Do(t.Context(), power("on"))
	wantFault(t, err, rig.Power, "dk: the board has power although it was switched off")

	do(t, h, power("off"))
	p.with(func() { p.on = true })
	wantFault(t, h.Release(), rig.Teardown, "has power although")
	if p.on {
		t.Fatal("the board was left on")
	}
}

func TestResetWithABootMode(t *testing.T) {
	p := play(t, "dk")
	p.withLine(bench.ResetLine)
	p.withLine("boot")
	h := holdOne(t, controllerOf(p), Want{})
	do(t, h, Action{Reset: &Reset{Mode: "boot"}})
	wantEvents(t, p, "boot on", "reset on", "reset off", "boot off")

	// An interrupted pulse must not leave the board held in reset.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := h.Do(ctx, Action{Line: &Line{Name: "reset", State: "pulse", For: rig.Duration(time.Hour)}})
	wantFault(t, err, rig.Interrupted, "dk")
	wantEvents(t, p, "reset on", "reset off")
}

func TestLinesAreReadAndTimed(t *testing.T) {
	p := play(t, "dk")
	led := p.withLine("led")
	h := holdOne(t, controllerOf(p), Want{})
	_, err := h.Do(t.Context(), Action{Line: &Line{Name: "led", Expect: "on", Within: 1}})
	wantFault(t, err, rig.Timeout, "it stayed off")

	led.edges <- time.Now().Add(-time.Hour)
	led.active = true
	start := time.Now().Add(time.Minute)
	for _, ms := range []time.Duration{0, 100, 400, 520} {
		led.edges <- start.Add(ms * time.Millisecond)
	}
	m := do(t, h, Action{Line: &Line{Name: "led", Edges: 4}}).Measurements
	if len(m) != 3 || m[1].Name != "led.on_time" || math.Abs(m[1].Value-0.11) > 1e-9 || m[2].Value != 0.3 {
		t.Fatalf("got %+v", m)
	}
}

func TestADeadBoardLeavesThePool(t *testing.T) {
	dead, twin := play(t, "dead").withPower(), play(t, "twin")
	dead.withLine(bench.ResetLine)
	dead.ConsoleOptions.Wait = 20 * time.Millisecond
	c := controllerOf(dead, twin)
	h := holdOne(t, c, Want{})
	dead.with(func() { dead.dead = true; dead.unplug() })
	_, err := h.Do(t.Context(), Action{Expect: &Expect{Output: "x"}})
	wantFault(t, err, rig.Console, "dead: the console went away")
	must(t, h.Release())
	dead.history()

	if got := holdOne(t, c, Want{}).Boards()[""].Name; got != "twin" {
		t.Fatalf("the work went to %s", got)
	}
	wantEvents(t, dead, "power on", "reset on", "reset off", "power off", "power on", "power off")
	_, err = c.Hold(t.Context(), Request{Boards: map[string]Want{"": {Name: "dead"}}})
	wantFault(t, err, rig.NoBoard, "dead left the pool")
}

func TestASilentBoardIsAskedAfterItsTwins(t *testing.T) {
	c := controllerOf(play(t, "silent"), play(t, "twin"))
	h := holdOne(t, c, Want{})
	_, err := h.Do(t.Context(), Action{Expect: &Expect{Output: "x", Within: rig.Duration(time.Millisecond)}})
	wantFault(t, err, rig.Timeout, "silent: ")
	must(t, h.Release())
	for _, want := range []string{"twin", "silent"} {
		if got := holdOne(t, c, Want{}).Boards()[""].Name; got != want {
			t.Fatalf("the work went to %s, not %s", got, want)
		}
	}
}

// An image that prints nothing must not send the rest of the run back to a board whose console is dead.
func TestSilentTwinsTakeTurns(t *testing.T) {
	c := controllerOf(play(t, "dead"), play(t, "twin"))
	for _, want := range []string{"dead", "twin", "dead", "twin"} {
		h := holdOne(t, c, Want{})
		_, err := h.Do(t.Context(), Action{Expect: &Expect{Output: "x", Within: rig.Duration(time.Millisecond)}})
		wantFault(t, err, rig.Timeout, want+": ")
		must(t, h.Release())
	}
}

func TestFailingFlashesEarnAResetThenACycle(t *testing.T) {
	p := play(t, "dk").withPower().withFlasher(func(flash.Request) (flash.Outcome, error) { return flash.Outcome{}, errors.New("no target") })
	p.Safe = "leave"
	p.withLine(bench.ResetLine)
	c := controllerOf(p)
	for range maxFlashFaults {
		h := holdOne(t, c, Want{})
		_, err := h.Boot(t.Context(), "", newImage(), nil)
		wantFault(t, err, rig.Flash, "no target")
		must(t, h.Release())
	}
	wantEvents(t, p, "flash", "reset on", "reset off", "flash", "power off", "power on", "flash")
	_, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"": {}}})
	wantFault(t, err, rig.NoBoard, "no target")
}

func TestImagesThatDoNotFitKeepABoardInThePool(t *testing.T) {
	p := play(t, "dk").withFlasher(func(flash.Request) (flash.Outcome, error) { return flash.Outcome{}, flash.Unfit("too large") })
	c := controllerOf(p)
	for range maxFlashFaults + 1 {
		h := holdOne(t, c, Want{})
		_, err := h.Boot(t.Context(), "", newImage(), nil)
		wantFault(t, err, rig.Flash, "too large")
		must(t, h.Release())
	}
}

func TestAClientSharesTheHoldAndItsJournal(t *testing.T) {
	p := play(t, "dk").withPower()
	var seen []string
	h, err := controllerOf(p).Hold(t.Context(), Request{
		Boards: map[string]Want{"dut": {}}, Observe: func(o rig.Observation) { seen = append(seen, o.Summary) },
	})
	must(t, err)
	env, err := h.Serve()
	must(t, err)
	client := Client(strings.TrimPrefix(env[0], SocketVar+"="))

	ctx, stop := context.WithCancel(t.Context())
	output := ""
	must(t, client.Watch(ctx, "dk", func(c Chunk) error {
		if c.Time.IsZero() {
			must(t, client.Type(t.Context(), "dut", []byte("\x03")))
			do(t, client, power("cycle"))
		}
		if output += string(c.Data); strings.Contains(output, "done old") {
			stop()
		}
		return nil
	}))
	if _, err := client.Do(t.Context(), Action{Reset: &Reset{Board: "other"}}); err == nil || errors.As(err, new(*rig.Fault)) {
		t.Errorf("a mistake gave %#v", err)
	}
	must(t, h.Release())
	if want := []string{`type "\x03"`, "power cycle: the switch read back off, then on", "power off, its safe state"}; !slices.Equal(seen, want) {
		t.Errorf("observed %q, want %q", seen, want)
	}
	_, err = client.Do(t.Context(), power("on"))
	wantFault(t, err, rig.NoBoard, "has ended")
}

func TestAGapInMidOutputIsReported(t *testing.T) {
	p := play(t, "dk")
	c, err := holdOne(t, controllerOf(p), Want{}).Console(t.Context(), "")
	must(t, err)
	for _, gapped := range []bool{false, true} {
		p.with(p.boot)
		_, err = readUntil(t, c, "done old\n")
		if must(t, err); (c.Missed() != nil) != gapped {
			t.Fatalf("got %v", c.Missed())
		}
		p.with(p.unplug)
	}
	wantFault(t, c.Missed(), rig.Console, "dk: the console was away")
}

func TestAWaitAcrossAGapProvesNothing(t *testing.T) {
	p := play(t, "dk")
	h := holdOne(t, controllerOf(p), Want{})
	p.with(func() { p.unplug(); p.plug() })
	must(t, h.boards[0].stream.Load().Connected(t.Context(), 1))
	for _, wait := range []Expect{{Never: "FATAL"}, {Output: "ready"}} {
		wait.Within = rig.Duration(time.Millisecond)
		_, err := h.Do(t.Context(), Action{Expect: &wait})
		wantFault(t, err, rig.Console, "so the wait proves nothing")
	}
	p.with(func() { p.print("ready\n") })
	do(t, h, Action{Expect: &Expect{Output: "ready"}})
	do(t, h, Action{Expect: &Expect{Never: "FATAL", Within: rig.Duration(time.Millisecond)}})
}
