package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/control"
	"hilrig/rig/lab"
)

// strandedFor is how long a job waits while every board that fits it is out of service.
const strandedFor = 10 * time.Minute

// enqueue keeps the queue in order of age, but with people's leases before the jobs of runs.
func (s *Server) enqueue(j *job) {
	at, _ := slices.BinarySearchFunc(s.queue, j, func(a, b *job) int {
		return cmp.Or(cmp.Compare(min(len(a.Run), 1), min(len(b.Run), 1)), a.Submitted.Compare(b.Submitted), -1)
	})
	s.queue = slices.Insert(s.queue, at, j)
}

func (s *Server) tidyQueue() {
	s.queue = slices.DeleteFunc(s.queue, func(j *job) bool { return !j.queued() })
}

// fit chooses boards for some needs from those of an agent's that ok accepts.
// It returns the needs with every board named.
func (a *agent) fit(needs lab.Needs, ok usable) (given lab.Needs, fits bool) {
	anyway := needs.Anyway
	if needs, fits = needs.On(a.name); !fits {
		return given, false
	}
	for _, name := range needs.Devices {
		if device := a.device(name); device == nil || !ok(device, anyway) {
			return given, false
		}
		// On a twin of the board that a NIC is cabled to, the capture would be of the wrong wire.
		if want, lone := needs.Wants[""]; lone && want.NIC == "" {
			if want.NIC = name; slices.ContainsFunc(a.specs, want.Matches) {
				needs.Wants[""] = want
			}
		}
	}
	var boards []*bench.Board
	for i, spec := range a.specs {
		if ok(&a.Boards[i], anyway) && (len(needs.Only) == 0 || slices.Contains(needs.Only, spec.Name)) {
			boards = append(boards, spec)
		}
	}
	chosen := control.Choose(boards, needs.Wants)
	given = lab.Needs{Wants: map[string]control.Want{}, Devices: needs.Devices}
	for role, b := range chosen {
		given.Wants[role] = control.Want{Name: b.Name}
	}
	return given, len(chosen) == len(needs.Wants)
}

// place offers a job that has just joined the queue to the agents that could take it, the least busy first.
func (s *Server) place(j *job) {
	agents := slices.SortedFunc(maps.Values(s.agents), func(a, b *agent) int {
		return cmp.Or(cmp.Compare(len(a.jobs), len(b.jobs)), strings.Compare(a.name, b.name))
	})
	for _, a := range agents {
		if !j.queued() {
			return
		} else if free := a.free(a.taken()); a.has(free) {
			if _, fits := a.fit(j.Needs, free); fits {
				s.fill(a)
			}
		}
	}
}

// fill gives an agent's free boards to the first jobs that fit them. A job that
// needs several keeps those that are free from later jobs, so that its turn comes.
func (s *Server) fill(a *agent) {
	taken := a.taken()
	free, misfits, started := a.free(taken), map[string]bool{}, false
	for i, more := 0, a.has(free); more && i < len(s.queue); i++ {
		j := s.queue[i]
		if misfits[j.shape] || !j.queued() {
			continue
		}
		given, fits := a.fit(j.Needs, free)
		if fits {
			j.Turn, j.Agent, j.Life, j.Given, j.Started, j.stage = j.Turn+1, a.name, a.Life, given, time.Now(), "starting"
			a.jobs[j.ID], started = j, true
			s.save(j)
		} else {
			misfits[j.shape] = true
			given, fits = a.fit(j.Needs, a.inService)
		}
		if fits {
			a.take(taken, given.Names(), j)
			more = a.has(free)
		}
	}
	if started {
		s.tidyQueue()
		s.wake(a)
	}
}

// wait is why a job has no boards.
type wait struct {
	why string
	// hopeless means that the lab has no such boards, and stranded that none is in service.
	hopeless, stranded bool
}

func (s *Server) waitOf(j *job) wait {
	w, known := s.waits[j.shape]
	if !known {
		w = s.explain(j.Needs)
		s.waits[j.shape] = w
	}
	return w
}

func (s *Server) explain(needs lab.Needs) wait {
	w := wait{hopeless: true, stranded: true}
	var reasons []string
	for _, name := range slices.Sorted(maps.Keys(s.agents)) {
		a := s.agents[name]
		if !a.could(needs) {
			continue
		}
		_, serves := a.fit(needs, a.inService)
		w.hopeless, w.stranded = false, w.stranded && !serves
		own, _ := needs.On(name)
		taken := a.taken()
		for _, o := range a.candidates(own) {
			if condition, why := a.condition(o, taken); condition != lab.Free {
				reasons = append(reasons, fmt.Sprintf("%s/%s is %s", name, o.Name, why))
			}
		}
	}
	switch {
	case w.hopeless:
		w.why = fmt.Sprintf("no agent of the lab has %s; see rig status", needs)
	case len(reasons) == 0:
		w.why = "it is behind jobs that came first"
	case len(reasons) <= 3:
		w.why = strings.Join(reasons, "; ")
	case w.stranded:
		w.why = "the boards that fit are out of service: " + strings.Join(reasons[:2], "; ") + "; and more"
	default:
		w.why = "the boards that fit are busy"
	}
	return w
}

// could reports whether the agent could ever meet some needs.
func (a *agent) could(needs lab.Needs) bool {
	_, fits := a.fit(needs, func(*lab.Offer, bool) bool { return true })
	return fits
}

func (a *agent) candidates(own lab.Needs) (offers []*lab.Offer) {
	for i, spec := range a.specs {
		if slices.ContainsFunc(slices.Collect(maps.Values(own.Wants)), func(w control.Want) bool { return w.Matches(spec) }) &&
			(len(own.Only) == 0 || slices.Contains(own.Only, spec.Name)) {
			offers = append(offers, &a.Boards[i])
		}
	}
	for _, name := range own.Devices {
		offers = append(offers, a.device(name))
	}
	return offers
}

// watchQueue tells each job what it waits for, and ends those that have waited too long.
func (s *Server) watchQueue(now time.Time) {
	clear(s.waits)
	for _, a := range s.agents {
		s.fill(a) // a job that kept boards from others may have gone
	}
	ended := 0
	for _, j := range s.queue {
		w := s.waitOf(j)
		if j.stranded = cmp.Or(j.stranded, now); !w.stranded {
			j.stranded = time.Time{}
		}
		waited := now.Sub(j.Submitted)
		switch late := waited > j.Wait || w.stranded && now.Sub(j.stranded) > strandedFor; {
		case ended == maxEndedAtOnce:
		case w.hopeless:
			ended++
			s.end(j, lab.Ending{Fault: rig.Faultf(rig.NoBoard, "%s", w.why)})
		case late:
			ended++
			s.end(j, lab.Ending{Fault: rig.Faultf(rig.NoBoard, "gave up waiting after %v: %s", waited.Round(time.Second), w.why)})
		case !strings.HasSuffix(j.stage, w.why):
			s.setStage(j, "waiting: "+w.why)
		}
	}
	s.tidyQueue()
}

// maxEndedAtOnce keeps one look at the queue short, as each ending is a write.
const maxEndedAtOnce = 50
