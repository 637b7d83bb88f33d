package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// Lease is boards and devices of one agent. It is a control.Session.
type Lease struct {
	lab.Update
	// Peer is its agent, for verbs that take a lab.Leased with its Ticket.
	Peer    wire.Peer
	client  *Client
	request control.Request
	// joined is true for a lease that another process holds.
	joined bool
	ctx    context.Context
	end    context.CancelCauseFunc
	stop   func() error // of its socket
}

// Lease waits for what a request names, for at most wait. Of the request's
// hooks it uses Waiting, Observe and Log.
func (c *Client) Lease(ctx context.Context, request control.Request, terms lab.Terms, wait time.Duration) (*Lease, error) {
	return c.take(ctx, lab.Job{Needs: lab.Needs{Wants: request.Boards, Devices: request.Devices}, Wait: cmp.Or(wait, lab.MaxWait), Lease: &terms}, request)
}

// ByHand is the lease for one command: the caller's own lease on what it names
// if there is one, which Release then leaves alone.
func (c *Client) ByHand(ctx context.Context, request control.Request, wait time.Duration) (*Lease, error) {
	if names := (lab.Needs{Wants: request.Boards, Devices: request.Devices}).Names(); len(names) > 0 {
		if found, err := lab.FindLease.Ask(ctx, c.Server, names[0]); err != nil {
			return nil, err
		} else if found != nil {
			l := c.newLease(*found, request)
			l.joined = true
			return l, nil
		}
	}
	return c.Lease(ctx, request, lab.Terms{For: 24 * time.Hour, ByHand: true}, wait)
}

func (c *Client) newLease(u lab.Update, request control.Request) *Lease {
	l := &Lease{Update: u, Peer: wire.Peer{From: c.Server.From, To: u.At, Patience: lab.Patience}, client: c, request: request}
	l.ctx, l.end = context.WithCancelCause(c.Server.From.Context())
	return l
}

func (c *Client) take(ctx context.Context, j lab.Job, request control.Request) (*Lease, error) {
	said := ""
	tell := func(u lab.Update) {
		if why, waits := strings.CutPrefix(u.Stage, "waiting: "); waits && why != said && request.Waiting != nil {
			said = why
			request.Waiting(why)
		}
	}
	id, err := c.submit(ctx, j)
	var u lab.Update
	if err == nil {
		u, err = c.await(ctx, id, func(u lab.Update) bool { tell(u); return u.Ticket != "" })
	}
	if err != nil {
		if ctx.Err() != nil {
			c.cancel(id, context.Cause(ctx))
		}
		return nil, err
	} else if u.Ending != nil {
		return nil, cmp.Or(u.Ending.Fault, errEnded)
	}
	l := c.newLease(u, request)
	go func() {
		u, err := c.await(l.ctx, id, func(u lab.Update) bool { tell(u); return u.Stop != "" })
		if u.Ending != nil {
			err = cmp.Or(u.Ending.Fault, errEnded)
		} else if err == nil {
			err = rig.Faultf(rig.Interrupted, "%s", u.Stop)
		}
		l.end(err)
	}()
	return l, nil
}

var errEnded = rig.Faultf(rig.NoBoard, "the lease has ended")

// Context ends with the lease, and its cause says why.
func (l *Lease) Context() context.Context { return l.ctx }

// Boards returns the boards by role, each named AGENT/BOARD.
func (l *Lease) Boards() map[string]rig.Board {
	boards := map[string]rig.Board{}
	for role, b := range l.Update.Boards {
		b.Name = l.Agent + "/" + b.Name
		boards[role] = b
	}
	return boards
}

// Serve is as control.Hold's.
func (l *Lease) Serve() (env []string, err error) {
	var names []string
	boards := l.Boards()
	for _, role := range slices.Sorted(maps.Keys(boards)) {
		names = append(names, boards[role].Name)
	}
	env, l.stop, err = control.Serve(l, names)
	return env, err
}

