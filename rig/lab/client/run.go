package client

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/control"
	"hilrig/rig/lab"
	"hilrig/rig/run"
)

// stopLimit bounds the wait for a job that has been told to stop.
const stopLimit = time.Minute

// RunOptions are a run's choices in a lab.
type RunOptions struct {
	// Wait is how long each job may stay in the queue.
	Wait time.Duration
	// Only, if it is set, names the boards to choose from.
	Only []string
}

// Run is a run's place in a lab. It is a run.Lab.
type Run struct {
	client  *Client
	id      string
	options RunOptions
	boards  []lab.BoardState
	clock   rig.Clock
	read    time.Time // when the clock was

	ctx       context.Context
	stop      context.CancelCauseFunc
	cancelled func()
	withdrawn sync.Once
}

// Open starts a run in a lab that is as state says. The run's Context must govern it, and Close must end it.
func (c *Client) Open(ctx context.Context, state lab.State, described rig.Run, options RunOptions) (r *Run, err error) {
	r = &Run{client: c, id: described.ID, options: options, boards: state.Boards, read: time.Now()}
	if r.clock, err = lab.ReadClock(ctx, c.Server); err != nil {
		return nil, err
	} else if _, err := lab.OpenRun.Ask(ctx, c.Server, lab.Opening{Run: described, Clock: r.clock}); err != nil {
		return nil, err
	}
	r.ctx, r.stop = context.WithCancelCause(ctx)
	r.cancelled = sync.OnceFunc(func() { c.cancel(r.id, context.Cause(r.ctx)) })
	c.mu.Lock()
	c.run = r
	c.mu.Unlock()
	c.following.Do(func() { go c.follow() })
	return r, nil
}

// cancel is for clean-up, when the caller's context has ended. If it fails, the server finds out by the silence.
func (c *Client) cancel(id string, why error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, _ = lab.Cancel.Ask(ctx, c.Server, lab.Stopping{ID: id, Why: why.Error()})
}

// Context also ends when someone cancels the run in the lab.
func (r *Run) Context() context.Context { return r.ctx }

// Bench has the lab's boards, each under its own name and as AGENT/BOARD. They
// serve to check and select a plan, and have no devices. It also names the NICs and radios.
func Bench(state lab.State) (b *bench.Bench, devices []string) {
	b = &bench.Bench{}
	for _, board := range state.Boards {
		_, own, _ := strings.Cut(board.Name, "/")
		for _, name := range []string{own, board.Name} {
			b.Boards = append(b.Boards, &bench.Board{Name: name, Platform: board.Platform, Tags: board.Tags})
		}
	}
	for _, a := range state.Agents {
		devices = append(devices, a.Devices...)
	}
	return b, devices
}

func (r *Run) Offers(want control.Want) bool {
	return slices.ContainsFunc(r.boards, func(b lab.BoardState) bool {
		agent, own, _ := strings.Cut(b.Name, "/")
		want, here := want, false
		want.Name, here = lab.Own(agent, want.Name)
		return here && want.Matches(&bench.Board{Name: own, Platform: b.Platform, Tags: b.Tags})
	})
}

func (r *Run) job(wants map[string]control.Want, devices []string) lab.Job {
	return lab.Job{Run: r.id, Needs: lab.Needs{Wants: wants, Devices: devices, Only: r.options.Only}, Wait: r.options.Wait}
}

func (r *Run) Submit(ctx context.Context, o *run.Order, images run.Images) (string, error) {
	j := r.job(o.Wants, o.Devices())
	j.Order, j.Firmware = o, map[string]lab.Parcel{}
	for name, f := range images {
		var err error
		if j.Firmware[name], err = r.client.upload(ctx, f); err != nil {
			return "", lab.FaultOf(err, rig.Prepare)
		}
	}
	return r.client.submit(ctx, j)
}

func (r *Run) Withdraw(why string) {
	// If this fails, the jobs run, and their results are kept.
	r.withdrawn.Do(func() { _, _ = lab.Cancel.Ask(r.ctx, r.client.Server, lab.Stopping{ID: r.id, Why: why, Queued: true}) })
}

func (r *Run) Lend(ctx context.Context, o *run.Order, waiting func(string)) (run.Loan, error) {
	j := r.job(o.Wants, o.Devices())
	j.Lease = &lab.Terms{For: lab.MaxLease, Attend: o}
	l, err := r.client.take(ctx, j, control.Request{Waiting: waiting})
	if err != nil {
		return nil, err
	}
	return loan{l, r}, nil
}

type loan struct {
	*Lease
	run *Run
}

func (l loan) End(ctx context.Context, dir string) run.Delivery {
	_ = l.Release() // Collect says how it ended
	return l.run.Collect(ctx, l.ID, dir, func(string) {})
}

func (r *Run) Collect(ctx context.Context, id, dir string, stage func(string)) run.Delivery {
	c, said := r.client, ""
	show := func(u lab.Update) bool {
		text := u.Stage
		if u.Phase == lab.Running {
			text += " on " + u.Target
		}
		if text != said {
			said = text
			stage(text)
		}
		return false
	}
	u, err := c.await(ctx, id, show)
	// What a job did before it was stopped is still evidence.
	patient, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(stopLimit, func() { cancel(rig.Faultf(rig.Interrupted, "the lab did not stop the job within %v", stopLimit)) })
	})()
	if err != nil && ctx.Err() != nil {
		if r.ctx.Err() != nil {
			r.cancelled()
		} else {
			c.moving <- struct{}{}
			c.cancel(id, context.Cause(ctx))
			<-c.moving
		}
		u, err = c.await(patient, id, show)
	}
	if err != nil {
		return run.Delivery{Target: u.Target, Fault: rig.Faultf(rig.Interrupted, "%v", err)}
	}
	return u.Ending.Deliver(u.Target, lab.Aged(r.clock, time.Since(r.read)), func() error { return c.download(patient, lab.GetEvidence, id, dir) })
}

// Close gives the lab the run's folder. With detach, the lab finishes the run, unless it has been stopped.
func (r *Run) Close(dir string, detach bool) error {
	c := r.client
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(r.ctx, func() { time.AfterFunc(10*time.Second, cancel) })()
	if r.ctx.Err() != nil {
		r.cancelled()
	}
	scratch, err := os.MkdirTemp("", "rig-lab-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	file := filepath.Join(scratch, "run.tar.gz")
	b, err := lab.PackFile(file, dir)
	if err != nil {
		return err
	}
	defer c.shelf.Lend(b, file)()
	_, err = lab.CloseRun.Ask(ctx, c.Server, lab.Closing{Run: r.id, Folder: b, Detach: detach})
	return err
}
