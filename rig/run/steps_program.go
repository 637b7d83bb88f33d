package run

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// adoptPrograms makes boards of native firmware, and of the programs that steps
// leave running, and offers the hold to programs.
func (s *scenario) adoptPrograms(ctx context.Context, f *firmware.Firmware) (err error) {
	adopt := func(role, name string, options console.Options) {
		if err == nil {
			s.programs[role], err = s.Adopt(ctx, role, name, options)
			s.witness(role, name)
		}
	}
	if f != nil && f.Native != "" {
		for _, role := range s.j.suite.Roles() {
			adopt(role, strings.TrimSuffix(f.Platform+"-"+role, "-"), console.Options{})
		}
	}
	if err == nil { // here, so that RIG_BOARDS lists no background program
		var env []string
		env, err = s.Serve()
		s.j.env = append(s.j.env, env...)
	}
	for _, name := range s.j.suite.Script.Programs {
		adopt(name, name, console.Options{Newline: "lf", Echo: new(false)})
	}
	return err
}

// startNative runs firmware in a folder of its own, where its flash file outlives a restart.
func (s *scenario) startNative(ctx context.Context, w *witness, f *firmware.Firmware) error {
	dir := s.work
	if w.role != "" {
		dir = filepath.Join(dir, evidence.FileName(w.role))
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := s.r.noteProgram(s.j, f.Native); err != nil {
		return err
	}
	s.j.Command = []string{f.Native}
	s.programs[w.role].Use(host.Command{Args: s.j.Command, Dir: dir, Env: slices.Concat(s.environment(), s.j.env, pairs(s.j.suite.Env, s.j.vars))})
	_, err := s.Do(ctx, control.Action{Power: &control.Power{Board: w.role, State: "on"}})
	return err
}

// child makes the job of a program that a step runs. It shares the scenario's ports, work folder and boards.
func (s *scenario) child(run *plan.Program, values plan.Vars) *job {
	parent := s.j
	s.mu.Lock()
	s.launches++
	stem := fmt.Sprintf("%srun%d.", parent.stem, s.launches)
	s.mu.Unlock()
	own := &plan.Suite{Base: parent.suite.Base, MaxLogMiB: parent.suite.MaxLogMiB, Report: plan.Literal(values.Fill(run.Report))}
	if len(parent.suite.Overlay) > 0 {
		own.Dir = plan.Literal(s.work)
	}
	j := &job{suite: &suite{Suite: own}, test: &plan.Case{}, side: true, scenario: s, stem: stem, vars: values, timeout: cmp.Or(run.Within, parent.timeout)}
	j.env = slices.Concat(parent.env, pairs(parent.suite.Env, values), pairs(run.Env, values))
	j.Job = rig.Job{ID: parent.ID, Suite: parent.Suite, Target: parent.Target, Kind: rig.Host, Case: filepath.Base(values.Masked().Fill(run.Command[0]))}
	j.Criteria = rig.Criteria{Format: run.Format, Expect: run.Expect, Report: run.Report != "", Sanitize: s.Sanitize}
	for _, e := range run.Expect {
		if strings.Contains(e.Output, "(?") {
			j.Criteria.Record = append(j.Criteria.Record, e.Output)
		}
	}
	return j
}

func (s *scenario) runStep(ctx context.Context, t *turn, values plan.Vars) (rig.Observation, error) {
	j := s.child(t.Run, values)
	o := rig.Observation{Action: "run", Device: string(rig.Host), Started: time.Now(), Summary: "run " + strings.Join(words(t.Run.Command, values.Masked()), " ")}
	s.Cause()
	j.fail(s.r.runProgram(ctx, j, t.Run.Command, nil))
	s.r.conclude(j) // its rows go unused, as the suite's judge reads the evidence
	o.Seconds, t.program = time.Since(o.Started).Seconds(), &j.Job
	return o, context.Cause(ctx)
}

func (s *scenario) background(ctx context.Context, run *plan.Program, values plan.Vars) (rig.Observation, error) {
	p := &program{runner: s.r, job: s.child(run, values)}
	if fault := p.resolve(run.Command); fault != nil {
		return rig.Observation{}, fault
	}
	s.programs[run.Background].Use(p.command)
	if o, err := s.power(ctx, run.Background, "off", "kill"); err != nil {
		return o, err
	}
	o, err := s.power(ctx, run.Background, "on", "run "+strings.Join(p.job.Command, " "))
	o.Values = p.Hashes
	return o, err
}

// power starts or kills a background program.
func (s *scenario) power(ctx context.Context, name, state, summary string) (rig.Observation, error) {
	o, err := s.Perform(ctx, control.Action{Power: &control.Power{Board: name, State: state}})
	o.Summary = summary
	return o, err
}
