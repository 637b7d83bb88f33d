package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"hilrig/profiles/yamlfile"
	"hilrig/rig/bench"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// agentRecord is what is stored of an agent, so that jobs can wait for one that is away.
type agentRecord struct {
	Life            lab.Life
	Version         string
	Boards, Devices []lab.Offer
	// Flags says why each board that is in maintenance is.
	Flags map[string]string
}

type agent struct {
	agentRecord
	name   string
	specs  []*bench.Board // one for each of Boards
	jobs   map[string]*job
	at     wire.Address
	serial uint64
	seen   time.Time
	work   map[string]lab.Work
	// live is false until its first report to this server, and once it is silent.
	live, leaving bool
}

func newAgent(name string) *agent {
	return &agent{name: name, jobs: map[string]*job{}, agentRecord: agentRecord{Flags: map[string]string{}}}
}

func (a *agent) describe() {
	a.specs = nil
	for _, o := range a.Boards {
		a.specs = append(a.specs, &bench.Board{Name: o.Name, Platform: o.Platform, Tags: o.Tags, NIC: o.NIC})
	}
}

func named(offers []lab.Offer, name string) *lab.Offer {
	if i := slices.IndexFunc(offers, func(o lab.Offer) bool { return o.Name == name }); i >= 0 {
		return &offers[i]
	}
	return nil
}

func (a *agent) device(name string) *lab.Offer { return named(a.Devices, name) }

// locks maps each lock that is taken to its job, which is nil for work that the lab has given up.
type locks map[string]*job

func (a *agent) taken() locks {
	taken := locks{}
	for _, work := range a.work {
		a.take(taken, work.Uses, nil)
	}
	for _, j := range a.jobs {
		a.take(taken, j.Given.Names(), j)
	}
	return taken
}

func (a *agent) take(taken locks, names []string, by *job) {
	for _, name := range names {
		for _, o := range []*lab.Offer{named(a.Boards, name), a.device(name)} {
			for i := 0; o != nil && i < len(o.Locks); i++ {
				taken[o.Locks[i]] = by
			}
		}
	}
}

func (l locks) holder(o *lab.Offer) (j *job, held bool) {
	for _, name := range o.Locks {
		if by, taken := l[name]; taken {
			j, held = cmp.Or(j, by), true
		}
	}
	return j, held
}

// usable says whether a board or a device will do, for needs that do or do not take it anyway.
type usable func(o *lab.Offer, anyway bool) bool

func (a *agent) inService(o *lab.Offer, anyway bool) bool {
	return a.live && !a.leaving && (anyway || o.Trouble == "" && a.Flags[o.Name] == "")
}

func (a *agent) free(taken locks) usable {
	return func(o *lab.Offer, anyway bool) bool {
		_, held := taken.holder(o)
		return !held && o.Busy == "" && a.inService(o, anyway)
	}
}

// has reports whether the agent has any board or device that could do for some job.
func (a *agent) has(ok usable) bool {
	accepted := func(o lab.Offer) bool { return ok(&o, true) }
	return slices.ContainsFunc(a.Boards, accepted) || slices.ContainsFunc(a.Devices, accepted)
}

// condition returns a board's condition, and words that follow "it is".
func (a *agent) condition(o *lab.Offer, taken locks) (lab.Condition, string) {
	switch j, held := taken.holder(o); {
	case !a.live || a.leaving:
		return lab.Offline, "offline, with its agent"
	case a.Flags[o.Name] != "":
		return lab.Maintenance, "in maintenance: " + a.Flags[o.Name]
	case o.Trouble != "":
		return lab.Unhealthy, "unhealthy: " + o.Trouble
	case j != nil:
		return lab.Held, "held by " + j.holder()
	case held:
		return lab.Held, "being made safe"
	case o.Busy != "":
		return lab.Held, "held on its agent by " + o.Busy
	}
	return lab.Free, ""
}

// locate finds the one agent that has a board, a NIC or a radio.
func (s *Server) locate(name string) (*agent, error) {
	var found *agent
	var known, matches []string
	for _, at := range slices.Sorted(maps.Keys(s.agents)) {
		a := s.agents[at]
		offers := slices.Concat(a.Boards, a.Devices)
		if own, here := lab.Own(at, name); here && named(offers, own) != nil {
			found, matches = a, append(matches, at+"/"+own)
		}
		for _, o := range offers {
			known = append(known, o.Name, at+"/"+o.Name)
		}
	}
	switch len(matches) {
	case 0:
		return nil, errors.New(lab.Clip(yamlfile.Unknown("board", lab.Clip(name), known)))
	case 1:
		return found, nil
	}
	return nil, fmt.Errorf("several agents have a %s; say which: %s", name, lab.Clip(strings.Join(matches, ", ")))
}

// maintain returns the board's full name. Its holder, if it has one, keeps it.
func (s *Server) maintain(_ context.Context, from wire.Address, flag lab.Flag) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, err := s.locate(flag.Board)
	if err != nil {
		return "", err
	}
	own, _ := lab.Own(a.name, flag.Board)
	what := "maintenance on"
	if a.Flags[own] = lab.Clip(fmt.Sprintf("%s (%s)", flag.Why, from.Name)); flag.Why == "" {
		what = "maintenance off"
		delete(a.Flags, own)
	}
	return a.name + "/" + own, errors.Join(s.note(from.Party, what, a.name+"/"+own, flag.Why), s.saveAgent(a))
}
