package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"hilrig/rig"
)

// maxActive limits the calls that one party has in progress at an endpoint.
const maxActive = 4096

// Request is a call as its handler gets it.
type Request struct {
	From Address
	Verb string
	Body []byte
}

// Handler answers a call. Its context ends when the caller closes the call, or stops polling it.
type Handler func(ctx context.Context, r Request, w *Answer) error

// Streaming makes a Handler of a function that takes the body as a Q.
func Streaming[Q any](handle func(ctx context.Context, from Address, request Q, w *Answer) error) Handler {
	return func(ctx context.Context, r Request, w *Answer) error {
		var request Q
		if err := json.Unmarshal(r.Body, &request); err != nil {
			return fmt.Errorf("%s: the request cannot be read (%w); use the same rig on every machine", r.Verb, err)
		}
		return handle(ctx, r.From, request, w)
	}
}

// Answering makes the Handler for a verb that Ask calls.
func Answering[Q, A any](handle func(ctx context.Context, from Address, request Q) (A, error)) Handler {
	return Streaming(func(ctx context.Context, from Address, request Q, w *Answer) error {
		answer, err := handle(ctx, from, request)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(answer)
	})
}

// Handle sets the handler of a verb.
func (e *Endpoint) Handle(verb string, h Handler) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handlers[verb] = h
}

// Answer is the bytes of an answer that the caller has yet to confirm.
type Answer struct {
	endpoint *Endpoint
	inbox    string
	ctx      context.Context
	cancel   context.CancelFunc
	drained  chan struct{}
	// blocking ends when Write may no longer wait.
	blocking context.Context
	unblock  context.CancelFunc

	mu      sync.Mutex
	offset  int64 // of pending
	pending []byte
	due     bool        // pending is to be sent without waiting for more
	end     frame       // once the handler has returned
	poll    *time.Timer // set while the caller waits
	polled  time.Time
}

// Write waits while the caller is behind. Little is sent until Flush, or the handler's return.
func (a *Answer) Write(p []byte) (int, error) {
	for {
		a.mu.Lock()
		room := len(a.pending) < 2*maxPiece && a.ctx.Err() == nil
		if room {
			a.pending = append(a.pending, p...)
			a.send(false)
		}
		a.mu.Unlock()
		if room {
			return len(p), nil
		}
		select {
		case <-a.drained:
		case <-a.blocking.Done():
			return 0, context.Cause(a.blocking)
		}
	}
}

// Unblock makes a Write that would wait fail instead.
func (a *Answer) Unblock() { a.unblock() }

// Flush lets the caller have what has been written.
func (a *Answer) Flush() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.due = true
	a.send(false)
}

// send answers a waiting poll, if there is something to say or the poll has run out.
func (a *Answer) send(runOut bool) {
	ready := a.end.Done || a.due && len(a.pending) > 0 || len(a.pending) >= maxPiece
	if a.poll == nil || !ready && !runOut {
		return
	}
	a.poll.Stop()
	var f frame
	if a.poll = nil; ready {
		if len(a.pending) <= maxPiece {
			f = a.end
		}
		f.data = a.pending[:min(len(a.pending), maxPiece)]
	}
	f.Offset = a.offset
	_ = a.endpoint.conn.Publish(a.inbox, f.encode()) // if it is lost, the caller polls again
}

func (e *Endpoint) polled(from Address, inbox string, f frame) {
	e.mu.Lock()
	a := e.answers[inbox]
	if a == nil && f.Verb != "" {
		a = e.begin(Request{from, f.Verb, f.data}, inbox)
	}
	e.mu.Unlock()
	if a == nil {
		lost := frame{Offset: f.Offset, Done: true, Again: true, Mistake: fmt.Sprintf("%s %s has restarted, or lost touch with this command", e.Role, e.Name)}
		_ = e.conn.Publish(inbox, lost.encode())
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	confirmed := f.Offset - a.offset
	if f.Close {
		a.cancel()
		a.pending, a.offset = nil, -1
	} else if a.offset >= 0 && confirmed >= 0 && confirmed <= int64(len(a.pending)) {
		a.offset, a.pending, a.polled = f.Offset, a.pending[confirmed:], time.Now()
		offer(a.drained, struct{}{})
		if a.poll == nil {
			a.poll = time.AfterFunc(pollHold, a.runOut)
		}
		a.send(false)
	}
}

func (a *Answer) runOut() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send(true)
}

// begin starts a handler. The caller holds e.mu.
func (e *Endpoint) begin(r Request, inbox string) *Answer {
	a := &Answer{endpoint: e, inbox: inbox, drained: make(chan struct{}, 1), polled: time.Now()}
	a.ctx, a.cancel = context.WithCancel(e.ctx)
	a.blocking, a.unblock = context.WithCancel(a.ctx)
	handle := e.handlers[r.Verb]
	if e.active[r.From.Party]++; handle == nil {
		handle = refuse(fmt.Errorf("%s %s does not know the request %q; use the same rig on every machine", e.Role, e.Name, r.Verb))
	} else if e.active[r.From.Party] > maxActive {
		handle = refuse(Again(fmt.Errorf("%s has over %d requests in progress", r.From.Name, maxActive)))
	}
	e.answers[inbox] = a
	go func() {
		defer a.cancel()
		var err error
		if e.Admit != nil {
			err = e.Admit(r.From.Party)
		}
		if err == nil {
			err = handle(a.ctx, r, a)
		}
		a.finish(err)
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.active[r.From.Party]--; e.active[r.From.Party] == 0 {
			delete(e.active, r.From.Party)
		}
	}()
	return a
}

func refuse(err error) Handler {
	return func(context.Context, Request, *Answer) error { return err }
}

func (a *Answer) finish(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.end.Done = true; err != nil {
		a.end.Fault, _ = errors.AsType[*rig.Fault](err)
		a.end.Mistake, a.end.Again = err.Error(), errors.Is(err, ErrAgain) || a.endpoint.ctx.Err() != nil
	}
	if err != nil && !a.due && a.offset == 0 && len(a.pending) < maxPiece {
		a.pending = nil // none of it has been sent
	}
	a.send(false)
}

func (e *Endpoint) forgetAnswers() {
	for tick := time.Tick(Memory / 4); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-tick:
		}
		e.mu.Lock()
		for inbox, a := range e.answers {
			a.mu.Lock()
			if time.Since(a.polled) > Memory {
				a.cancel()
				delete(e.answers, inbox)
			}
			a.mu.Unlock()
		}
		e.mu.Unlock()
	}
}
