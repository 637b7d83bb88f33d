package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
	"hilrig/rig/report"
	"hilrig/rig/run"
)

// runRecord is a run. Its exported fields are stored.
type runRecord struct {
	lab.RunState
	Client wire.Address
	// Opening is kept until the run has ended.
	Opening *lab.Opening
	// Withdrawn is why its jobs are not to start.
	Withdrawn string
	// Closed means that its client is done with it, or dead. HasFolder is true if it handed one over.
	Closed, HasFolder bool
	// Cleared means that its jobs and their evidence have left the store.
	Cleared bool

	jobs     map[string]*job
	pending  int // jobs that have not ended
	settling bool
}

func (r *runRecord) state() lab.RunState {
	state := r.RunState
	if state.Ended.IsZero() {
		state.Jobs, state.Done = len(r.jobs), len(r.jobs)-r.pending
	}
	return state
}

func (s *Server) addRun(r *runRecord) {
	if s.runs[r.ID] = r; !r.Cleared {
		s.open[r.ID], r.jobs = r, map[string]*job{}
	}
}

func (s *Server) saveRun(r *runRecord) error {
	s.tell(r.Client)
	return save(s.store, "run."+r.ID, r)
}

// maxOpenRuns limits the runs of one person that have not ended.
const maxOpenRuns = 1000

