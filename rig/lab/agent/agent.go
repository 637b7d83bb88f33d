// Package agent offers a bench to a lab. It takes only images and typed actions,
// and holds the bench's own locks, so that local and lab use exclude each other.
package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// DefaultHealth is the time between health checks.
const DefaultHealth = time.Minute

const (
	heartbeat = time.Second
	// newsDelay gathers changes of stage into one report.
	newsDelay = 100 * time.Millisecond
	// farewell is how long an agent that is stopping tries to deliver its work.
	farewell = 5 * time.Second
)

// Config is how an agent runs. Dir and Control are required.
type Config struct {
	// Dir holds evidence until the server has it, and a cache of firmware.
	Dir     string
	Control *control.Controller
	Version string
	Health  time.Duration
	Log     *slog.Logger
}

// Agent is one bench in a lab.
type Agent struct {
	Config
	life     lab.Life
	lock     io.Closer
	endpoint *wire.Endpoint
	server   wire.Peer
	shelf    *lab.Shelf
	// wake asks for a report now, and news for one soon.
	wake, news chan struct{}
	fetching   sync.Map // of the start of a hash to its *sync.Mutex
	// busy counts the work that has devices, and delivering all work.
	busy, delivering sync.WaitGroup

	clockMu   sync.Mutex
	clock     rig.Clock
	clockRead time.Time

	mu      sync.Mutex
	work    map[string]*work // by ticket
	serial  uint64
	leaving bool
	boards  []lab.Offer
	devices []lab.Offer
	probing map[string]bool // boards that stay out of service until they answer
}

// The folders in an agent's data folder.
const (
	workDir     = "work"
	firmwareDir = "firmware"
)

// New claims the data folder, and makes safe the boards that a killed agent had. It needs no server.
func New(ctx context.Context, config Config) (a *Agent, err error) {
	config.Health, config.Log = cmp.Or(config.Health, DefaultHealth), cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	a = &Agent{Config: config, wake: make(chan struct{}, 1), news: make(chan struct{}, 1), work: map[string]*work{}, probing: map[string]bool{}}
	if a.life, a.lock, err = lab.Claim(config.Dir); err != nil {
		return nil, err
	}
	a.listOffers()
	if err := errors.Join(os.MkdirAll(a.path(workDir), 0o700), os.MkdirAll(a.path(firmwareDir), 0o700), a.recoverWork(ctx)); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close gives up the data folder.
func (a *Agent) Close() { a.lock.Close() }

func (a *Agent) path(names ...string) string {
	return filepath.Join(append([]string{a.Dir}, names...)...)
}

// Serve works for the lab until ctx ends, which is no error, or the endpoint
// fails. Before it returns, it stops its jobs and leaves their boards safe.
func (a *Agent) Serve(ctx context.Context, e *wire.Endpoint) error {
	a.endpoint, a.server, a.shelf = e, lab.ToServer(e), lab.NewShelf(e)
	lab.Wake.Answer(e, func(context.Context, wire.Address, lab.None) (lab.None, error) {
		lab.Signal(a.wake)
		return lab.None{}, nil
	})
	lab.Overhear.Serve(e, a.overhear)
	lab.Use.Serve(e, a.use)
	lab.Release.Answer(e, a.release)
	a.answerMulticast(e)
	AnswerHeld(a, e, lab.LetGo, func(ctx context.Context, h *control.Hold, board string) ([]string, error) {
		if board == "" {
			return nil, errors.New("name a board")
		}
		return h.LetGo(ctx, board)
	})
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(e.Context(), stop)()
	a.checkHealth(ctx)
	var tending sync.WaitGroup
	for _, w := range slices.Collect(maps.Values(a.work)) {
		a.delivering.Go(func() { a.deliver(w) })
	}
	tending.Go(a.keepReporting)
	a.busy.Go(func() { a.keepHealthy(ctx) })
	<-ctx.Done()
	failure := context.Cause(e.Context())
	a.leave()
	tending.Wait()
	return failure
}

func (a *Agent) leave() {
	a.mu.Lock()
	a.leaving = true
	for _, w := range a.work {
		w.stop(rig.Faultf(rig.Interrupted, "agent %s was stopped", a.endpoint.Name))
	}
	a.mu.Unlock()
	lab.Signal(a.wake)
	a.busy.Wait()
	defer time.AfterFunc(farewell, func() { a.endpoint.Fail(context.Canceled) }).Stop()
	a.delivering.Wait()
	last := a.server
	last.Patience = 0
	_, _ = lab.Sync.Ask(a.endpoint.Context(), last, a.report()) // without it, the server finds out by the silence
	a.endpoint.Fail(context.Canceled)
}

func (a *Agent) keepReporting() {
	ctx, server := a.endpoint.Context(), a.server
	server.Patience = 3 * time.Second
	said, looked := "-", time.Time{}
	for ctx.Err() == nil {
		if time.Since(looked) > heartbeat/2 {
			a.lookForLocalUse()
			looked = time.Now()
		}
		report := a.report()
		assignments, err := lab.Sync.Ask(ctx, server, report)
		switch {
		case err == nil && said != "":
			said = ""
			a.Log.Info("in the lab", "agent", a.endpoint.Name, "boards", len(report.Boards))
			if err := a.endpoint.Listen(); err != nil {
				a.Log.Warn("consoles cannot be watched", "error", err)
			}
		case err != nil && err.Error() != said && ctx.Err() == nil:
			said = err.Error()
			a.Log.Warn("out of the lab", "error", err)
		}
		if err == nil {
			a.obey(report, assignments)
		}
		a.awaitNews(ctx)
	}
}

func (a *Agent) awaitNews(ctx context.Context) {
	for due, news := time.After(heartbeat), a.news; ; {
		select {
		case <-news:
			due, news = time.After(newsDelay), nil
			continue
		case <-due:
		case <-a.wake:
		case <-ctx.Done():
		}
		return
	}
}

func (a *Agent) report() lab.Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.serial++
	r := lab.Report{
		Life: a.life, Serial: a.serial, Version: a.Version, Leaving: a.leaving,
		Boards: slices.Clone(a.boards), Devices: slices.Clone(a.devices), Work: map[string]lab.Work{},
	}
	for i, o := range r.Boards {
		r.Boards[i].Trouble = cmp.Or(o.Trouble, lab.Clip(a.Control.Retired(o.Name)))
	}
	room := maxDeeds
	for ticket, w := range a.work {
		r.Work[ticket] = w.describe(&room)
	}
	return r
}

