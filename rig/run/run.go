// Package run carries out a plan. It only observes and records: every verdict
// is the judge's.
package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hilrig/captures"
	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
	"hilrig/rig/plan"
)

// Options are the choices that are not the plan's.
type Options struct {
	ID      string   // from NewID
	Version string   // of rig
	Command []string // that runs the whole profile again
	Jobs    int      // 0 means the plan's
	Repeat  int      // 0 means 1
	Seed    uint64   // 0 means a random one

	FailFast     bool
	KeepWorkdirs bool
	Sanitize     bool

	// Control reaches the bench.
	Control *control.Controller
	// Lab, if set, has the boards. With Detach, Execute does not wait for the jobs
	// that it queues there and returns no report; Conclude ends the run.
	Lab    Lab
	Detach bool
	// Progress is told how the run goes. It may be nil.
	Progress Progress
}

// Progress hears of jobs, from several goroutines at once.
type Progress interface {
	// Stage says what a job is doing now, such as building or flashing.
	Stage(job, text string)
	// Finished gives a job's rows once they are in the journal. A build has none.
	Finished(job string, rows []rig.Result)
}

type silent struct{}

func (silent) Stage(string, string)          {}
func (silent) Finished(string, []rig.Result) {}

// NewID returns an id that sorts by time.
func NewID() string {
	var tail [3]byte
	_, _ = rand.Read(tail[:]) // it never fails
	return time.Now().UTC().Format("20060102-150405-") + hex.EncodeToString(tail[:])
}

// runner is one run in progress.
type runner struct {
	Options
	plan    *plan.Plan
	folder  *evidence.Folder
	vars    plan.Vars
	secrets *strings.Replacer // hides the parameters that are; nil with none
	tools   tools
	trace   trace
	// amend, if set, changes each request for a hold.
	amend func(*control.Request)
	// load reads the firmware that a step names.
	load   func(name string, options zephyr.Options) (*firmware.Firmware, error)
	hashes sync.Map // of fileVersion to its SHA-256
	// abort ends the run when its evidence can no longer be stored.
	abort   context.CancelCauseFunc
	failing atomic.Bool // a row is bad, which matters to --fail-fast
	cut     atomic.Bool // something selected did not run to its end

	away sync.WaitGroup // jobs that are in the lab

	mu            sync.Mutex
	run           rig.Run
	builds        map[*plan.Build]*build
	twisterBuilds map[*zephyr.Origin]*twisterBuild
	finished      []*job
	err           error
}

// Execute runs a plan into a folder, which the caller seals afterwards. When
// ctx ends it stops what is running, cleans up and returns the rows so far. An
// error means that evidence could not be stored.
func Execute(ctx context.Context, p *plan.Plan, folder *evidence.Folder, options Options) (*rig.Report, error) {
	r := &runner{Options: options, plan: p, folder: folder, load: zephyr.Load, builds: map[*plan.Build]*build{}, twisterBuilds: map[*zephyr.Origin]*twisterBuild{}}
	if p.Spread {
		r.Jobs = cmp.Or(r.Jobs, max(p.Jobs, len(r.Control.Bench().Boards)))
	}
	r.Jobs, r.Repeat, r.Seed = cmp.Or(r.Jobs, p.Jobs), max(r.Repeat, 1), cmp.Or(r.Seed, uint64(mathrand.Uint32())+1)
	if r.Progress == nil {
		r.Progress = silent{}
	}
	r.trace.Recorder = captures.NewRecorder(folder.Path(evidence.SpoolDir))
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(p.Timeout), &deadline{"run", p.Timeout})
	defer cancel()

	inputs, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	for _, phase := range r.phases() {
		r.schedule(ctx, phase)
	}
	r.away.Wait()
	if r.end(ctx, inputs); r.Detach {
		return nil, r.err
	}
	return r.report(), r.err
}

// report gathers the rows in the plan's order.
func (r *runner) report() *rig.Report {
	slices.SortFunc(r.finished, func(a, b *job) int { return slices.Compare(a.order[:], b.order[:]) })
	var settled verdicts
	for _, j := range r.finished {
		settled.add(&j.Job, j.rows)
	}
	return settled.report(r.run)
}

// begin records the plan and where the run comes from.
func (r *runner) begin(ctx context.Context) (inputs map[string]string, err error) {
	r.run = rig.Run{
		ID: r.ID, Name: r.plan.Name, Selection: r.plan.Selection, Started: time.Now(), Command: r.Command, Seed: r.Seed,
		Host: machine(r.Version), Source: revision(ctx, r.plan.Dir), Settings: r.settings(), NotCovered: map[string][]string{},
	}
	r.vars, r.secrets = r.runVars(), r.plan.Params.Hider()
	for _, s := range r.plan.Suites {
		if len(s.NotCovered) > 0 {
			r.run.NotCovered[s.Name] = s.NotCovered
		}
	}
	if inputs, err = hashInputs(r.plan.Inputs); err != nil {
		return nil, fmt.Errorf("hash the inputs: %w", err)
	}
	r.run.Source.InputsBefore = digest(inputs)
	r.record(&rig.Event{Type: rig.RunStarted, Run: &r.run})
	return inputs, errors.Join(r.err, evidence.WriteJSON(r.folder, evidence.PlanFile, r.plan))
}

