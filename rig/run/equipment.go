package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/captures"
	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// devicesOf lists the NICs and radios that a suite names, apart from its board's own.
func devicesOf(s *plan.Suite) []string {
	names := slices.Clone(s.Capture)
	if s.Script != nil {
		names = append(names, s.Script.Devices...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == control.OwnNIC || name == control.CurrentCapture })
}

// Wants maps each role of a suite to the board that it needs. A lone board's role is "".
func Wants(s *plan.Suite) map[string]control.Want {
	wants := map[string]control.Want{}
	if s.Native {
		return wants
	}
	for role, w := range s.Boards {
		wants[role] = control.Want{Name: w.Board, Platform: cmp.Or(w.Platform, s.Platform), Tags: slices.Concat(s.Tags, w.Tags)}
	}
	if len(wants) == 0 && (s.Firmware != "" || s.Board != "" || s.Platform != "" || len(s.Tags) > 0) {
		wants[""] = control.Want{Name: s.Board, Platform: s.Platform, Tags: s.Tags}
	}
	return wants
}

// taskFor makes a task that competes for the boards that the suite could use.
func (r *runner) taskFor(s *suite, do func(context.Context) []task) task {
	t := task{suite: s.index, do: do}
	var names []string
	wants := Wants(s.Suite)
	for _, want := range wants {
		for _, board := range r.Control.Match(want) {
			if b, _ := r.Control.Bench().Board(board.Name); b != nil && !b.OnDemand {
				names = append(names, board.Name)
			}
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > 0 {
		t.pool, t.size = strings.Join(names, " "), max(len(names)/len(wants), 1)
	}
	return t
}

// kindOf is the kind of a firmware suite's rows until it has a board.
func (r *runner) kindOf(s *suite) rig.Kind {
	for _, want := range Wants(s.Suite) {
		if boards := r.Control.Match(want); len(boards) > 0 {
			return boards[0].Kind
		}
		return rig.Hardware
	}
	return rig.Simulated
}

// equipment is what a job holds of the bench, and what records it.
type equipment struct {
	*control.Hold
	runner     *runner
	job        *job
	recordings map[string]*captures.Recording
	stopMeters func() error // nil unless the current is recorded
}

// equip waits for the job's boards, NICs and radios, and starts its captures.
// It returns nil for a job that needs none.
func (r *runner) equip(ctx context.Context, j *job, wants map[string]control.Want) (*equipment, *rig.Fault) {
	if j.side || j.lent || len(wants)+len(j.suite.Capture) == 0 && j.scenario == nil {
		return nil, nil
	}
	request := control.Request{
		Boards:   wants,
		Devices:  devicesOf(j.suite.Suite),
		Observe:  func(o rig.Observation) { r.observe(j, o) },
		Waiting:  func(why string) { r.Progress.Stage(j.ID, "waiting: "+why) },
		Progress: func(p flash.Progress) { r.Progress.Stage(j.ID, flashStage(p)) },
	}
	if s := j.scenario; s != nil {
		request.Listen, request.Restarting = j.suite.Script.Listen, s.restarting
		request.Observe = func(o rig.Observation) { s.overhear(&o) }
	}
	if r.amend != nil {
		r.amend(&request)
	}
	r.preferCabled(&request)
	// The merge sorts sources, but hardly within one, so each job has its own.
	j.trace = &trace{Recorder: r.trace.Recorder}
	hold, err := r.Control.Hold(ctx, request)
	if err != nil {
		j.trace.close()
		return nil, cmp.Or(r.halted(ctx), faultOf(err, rig.NoBoard))
	}
	e := &equipment{Hold: hold, runner: r, job: j, recordings: map[string]*captures.Recording{}}
	j.label(e.Boards())
	for _, name := range j.suite.Capture {
		// A capture that cannot start is a row of its own; the suite still runs.
		j.fail(faultOf(e.capture(ctx, name), rig.Capture))
	}
	for _, name := range request.Listen {
		_ = e.capture(ctx, name) // the step that needs it gives the reason
	}
	return e, nil
}

func flashStage(p flash.Progress) string {
	if p.Total == 0 {
		return "flashing: " + p.Stage
	}
	return fmt.Sprintf("flashing: %s %d%%", p.Stage, 100*p.Done/p.Total)
}

// preferCabled asks for the board that a captured NIC is cabled to. On its twin,
// the capture would be of the wrong wire.
func (r *runner) preferCabled(request *control.Request) {
	want, lone := request.Boards[""]
	for _, name := range request.Devices {
		if want.NIC = name; lone && len(r.Control.Match(want)) > 0 {
			request.Boards[""] = want
			return
		}
	}
}

// label names the boards in the job's rows.
func (j *job) label(boards map[string]rig.Board) {
	var names []string
	for i, role := range slices.Sorted(maps.Keys(boards)) {
		b := boards[role]
		// One simulated board among them makes the whole a simulation.
		if names = append(names, b.Name); i == 0 || b.Kind == rig.Simulated {
			j.Kind, j.Platform = b.Kind, b.Platform
		}
		j.Target = strings.Join(names, "+")
	}
}

// identify records the boards in the run. It comes last, because a unit that
// was switched off at the start has shown its serial number only by then.
func (r *runner) identify(boards map[string]rig.Board) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, role := range slices.Sorted(maps.Keys(boards)) {
		if !slices.Contains(r.run.Boards, boards[role]) {
			r.run.Boards = append(r.run.Boards, boards[role])
		}
	}
}

func (e *equipment) capture(ctx context.Context, name string) (err error) {
	if name == control.CurrentCapture {
		if e.stopMeters == nil {
			e.stopMeters, err = e.RecordCurrent(ctx)
		}
		return err
	} else if name = e.Device(name); name == "" {
		return e.noNIC()
	} else if e.recordings[name] != nil {
		return nil
	}
	tap, err := e.Tap(ctx, name)
	if err != nil {
		return err
	}
	recording, err := e.runner.trace.Record(name, tap)
	if err == nil {
		e.recordings[name] = recording
	}
	return err
}

func (e *equipment) noNIC() error {
	return rig.Faultf(rig.MissingPrerequisite, "%s has no NIC of its own; give it a nic in the bench file, or name one", e.job.Target)
}

// release ends the captures and leaves the boards safe. A nil equipment holds nothing.
func (e *equipment) release() {
	if e == nil {
		return
	}
	j := e.job
	if e.stopMeters != nil {
		j.fail(faultOf(e.stopMeters(), rig.Capture))
	}
	for _, name := range slices.Sorted(maps.Keys(e.recordings)) {
		counts, err := e.recordings[name].Stop()
		if j.fail(faultOf(err, rig.Capture)); counts.Lost > 0 {
			j.fail(rig.Faultf(rig.Capture, "%s: the capture lost %d of %d packets", name, counts.Lost, counts.Lost+counts.Packets))
		}
		j.Notes = append(j.Notes, fmt.Sprintf("%s: %d packets captured", name, counts.Packets))
	}
	e.runner.identify(e.Boards())
	j.fail(faultOf(e.Release(), rig.Teardown))
	j.trace.close()
}

// observe puts what the controller did in the journal, and on the trace's clock.
func (r *runner) observe(j *job, o rig.Observation) {
	if o.Action == "flash" {
		j.flashed.Store(o.Device, true)
	}
	r.recordObserved(j, &rig.Event{JobID: j.ID, Observation: &o})
}

func (r *runner) recordObserved(j *job, event *rig.Event) {
	o := event.Observation
	event.Type = rig.Observed
	r.hideIn(o)
	r.record(event)
	line := strings.TrimPrefix(o.Device+": "+o.Summary, ": ")
	if o.Fault != nil {
		line += ": " + string(o.Fault.Reason)
	}
	at := o.Started
	if slices.Contains([]string{"expect", "packets", "run", "inject"}, o.Action) {
		at = at.Add(time.Duration(o.Seconds * float64(time.Second))) // its news is how it ended
	}
	cmp.Or(j.trace, &r.trace).event(at, line)
}

// trace is the run's recorder, with the source that holds its events.
type trace struct {
	*captures.Recorder
	once   sync.Once
	events *captures.Text
}

// eventSource is the interface of a trace that holds the rig's own events.
const eventSource = "rig"

// event ignores a failure to write, which Merge meets too.
func (t *trace) event(at time.Time, line string) {
	t.once.Do(func() { t.events, _ = t.Text(eventSource) })
	if t.events != nil {
		_ = t.events.Line(at, line)
	}
}

func (t *trace) close() {
	if t.once.Do(func() {}); t.events != nil {
		_ = t.events.Close() // as in event
	}
}
