package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hilrig/rig/lab"
)

// recentRuns is how many runs that have ended a State lists.
const recentRuns = 20

// State returns the lab as it is now.
func (s *Server) State() lab.State {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := lab.State{Agents: []lab.AgentState{}, Boards: []lab.BoardState{}, Jobs: []lab.JobState{}, Runs: []lab.RunState{}}
	for _, name := range slices.Sorted(maps.Keys(s.agents)) {
		a := s.agents[name]
		described := lab.AgentState{Name: name, Live: a.live && !a.leaving, Seen: a.seen, Version: a.Version}
		for _, o := range a.Devices {
			described.Devices = append(described.Devices, o.Name)
		}
		state.Agents = append(state.Agents, described)
		taken := a.taken()
		for _, o := range a.Boards {
			b := lab.BoardState{Name: name + "/" + o.Name, Platform: o.Platform, Kind: o.Kind, Tags: o.Tags}
			b.Condition, b.Why = a.condition(&o, taken)
			if j, _ := taken.holder(&o); j != nil {
				b.Holder = new(j.state())
			}
			state.Boards = append(state.Boards, b)
		}
		for _, j := range a.jobs {
			state.Jobs = append(state.Jobs, j.state())
		}
	}
	slices.SortFunc(state.Jobs, func(a, b lab.JobState) int { return strings.Compare(a.Target, b.Target) })
	for _, j := range s.queue {
		state.Jobs = append(state.Jobs, j.state())
	}
	ended := 0
	for _, r := range s.allRuns() {
		if !r.Ended.IsZero() {
			ended++
		}
		if r.Ended.IsZero() || ended <= recentRuns {
			state.Runs = append(state.Runs, r)
		}
	}
	return state
}

// Runs returns every run that the lab knows, newest first.
func (s *Server) Runs() []lab.RunState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.allRuns()
}

func (s *Server) allRuns() (runs []lab.RunState) {
	for _, r := range s.runs {
		runs = append(runs, r.state())
	}
	slices.SortFunc(runs, func(a, b lab.RunState) int { return cmp.Or(b.Started.Compare(a.Started), strings.Compare(b.ID, a.ID)) })
	return runs
}

// Run returns one run.
func (s *Server) Run(id string) (lab.RunState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.runs[id]; r != nil {
		return r.state(), nil
	}
	return lab.RunState{}, fmt.Errorf("the lab has no run %.64s; see rig status", id)
}

// RunsDir holds a folder for each run that has ended, named by its id. One
// appears whole. What is in it may have come from any user.
func (s *Server) RunsDir() string { return s.path(runsDir) }

// RunDir is the folder of a run that Run knows.
func (s *Server) RunDir(id string) string { return s.path(runsDir, id) }

// ForgetRun drops the record of a run whose folder has been removed. One that is still in use stays.
func (s *Server) ForgetRun(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.runs[id]; r == nil || !r.Cleared {
		return nil
	}
	delete(s.runs, id)
	return s.store.forget("run." + id)
}
