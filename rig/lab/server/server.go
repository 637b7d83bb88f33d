// Package server is the middle of a lab. It keeps the queue, the members and the
// files in JetStream, and gives jobs to agents. It touches no hardware.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// Defaults of a Config.
const (
	DefaultListen   = "127.0.0.1:4290"
	DefaultMaxStore = 32 << 30
	// MinGrace leaves room for two heartbeats.
	MinGrace = 2 * time.Second
)

// Config is how a server runs. Only Dir is required.
type Config struct {
	// Dir holds its credentials, its run folders and, unless NATS is set, JetStream's files.
	Dir string
	// Listen is the address of the embedded NATS, and Advertise the HOST:PORT that invitations give.
	Listen, Advertise string
	// NATS and Login reach an existing cluster, in place of the embedded server.
	NATS  string
	Login lab.Login
	// Grace is how long an agent or a client may be silent.
	Grace time.Duration
	// MaxStore is how many bytes of files there may be before uploads are refused.
	MaxStore int64
	// Retention says which run folders stay. The zero value keeps all.
	Retention evidence.Retention
	Log       *slog.Logger
}

// Server is a running lab. Its methods are safe for concurrent use.
type Server struct {
	config   Config
	endpoint *wire.Endpoint
	ctx      context.Context
	lock     io.Closer
	broker   *broker // nil on an existing cluster
	members  *members
	store    *store
	uploads  singleflight.Group
	working  sync.WaitGroup
	// ending lets few endings wait for mu at once, or hundreds of writes would stand before every other request.
	ending chan struct{}

	// mu is held across each write to the store, so that nobody hears of a change before it is safe.
	mu      sync.Mutex
	agents  map[string]*agent
	jobs    map[string]*job
	queue   []*job
	runs    map[string]*runRecord
	open    map[string]*runRecord // those that still have jobs, or may get some
	leases  map[string]*job       // those of no run
	clients map[wire.Address]*client
	counts  map[string]int       // of jobs, by owner
	waits   map[string]wait      // by shape, until anything may have changed
	used    map[string]time.Time // when each firmware file was last asked for
	change  uint64
	// awake is since when the server has been able to hear. No silence counts from before.
	awake time.Time
}

// Start returns a server that is ready. It runs until Close, or until Context ends.
func Start(ctx context.Context, config Config) (_ *Server, err error) {
	config.Grace, config.MaxStore = cmp.Or(config.Grace, lab.DefaultGrace), cmp.Or(config.MaxStore, DefaultMaxStore)
	if config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler)); config.Grace < MinGrace {
		return nil, fmt.Errorf("the grace must be at least %v", MinGrace)
	}
	s := &Server{
		config: config, ending: make(chan struct{}, 2), members: newMembers(), agents: map[string]*agent{}, jobs: map[string]*job{},
		runs: map[string]*runRecord{}, open: map[string]*runRecord{}, leases: map[string]*job{}, clients: map[wire.Address]*client{},
		counts: map[string]int{}, waits: map[string]wait{}, used: map[string]time.Time{},
	}
	life, lock, err := lab.Claim(config.Dir)
	if err != nil {
		return nil, err
	}
	s.lock = lock
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.connect(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { s.endpoint.Fail(context.Cause(ctx)) })()
	if s.store, err = openStore(s.endpoint, s.path(scratchDir), config.Log); err != nil {
		return nil, err
	}
	if s.broker == nil {
		if err := s.lead(life.Home); err != nil {
			return nil, err
		}
	}
	if err := s.load(); err != nil {
		return nil, err
	}
	if err := s.inviteAdmin(); err != nil {
		return nil, err
	}
	s.answer()
	s.members.open()
	s.working.Go(s.watch)
	s.working.Go(s.sweepFirmware)
	s.working.Go(s.retain)
	return s, s.endpoint.Listen()
}

// The folders in a server's data folder.
const (
	runsDir     = "runs"
	incomingDir = "incoming" // what clients handed over, until it is in runs
	lateDir     = "late"     // evidence that came after its job was given up
	scratchDir  = "scratch"
)

func (s *Server) path(names ...string) string {
	return filepath.Join(append([]string{s.config.Dir}, names...)...)
}

