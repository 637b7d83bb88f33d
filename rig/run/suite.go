package run

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"hilrig/rig"
	"hilrig/rig/plan"
)

// suite is a planned suite on its way through a run.
type suite struct {
	*plan.Suite
	index int
	id    string
	vars  plan.Vars
	logs  []string // of its build, if that failed

	started sync.Once
	ends    time.Time // for cases that share the suite's deadline

	controlled  sync.Once
	controlNote string
}

// prepare does what a suite needs once, and returns a task for each of its jobs.
func (r *runner) prepare(ctx context.Context, s *suite) (tasks []task) {
	fault := r.prepareScenario(ctx, s, cmp.Or(s.Fault, r.halted(ctx)))
	for _, step := range []func(context.Context, *suite) *rig.Fault{r.require, r.build} {
		if fault == nil {
			fault = step(ctx, s)
		}
	}
	cases := s.Cases
	if fault == nil && len(s.Import) > 0 {
		r.importFiles(s)
		return nil
	} else if fault == nil {
		cases, fault = r.discover(ctx, s)
	}
	if fault != nil {
		r.refuseSuite(s, fault)
		return nil
	}
	attempts := r.Repeat
	if s.Selftest {
		attempts = 1
	}
	for attempt := 1; attempt <= attempts; attempt++ {
		for i, c := range s.each(cases) {
			tasks = append(tasks, r.taskFor(s, func(ctx context.Context) []task {
				r.attempt(ctx, r.newJob(s, c, i, attempt))
				return nil
			}))
		}
	}
	return tasks
}

// each lists the suite's jobs by their case, which is nil for a suite that is one job.
func (s *suite) each(cases []plan.Case) (each []*plan.Case) {
	if !s.PerCase() {
		return []*plan.Case{nil}
	}
	for i := range cases {
		each = append(each, &cases[i])
	}
	return each
}

// refuseSuite gives each known case a row for a fault that keeps them all from running.
func (r *runner) refuseSuite(s *suite, fault *rig.Fault) {
	each := s.each(s.Cases)
	if len(each) == 0 {
		each = []*plan.Case{nil}
	}
	for i, c := range each {
		j := r.newJob(s, c, i, 1)
		j.Logs = s.logs
		r.refuse(j, fault)
	}
}

// attempt runs one job.
func (r *runner) attempt(ctx context.Context, j *job) {
	r.offerControl(ctx, j)
	if s := j.suite; s.PerCase() && !s.Sweeps() && s.Timeout > 0 {
		s.started.Do(func() { s.ends = time.Now().Add(time.Duration(s.Timeout) * time.Duration(r.Repeat)) })
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, s.ends, &deadline{"suite", s.Timeout})
		defer cancel()
	}
	if fault := r.halted(ctx); fault != nil {
		r.refuse(j, fault)
		return
	}
	r.record(&rig.Event{Type: rig.JobStarted, JobID: j.ID})
	r.Progress.Stage(j.ID, "starting")
	j.coverage = r.cover(j)
	if j.suite.Firmware != "" {
		j.fail(r.runFirmware(ctx, j))
	} else if j.suite.Script != nil {
		j.fail(r.runSteps(ctx, j, nil, Wants(j.suite.Suite)))
	} else {
		j.fail(r.runProgram(ctx, j, slices.Concat(j.suite.Run, j.test.Args), Wants(j.suite.Suite)))
	}
	if j.ticket == "" {
		j.coverage.save()
		r.finish(j)
	}
}