// phases groups the suites: the selftest goes first, and imports last, since a
// suite may write what they read.
func (r *runner) phases() (phases [3][]*suite) {
	names := map[string]int{}
	for _, s := range r.plan.Suites {
		names[s.Name]++
	}
	for i, planned := range r.plan.Suites {
		s := &suite{Suite: planned, index: i, id: planned.Name, vars: r.vars}
		if names[s.Name] > 1 {
			s.id += "@" + s.Platform
		}
		phase := 1
		if s.Selftest {
			phase = 0
		} else if len(s.Import) > 0 {
			phase = 2
		}
		phases[phase] = append(phases[phase], s)
	}
	return phases
}

// end cleans up, and gives a row to each fault of the run as a whole.
func (r *runner) end(ctx context.Context, before map[string]string) {
	var faults []*rig.Fault
	if err := r.trace.Merge(r.folder.Path(evidence.TraceFile)); err != nil {
		faults = append(faults, faultOf(err, rig.Capture))
	}
	var dirs []string
	for _, b := range r.builds {
		dirs = append(dirs, b.dir)
	}
	for _, b := range r.twisterBuilds {
		dirs = append(dirs, b.dir)
	}
	for _, dir := range dirs {
		if fault := r.removeWork(dir); fault != nil {
			faults = append(faults, fault)
		}
	}
	_ = os.Remove(r.folder.Path(evidence.WorkDir)) // it stays if something was kept
	if after, err := hashInputs(r.plan.Inputs); err != nil {
		faults = append(faults, rig.Faultf(rig.InputsChanged, "the inputs can no longer be read: %v", err))
	} else if r.run.Source.InputsAfter = digest(after); r.run.Source.InputsAfter != r.run.Source.InputsBefore {
		faults = append(faults, rig.Faultf(rig.InputsChanged, "inputs changed during the run: %s", changed(before, after)))
	}
	if errors.Is(context.Cause(ctx), context.Canceled) {
		r.cut.Store(true)
		faults = append(faults, rig.Faultf(rig.Interrupted, "the run was interrupted"))
	}
	if r.run.Tools = r.tools.versions(); r.Detach {
		r.leave(faults)
	} else {
		r.close(faults)
	}
}

// close writes the rows of the run's own faults, and the end of its journal.
func (r *runner) close(faults []*rig.Fault) {
	if !slices.ContainsFunc(r.finished, (*job).counts) {
		faults = append(faults, rig.Faultf(rig.NoCases, "no case ran: there were none, or all were skipped"))
	}
	for i, fault := range faults {
		j := &job{order: [3]int{math.MaxInt, i}}
		j.Job = rig.Job{ID: fmt.Sprintf("%s: %s %d", r.run.Name, fault.Reason, i+1), Suite: r.run.Name, Attempt: 1, Kind: rig.Host}
		r.refuse(j, fault)
	}
	r.run.Complete, r.run.Seconds = !r.cut.Load(), time.Since(r.run.Started).Seconds()
	r.record(&rig.Event{Type: rig.RunFinished, Run: &r.run})
}

// record adds to the journal. If that fails, the run stops.
func (r *runner) record(event *rig.Event) bool {
	event.Time = time.Now()
	err := r.folder.Append(event)
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.err = rig.Faultf(rig.Capture, "the run stopped, as its journal could not be written: %v", err)
		r.abort(r.err)
	}
	return err == nil
}

// halted says why nothing more is to start, or returns nil.
func (r *runner) halted(ctx context.Context) *rig.Fault {
	why := context.Cause(ctx)
	switch {
	case errors.Is(why, context.Canceled):
		why = errors.New("the run was interrupted")
	case why == nil && r.FailFast && r.failing.Load():
		why = errors.New("--fail-fast stopped the run")
	case why == nil:
		return nil
	}
	r.cut.Store(true)
	return rig.Faultf(rig.NotReached, "%v", why)
}

// deadline is the cause of a context that ran out of time.
type deadline struct {
	of    string
	after rig.Duration
}

func (d *deadline) Error() string {
	return fmt.Sprintf("the %s's deadline of %s passed", d.of, d.after)
}

// verdicts gathers rows into a report, for a live run and for Verify alike.
type verdicts struct {
	rows       []rig.Result
	allowFlaky map[string]bool
}

func (v *verdicts) add(j *rig.Job, rows []rig.Result) {
	v.rows = append(v.rows, rows...)
	if j.Criteria.AllowFlaky {
		if v.allowFlaky == nil {
			v.allowFlaky = map[string]bool{}
		}
		v.allowFlaky[j.Suite] = true
	}
}

func (v *verdicts) report(run rig.Run) *rig.Report {
	for i := range v.rows {
		v.rows[i].Run = run.ID
	}
	judge.Settle(v.rows, func(suite string) bool { return v.allowFlaky[suite] })
	return rig.NewReport([]rig.Run{run}, v.rows)
}