func (s *Server) openRun(_ context.Context, from wire.Address, o lab.Opening) (none lab.None, err error) {
	if err := lab.CheckWord("run's id", o.Run.ID); err != nil {
		return none, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	owned := 0
	for _, r := range s.open {
		if r.Owner == from.Name {
			owned++
		}
	}
	switch known := s.runs[o.Run.ID]; {
	case known != nil && known.Client == from:
		return none, nil
	case known != nil:
		return none, fmt.Errorf("another run has the id %s", o.Run.ID)
	case owned >= maxOpenRuns:
		return none, rig.Faultf(rig.NoBoard, "%s has %d open runs, which is the limit", from.Name, owned)
	}
	r := &runRecord{RunState: lab.RunState{ID: o.Run.ID, Name: lab.Clip(o.Run.Name), Owner: from.Name, Started: time.Now()}, Client: from, Opening: &o}
	s.addRun(r)
	s.client(from).seen = r.Started
	return none, errors.Join(s.note(from.Party, "run", r.ID, r.Name), s.saveRun(r))
}

func (s *Server) incoming(id string) string { return s.path(incomingDir, id+".tar.gz") }

// closeRun takes a run's folder from its client.
func (s *Server) closeRun(ctx context.Context, from wire.Address, c lab.Closing) (none lab.None, err error) {
	s.mu.Lock()
	r := s.runs[c.Run]
	ours, closed := r != nil && r.Client == from, r != nil && r.Closed
	s.mu.Unlock()
	if !ours {
		return none, fmt.Errorf("%.64s is not a run of this command's", c.Run)
	} else if err := c.Folder.Check(lab.MaxArchive); err != nil {
		return none, err
	} else if !closed {
		if err := c.Folder.Download(ctx, s.incoming(r.ID), func() (io.ReadCloser, error) { return s.pull(ctx, from, c.Folder) }); err != nil {
			return none, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.HasFolder {
		return none, nil
	} else if r.Closed {
		_ = os.Remove(s.incoming(r.ID)) // if it came at all
		return none, rig.Faultf(rig.Interrupted, "the lab has ended this run: %s", r.Stop)
	}
	if r.Closed, r.HasFolder, r.Detached = true, true, c.Detach; !c.Detach && r.pending > 0 {
		r.Stop = cmp.Or(r.Stop, "its client ended it")
	}
	defer s.settle(r)
	return none, s.saveAndStop(r)
}

// abandon stops a run whose client can do no more for it.
func (s *Server) abandon(r *runRecord, why string) {
	if r.Ended.IsZero() {
		r.Closed, r.Stop = true, cmp.Or(r.Stop, why)
		_ = errors.Join(s.note(lab.Server, "stop run", r.ID, why), s.saveAndStop(r)) // if that fails, the server has stopped
	}
}

func (s *Server) saveAndStop(r *runRecord) error {
	err := s.saveRun(r)
	s.stopJobs(r)
	return err
}

// stopJobs does what a run's stored Stop and Withdrawn say. Since they are
// stored, the ending of a job that never started need not be.
func (s *Server) stopJobs(r *runRecord) {
	why := cmp.Or(r.Stop, r.Withdrawn)
	if why == "" {
		return
	}
	for _, j := range r.jobs {
		if j.queued() {
			s.endUnsaved(j, lab.Ending{Fault: rig.Faultf(rig.NotReached, "%s", why)})
		} else if r.Stop != "" {
			s.stop(j, r.Stop)
		}
	}
	s.tidyQueue()
}

// settle starts the last work on a run, once it is closed and its jobs have all ended.
func (s *Server) settle(r *runRecord) {
	if !r.Closed || r.pending > 0 || r.settling || s.ctx.Err() != nil {
		return
	}
	r.settling = true
	settled := *r
	s.working.Go(func() {
		if settled.Ended.IsZero() {
			results, err := s.seal(&settled)
			if s.ctx.Err() != nil || s.endRun(r, results, err) != nil {
				return
			}
		}
		s.clear(r)
	})
}

// seal makes the run's folder whole, and puts it among the finished ones.
func (s *Server) seal(r *runRecord) (results *rig.Report, err error) {
	dir := s.path(scratchDir, "run-"+r.ID)
	defer os.RemoveAll(dir)
	if r.HasFolder {
		var archive *os.File
		if archive, err = os.Open(s.incoming(r.ID)); err == nil {
			err = errors.Join(lab.Unpack(dir, archive), archive.Close())
		}
	} else {
		err = os.Mkdir(dir, 0o777)
	}
	switch {
	case err != nil:
	case r.HasFolder && !r.Detached:
		results, err = evidence.Read(dir)
	default:
		results, err = s.finishFolder(r, dir)
	}
	if err != nil {
		return nil, err
	} else if err := errors.Join(os.RemoveAll(s.RunDir(r.ID)), os.Rename(dir, s.RunDir(r.ID))); err != nil {
		return nil, err
	}
	runs, err := os.Open(s.path(runsDir))
	if err != nil {
		return nil, err
	}
	defer runs.Close()
	return results, unix.Syncfs(int(runs.Fd()))
}

// finishFolder does what the client would have done, had it stayed.
func (s *Server) finishFolder(r *runRecord, dir string) (*rig.Report, error) {
	folder, err := evidence.Resume(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	orders := map[string]*run.Order{}
	for id, j := range r.jobs {
		if j.Order != nil {
			orders[id] = j.Order
		}
	}
	results, err := run.Conclude(s.ctx, folder, r.Opening.Run, r.Stop, orders, collector{s, r})
	if err == nil {
		err = report.Write(dir, results)
	}
	if err == nil {
		err = folder.Seal(results)
	}
	return results, err
}

// collector reads jobs that have ended, which nothing changes any more.
type collector struct {
	*Server
	run *runRecord
}

func (c collector) Collect(ctx context.Context, id, dir string, _ func(string)) run.Delivery {
	j := c.run.jobs[id]
	return j.Ending.Deliver(j.state().Target, c.run.Opening.Clock, func() error {
		return c.store.get(ctx, j.evidenceName(), *j.Ending.Evidence, func(r io.Reader) error { return lab.Unpack(dir, r) })
	})
}

func (s *Server) endRun(r *runRecord, results *rig.Report, lost error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.RunState = r.state()
	if r.Ended, r.Verdict = time.Now(), rig.Error; lost != nil {
		r.Lost = lab.Clip(lost.Error())
	} else {
		r.Verdict, r.Summary = results.Verdict, results.Summary
	}
	s.config.Log.Info("run ended", "id", r.ID, "verdict", r.Verdict, "lost", r.Lost)
	return s.saveRun(r)
}

// clear removes what a run's folder has made needless. With no folder, the evidence stays.
func (s *Server) clear(r *runRecord) {
	for _, j := range r.jobs {
		if r.Lost == "" && j.Ending.Evidence != nil && s.store.drop(j.evidenceName()) != nil {
			return // the next server does it
		}
	}
	if s.store.forget("job."+r.ID+".") != nil {
		return
	} else if r.Lost == "" {
		_ = os.Remove(s.incoming(r.ID)) // an abandoned run has none
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range r.jobs {
		s.remove(j)
	}
	delete(s.open, r.ID)
	r.Cleared, r.Opening, r.jobs = true, nil, nil
	_ = s.saveRun(r) // if that fails, the server has stopped
}

func (s *Server) sendFolder(_ context.Context, _ wire.Address, id string, w *wire.Answer) error {
	r, err := s.Run(id)
	switch {
	case err != nil:
		return err
	case r.Ended.IsZero():
		return fmt.Errorf("the run %s has not ended", id)
	case r.Lost != "":
		return rig.Faultf(rig.Capture, "the lab could not make the folder of %s: %s", id, r.Lost)
	}
	return lab.Pack(w, s.RunDir(id))
}
