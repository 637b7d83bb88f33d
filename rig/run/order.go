package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"hilrig/captures"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// Images is the firmware of an order, by the name that its flash steps use. The suite's own is at "".
type Images map[string]*firmware.Firmware

// Order is one job on boards, for another machine to carry out. It can name no
// command, variable or path there: its firmware travels beside it.
type Order struct {
	// Job has the names and the criteria, not yet filled in, and nothing observed.
	Job rig.Job `json:"job"`
	// Place is where its rows go in the run: by suite, case and attempt.
	Place   [3]int                  `json:"place"`
	Wants   map[string]control.Want `json:"wants"`
	Capture []string                `json:"capture,omitempty"`
	// Script has only actions. Values are those of the ${name}s in it and in the criteria, secrets too.
	Script *plan.Script      `json:"script,omitempty"`
	Values map[string]string `json:"values,omitempty"`
	Seed   uint64            `json:"seed,omitempty"`

	Timeout   rig.Duration  `json:"timeout"`
	Watch     *rig.Duration `json:"watch,omitempty"`
	MaxLogMiB int64         `json:"max_log_mib"`
	// Coverage keeps the console open for a dump after the verdict.
	Coverage bool `json:"coverage,omitempty"`
}

// Devices names the NICs and radios that the order needs besides its boards.
func (o *Order) Devices() []string {
	return devicesOf(&plan.Suite{Capture: o.Capture, Script: o.Script})
}

// Check refuses an order that is past a machine's limits.
func (o *Order) Check() error {
	switch {
	case len(o.Wants) == 0 && o.Script == nil:
		return errors.New("the job wants no board")
	case o.Timeout <= 0 || o.Timeout > plan.RunTimeout:
		return fmt.Errorf("a timeout in a lab is at most %s", plan.RunTimeout)
	case o.Watch != nil && *o.Watch > plan.RunTimeout:
		return fmt.Errorf("a watch in a lab is at most %s", plan.RunTimeout)
	case o.MaxLogMiB <= 0 || o.MaxLogMiB > plan.MaxLogMiB:
		return fmt.Errorf("max_log_mib in a lab is at most %d", plan.MaxLogMiB)
	case o.Script != nil:
		return o.checkScript()
	}
	return nil
}

// Carry carries out an order into a folder, as the journal, logs and trace of a
// run of one job. Of the options it uses Control and Progress. An error means
// that the order is wrong, or that evidence could not be stored.
func Carry(ctx context.Context, o *Order, images Images, folder *evidence.Folder, options Options) error {
	return carry(ctx, o, folder, options, func(ctx context.Context, r *runner, j *job) *rig.Fault {
		switch r.load = images.load; {
		case o.Script != nil:
			return r.runSteps(ctx, j, images[""], o.Wants)
		case images[""] == nil:
			return rig.Faultf(rig.Prepare, "the job has neither firmware nor steps")
		}
		return r.runOnBoards(ctx, j, images[""], o.Wants)
	})
}

// Attend is Carry for boards that a program on another machine drives. It holds
// and records them while use runs, and looks for crashes. amend may add to the
// request for the hold. An error is also why they could not be held.
func Attend(ctx context.Context, o *Order, folder *evidence.Folder, options Options, amend func(*control.Request), use func(*control.Hold)) error {
	var unheld error
	err := carry(ctx, o, folder, options, func(ctx context.Context, r *runner, j *job) *rig.Fault {
		r.amend = amend
		e, fault := r.equip(ctx, j, o.Wants)
		if fault != nil {
			unheld = fault
		} else if e != nil {
			defer e.release()
			defer e.lookOn(context.WithoutCancel(ctx))()
			use(e.Hold)
		}
		return fault
	})
	return cmp.Or(err, unheld)
}

func carry(ctx context.Context, o *Order, folder *evidence.Folder, options Options, do func(context.Context, *runner, *job) *rig.Fault) error {
	if err := o.Check(); err != nil {
		return err
	}
	r := resumed(folder, options)
	r.Seed, r.secrets = o.Seed, plan.Vars(o.Values).Hider()
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	s := &suite{Suite: &plan.Suite{Name: o.Job.Suite, Capture: o.Capture, Script: o.Script, Watch: o.Watch, MaxLogMiB: o.MaxLogMiB}}
	j := &job{suite: s, test: &plan.Case{}, timeout: o.Timeout, vars: o.Values}
	j.Job = rig.Job{ID: o.Job.ID, Suite: o.Job.Suite, Case: o.Job.Case, Attempt: o.Job.Attempt, Criteria: o.Job.Criteria}
	if o.Coverage {
		j.coverage = &coverage{runner: r, job: j}
	}
	r.record(&rig.Event{Type: rig.JobStarted, JobID: j.ID})
	j.fail(do(ctx, r, j))
	j.fail(faultOf(r.trace.Merge(folder.Path(evidence.TraceFile)), rig.Capture))
	r.finish(j)
	r.record(&rig.Event{Type: rig.RunFinished, Run: &r.run})
	return r.err
}

// resumed returns a runner for jobs that were planned elsewhere.
func resumed(folder *evidence.Folder, options Options) *runner {
	r := &runner{Options: options, folder: folder, abort: func(error) {}}
	r.Progress = cmp.Or[Progress](r.Progress, silent{})
	r.run.Started = time.Now()
	r.trace.Recorder = captures.NewRecorder(folder.Path(evidence.SpoolDir))
	return r
}
