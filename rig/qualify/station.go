package qualify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
	"hilrig/rig/report"
	"hilrig/rig/run"
)

// Station tests units in one fixture. It reads its files anew for each, so a
// bench file can be mended between two units.
type Station struct {
	Recipe
	Store    *Store
	Operator string
	Batch    string // or ""
	Version  string // of rig
	Progress run.Progress
	// Confirm puts a manual check to the operator.
	Confirm func(ctx context.Context, question string) (yes bool, err error)
}

// Unit is what is in the fixture.
type Unit struct {
	Serial  string
	Purpose Purpose
	// Relabel accepts hardware that earlier records know under another serial number.
	Relabel bool
}

// Preview is what a station is about to do.
type Preview struct {
	Method
	Board string
	// Isolate is true if the bench asks for a private network.
	Isolate bool
	// Switched is true if the fixture can take a unit's power away.
	Switched bool
	// Checks will be made, and Untested will not.
	Checks, Untested []string
}

// Preview finds every mistake that shows without a unit. It touches no device.
func (st *Station) Preview() (*Preview, error) {
	s, _, err := st.prepare("SERIAL")
	if err != nil {
		return nil, err
	}
	p := &Preview{Method: s.Method, Board: s.board.Name, Isolate: s.bench.Isolate, Switched: s.board.Power != nil}
	for _, c := range s.checks {
		if c.step.Fault == nil {
			p.Checks = append(p.Checks, c.name)
		} else {
			p.Untested = append(p.Untested, c.name)
		}
	}
	return p, nil
}

func (st *Station) prepare(serial string) (*setup, []*Record, error) {
	s, err := st.load(serial)
	if err != nil {
		return nil, nil, err
	}
	records, err := st.Store.Records()
	if err != nil {
		return nil, nil, err
	}
	for _, r := range batchOf(st.Batch, records).Tests {
		if part := s.differs(r.Method); part != "" && r.counts() {
			return nil, nil, fmt.Errorf("the %s is not what batch %s began with (see %s); go back to that, or start a new batch", part, st.Batch, r.PagePath())
		}
	}
	if st.Batch != "" && s.board.Power != nil {
		s.board.Safe = "off"
	}
	return s, records, nil
}

// PowerOff makes the fixture safe for the first unit of a batch. Each test leaves it so for the next.
func (st *Station) PowerOff(ctx context.Context) error {
	s, _, err := st.prepare("SERIAL")
	if err != nil || s.board.Power == nil || s.board.Emulator != nil {
		return err
	}
	h, err := control.New(s.bench).Hold(ctx, control.Request{
		Boards: map[string]control.Want{"": {Name: s.board.Name}}, ByHand: true,
		Waiting: func(why string) { st.Progress.Stage(s.board.Name, "waiting: "+why) },
	})
	if err != nil {
		return err
	}
	_, err = h.Do(ctx, control.Action{Power: &control.Power{State: "off"}})
	return errors.Join(err, h.Release())
}

// test is one unit's test in progress.
type test struct {
	*Station
	*setup
	unit      Unit
	record    *Record
	records   []*Record         // of all earlier tests
	summaries map[string]string // what the station's own checks saw
	refused   bool
}

// Test tests the unit that is in the fixture, and stores its record whatever
// the outcome. When ctx ends, it cleans up and returns a record with no verdict.
func (st *Station) Test(ctx context.Context, unit Unit) (*Record, error) {
	s, records, err := st.prepare(unit.Serial)
	if err != nil {
		return nil, err
	}
	r := &Record{
		Format: rig.Format, Serial: unit.Serial, Purpose: unit.Purpose, Operator: st.Operator, Batch: st.Batch,
		Run: run.NewID(), Board: s.board.Name, Kind: s.board.Describe().Kind, Method: s.Method,
	}
	if r.Dir, r.Test, err = st.Store.claim(unit.Serial); err != nil {
		return nil, rig.Faultf(rig.Capture, "the record cannot be stored: %v", err)
	}
	t := &test{Station: st, setup: s, unit: unit, record: r, records: records, summaries: map[string]string{}}
	if err := t.run(ctx); err != nil {
		return nil, rig.Faultf(rig.Capture, "%s is incomplete, so %s has no certificate: %v", r.Dir, r.Serial, err)
	}
	if st.Golden && r.Outcome == Passed {
		err = writeDraft(st.LimitsPath(), r, st.Margin)
	}
	return r, err
}

