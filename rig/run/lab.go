package run

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
	"hilrig/rig/plan"
)

// Lab is benches on other machines. Its errors are Faults.
type Lab interface {
	Collector
	// Offers reports whether the lab knows such a board, in service or not.
	Offers(control.Want) bool
	// Submit queues an order, and returns its ticket.
	Submit(ctx context.Context, o *Order, images Images) (ticket string, err error)
	// Withdraw ends the orders that have not started.
	Withdraw(why string)
	// Lend waits for boards, for a program on this machine to use.
	Lend(ctx context.Context, o *Order, waiting func(why string)) (Loan, error)
}

// Collector fetches what became of orders.
type Collector interface {
	// Collect waits for an order to end, and puts what Carry wrote into dir. If
	// ctx ends first, it stops the order.
	Collect(ctx context.Context, ticket, dir string, stage func(string)) Delivery
}

// Delivery is how an order ended.
type Delivery struct {
	// Target names the boards that it was given, as AGENT/BOARD.
	Target string
	// Clock is that of the agent that had it, if one did.
	Clock rig.Clock
	// Fault is set if the agent did not see it through. Any evidence is then not judged.
	Fault *rig.Fault
}

// Loan is boards of a lab that this machine holds.
type Loan interface {
	Boards() map[string]rig.Board
	Serve() (env []string, err error)
	// End gives the boards back, and puts what Attend wrote into dir.
	End(ctx context.Context, dir string) Delivery
}

// inLab reports whether boards are to come from the lab. An emulator that no
// agent offers starts here, as in any run.
func (r *runner) inLab(j *job, wants map[string]control.Want) bool {
	if r.Lab == nil || len(wants) == 0 {
		return false
	}
	for _, want := range wants {
		if r.Lab.Offers(want) || len(r.Control.Match(want)) == 0 {
			return true
		}
	}
	j.Notes = append(j.Notes, "no agent offers this emulated board, so it ran on the client")
	return false
}

// devicesInLab reports whether a job needs a NIC or a radio that only the lab can have.
func (r *runner) devicesInLab(j *job) bool {
	return r.Lab != nil && slices.ContainsFunc(devicesOf(j.suite.Suite), func(name string) bool {
		_, err := r.Control.Bench().Locks(name)
		return err != nil
	})
}

// borrow is equip for a program whose boards are in the lab. Their agent records them, as Attend says.
func (r *runner) borrow(ctx context.Context, j *job, wants map[string]control.Want) (release func(), fault *rig.Fault) {
	if j.suite.isPytest() {
		return nil, rig.Faultf(rig.MissingPrerequisite, "the pytest harness cannot reach a lab's boards; run it on the bench's own machine")
	}
	o := &Order{
		Job:   rig.Job{ID: j.ID, Suite: j.Suite, Criteria: rig.Criteria{IgnoreFaults: j.Criteria.IgnoreFaults}},
		Wants: wants, Capture: j.suite.Capture, Timeout: plan.RunTimeout, MaxLogMiB: min(j.suite.MaxLogMiB, plan.MaxLogMiB),
	}
	loan, err := r.Lab.Lend(ctx, o, func(why string) { r.Progress.Stage(j.ID, "waiting: "+why) })
	if err != nil {
		return nil, cmp.Or(r.halted(ctx), faultOf(err, rig.NoBoard))
	}
	j.label(loan.Boards())
	j.lent, j.inLab = true, true
	release = func() {
		dir := r.workPath(j.ID) + "+lent"
		r.receive(j, dir, loan.End(ctx, dir))
	}
	env, err := loan.Serve()
	if j.env = append(j.env, env...); err != nil {
		release()
	}
	return release, faultOf(err, rig.Prepare)
}

// receive makes what an agent delivered into dir this run's own. The journal that it returns has been shown any steps.
func (r *runner) receive(j *job, dir string, d Delivery) *judge.Journal {
	if d.Target != "" {
		j.Target, j.inLab = d.Target, true
	}
	journal := &judge.Journal{Files: os.DirFS(r.folder.Dir)}
	err := errors.Join(r.fold(j, dir, d, journal), os.RemoveAll(dir))
	j.fail(d.Fault)
	j.fail(faultOf(err, rig.Capture))
	if slices.ContainsFunc(j.Faults, func(f rig.Fault) bool { return f.Reason == rig.Interrupted || f.Reason == rig.NotReached }) {
		r.cut.Store(true)
	}
	return journal
}

// handOver queues a job in the lab. Unless it returns a fault, the job is
// finished by another goroutine, or by Conclude, so that no worker waits for it.
func (r *runner) handOver(ctx context.Context, j *job, f *firmware.Firmware, wants map[string]control.Want) *rig.Fault {
	s := j.suite
	o := &Order{
		Job: j.Job, Place: j.order, Wants: wants, Capture: s.Capture,
		Timeout: j.timeout, Watch: s.Watch, MaxLogMiB: s.MaxLogMiB, Coverage: j.coverage != nil,
	}
	images := Images{}
	if f != nil {
		images[""] = f
	}
	if s.Script != nil {
		if err := r.orderSteps(o, j, images); err != nil {
			return faultOf(err, rig.Prepare)
		}
	}
	if err := cmp.Or(o.takeValues(j.vars), o.Check()); err != nil {
		return faultOf(err, rig.Prepare)
	}
	r.Progress.Stage(j.ID, "uploading")
	ticket, err := r.Lab.Submit(ctx, o, images)
	if err != nil {
		return cmp.Or(r.halted(ctx), faultOf(err, rig.NoBoard))
	}
	j.ticket = ticket
	if r.Detach {
		r.Progress.Finished(j.ID, nil)
	} else {
		r.away.Go(func() { r.collect(ctx, r.Lab, j) })
	}
	return nil
}

// collect waits for a job in the lab, and makes it and its evidence this run's own.
func (r *runner) collect(ctx context.Context, from Collector, j *job) {
	dir := r.folder.Path(path.Join(evidence.WorkDir, "+"+evidence.FileName(j.ticket)))
	j.fillCriteria()
	journal := r.receive(j, dir, from.Collect(ctx, j.ticket, dir, func(text string) { r.Progress.Stage(j.ID, text) }))
	if j.coverage != nil && j.Stdout != "" {
		j.coverage.started.Store(true) // only the log can tell
	}
	j.coverage.save()
	// The verdict is made here, from the raw bytes. The agent's own is not used.
	var err error
	if j.rows, err = journal.Next(&rig.Event{Type: rig.JobFinished, JobID: j.ID, Job: &j.Job}); err != nil {
		j.Stdout, j.Consoles, j.Ending = "", nil, rig.Ending{}
		r.refuse(j, faultOf(err, rig.Capture))
		return
	}
	j.judge = journal.Last
	j.hideSecrets()
	r.publish(j)
}
