package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// job is an order or a lease. Its exported fields are stored. It goes back to the
// queue only if its agent declines it, and its Ending is set once.
type job struct {
	lab.Job
	Owner     wire.Address
	Submitted time.Time

	// Turn counts the times that it was given boards. The rest is of the latest.
	Turn    int
	Agent   string
	Life    lab.Life
	Given   lab.Needs
	Started time.Time

	Stop   string
	Ending *lab.Ending
	Ended  time.Time

	shape    string // is the same for jobs with the same needs
	stage    string
	boards   map[string]rig.Board // of a lease that has them
	stranded time.Time            // since when no board in service has fitted
	change   uint64
	done     chan struct{}
}

func (j *job) key() string {
	if j.Run == "" {
		return "lease." + j.ID
	}
	return "job." + j.Run + "." + j.ID
}

func (j *job) ticket() string { return fmt.Sprint(j.ID, ".", j.Turn) }

func (j *job) evidenceName() string { return "evidence/" + j.ID }

func (j *job) queued() bool { return j.Agent == "" && j.Ending == nil }

func (j *job) state() lab.JobState {
	state := lab.JobState{
		ID: j.ID, Run: j.Run, Name: "lease", Owner: j.Owner.Name, Lease: j.Lease != nil, Phase: lab.Running, Stage: j.stage,
		Agent: j.Agent, Submitted: j.Submitted, Started: j.Started,
	}
	var names []string
	for _, role := range slices.Sorted(maps.Keys(j.Given.Wants)) {
		names = append(names, j.Agent+"/"+j.Given.Wants[role].Name)
	}
	if len(names) == 0 {
		for _, name := range j.Given.Devices {
			names = append(names, j.Agent+"/"+name)
		}
	}
	switch state.Target = strings.Join(names, "+"); {
	case j.Order != nil:
		state.Name = lab.Clip(j.Order.Job.ID)
	case j.Lease.Attend != nil:
		state.Name = lab.Clip(j.Lease.Attend.Job.ID)
	case j.Lease.ByHand:
		state.Name = "command"
	}
	switch {
	case j.Ending != nil:
		state.Phase, state.Stage = lab.Ended, ""
	case j.queued():
		state.Phase, state.Until = lab.Queued, j.Submitted.Add(j.Wait)
	case j.Lease != nil:
		state.Until = j.Started.Add(j.Lease.For)
	}
	return state
}

// holder names a job to those who wait for it.
func (j *job) holder() string {
	switch {
	case j.Run != "":
		return fmt.Sprintf("%s's run %s", j.Owner.Name, j.Run)
	case j.Lease.ByHand:
		return "a command of " + j.Owner.Name + "'s"
	}
	return fmt.Sprintf("%s's lease, until %s", j.Owner.Name, j.Started.Add(j.Lease.For).Format("Jan 2 15:04 MST"))
}

func (s *Server) add(j *job) {
	shape, _ := json.Marshal(j.Needs) // it has only plain fields
	j.shape, j.done, s.jobs[j.ID] = string(shape), make(chan struct{}), j
	s.counts[j.Owner.Name]++
	s.client(j.Owner).jobs[j.ID] = j
	if r := s.open[j.Run]; r == nil {
		s.leases[j.ID] = j
	} else if r.jobs[j.ID] = j; j.Ending == nil {
		r.pending++
	}
	if j.Ending != nil {
		close(j.done)
	}
	s.touch(j)
}

func (s *Server) remove(j *job) {
	delete(s.jobs, j.ID)
	delete(s.leases, j.ID)
	delete(s.client(j.Owner).jobs, j.ID)
	s.counts[j.Owner.Name]--
}

// save stores a change to a job. If that fails, the server has stopped.
func (s *Server) save(j *job) {
	_ = save(s.store, j.key(), j)
	s.touch(j)
}

func (s *Server) setStage(j *job, stage string) {
	if stage = lab.Clip(stage); stage != j.stage {
		j.stage = stage
		s.touch(j)
	}
}

