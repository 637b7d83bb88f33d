package judge

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"hilrig/rig"
)

func TestAReadingOnItsLimitPassesInAnyUnit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		milli := rapid.IntRange(1, 1_000_000).Draw(t, "mA")
		amperes, _ := strconv.ParseFloat(strconv.Itoa(milli)+"e-3", 64)
		for _, off := range []float64{-1, 0, 1} {
			limit := float64(milli) + off
			broken := hold(&rig.Measurement{Name: "i", Value: amperes, Unit: "A"}, rig.Bound{Name: "i", Unit: "mA", Min: &limit, Max: &limit})
			if (broken == nil) != (off == 0) {
				t.Fatalf("%v A against %v mA gave %v", amperes, limit, broken)
			}
		}
	})
}

func TestLimitsInAnotherQuantityAreNotTheFirmwaresFault(t *testing.T) {
	broken := hold(&rig.Measurement{Name: "i", Value: 1, Unit: "A"}, rig.Bound{Name: "i", Unit: "mV", Max: new(math.MaxFloat64)})
	if broken == nil || broken.Reason != rig.Prepare {
		t.Fatalf("got %v", broken)
	}
}

func TestABannerAfterAnAnswerIsAResetUnlessAFaultOvertookIt(t *testing.T) {
	for _, struck := range []bool{false, true} {
		j := fed(t, rig.Criteria{Format: rig.FormatSteps}, "")
		if err := j.Follow(&rig.Job{Consoles: []rig.ConsoleLog{{Board: "b"}}}, nil); err != nil {
			t.Fatal(err)
		}
		answer := &rig.Observation{Action: "send", Device: "b", Values: map[string]string{"n": "1"}}
		j.Observe(&rig.Event{Step: &rig.Step{Mark: rig.Restarted, Board: "b"}})
		j.Observe(&rig.Event{Step: &rig.Step{Mark: rig.Performed, Struck: struck}, Observation: answer})
		fmt.Fprintln(j.Console(0), "*** Booting Zephyr OS ***")
		if _, ok := j.Observe(&rig.Event{Step: &rig.Step{Mark: rig.Quiet}}); ok != struck {
			t.Errorf("with struck %v, the case can pass: %v", struck, ok)
		}
	}
}

func TestABootThatFailsIsNeverTheFaultOfACaseThatIsAside(t *testing.T) {
	events := []rig.Step{
		{Mark: rig.Began, Case: "flash", Aside: true}, {Mark: rig.Performed, Checks: true}, {Mark: rig.Ended},
		{Mark: rig.Began, Case: "boot"}, {Mark: rig.Performed, Checks: true}, {Mark: rig.Ended},
	}
	for text, want := range map[string]rig.Reason{ztestFailed: rig.Assertion, "E: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\nE: Halting system": rig.Crash} {
		for moment := range events {
			job := &rig.Job{Criteria: rig.Criteria{Format: rig.FormatSteps, Cases: []string{"flash", "boot"}}, Consoles: []rig.ConsoleLog{{Board: "b"}}}
			job.Ending.How = rig.Stopped
			j := fed(t, job.Criteria, "")
			if err := j.Follow(job, nil); err != nil {
				t.Fatal(err)
			}
			for i := range events {
				if i == moment {
					fmt.Fprintln(j.Console(0), text)
				}
				j.Observe(&rig.Event{Step: &events[i]})
			}
			if rows := j.Results(job); len(rows) != 2 || rows[0].Status != rig.Pass || rows[1].Reason != want {
				t.Errorf("%s before event %d gave %+v", want, moment, rows)
			}
		}
	}
}

// Whatever becomes of the case that is aside and of the one after it, the console's trouble gets a row.
func TestTroubleDuringACaseThatIsAsideIsNeverLost(t *testing.T) {
	type event = rig.Event
	mark := func(step rig.Step) event { return event{Step: &step} }
	faulted := func(reason rig.Reason) event {
		return event{Step: &rig.Step{Mark: rig.Performed}, Observation: &rig.Observation{Fault: rig.Faultf(reason, "x")}}
	}
	checked, ended, boot := mark(rig.Step{Mark: rig.Performed, Checks: true}), mark(rig.Step{Mark: rig.Ended}), mark(rig.Step{Mark: rig.Began, Case: "boot"})
	for name, rest := range map[string][]event{
		"the journal stops":      nil,
		"no case follows":        {checked, ended},
		"it fails":               {faulted(rig.Flash), ended},
		"finally follows":        {checked, ended, mark(rig.Step{Mark: rig.Began, Part: "finally"}), checked, ended},
		"the next is left out":   {checked, ended, boot, faulted(rig.Declared), ended},
		"the next cycles power":  {checked, ended, boot, mark(rig.Step{Mark: rig.Restarted, Board: "b"}), checked, ended},
		"the next would be fine": {checked, ended, boot, checked, ended},
	} {
		for _, want := range []rig.Reason{rig.Assertion, rig.Console} {
			job := &rig.Job{Criteria: rig.Criteria{Format: rig.FormatSteps, Cases: []string{"flash", "boot"}}, Consoles: []rig.ConsoleLog{{Board: "b"}}}
			job.Ending.How = rig.Stopped
			j := fed(t, job.Criteria, "")
			if err := j.Follow(job, nil); err != nil {
				t.Fatal(err)
			}
			j.Observe(new(mark(rig.Step{Mark: rig.Began, Case: "flash", Aside: true})))
			if want == rig.Console {
				j.Observe(new(mark(rig.Step{Mark: rig.Missed, Board: "b", Fault: rig.Faultf(want, "a gap")})))
			} else {
				fmt.Fprintln(j.Console(0), ztestFailed)
			}
			for i := range rest {
				j.Observe(&rest[i])
			}
			rows := j.Results(job)
			if at := slices.IndexFunc(rows, func(r rig.Result) bool { return r.Reason == want }); at < 0 || rows[at].Case == "flash" {
				t.Errorf("if %s, %s gives %s", name, want, outline(rows))
			}
		}
	}
}

func TestWhatCountsAsANumber(t *testing.T) {
	for text, want := range map[string]float64{"12": 12, " -1.5e3 ": -1500, "0xFF": 255, "010": 10} {
		if n, ok := numeric(text); !ok || n != want {
			t.Errorf("%q gave %v, %v", text, n, ok)
		}
	}
	for _, text := range []string{"", "nan", "-inf", "1e999", "1.7e308", "3mA", "0x"} {
		if n, ok := numeric(text); ok {
			t.Errorf("%q gave %v", text, n)
		}
	}
}
