package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"hilrig/rig"
)

// retryPause is the time between tries when nobody listens.
const retryPause = 100 * time.Millisecond

// Peer is another party, as an endpoint calls it.
type Peer struct {
	From *Endpoint
	To   Address
	// Patience is how long the peer may be silent before a call fails.
	Patience time.Duration
}

// call reads an answer.
type call struct {
	Peer
	ctx     context.Context
	inbox   string
	frames  chan frame
	request frame // emptied once the peer has answered
	offset  int64
	last    frame
	unread  []byte
}

// Stream makes a call, and returns its answer as it comes. Closing that cancels the call.
func Stream[Q any](ctx context.Context, p Peer, verb string, request Q) (io.ReadCloser, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	} else if len(body) > MaxRequest {
		return nil, fmt.Errorf("%s: the request is %d KiB, and the limit is %d KiB", verb, len(body)>>10, MaxRequest>>10)
	}
	e := p.From
	c := &call{Peer: p, ctx: ctx, inbox: p.inbox(), frames: make(chan frame, 4), request: frame{Verb: verb, data: body}}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.asked[c.inbox] = c.frames
	return c, nil
}

// Tell makes a call that has no body, and that may be lost.
func (p Peer) Tell(verb string) { p.send(p.inbox(), frame{Verb: verb, data: []byte("null")}) }

func (p Peer) inbox() string {
	return subject(p.From.Party, p.To.Party, p.From.Instance, strconv.FormatUint(p.From.counter.Add(1), 10))
}

// send ignores a failure, which is as a lost message.
func (p Peer) send(inbox string, f frame) {
	_ = p.From.conn.PublishMsg(&nats.Msg{
		Subject: subject(p.To.Party, p.From.Party, cmp.Or(p.To.Instance, listener), asking), Reply: inbox, Data: f.encode(),
	})
}

// Ask makes a call whose answer is one value. It calls again if the peer has
// restarted meanwhile, so the verb must be one that can be repeated.
func Ask[A, Q any](ctx context.Context, p Peer, verb string, request Q) (answer A, err error) {
	err = Retry(ctx, p.Patience, func() error {
		r, err := Stream(ctx, p, verb, request)
		if err != nil {
			return err
		}
		defer r.Close()
		data, err := io.ReadAll(io.LimitReader(r, maxAnswer))
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &answer)
	})
	return answer, err
}

const maxAnswer = 256 << 20

// Retry does work again while it fails with ErrAgain, for up to patience after the first failure.
func Retry(ctx context.Context, patience time.Duration, work func() error) error {
	for first := (time.Time{}); ; {
		err := work()
		if !errors.Is(err, ErrAgain) {
			return err
		} else if first = cmp.Or(first, time.Now()); time.Since(first) > patience {
			return rig.Faultf(rig.Interrupted, "%v", err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

// passing is a peer's error that wrapped ErrAgain.
type passing string

func (p passing) Error() string { return string(p) }

func (passing) Is(target error) bool { return target == ErrAgain }

// Again marks an error, if there is one, as ErrAgain.
func Again(err error) error {
	if err == nil {
		return nil
	}
	return passing(err.Error())
}

func (c *call) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		switch f := c.last; {
		case f.Again:
			return 0, passing(f.Mistake)
		case f.Fault != nil:
			return 0, f.Fault
		case f.Mistake != "":
			return 0, errors.New(f.Mistake)
		case f.Done:
			return 0, io.EOF
		}
		if err := c.poll(); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// poll waits for the next piece, which may be empty.
func (c *call) poll() error {
	c.request.Offset = c.offset
	due := time.NewTimer(resendAfter)
	defer due.Stop()
	c.send(c.inbox, c.request)
	for began := time.Now(); ; {
		select {
		case f := <-c.frames:
			if f.unheard {
				due.Reset(retryPause)
			} else if f.Offset == c.offset {
				c.request, c.last, c.unread, c.offset = frame{}, f, f.data, c.offset+int64(len(f.data))
				return nil
			}
		case <-due.C:
			if time.Since(began) > c.Patience {
				return rig.Faultf(rig.Interrupted, "%s %s has not answered for %v; check that it runs, and the network between", c.To.Role, c.To.Name, c.Patience)
			}
			due.Reset(resendAfter)
			c.send(c.inbox, c.request)
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-c.From.ctx.Done():
			return context.Cause(c.From.ctx)
		}
	}
}

func (c *call) Close() error {
	if !c.last.Done || len(c.last.data) > 4<<10 { // a small answer is cheaper left to be forgotten
		c.send(c.inbox, frame{Close: true})
	}
	c.From.mu.Lock()
	defer c.From.mu.Unlock()
	delete(c.From.asked, c.inbox)
	return nil
}
