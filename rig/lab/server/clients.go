package server

import (
	"context"
	"fmt"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

const (
	// followFor is how long a request for news is kept, and so a client's heartbeat.
	followFor = time.Second
	// leaseKept is how long a lease is remembered after its end, for its holder to learn why.
	leaseKept = 2 * lab.Patience
)

// client is one process of a person's.
type client struct {
	seen    time.Time
	jobs    map[string]*job
	change  uint64
	changed chan struct{} // closed at the next change
}

func (s *Server) client(at wire.Address) *client {
	if s.clients[at] == nil {
		s.clients[at] = &client{jobs: map[string]*job{}, changed: make(chan struct{})}
	}
	return s.clients[at]
}

// touch makes a job part of its owner's next news.
func (s *Server) touch(j *job) { j.change = s.tell(j.Owner) }

func (s *Server) tell(at wire.Address) uint64 {
	c := s.client(at)
	s.change++
	close(c.changed)
	c.change, c.changed = s.change, make(chan struct{})
	return c.change
}

func (s *Server) update(j *job) lab.Update {
	u := lab.Update{JobState: j.state(), Stop: j.Stop, Ending: j.Ending}
	if j.boards != nil {
		u.Ticket, u.At, u.Boards = j.ticket(), s.agents[j.Agent].at, j.boards
	}
	return u
}

func (s *Server) follow(ctx context.Context, from wire.Address, asked lab.Following) (lab.News, error) {
	since := asked.Cursor.Change
	if asked.Cursor.Server != s.endpoint.Instance {
		since = 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.client(from)
	if c.seen = time.Now(); c.change <= since {
		changed := c.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(followFor):
		}
		s.mu.Lock()
	}
	news := lab.News{Cursor: lab.Cursor{Server: s.endpoint.Instance, Change: s.change}}
	for _, j := range c.jobs {
		if j.change > since {
			news.Jobs = append(news.Jobs, s.update(j))
		}
	}
	for _, id := range asked.Leases {
		if s.jobs[id] == nil {
			news.Jobs = append(news.Jobs, lab.Update{JobState: lab.JobState{ID: id}, Ending: &lab.Ending{Fault: rig.Faultf(rig.Interrupted, "the lease has lapsed")}})
		}
	}
	if r := s.runs[asked.Run]; r != nil && r.Client == from {
		news.Stop, news.Over = r.Stop, r.Closed
	} else if asked.Run != "" {
		news.Stop, news.Over = "the lab no longer has this run", true
	}
	return news, context.Cause(s.ctx)
}

// findLease returns the caller's own lease on a board or a device, or nil.
func (s *Server) findLease(_ context.Context, from wire.Address, name string) (*lab.Update, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, err := s.locate(name)
	if err != nil {
		return nil, err
	}
	own, _ := lab.Own(a.name, name)
	offer := named(a.Boards, own)
	if offer == nil {
		offer = a.device(own)
	}
	j, _ := a.taken().holder(offer)
	if j == nil || j.Run != "" || j.Lease.ByHand || j.Owner.Party != from.Party || j.boards == nil || j.Stop != "" {
		return nil, nil
	}
	return new(s.update(j)), nil
}

// watchClients ends what dead clients have left, and forgets old leases.
func (s *Server) watchClients(now time.Time) {
	why := func(who wire.Address) string {
		return fmt.Sprintf("%s's command was silent for %v", who.Name, s.config.Grace)
	}
	for _, r := range s.open {
		if !r.Closed && s.silent(s.client(r.Client).seen, now) {
			s.abandon(r, why(r.Client))
		}
	}
	forgotten := 0
	for _, j := range s.leases {
		// A detached lease needs its command until it has its boards.
		if j.Ending == nil && (!j.Lease.Detached || j.queued()) && s.silent(s.client(j.Owner).seen, now) {
			s.stop(j, "the lease lapsed: "+why(j.Owner))
		} else if j.Ending != nil && now.Sub(j.Ended) > leaseKept && forgotten < maxEndedAtOnce {
			forgotten++
			s.remove(j)
			_ = s.store.forget(j.key()) // if that fails, the server has stopped
		}
	}
	for at, c := range s.clients {
		if len(c.jobs) == 0 && s.silent(c.seen, now) {
			delete(s.clients, at)
		}
	}
}
