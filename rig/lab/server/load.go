package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"hilrig/rig"
)

// load takes up what the last server left.
func (s *Server) load() error {
	values, err := s.store.all()
	if err != nil {
		return err
	}
	var jobs []*job
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch kind, name, _ := strings.Cut(key, "."); kind {
		case "member":
			var m member
			err = json.Unmarshal(values[key], &m)
			s.members.set(m)
		case "agent":
			a := newAgent(name)
			err = json.Unmarshal(values[key], &a.agentRecord)
			a.describe()
			s.agents[name] = a
		case "run":
			r := &runRecord{}
			err = json.Unmarshal(values[key], r)
			s.addRun(r)
		case "job", "lease":
			jobs = append(jobs, &job{})
			err = json.Unmarshal(values[key], jobs[len(jobs)-1])
		}
		if err != nil {
			return fmt.Errorf("the key %s of the bucket %s is damaged: %w", key, stateBucket, err)
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int { return a.Submitted.Compare(b.Submitted) })
	for _, j := range jobs {
		s.takeUp(j)
	}
	for _, r := range s.open {
		s.stopJobs(r) // which the last server may have been in the midst of
	}
	return context.Cause(s.ctx)
}

func (s *Server) takeUp(j *job) {
	if j.Run != "" && s.open[j.Run] == nil {
		return
	}
	s.add(j)
	switch a := s.agents[j.Agent]; {
	case j.Ending != nil:
	case j.Agent == "":
		s.enqueue(j)
	case a == nil:
		s.giveUp(j, fmt.Sprintf("agent %s has left the lab", j.Agent))
	default:
		a.jobs[j.ID] = j
	}
}

// serverKey is renewed at each beat by the one server of a lab on an existing cluster.
const (
	serverKey = "server"
	beat      = 2 * time.Second
)

type leader struct {
	Home string
	At   time.Time
}

// lead makes this the lab's server, unless another's key is still being renewed.
// One that is replaced finds out at its next write of the key, and stops.
func (s *Server) lead(home string) error {
	var last leader
	if err := s.store.must("look for another server", func(ctx context.Context) error {
		entry, err := s.store.state.Get(ctx, serverKey)
		if errors.Is(err, jetstream.ErrKeyNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		s.store.setRevision(serverKey, entry.Revision())
		return json.Unmarshal(entry.Value(), &last)
	}); err != nil {
		return err
	}
	if last.Home != "" && last.Home != home {
		s.config.Log.Info("waiting to see whether the last server still runs")
		for began, seen := time.Now(), s.store.revision(serverKey); time.Since(began) < 5*beat && s.pause(beat/8); {
			if entry, err := s.store.state.Get(s.ctx, serverKey); err == nil && entry.Revision() > seen {
				return rig.Faultf(rig.MissingPrerequisite, "%v", errRival)
			}
		}
	}
	renew := func() error { return save(s.store, serverKey, leader{home, time.Now()}) }
	if err := renew(); err != nil {
		return err
	}
	s.working.Go(func() {
		for s.pause(beat) && renew() == nil {
		}
	})
	return nil
}

// pause is false if the server stops first.
func (s *Server) pause(d time.Duration) bool {
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
