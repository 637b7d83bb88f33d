package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/captures"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// Lab is benches on other machines. Its errors are Faults.
type Lab interface {
	Collector
	// Offers reports whether the lab knows such a board, in service or not.
	Offers(control.Want) bool
	// Submit queues an order, and returns its ticket.
	Submit(ctx context.Context, o *Order, f *firmware.Firmware) (ticket string, err error)
	// Withdraw ends the orders that have not started.
	Withdraw(why string)
	// Lend waits for boards, for a program on this machine to use.
	Lend(ctx context.Context, request control.Request) (Loan, error)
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
	Release() error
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

// borrow is equip for a program whose boards are in the lab.
func (r *runner) borrow(ctx context.Context, j *job, wants map[string]control.Want) (release func(), fault *rig.Fault) {
	if j.suite.isPytest() || len(j.suite.Capture) > 0 {
		return nil, rig.Faultf(rig.MissingPrerequisite, "a program on a lab's boards can have no capture or pytest harness; run it on the bench's own machine")
	}
	loan, err := r.Lab.Lend(ctx, control.Request{
		Boards:  wants,
		Observe: func(o rig.Observation) { r.observe(j, o) },
		Waiting: func(why string) { r.Progress.Stage(j.ID, "waiting: "+why) },
	})
	if err != nil {
		return nil, cmp.Or(r.halted(ctx), faultOf(err, rig.NoBoard))
	}
	j.label(loan.Boards())
	r.identify(loan.Boards())
	release = func() { j.fail(faultOf(loan.Release(), rig.Teardown)) }
	env, err := loan.Serve()
	if j.env = append(j.env, env...); err != nil {
		release()
	}
	return release, faultOf(err, rig.Prepare)
}

// handOver queues a job in the lab. Unless it returns a fault, the job is
// finished by another goroutine, or by Conclude, so that no worker waits for it.
func (r *runner) handOver(ctx context.Context, j *job, f *firmware.Firmware, wants map[string]control.Want) *rig.Fault {
	s := j.suite
	o := &Order{
		Job: j.Job, Place: j.order, Wants: wants, Capture: s.Capture,
		Timeout: j.timeout, Watch: s.Watch, MaxLogMiB: s.MaxLogMiB, Coverage: j.coverage != nil,
	}
	o.Job.Criteria = j.vars.FillCriteria(j.Criteria)
	if err := o.Check(); err != nil {
		return faultOf(err, rig.Prepare)
	}
	r.Progress.Stage(j.ID, "uploading")
	ticket, err := r.Lab.Submit(ctx, o, f)
	if err != nil {
		return cmp.Or(r.halted(ctx), faultOf(err, rig.NoBoard))
	}
	j.Criteria, j.ticket = o.Job.Criteria, ticket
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
	d := from.Collect(ctx, j.ticket, dir, func(text string) { r.Progress.Stage(j.ID, text) })
	j.Target = cmp.Or(d.Target, j.Target)
	err := errors.Join(r.fold(j, dir, d), os.RemoveAll(dir))
	j.fail(d.Fault)
	j.fail(faultOf(err, rig.Capture))
	if slices.ContainsFunc(j.Faults, func(f rig.Fault) bool { return f.Reason == rig.Interrupted || f.Reason == rig.NotReached }) {
		r.cut.Store(true)
	}
	j.coverage.save()
	// The verdict is made here, from the raw bytes. The agent's own is not used.
	if j.rows, err = judge.Replay(&j.Job, os.DirFS(r.folder.Dir)); err != nil {
		j.Stdout, j.Ending = "", rig.Ending{}
		r.refuse(j, faultOf(err, rig.Capture))
		return
	}
	r.publish(j)
}

// fold moves an agent's journal, logs and trace into the run, under the agent's
// name and on this machine's clock.
func (r *runner) fold(j *job, dir string, d Delivery) error {
	if _, err := os.Stat(filepath.Join(dir, evidence.JournalFile)); err != nil {
		if d.Fault != nil {
			return nil
		}
		return err
	}
	named := func(device string) string { return d.Clock.Agent + "/" + device }
	shift := -d.Clock.Offset
	r.noteClock(d.Clock)
	var carried *rig.Job
	for event, err := range evidence.Events(dir) {
		switch {
		case err != nil:
			return err
		case event.Observation != nil:
			o := *event.Observation
			o.Device, o.Started = named(o.Device), o.Started.Add(shift)
			for i := range o.Series {
				o.Series[i].Time = o.Series[i].Time.Add(shift)
			}
			r.observe(j, o)
		case event.Job != nil:
			carried = event.Job
		case event.Run != nil:
			for _, b := range event.Run.Boards {
				b.Name = named(b.Name)
				r.identify(map[string]rig.Board{"": b})
			}
		}
	}
	moved, err := r.moveLogs(j, dir)
	switch {
	case err != nil:
		return err
	case d.Fault != nil:
		j.Logs = slices.Sorted(maps.Values(moved))
	case carried == nil:
		return errors.New("the agent's journal has no end")
	default:
		j.adopt(carried, moved)
	}
	return r.adoptTrace(dir, shift, func(name string) string {
		if name == eventSource { // observe has written those lines
			return ""
		}
		return named(name)
	})
}

// moveLogs maps each of an agent's names for a log to this run's.
func (r *runner) moveLogs(j *job, dir string) (map[string]string, error) {
	moved := map[string]string{}
	names, _ := fs.Glob(os.DirFS(dir), "suites/*/*/*") // the pattern is valid
	for _, name := range names {
		target := evidence.FileName(strings.ReplaceAll(j.Target, "/", "."))
		moved[name] = path.Join("suites", evidence.FileName(j.Suite), target, j.stem+evidence.FileName(path.Base(name)))
		if err := r.folder.CopyIn(moved[name], filepath.Join(dir, name), j.logLimit()); err != nil {
			return nil, err
		}
	}
	return moved, nil
}

// adopt takes what an agent observed. What the job is, and must show, stays as planned.
func (j *job) adopt(carried *rig.Job, moved map[string]string) {
	j.Platform, j.Kind = cmp.Or(carried.Platform, j.Platform), cmp.Or(carried.Kind, j.Kind)
	j.Ending, j.Seconds, j.Faults, j.Place = carried.Ending, carried.Seconds, carried.Faults, carried.Place
	j.Stdout, j.Notes = moved[carried.Stdout], append(j.Notes, carried.Notes...)
	for _, name := range carried.Logs {
		if moved[name] != "" {
			j.Logs = append(j.Logs, moved[name])
		}
	}
}

// adoptTrace adds the trace of a run folder, or what a killed run left of one.
func (r *runner) adoptTrace(dir string, shift time.Duration, rename func(string) string) error {
	file, spools := filepath.Join(dir, evidence.TraceFile), filepath.Join(dir, evidence.SpoolDir)
	if _, err := os.Stat(spools); err == nil {
		if err := captures.MergeSpools(spools, file); err != nil {
			return err
		}
	}
	if err := r.trace.Adopt(file, shift, rename); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// noteClock records an agent's clock in the run and in its trace, unless an
// earlier reading agrees with it.
func (r *runner) noteClock(c rig.Clock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.Uncertainty == 0 || slices.ContainsFunc(r.run.Clocks, func(known rig.Clock) bool {
		return known.Agent == c.Agent && (known.Offset-c.Offset).Abs() <= known.Uncertainty+c.Uncertainty
	}) {
		return
	}
	r.run.Clocks = append(r.run.Clocks, c)
	r.trace.event(time.Now(), fmt.Sprintf("%s: clock offset %v ± %v, taken out of its times", c.Agent, c.Offset, c.Uncertainty))
}