func (s *Server) submit(_ context.Context, from wire.Address, asked lab.Job) (none lab.None, err error) {
	if err := asked.Check(); err != nil {
		return none, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.jobs[asked.ID]; known != nil && known.Owner == from {
		return none, nil
	} else if known != nil {
		return none, fmt.Errorf("another job has the id %s", asked.ID)
	} else if err := s.accept(from, &asked); err != nil {
		return none, err
	}
	asked.Anyway = asked.Run == "" && from.Role == lab.Admin
	j := &job{Job: asked, Owner: from, Submitted: time.Now()}
	s.add(j)
	s.client(from).seen = j.Submitted
	s.enqueue(j)
	if s.place(j); j.queued() {
		s.setStage(j, "waiting: "+s.waitOf(j).why)
		s.save(j)
	}
	return none, context.Cause(s.ctx)
}

func (s *Server) accept(from wire.Address, j *lab.Job) error {
	r := s.runs[j.Run]
	switch {
	case s.counts[from.Name] >= lab.MaxJobs:
		return rig.Faultf(rig.NoBoard, "%s has %d jobs in the lab, which is the limit", from.Name, lab.MaxJobs)
	case j.Run == "":
		for _, name := range j.Names() {
			if _, err := s.locate(name); err != nil {
				return err
			}
		}
	case r == nil || r.Client != from:
		return fmt.Errorf("%.64s is not a run of this command's", j.Run)
	case r.Stop != "" || r.Withdrawn != "" || r.Closed:
		return rig.Faultf(rig.NotReached, "%s", cmp.Or(r.Stop, r.Withdrawn, "the run has ended"))
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(s.agents)), func(a *agent) bool { return a.could(j.Needs) }) {
		return rig.Faultf(rig.NoBoard, "%s", s.explain(j.Needs).why)
	} else if j.Run == "" && !j.Lease.ByHand {
		return s.note(from.Party, "lease", strings.Join(j.Names(), " "), fmt.Sprintf("for %v, as %s", j.Lease.For, j.ID))
	}
	return nil
}

// end gives a job its ending. It leaves the queue to the caller.
func (s *Server) end(j *job, ending lab.Ending) {
	s.endUnsaved(j, ending)
	s.save(j)
	if j.Lease != nil && ending.Fault != nil {
		_ = s.note(lab.Server, "end lease", j.state().Target, fmt.Sprintf("%s of %s: %s", j.ID, j.Owner.Name, ending.Fault.Detail)) // as in save
	} else if j.Run == "" && !j.Lease.ByHand {
		_ = s.note(j.Owner.Party, "release", j.state().Target, j.ID)
	}
}

func (s *Server) endUnsaved(j *job, ending lab.Ending) {
	j.Ending, j.Ended, j.boards = &ending, time.Now(), nil
	close(j.done)
	if a := s.agents[j.Agent]; a != nil {
		delete(a.jobs, j.ID)
	}
	if r := s.open[j.Run]; r != nil {
		r.pending--
	}
	s.touch(j)
}

// giveUp ends a job that its agent will not end. It is never run again.
func (s *Server) giveUp(j *job, why string) {
	s.end(j, lab.Ending{Fault: rig.Faultf(rig.Interrupted, "%s", why)})
}

// stop ends a job that waits. One that has boards keeps them until its agent has made them safe.
func (s *Server) stop(j *job, why string) {
	switch {
	case j.Ending != nil || j.Stop != "":
	case j.queued():
		j.Stop = why
		s.end(j, lab.Ending{Fault: rig.Faultf(rig.NotReached, "%s", why)})
		s.tidyQueue()
	default:
		j.Stop = why
		s.save(j)
		s.wake(s.agents[j.Agent])
	}
}

// cancel stops a run, or stops a job and waits for its end.
func (s *Server) cancel(ctx context.Context, from wire.Address, asked lab.Stopping) (none lab.None, err error) {
	s.mu.Lock()
	j, err := s.beginCancel(from.Party, asked)
	s.mu.Unlock()
	if j == nil {
		return none, err
	}
	select {
	case <-j.done:
		s.mu.Lock() // which is held until the ending is stored
		defer s.mu.Unlock()
		return none, context.Cause(s.ctx)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

func (s *Server) beginCancel(from wire.Party, asked lab.Stopping) (*job, error) {
	r, j := s.runs[asked.ID], s.jobs[asked.ID]
	var owner wire.Party
	switch {
	case r != nil:
		owner = r.Client.Party
	case j != nil:
		owner = j.Owner.Party
	default:
		return nil, fmt.Errorf("the lab has no run, job or lease %.64s; see rig status", asked.ID)
	}
	verb := "cancelled"
	if owner != from {
		if err := lab.Allow(from, lab.Admin, "stop what is "+owner.Name+"'s"); err != nil {
			return nil, err
		} else if r == nil && !j.queued() {
			verb = "evicted"
		}
	}
	why := strings.TrimSuffix(fmt.Sprintf("%s by %s: %s", verb, from.Name, lab.Clip(asked.Why)), ": ")
	switch {
	case r == nil && j.Ending != nil:
		return nil, nil
	case r != nil && !r.Ended.IsZero():
		return nil, fmt.Errorf("the run %s has ended already", asked.ID)
	case r != nil && asked.Queued:
		r.Withdrawn = cmp.Or(r.Withdrawn, lab.Clip(asked.Why), why)
		return nil, s.saveAndStop(r)
	}
	err := s.note(from, "cancel", asked.ID, fmt.Sprintf("%s's, %s", owner.Name, why))
	if r != nil {
		r.Stop = cmp.Or(r.Stop, why)
		return nil, errors.Join(err, s.saveAndStop(r))
	}
	s.stop(j, why)
	return j, err
}
