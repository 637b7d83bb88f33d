package run

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"hilrig/captures"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// folding is an agent's evidence of one job, on its way into a run.
type folding struct {
	*runner
	job     *job
	clock   rig.Clock
	journal *judge.Journal
	// judged is false for a job that the agent did not see through.
	judged  bool
	carried *rig.Job
}

// fold moves an agent's journal, logs and trace into the run, under the agent's
// name and on this machine's clock. It shows journal the steps, if there are any.
func (r *runner) fold(j *job, dir string, d Delivery, journal *judge.Journal) error {
	if _, err := os.Stat(filepath.Join(dir, evidence.JournalFile)); err != nil {
		if d.Fault != nil {
			return nil
		}
		return err
	}
	f := &folding{runner: r, job: j, clock: d.Clock, journal: journal, judged: d.Fault == nil}
	r.noteClock(d.Clock)
	j.trace = &trace{Recorder: r.trace.Recorder}
	defer j.trace.close()
	moved, err := f.moveLogs(dir)
	if err != nil {
		return err
	}
	for event, err := range evidence.Events(dir) {
		if err == nil {
			err = f.take(event)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case !f.judged:
		j.Logs = append(j.Logs, slices.Sorted(maps.Values(moved))...)
	case f.carried == nil:
		return errors.New("the agent's journal has no end")
	default:
		j.adopt(f.carried, moved)
	}
	return r.adoptTrace(dir, -d.Clock.Offset, func(name string) string {
		if name == eventSource { // take has written those lines
			return ""
		}
		return f.named(name)
	})
}

func (f *folding) named(device string) string {
	if device == "" {
		return ""
	}
	return f.clock.Agent + "/" + device
}

// take makes one event of the agent's this run's own.
func (f *folding) take(event *rig.Event) error {
	j := f.job
	if event.JobID = j.ID; !f.judged {
		event.Step = nil
	} else if step := event.Step; step != nil {
		step.Board, step.Program = f.named(step.Board), nil
	}
	switch {
	case event.Observation != nil:
		o := event.Observation
		o.Device, o.Started = f.named(o.Device), o.Started.Add(-f.clock.Offset)
		for i := range o.Series {
			o.Series[i].Time = o.Series[i].Time.Add(-f.clock.Offset)
		}
		event = &rig.Event{JobID: j.ID, Observation: o, Step: event.Step}
		f.recordObserved(j, event)
	case event.Type == rig.Marked && event.Step != nil:
		if step := event.Step; step.Mark == rig.Began {
			j.noteBeginning(event.Time.Add(-f.clock.Offset), step.Part, step.Case)
		}
		event = &rig.Event{Type: rig.Marked, JobID: j.ID, Step: event.Step}
		f.record(event)
	case event.Type == rig.StepsBegan && event.Job != nil && f.judged && j.Criteria.Format == rig.FormatSteps:
		j.Consoles = event.Job.Consoles
		for i, c := range j.Consoles {
			j.Consoles[i].Board, j.Consoles[i].File = f.named(c.Board), f.logName(c.File)
		}
		event = &rig.Event{Type: rig.StepsBegan, JobID: j.ID, Job: &j.Job}
		f.record(event)
	case event.Type == rig.JobFinished:
		f.carried = event.Job
		return nil
	case event.Run != nil:
		for _, b := range event.Run.Boards {
			b.Name = f.named(b.Name)
			f.identify(map[string]rig.Board{"": b})
		}
		return nil
	default:
		return nil
	}
	_, err := f.journal.Next(event)
	return err
}

// logName is this run's name for one of the agent's logs.
func (f *folding) logName(name string) string { return f.job.file(evidence.FileName(path.Base(name))) }

// moveLogs maps each of the agent's names for a log to this run's.
func (f *folding) moveLogs(dir string) (map[string]string, error) {
	moved := map[string]string{}
	names, _ := fs.Glob(os.DirFS(dir), "suites/*/*/*") // the pattern is valid
	for _, name := range names {
		moved[name] = f.logName(name)
		if err := f.folder.CopyIn(moved[name], filepath.Join(dir, name), f.job.logLimit()); err != nil {
			return nil, err
		}
	}
	return moved, nil
}

// adopt takes what an agent observed. What the job is, and must show, stays as planned.
func (j *job) adopt(carried *rig.Job, moved map[string]string) {
	j.Platform, j.Kind = cmp.Or(carried.Platform, j.Platform), cmp.Or(carried.Kind, j.Kind)
	j.Faults, j.Notes = append(j.Faults, carried.Faults...), append(j.Notes, carried.Notes...)
	if !j.lent {
		j.Ending, j.Seconds, j.Place, j.Stdout = carried.Ending, carried.Seconds, carried.Place, moved[carried.Stdout]
	}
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