func (s *Server) connect() error {
	err := os.RemoveAll(s.path(scratchDir))
	for _, dir := range []string{runsDir, incomingDir, lateDir, scratchDir} {
		err = errors.Join(err, os.MkdirAll(s.path(dir), 0o700))
	}
	if err == nil && s.config.NATS == "" {
		s.broker, err = startBroker(s.config, s.members)
	}
	if err == nil {
		s.endpoint, err = s.Dial(lab.Server)
	}
	if err == nil {
		s.ctx = s.endpoint.Context()
	}
	return err
}

// Dial connects a part of this process, such as the agent of its own bench, with no invitation.
func (s *Server) Dial(as wire.Party) (*wire.Endpoint, error) {
	secret, err := s.members.addOwn(as)
	if err != nil {
		return nil, err
	} else if s.broker != nil {
		return s.broker.dial(as, secret)
	}
	return lab.Pass{Name: as.Name, Role: as.Role, URL: s.config.NATS, Login: s.config.Login}.Dial()
}

func (s *Server) answer() {
	e := s.endpoint
	e.Admit = s.members.admit
	lab.Time.Answer(e, func(context.Context, wire.Address, lab.None) (time.Time, error) { return time.Now(), nil })
	lab.GetState.Answer(e, func(context.Context, wire.Address, lab.None) (lab.State, error) { return s.State(), nil })
	lab.GetRun.Answer(e, func(_ context.Context, _ wire.Address, id string) (lab.RunState, error) { return s.Run(id) })
	lab.GetFolder.Serve(e, s.sendFolder)
	lab.OpenRun.Answer(e, s.openRun)
	lab.CloseRun.Answer(e, s.closeRun)
	lab.Upload.Answer(e, s.upload)
	lab.Submit.Answer(e, s.submit)
	lab.Follow.Answer(e, s.follow)
	lab.GetEvidence.Serve(e, s.sendEvidence)
	lab.FindLease.Answer(e, s.findLease)
	lab.Cancel.Answer(e, s.cancel)
	lab.Maintain.Answer(e, s.maintain)
	lab.Invite.Answer(e, s.invite)
	lab.Revoke.Answer(e, s.revoke)
	lab.ListMembers.Answer(e, func(context.Context, wire.Address, lab.None) ([]lab.Member, error) { return s.members.list(), nil })
	lab.ReadLog.Serve(e, func(ctx context.Context, _ wire.Address, since time.Duration, w *wire.Answer) error {
		return s.store.readLog(ctx, since, w)
	})
	lab.Sync.Answer(e, s.sync)
	lab.Finish.Answer(e, s.finish)
	lab.GetFirmware.Serve(e, s.sendFirmware)
}

// Context ends when the server can no longer serve, with the reason as its cause.
func (s *Server) Context() context.Context { return s.ctx }

// Endpoint is the server's own. Agents allow it all that they allow an admin, but no use of a lease.
func (s *Server) Endpoint() *wire.Endpoint { return s.endpoint }

// URL is where members reach the lab.
func (s *Server) URL() string {
	if s.broker != nil {
		return s.broker.url
	}
	return s.config.NATS
}

// Close stops the server. Jobs go on, and the next server on its folder takes them up.
func (s *Server) Close() {
	if s.endpoint != nil {
		s.endpoint.Fail(context.Canceled)
	}
	s.members.open()
	s.working.Wait()
	if s.broker != nil {
		s.broker.stop()
	}
	s.lock.Close()
}

// note adds to the action log.
func (s *Server) note(who wire.Party, what, on, detail string) error {
	s.config.Log.Info(what, "who", who.Name, "on", on, "detail", detail)
	return s.store.note("", lab.Deed{Time: time.Now(), Who: who, What: what, On: on, Detail: detail})
}

// tick is how often deadlines and silences are looked at.
const tick = 250 * time.Millisecond

func (s *Server) watch() {
	for ticks, last := time.Tick(tick), (time.Time{}); ; {
		select {
		case <-s.ctx.Done():
			return
		case <-ticks:
		}
		s.mu.Lock()
		now := time.Now()
		if now.Sub(last) > s.config.Grace/2 || !s.endpoint.Conn().IsConnected() {
			s.awake = now
		}
		last = now
		s.watchAgents(now)
		s.watchClients(now)
		s.watchQueue(now)
		for _, r := range s.open {
			s.settle(r)
		}
		s.mu.Unlock()
	}
}

// silent reports whether someone who was last heard at seen counts as dead.
func (s *Server) silent(seen, now time.Time) bool {
	return now.Sub(seen) > s.config.Grace && now.Sub(s.awake) > s.config.Grace
}