// obey starts what is new, and stops what the server has stopped or no longer counts as this agent's.
func (a *Agent) obey(report lab.Report, assignments []lab.Assignment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wanted := map[string]bool{}
	for _, assigned := range assignments {
		w := a.work[assigned.Ticket]
		if wanted[assigned.Ticket] = true; w == nil && assigned.Grant != nil && !a.leaving {
			a.start(assigned)
		} else if w != nil && assigned.Stop != "" {
			w.stop(rig.Faultf(rig.Interrupted, "%s", assigned.Stop))
		}
	}
	for ticket, told := range report.Work {
		if w := a.work[ticket]; w != nil {
			if w.confirm(len(told.Deeds)); !wanted[ticket] {
				w.stop(rig.Faultf(rig.Interrupted, "the lab gave this job up while it could not hear agent %s", a.endpoint.Name))
			}
		}
	}
}

// Clock says how far this machine's clock is ahead of the server's, for work that began at since.
func (a *Agent) Clock(ctx context.Context, since time.Time) (rig.Clock, error) {
	a.clockMu.Lock()
	defer a.clockMu.Unlock()
	now := time.Now()
	// The two differ if the clock has been stepped.
	if age, byWall := now.Sub(a.clockRead), now.Round(0).Sub(a.clockRead); age > 10*time.Second || (age-byWall).Abs() > time.Millisecond {
		clock, err := lab.ReadClock(ctx, a.server)
		if err != nil {
			return clock, err
		}
		a.clock, a.clockRead = clock, now
	}
	clock := lab.Aged(a.clock, max(now.Sub(since), now.Sub(a.clockRead)))
	clock.Agent = a.endpoint.Name
	return clock, nil
}
