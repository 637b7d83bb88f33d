package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"hilrig/devices"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
	"hilrig/rig/plan"
)

// job is one program run or one boot. Its rig.Job is what the journal keeps.
type job struct {
	rig.Job
	suite   *suite
	test    *plan.Case // empty for a suite that is one job
	side    bool       // a listing or the like, which takes no ports, overlays or boards
	order   [3]int     // suite, case and attempt
	stem    string     // that the names of its files start with
	vars    plan.Vars
	env     []string
	timeout rig.Duration
	inLab   bool   // its target is AGENT/BOARD
	lent    bool   // it runs here, on boards that an agent records
	ticket  string // set once it has been handed to a lab

	scenario *scenario // that it is, or that runs it as a step
	trace    *trace    // of its own events, once it has equipment
	flashed  sync.Map  // has the names of the boards that it has flashed
	coverage *coverage
	control  func() string // runs the suite's control, if it has one
	judge    *judge.Judge  // set once it has output to judge
	masked   rig.Criteria  // the judge's, with *** for each secret
	rows     []rig.Result
	listed   []string
}

func (r *runner) newJob(s *suite, c *plan.Case, index, attempt int) *job {
	j := &job{suite: s, test: cmp.Or(c, &plan.Case{}), order: [3]int{s.index, index, attempt}, vars: s.vars, timeout: s.Timeout}
	j.Job = rig.Job{ID: s.id, Suite: s.Name, Attempt: attempt, Target: string(rig.Host), Kind: rig.Host, Criteria: s.Criteria}
	j.Criteria.Sanitize, j.Notes = r.Sanitize, slices.Clone(s.Notes)
	if s.Firmware != "" || s.Scenario != nil || s.Script != nil && len(s.Roles()) > 0 {
		j.Target, j.Platform, j.Kind = cmp.Or(s.Board, s.Platform), s.Platform, r.kindOf(s)
	}
	if c != nil {
		j.forCase(c)
	} else if s.Criteria.Format == "" && !s.PerCase() || s.OneCase() {
		j.Case = s.Name
	}
	if attempt > 1 {
		j.ID += fmt.Sprintf(" #%d", attempt)
	}
	j.stem += attemptStem(attempt)
	return j
}

func attemptStem(attempt int) string {
	if attempt < 2 {
		return ""
	}
	return fmt.Sprintf("attempt+%d.", attempt)
}

func (j *job) forCase(c *plan.Case) {
	s := j.suite
	j.ID, j.stem = s.id+"/"+c.Name, evidence.FileName(c.Name)+"."
	j.vars, j.timeout, j.Notes = j.vars.With(plan.CaseVar, c.Name), cmp.Or(c.Timeout, s.CaseTimeout), slices.Clone(c.Notes)
	j.Criteria.Catch = cmp.Or(rig.Reason(c.Catch), j.Criteria.Catch)
	if len(c.Expect) > 0 {
		j.Criteria.Expect = c.Expect
	}
	switch formatted := s.Criteria.Format != ""; {
	case formatted && c.Program != "":
		j.Prefix, j.Criteria.Wanted = c.Name+"/", c.Wanted
	case formatted && s.NamesCase():
		j.Case, j.Criteria.Cases = c.Name, []string{c.Name}
	default:
		j.Case = c.Name
	}
}

// file names one of the job's evidence files.
func (j *job) file(name string) string {
	target := j.Target
	if j.inLab {
		target = strings.ReplaceAll(target, "/", ".")
	}
	return path.Join("suites", evidence.FileName(j.Suite), evidence.FileName(target), j.stem+name)
}

func (j *job) logLimit() int64 { return j.suite.MaxLogMiB << 20 }

// fail notes a fault, if there is one. Those of the teardown stay last, since the first names the row.
func (j *job) fail(fault *rig.Fault) {
	if fault == nil || slices.Contains(j.Faults, *fault) {
		return
	}
	at := slices.IndexFunc(j.Faults, func(f rig.Fault) bool { return f.Reason == rig.Teardown })
	if at < 0 || fault.Reason == rig.Teardown {
		at = len(j.Faults)
	}
	j.Faults = slices.Insert(j.Faults, at, *fault)
}

// counts reports whether the job shows anything about the code under test.
func (j *job) counts() bool {
	return slices.ContainsFunc(j.rows, func(row rig.Result) bool {
		return row.Status.Bad() || row.Status == rig.Pass && !j.suite.Selftest
	})
}

// faultOf gives an error a side: its own if it has one, or else that of reason.
func faultOf(err error, reason rig.Reason) *rig.Fault {
	if err == nil {
		return nil
	}
	if fault, ok := errors.AsType[*rig.Fault](err); ok {
		reason = fault.Reason
	} else if _, late := errors.AsType[*deadline](err); late {
		reason = rig.NotReached
	} else if errors.Is(err, devices.ErrPrerequisite) {
		reason = rig.MissingPrerequisite
	} else if errors.Is(err, context.Canceled) {
		return rig.Faultf(rig.Interrupted, "the run was interrupted")
	}
	return &rig.Fault{Reason: reason, Detail: err.Error()}
}

// startJudge fills in the job's patterns and readies its judge.
func (j *job) startJudge() *rig.Fault {
	var err error
	j.fillCriteria()
	j.judge, err = judge.New(j.Criteria)
	return faultOf(err, rig.Prepare)
}

// keepReport copies a report file into the run, and has the judge read the copy.
func (r *runner) keepReport(j *job, source string) *rig.Fault {
	name := j.file("report" + evidence.FileName("x" + path.Ext(source))[1:])
	if err := r.folder.CopyIn(name, source, j.logLimit()); err != nil {
		return faultOf(err, rig.Prepare)
	}
	copied, err := os.Open(r.folder.Path(name))
	if err != nil {
		return faultOf(err, rig.Prepare)
	}
	defer copied.Close()
	j.Report = name
	j.judge.ReadReport(copied)
	return nil
}

// refuse finishes a job that cannot run.
func (r *runner) refuse(j *job, fault *rig.Fault) {
	j.fail(fault)
	r.finish(j)
}

// finish has the job judged, and journals its rows before anyone sees them.
func (r *runner) finish(j *job) {
	r.conclude(j)
	r.publish(j)
}

// conclude has the job judged, and leaves it fit to be stored.
func (r *runner) conclude(j *job) {
	if j.judge == nil {
		j.Criteria.Expect, j.Criteria.Record, j.Criteria.Proof = nil, nil, "" // never filled in, and of no use now
		j.judge, _ = judge.New(j.Criteria)                                    // so it has no pattern to refuse
	}
	for i := range j.Faults {
		j.Faults[i].Detail = r.hide(j.Faults[i].Detail)
	}
	j.rows, j.listed = j.judge.Results(&j.Job), j.judge.Listed()
	j.hideSecrets()
}

// publish is the part of finish that follows the judging.
func (r *runner) publish(j *job) {
	j.noteControl()
	j.judge, j.vars, j.env, j.scenario = nil, nil, nil, nil
	for i := range j.rows {
		if j.rows[i].Run = r.ID; j.rows[i].Status.Bad() {
			r.failing.Store(true)
		}
	}
	if r.Lab != nil && r.FailFast && r.failing.Load() {
		r.Lab.Withdraw("--fail-fast stopped the run")
	}
	if r.record(&rig.Event{Type: rig.JobFinished, JobID: j.ID, Job: &j.Job, Results: j.rows}) {
		r.Progress.Finished(j.ID, j.rows)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = append(r.finished, j)
}