func (t *test) run(ctx context.Context) error {
	r := t.record
	folder, err := evidence.Create(filepath.Join(r.Dir, runDir))
	if err != nil {
		return err
	}
	defer folder.Close()
	for _, c := range t.checks {
		if c.call != nil {
			c.call.Call = t.callOf(c)
		}
	}
	controller := control.New(t.bench)
	defer controller.Close()
	results, err := run.Execute(ctx, t.plan, folder, run.Options{ID: r.Run, Version: t.Version, Control: controller, Progress: t.Progress})
	if err != nil {
		return err
	}
	t.conclude(results)
	if t.limitsText != nil {
		err = os.WriteFile(folder.Path(DefaultLimits), t.limitsText, 0o666)
	}
	page := certificate(r, history(t.records, r.Serial))
	r.Page = fileOf("", page).SHA256
	if err := errors.Join(err, report.Write(folder.Dir, results), evidence.WriteJSON(folder, evidence.CertificateFile, r)); err != nil {
		return err
	} else if err := folder.Seal(results); err != nil {
		return err
	}
	return issue(r, page)
}

// callOf returns what performs one of the station's own checks.
func (t *test) callOf(c *check) func(context.Context, plan.Scene) (rig.Observation, error) {
	return func(ctx context.Context, scene plan.Scene) (o rig.Observation, err error) {
		o = rig.Observation{Action: "qualify", Device: t.board.Name, Started: time.Now()}
		var saw string
		switch {
		case c.question != "":
			saw, err = t.ask(ctx, c.question)
		case c.name == identityCheck:
			saw, err = t.identify(c, scene)
		case scene.Verified == "":
			err = c.cannot("the flasher wrote the image, and cannot verify it")
		default:
			saw = "written, and verified by " + scene.Verified
		}
		t.summaries[c.name] = saw
		o.Summary, o.Seconds = strings.TrimSuffix(c.name+": "+saw, ": "), time.Since(o.Started).Seconds()
		return o, err
	}
}

func (t *test) ask(ctx context.Context, question string) (string, error) {
	yes, err := t.Confirm(ctx, question)
	if err != nil {
		return "", rig.Faultf(rig.Interrupted, "%s No answer came: %v", question, err)
	} else if !yes {
		return "", rig.Faultf(rig.Assertion, "%s %s answered no", question, t.Operator)
	}
	return question + " " + t.Operator + " answered yes", nil
}

func (t *test) identify(c *check, scene plan.Scene) (string, error) {
	h, err := t.hardware(scene)
	if err != nil {
		return "", c.cannot(err.Error())
	}
	t.record.Hardware = h
	why := conflict(t.records, t.unit.Serial, h)
	if t.refused = why != "" && !t.unit.Relabel; t.refused {
		return h.String(), &rig.Fault{Reason: rig.Mismatch, Detail: why}
	}
	t.record.Relabelled, _, _ = strings.Cut(why, ". ")
	return h.String(), nil
}

// conclude fills the record in from the run's results.
func (t *test) conclude(results *rig.Report) {
	r, ran := t.record, results.Runs[0]
	r.Started, r.Seconds, r.Host, r.Verdict = ran.Started, ran.Seconds, ran.Host, results.Verdict
	if r.Outcome, r.Checks = outcomeOf(results), t.checksOf(results, t.summaries); t.refused {
		r.Outcome = Refused
	}
	shipped := t.Recipe.Profile == DefaultProfile
	var open []string
	for i, c := range r.Checks {
		if shipped && c.Status == rig.Pass && c.Detail == "" {
			r.Checks[i].Detail = t.plan.Params.Fill(proved(c.Name))
		}
		for _, m := range c.Measurements {
			if m.Min == nil && m.Max == nil && c.limitable && !slices.Contains(open, m.Name) {
				open = append(open, m.Name)
			}
		}
	}
	if len(open) > 0 && !t.Golden {
		r.Caveats = append(r.Caveats, "measured, but held to no limit: "+strings.Join(open, ", "))
	}
	if _, given := r.Settings[ReadyParam]; !given && shipped {
		r.Caveats = append(r.Caveats, "no --ready text was given, so a boot counts from its banner, which a bootloader can print too")
	}
	for _, suite := range slices.Sorted(maps.Keys(ran.NotCovered)) {
		r.Caveats = append(r.Caveats, ran.NotCovered[suite]...)
	}
}

// proved words what a pass of one of the shipped checks shows, where no measurement does.
func proved(check string) string {
	return map[string]string{
		"boot":          `printed "${ready}", and stayed up for ${settle}`,
		"power-cycles":  "came up after ${cycles} of ${cycles} power cycles",
		"gpio-loopback": "loop_in followed loop_out off, on and off",
		"link":          "the NIC had a carrier",
		"multicast":     "sent back every datagram to ${group}",
		"radio":         "heard by ${radio} with its power on, and not with it off",
	}[check]
}
