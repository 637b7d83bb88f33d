package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc64"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// finallyLimit bounds a suite's finally, and finallyHurried bounds it once the run is ending.
const (
	finallyLimit   = plan.SuiteTimeout
	finallyHurried = rig.Duration(5 * time.Second)
)

// errCalledOff ends a step whose outcome no longer matters.
var errCalledOff = errors.New("the step was called off")

// scenario is a suite of steps in progress.
type scenario struct {
	*program
	*equipment
	r        *runner
	j        *job
	programs map[string]*control.Program // by role
	random   *rand.Rand

	// mu makes one order out of console bytes and events, which the journal keeps.
	mu        sync.Mutex
	witnesses []*witness
	following bool
	callOff   context.CancelCauseFunc // of the running case
	overtake  context.CancelCauseFunc // of the steps that an injected fault has struck
	values    plan.Vars
	launches  int
	flashes   int
	seeded    bool
	verified  string // how the latest flash was
	place     string // of the first crash
}

// runSteps runs a suite of steps, after its firmware if f is not nil. A fault
// that it returns kept the steps from starting.
func (r *runner) runSteps(ctx context.Context, j *job, f *firmware.Firmware, wants map[string]control.Want) *rig.Fault {
	if r.inLab(j, wants) || f == nil && r.devicesInLab(j) {
		return r.handOver(ctx, j, f, wants)
	}
	s := &scenario{program: &program{runner: r, job: j}, r: r, j: j, programs: map[string]*control.Program{}}
	s.random = rand.New(rand.NewPCG(r.Seed, crc64.Checksum([]byte(j.ID), crc64.MakeTable(crc64.ECMA))))
	native := f != nil && f.Native != ""
	unfurnish, fault := s.furnish(ctx, native)
	defer unfurnish()
	if fault = cmp.Or(fault, j.startJudge()); fault != nil {
		return fault
	}
	j.scenario = s
	if s.equipment, fault = r.equip(ctx, j, wants); fault != nil {
		return fault
	}
	defer s.release()
	defer s.stopWitnesses()
	if fault := s.open(ctx, f); fault != nil {
		return fault
	}
	began := time.Now()
	s.perform(ctx)
	j.Ending, j.Seconds = rig.Ending{How: rig.Stopped}, time.Since(began).Seconds()
	return nil
}

// open readies the judge, and starts the firmware on every board.
func (s *scenario) open(ctx context.Context, f *firmware.Firmware) *rig.Fault {
	j, boards := s.j, s.Boards()
	for _, role := range slices.Sorted(maps.Keys(boards)) {
		s.witness(role, boards[role].Name)
	}
	if err := s.adoptPrograms(ctx, f); err != nil {
		return faultOf(err, rig.Prepare)
	}
	for _, w := range s.witnesses {
		name := "console.log"
		if len(s.witnesses) > 1 && w.role != "" {
			name = evidence.FileName(w.role) + "." + name
		}
		w.log = s.r.folder.Log(j.file(name), j.logLimit())
		j.Consoles = append(j.Consoles, rig.ConsoleLog{Board: w.name, File: j.file(name), Flashed: !slices.Contains(j.suite.Script.Programs, w.role)})
	}
	s.mu.Lock()
	s.values = maps.Clone(j.vars)
	err := j.judge.Follow(&j.Job, os.DirFS(s.r.folder.Dir))
	s.following = err == nil && s.r.record(&rig.Event{Type: rig.StepsBegan, JobID: j.ID, Job: &j.Job})
	s.mu.Unlock()
	for i, w := range s.witnesses {
		if err == nil {
			err = s.start(ctx, w, f, j.Consoles[i].Flashed)
		}
	}
	return faultOf(err, rig.Prepare)
}

// start begins to read a console, and starts the suite's firmware there if that is its place.
func (s *scenario) start(ctx context.Context, w *witness, f *firmware.Firmware, flashed bool) error {
	if flashed && f != nil && f.Native == "" {
		return s.flash(ctx, w, f)
	}
	console, err := s.Console(ctx, w.role)
	if fault := faultOf(err, rig.Console); fault != nil && fault.Reason == rig.MissingPrerequisite {
		return nil // a board needs no console to be switched; a step that needs one says so
	} else if err != nil {
		return err
	}
	if s.attach(w, console); flashed && f != nil {
		return s.startNative(ctx, w, f)
	}
	return nil
}

// flash writes firmware to a board. What the board prints meanwhile is the old image's, and is left out.
func (s *scenario) flash(ctx context.Context, w *witness, f *firmware.Firmware) error {
	s.detach(w)
	name := "flash.log"
	if s.flashes++; s.flashes > 1 {
		name = fmt.Sprintf("flash.%d.log", s.flashes)
	}
	boot, fault := s.boot(ctx, w.role, f, name)
	if fault != nil {
		return s.unflashed(w, fault)
	}
	w.elf, s.verified = f.ELF, string(boot.Verified)
	s.mu.Lock()
	w.stale = false
	s.mu.Unlock()
	s.restarting(w.name)
	s.attach(w, boot.Console)
	return nil
}