// Release returns once the boards are safe and free. It fails if the lease had been lost.
func (l *Lease) Release() (err error) {
	defer l.end(errEnded)
	if l.stop != nil {
		err = l.stop()
	}
	if l.joined {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), stopLimit, rig.Faultf(rig.Teardown, "the lab has not confirmed the release of %s, which will lapse", l.Target))
	defer cancel()
	if l.ctx.Err() == nil {
		// The server says how the lease ended, whatever the agent answers.
		go func() { _, _ = lab.Release.Ask(ctx, l.Peer, lab.Leased[lab.None]{Ticket: l.Ticket}) }()
	}
	u, unheard := l.client.await(ctx, l.ID, func(lab.Update) bool { return false })
	if unheard == nil && u.Ending.Fault != nil {
		return u.Ending.Fault
	}
	return cmp.Or(unheard, err)
}

// Own is a board's or a device's name on the lease's agent.
func (l *Lease) Own(name string) string { return strings.TrimPrefix(name, l.Agent+"/") }

func (l *Lease) Do(ctx context.Context, a control.Action) (rig.Observation, error) {
	a = a.Rewrite(func(is control.Text, text string) string {
		if is == control.BoardText || is == control.DeviceText {
			return l.Own(text)
		}
		return text
	})
	call := lab.Call{Call: control.Call{Action: &a}}
	if a.Flash != nil {
		f, err := zephyr.Load(a.Flash.Firmware, zephyr.Options{Address: a.Flash.Address})
		if err != nil {
			return rig.Observation{}, err
		}
		parcel, err := l.client.upload(ctx, f)
		if err != nil {
			return rig.Observation{}, err
		}
		call.Firmware, a.Flash.Firmware = &parcel, filepath.Base(a.Flash.Firmware)
	}
	began := time.Now()
	reply, err := l.call(ctx, call, nil)
	if len(reply.Log) > 0 && l.request.Log != nil {
		_, _ = l.request.Log.Write(reply.Log) // a log keeps its own error
	}
	o := reply.Observation
	if o.Action == "" {
		return o, err
	}
	// The agent's clock is not this machine's.
	for i := range o.Series {
		o.Series[i].Time = began.Add(o.Series[i].Time.Sub(o.Started))
	}
	if o.Device, o.Started = l.Agent+"/"+o.Device, began; l.request.Observe != nil && (err == nil || o.Fault != nil) {
		l.client.observing.Lock()
		defer l.client.observing.Unlock()
		l.request.Observe(o)
	}
	return o, err
}

func (l *Lease) Type(ctx context.Context, board string, data []byte) error {
	for piece := range slices.Chunk(data, 256<<10) {
		if _, err := l.call(ctx, lab.Call{Call: control.Call{Board: l.Own(board), Data: piece}}, nil); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lease) Watch(ctx context.Context, board string, each func(control.Chunk) error) error {
	_, err := l.call(ctx, lab.Call{Call: control.Call{Board: l.Own(board)}}, each)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// call is never repeated: an action that may have been done is reported as failed.
func (l *Lease) call(ctx context.Context, call lab.Call, each func(control.Chunk) error) (lab.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })()
	if err := context.Cause(l.ctx); err != nil {
		return lab.Reply{}, err
	}
	r, err := lab.Use.Stream(ctx, l.Peer, lab.Leased[lab.Call]{Ticket: l.Ticket, Request: call})
	if err != nil {
		return lab.Reply{}, err
	}
	defer r.Close()
	for replies := bufio.NewReader(r); ; {
		reply, err := lab.ReadReply(replies)
		switch {
		case errors.Is(err, wire.ErrAgain), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return reply, rig.Faultf(rig.Interrupted, "the lease on %s was cut off: %v", l.Target, cmp.Or(context.Cause(ctx), err))
		case err != nil:
			return reply, err
		case reply.Chunk == nil || each == nil:
			return reply, reply.Err()
		}
		if err := each(*reply.Chunk); err != nil {
			return reply, err
		}
	}
}
