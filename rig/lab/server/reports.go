package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

func (s *Server) wake(a *agent) {
	if a.live {
		wire.Peer{From: s.endpoint, To: a.at}.Tell(lab.Wake.Name)
	}
}

// sync takes an agent's report, and answers with all that it should be doing.
func (s *Server) sync(_ context.Context, from wire.Address, report lab.Report) ([]lab.Assignment, error) {
	if len(report.Boards)+len(report.Devices) > lab.MaxBoards {
		return nil, fmt.Errorf("an agent may offer up to %d boards and devices", lab.MaxBoards)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := cmp.Or(s.agents[from.Name], newAgent(from.Name))
	switch sameHome := a.Life.Home == report.Life.Home; {
	case !sameHome && (a.live && !a.leaving || len(a.jobs) > 0):
		return nil, fmt.Errorf("another agent named %s is running, or has only just stopped; each machine needs a lab file of its own", a.name)
	case sameHome && (a.live && report.Life.Starts < a.Life.Starts || report.Life == a.Life && report.Serial < a.serial):
		return nil, errors.New("a later report has come already")
	}
	s.agents[a.name] = a
	s.hear(a, from, report)
	for _, j := range a.jobs {
		switch work, has := report.Work[j.ticket()]; {
		case has:
			s.progress(j, work)
		case j.Life != a.Life:
			s.giveUp(j, fmt.Sprintf("agent %s was restarted while it had this job", a.name))
		case a.leaving: // so it will never start it
			s.conclude(a, j, lab.Ending{Declined: true})
		}
	}
	if err := s.noteDeeds(a, report.Work); err != nil {
		return nil, err
	}
	s.fill(a)
	assignments := []lab.Assignment{}
	for _, j := range a.jobs {
		assignment := lab.Assignment{Ticket: j.ticket(), Stop: j.Stop}
		if _, has := report.Work[j.ticket()]; !has {
			assignment.Grant = &lab.Grant{Job: j.Job, Owner: j.Owner.Party}
			assignment.Grant.Needs = j.Given
		}
		assignments = append(assignments, assignment)
	}
	return assignments, context.Cause(s.ctx)
}

func (s *Server) hear(a *agent, from wire.Address, report lab.Report) {
	if !a.live || a.Life != report.Life {
		s.config.Log.Info("agent is here", "name", a.name, "boards", len(report.Boards))
	}
	changed := a.Life != report.Life || !sameOffers(a.Boards, report.Boards) || !sameOffers(a.Devices, report.Devices)
	a.Life, a.Version, a.Boards, a.Devices = report.Life, lab.Clip(report.Version), report.Boards, report.Devices
	a.at, a.serial, a.seen, a.work, a.live, a.leaving = from, report.Serial, time.Now(), report.Work, true, report.Leaving
	if changed {
		a.describe()
		clear(s.waits)
		_ = s.saveAgent(a) // sync reports a server that has stopped
	}
}

func (s *Server) saveAgent(a *agent) error { return save(s.store, "agent."+a.name, a.agentRecord) }

// sameOffers compares what lasts.
func sameOffers(a, b []lab.Offer) bool {
	return slices.EqualFunc(a, b, func(x, y lab.Offer) bool {
		x.Busy, x.Trouble = y.Busy, y.Trouble
		return reflect.DeepEqual(x, y)
	})
}

func (s *Server) progress(j *job, work lab.Work) {
	if s.setStage(j, cmp.Or(work.Stage, j.stage)); j.boards == nil && work.Boards != nil {
		j.boards, j.stage = work.Boards, work.Stage
		s.touch(j)
	}
}

// noteDeeds logs what holders have done. An agent can put words only to a lease that it was given.
func (s *Server) noteDeeds(a *agent, works map[string]lab.Work) error {
	for ticket, work := range works {
		if len(work.Deeds) == 0 {
			continue
		}
		id, _, _ := strings.Cut(ticket, ".")
		for i := range work.Deeds {
			deed := &work.Deeds[i]
			if j := s.jobs[id]; j != nil && j.Agent == a.name {
				deed.Who = j.Owner.Party
			} else {
				deed.Who, deed.Detail = a.at.Party, fmt.Sprintf("for %.64s: %s", deed.Who.Name, deed.Detail)
			}
			deed.On = a.name + "/" + deed.On
		}
		if err := s.store.note(fmt.Sprintf("%s.%.80q.%d", a.name, ticket, work.Deeds[0].Time.UnixNano()), work.Deeds...); err != nil {
			return err
		}
	}
	return nil
}

// finish stores a job's evidence and then its ending. Only then may the agent forget them.
func (s *Server) finish(ctx context.Context, from wire.Address, f lab.Finishing) (none lab.None, err error) {
	id, turn, _ := strings.Cut(f.Ticket, ".")
	if _, err := strconv.ParseUint(turn, 10, 32); err != nil || lab.CheckWord("job", id) != nil {
		return none, fmt.Errorf("%.80q is not a ticket", f.Ticket)
	} else if f.Evidence != nil && f.Evidence.Check(lab.MaxArchive) != nil {
		return none, f.Evidence.Check(lab.MaxArchive)
	}
	s.mu.Lock()
	j := s.jobs[id]
	current := func() bool { return j != nil && j.Agent == from.Name && j.ticket() == f.Ticket && j.Ending == nil }
	awaited, foreign := current(), j != nil && j.ticket() == f.Ticket && j.Agent != from.Name && j.Agent != ""
	s.mu.Unlock()
	if foreign {
		return none, rig.Faultf(rig.MissingPrerequisite, "job %s is another agent's, and %s may not end it", id, from.Name)
	} else if awaited && f.Evidence != nil {
		// A repeat of this request must not write the object at the same time.
		if _, err, _ := s.uploads.Do(f.Ticket, func() (any, error) { return nil, s.keep(ctx, from, j.evidenceName(), *f.Evidence) }); err != nil {
			return none, err
		}
	}
	s.ending <- struct{}{}
	s.mu.Lock()
	if current() {
		s.conclude(s.agents[from.Name], j, f.Ending)
	}
	kept := f.Evidence == nil || j != nil && j.Ending != nil && reflect.DeepEqual(j.Ending.Evidence, f.Evidence)
	s.mu.Unlock()
	if <-s.ending; !kept {
		return none, s.keepLate(ctx, from, f)
	}
	return none, context.Cause(s.ctx)
}

func (s *Server) conclude(a *agent, j *job, ending lab.Ending) {
	delete(a.work, j.ticket())
	switch {
	case !ending.Declined:
		if ending.Clock.Agent = a.name; ending.Fault != nil {
			ending.Fault.Detail = lab.Clip(ending.Fault.Detail)
		}
		s.end(j, ending)
	case j.Stop != "":
		s.end(j, lab.Ending{Fault: rig.Faultf(rig.NotReached, "%s", j.Stop)})
	default:
		delete(a.jobs, j.ID)
		j.Agent, j.Given, j.Started = "", lab.Needs{}, time.Time{}
		s.enqueue(j)
		if s.save(j); s.open[j.Run] != nil {
			s.stopJobs(s.open[j.Run])
		}
		s.place(j)
	}
	s.fill(a)
}

// keepLate stores evidence whose job has had another ending, which stands.
func (s *Server) keepLate(ctx context.Context, from wire.Address, f lab.Finishing) error {
	if err := os.MkdirAll(s.path(lateDir, from.Name), 0o700); err != nil {
		return err
	}
	path := s.path(lateDir, from.Name, f.Ticket+".tar.gz")
	if err := f.Evidence.Download(ctx, path, func() (io.ReadCloser, error) { return s.pull(ctx, from, *f.Evidence) }); err != nil {
		return err
	}
	return s.note(from.Party, "late evidence", f.Ticket, path)
}

func (s *Server) watchAgents(now time.Time) {
	for _, a := range s.agents {
		if (a.live || len(a.jobs) > 0) && s.silent(a.seen, now) {
			s.config.Log.Warn("agent is gone", "name", a.name)
			s.lose(a, fmt.Sprintf("agent %s was silent for %v while it had this job", a.name, s.config.Grace))
		}
	}
}

func (s *Server) lose(a *agent, why string) {
	a.live, a.work = false, nil
	for _, j := range a.jobs {
		s.giveUp(j, why)
	}
}
