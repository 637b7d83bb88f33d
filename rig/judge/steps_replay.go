package judge

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"hilrig/rig"
)

// Journal judges the jobs of a run again, from its events in order.
type Journal struct {
	// Files is the run folder.
	Files fs.FS
	// Last is the judge that gave the latest rows.
	Last *Judge
	open map[string]*rerun // the suites of steps that are under way
}

// rerun shows a judge each console as far as it had come at each event.
type rerun struct {
	*Judge
	files []fs.File // each opened at its first byte
	read  []int64
	err   error
}

// Next returns the rows of the job that an event finishes, if it does.
func (n *Journal) Next(e *rig.Event) ([]rig.Result, error) {
	r := n.open[e.JobID]
	switch {
	case e.Type == rig.StepsBegan && e.Job != nil:
		return nil, n.begin(e.JobID, e.Job)
	case e.Type == rig.JobFinished && e.Job != nil && r == nil:
		outcome, err := ReplayOutcome(e.Job, n.Files)
		n.Last = outcome.judge
		return outcome.AppendRows(nil), err
	case e.Type == rig.JobFinished && e.Job != nil:
		delete(n.open, e.JobID)
		n.Last = r.Judge
		return r.finish(e.Job)
	case r != nil && (e.Type == rig.Observed || e.Type == rig.Marked):
		for i := 0; e.Step != nil && i < min(len(e.Step.Stored), len(r.files)); i++ {
			r.feed(i, e.Step.Stored[i])
		}
		r.Observe(e)
	}
	return nil, nil
}

func (n *Journal) begin(id string, job *rig.Job) error {
	j, err := New(job.Criteria)
	if err != nil {
		return err
	}
	if n.open == nil {
		n.open = map[string]*rerun{}
	}
	n.open[id] = &rerun{Judge: j, files: make([]fs.File, len(job.Consoles)), read: make([]int64, len(job.Consoles))}
	return j.Follow(job, n.Files)
}

// whole, as a count of bytes, is all that a file has, if it is there.
const whole = math.MaxInt64

func (r *rerun) feed(i int, upTo int64) {
	if upTo <= r.read[i] || r.err != nil {
		return
	}
	name := r.script.screens[i].File
	var err error
	if r.files[i] == nil {
		r.files[i], err = r.script.files.Open(name)
	}
	if err == nil {
		_, err = io.CopyN(r.Console(i), r.files[i], upTo-r.read[i])
	}
	if r.read[i] = upTo; upTo == whole && (errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist)) {
		return
	} else if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s is shorter than the journal says", name)
	}
	r.err = err
}

func (r *rerun) finish(job *rig.Job) ([]rig.Result, error) {
	for i := range r.files {
		if r.feed(i, whole); r.files[i] != nil {
			r.files[i].Close()
		}
	}
	return r.Results(job), cmp.Or(r.err, r.script.damage)
}
