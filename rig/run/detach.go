package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// remainderFile is in the folder of a detached run until Conclude.
const remainderFile = "detached.json"

// remainder is what Conclude needs of the part of a run that was done on the client.
type remainder struct {
	Run    rig.Run
	Cut    bool
	Faults []*rig.Fault
	Jobs   []doneJob
}

type doneJob struct {
	Job      rig.Job
	Place    [3]int
	Rows     []rig.Result
	Selftest bool
}

// leave ends the client's part of a detached run.
func (r *runner) leave(faults []*rig.Fault) {
	left := remainder{Run: r.run, Cut: r.cut.Load(), Faults: faults}
	for _, j := range r.finished {
		left.Jobs = append(left.Jobs, doneJob{j.Job, j.order, j.rows, j.suite.Selftest})
	}
	r.err = errors.Join(r.err, evidence.WriteJSON(r.folder, remainderFile, left))
}

// Conclude ends a run whose client has gone, once all its orders have ended. The
// folder is the one that a detached client left, or a new one: then the run is
// as described, and is incomplete for the reason given. The caller seals it.
func Conclude(ctx context.Context, folder *evidence.Folder, described rig.Run, why string, orders map[string]*Order, from Collector) (*rig.Report, error) {
	r := resumed(folder, Options{ID: described.ID})
	left := remainder{Run: described, Cut: true, Faults: []*rig.Fault{{Reason: rig.Interrupted, Detail: why}}}
	if data, err := os.ReadFile(folder.Path(remainderFile)); errors.Is(err, fs.ErrNotExist) {
		r.record(&rig.Event{Type: rig.RunStarted, Run: &left.Run})
	} else if left = (remainder{}); errors.Join(err, json.Unmarshal(data, &left), os.Remove(folder.Path(remainderFile))) != nil {
		return nil, fmt.Errorf("%s is damaged", remainderFile)
	}
	r.run, r.run.ID = left.Run, described.ID
	r.cut.Store(left.Cut)
	for _, done := range left.Jobs {
		r.finished = append(r.finished, &job{Job: done.Job, order: done.Place, rows: done.Rows, suite: &suite{Suite: &plan.Suite{Selftest: done.Selftest}}})
	}
	if err := r.adoptTrace(folder.Dir, 0, func(name string) string { return name }); err != nil {
		return nil, err
	}
	var collecting sync.WaitGroup
	turns := make(chan struct{}, 4)
	for ticket, o := range orders {
		j := &job{Job: o.Job, order: o.Place, ticket: ticket, vars: o.Values, stem: attemptStem(o.Job.Attempt), suite: &suite{Suite: &plan.Suite{MaxLogMiB: o.MaxLogMiB}}}
		turns <- struct{}{}
		collecting.Go(func() {
			r.collect(ctx, from, j)
			<-turns
		})
	}
	collecting.Wait()
	if err := r.trace.Merge(folder.Path(evidence.TraceFile)); err != nil {
		left.Faults = append(left.Faults, faultOf(err, rig.Capture))
	}
	_ = os.Remove(folder.Path(evidence.WorkDir)) // it is empty, if it is there
	r.close(left.Faults)
	return r.report(), errors.Join(r.err, context.Cause(ctx))
}