// unflashed takes a board out of the suite until a flash succeeds, as it may still run its old image.
func (s *scenario) unflashed(w *witness, fault *rig.Fault) error {
	s.mu.Lock()
	w.stale = true
	s.mu.Unlock()
	s.mark(&rig.Step{Mark: rig.Broke, Board: w.name, Fault: fault})
	return fault
}

// perform runs setup, the cases and finally.
func (s *scenario) perform(outer context.Context) {
	script, limit := s.j.suite.Script, s.j.timeout
	ctx, cancel := context.WithTimeoutCause(outer, time.Duration(limit), &deadline{"suite", limit})
	defer cancel()
	ready := s.part(ctx, "setup", &plan.Step{Steps: script.Setup})
	sound := ready
	for i := range script.Cases {
		if c := &script.Cases[i]; ctx.Err() == nil && (sound || ready && c.Independent) || i == 0 && ready {
			passed := s.part(ctx, "", c)
			sound, ready = sound && passed, ready && (passed || !c.Essential)
		}
	}
	if sound {
		s.linger(ctx)
	}
	if limit = finallyLimit; outer.Err() != nil {
		s.r.cut.Store(true)
		limit = finallyHurried
	}
	ctx, cancel = context.WithTimeoutCause(context.WithoutCancel(outer), time.Duration(limit), &deadline{"finally", limit})
	defer cancel()
	defer context.AfterFunc(outer, func() { time.AfterFunc(time.Duration(finallyHurried), cancel) })()
	for i := range script.Finally {
		s.part(ctx, "finally", &plan.Step{Steps: script.Finally[i : i+1]})
	}
}

// part runs a case or, with a title, setup or one step of finally. It reports whether that passed.
func (s *scenario) part(ctx context.Context, title string, step *plan.Step) bool {
	if title != "" && len(step.Steps) == 0 {
		return true
	}
	s.r.Progress.Stage(s.j.ID, cmp.Or(title, step.Name))
	working, callOff := context.WithCancelCause(ctx)
	defer callOff(nil)
	var limits []rig.Bound
	var err error = step.Fault
	if step.Fault == nil {
		limits, err = s.bounds(step)
	}
	if !step.Aside { // or a crash just before it would call it off
		defer s.lend(&s.callOff, callOff)()
	}
	s.j.noteBeginning(time.Now(), title, step.Name)
	s.mark(&rig.Step{Mark: rig.Began, Case: step.Name, Part: title, Aside: step.Aside, Limits: limits})
	if inner := *step; err != nil {
		s.tell(&turn{Step: step}, &rig.Observation{Action: "step", Summary: "not begun", Started: time.Now(), Fault: faultOf(err, rig.Prepare)})
	} else {
		inner.Limits = nil // they are the case's
		s.step(working, &inner, place{})
	}
	s.settle(ctx)
	return s.mark(&rig.Step{Mark: rig.Ended})
}

// noteBeginning marks in the trace where a part of the steps, or else a case, begins.
func (j *job) noteBeginning(at time.Time, part, name string) {
	j.trace.event(at, j.ID+": "+cmp.Or(part, "case "+name)+" begins")
}

// lend puts a cancel function where events can reach it, until it is taken back.
func (s *scenario) lend(slot *context.CancelCauseFunc, cancel context.CancelCauseFunc) (takeBack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*slot = cancel
	return func() { s.lend(slot, nil) }
}

// linger watches the consoles after the last case, since firmware can crash after it has answered.
func (s *scenario) linger(ctx context.Context) {
	if watch := s.j.suite.Watch; watch != nil && len(s.witnesses) > 0 {
		ctx, callOff := context.WithCancelCause(ctx)
		defer callOff(nil)
		defer s.lend(&s.callOff, callOff)()
		if s.mark(&rig.Step{Mark: rig.Quiet}) {
			console.Pause(ctx, time.Duration(*watch))
		}
		s.settle(ctx)
	}
}

// mark journals an event that is no action, and reports whether the running case can still pass.
func (s *scenario) mark(step *rig.Step) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
	return s.journal(step, nil)
}

// journal records an event, and then shows it to the judge. The caller holds s.mu.
func (s *scenario) journal(step *rig.Step, o *rig.Observation) bool {
	event := &rig.Event{Type: rig.Marked, JobID: s.j.ID, Step: step, Observation: o}
	if step != nil {
		step.Stored = make([]int64, len(s.witnesses))
		for i, w := range s.witnesses {
			step.Stored[i] = w.stored
		}
	}
	if o != nil {
		s.r.recordObserved(s.j, event)
	} else {
		s.r.record(event)
	}
	if !s.following {
		return false
	}
	groups, ok := s.j.judge.Observe(event)
	if maps.Copy(s.values, groups); !ok && s.callOff != nil {
		s.callOff(errCalledOff)
	}
	return ok
}

// overhear takes what the controller did for another than a step, such as a step's program.
func (s *scenario) overhear(o *rig.Observation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journal(nil, o)
}
