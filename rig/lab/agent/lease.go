package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
	"hilrig/rig/run"
)

var errReleased = rig.Faultf(rig.NoBoard, "the lease has ended")

// lease is a hold that its owner uses from another machine.
type lease struct {
	work   *work
	hold   *control.Hold
	boards map[string]rig.Board
	// lifeline ends it when the server has been silent for longer than its holder would wait.
	lifeline *time.Timer
	calls    sync.WaitGroup
	log      flashLog
}

// flashLog keeps the end of what flashers have printed, for the reply to a flash.
type flashLog struct {
	mu   sync.Mutex
	text []byte
}

func (l *flashLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	l.text = l.text[max(0, len(l.text)-256<<10):]
	return len(p), nil
}

func (l *flashLog) take() (text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text, l.text = l.text, nil
	return text
}

type parcelKey struct{}

// lend holds the boards until the lease ends. Its holder is cut off before they are made safe.
func (w *work) lend(terms *lab.Terms) (err error) {
	a, l := w.agent, &lease{work: w}
	if terms.Attend != nil {
		err = w.attend(l, terms)
	} else {
		err = w.hold(l, terms)
	}
	cause := context.Cause(w.ctx)
	if l.hold == nil || errors.Is(cause, errReleased) {
		return err
	} else if terms.ByHand {
		a.makeSafe(context.Background(), w.Needs)
	}
	if err != nil {
		return rig.Faultf(rig.Teardown, "%v, and then: %v", cause, err)
	}
	return cause
}

func (w *work) hold(l *lease, terms *lab.Terms) error {
	a := w.agent
	a.mu.Lock()
	for i, o := range a.boards {
		if slices.Contains(w.Names(), o.Name) {
			a.doubt(i) // an admin may have one that has left the pool
		}
	}
	a.mu.Unlock()
	request := control.Request{
		Boards: w.Wants, Devices: w.Devices, ByHand: terms.ByHand,
		Waiting: func(why string) { w.Stage("", "waiting: "+why) }, Observe: func(rig.Observation) {},
	}
	l.amend(&request)
	h, err := a.Control.Hold(w.ctx, request)
	if err != nil {
		return err
	}
	l.serve(h, terms)
	return h.Release()
}

func (w *work) attend(l *lease, terms *lab.Terms) error {
	folder, err := evidence.Create(w.path(runDir))
	if err != nil {
		return err
	}
	defer folder.Close()
	order := *terms.Attend
	order.Wants = w.Wants
	return run.Attend(w.ctx, &order, folder, run.Options{Control: w.agent.Control, Progress: w}, l.amend, func(h *control.Hold) { l.serve(h, terms) })
}

// amend has a hold log what is done, and flash only what its holder sends.
func (l *lease) amend(request *control.Request) {
	w, observe, typed := l.work, request.Observe, false
	request.Log, request.Progress = &l.log, nil
	request.Load = func(ctx context.Context, _ string) (*firmware.Firmware, error) {
		if parcel, _ := ctx.Value(parcelKey{}).(*lab.Parcel); parcel != nil {
			return w.unwrap(ctx, *parcel)
		}
		return nil, errors.New("an agent flashes only the firmware that came with the request")
	}
	request.Observe = func(o rig.Observation) {
		switch observe(o); {
		case o.Action == "send" && strings.HasPrefix(o.Summary, "type "): // which may be a password
			if !typed {
				w.noteDeed("type", o.Device, "at the console")
			}
			typed = true
		case o.Action == "send" || o.Action == "expect": // and so may these, their patterns and their answers
			w.noteDeed(o.Action, o.Device, outcome(o.Fault))
		case o.Fault != nil:
			w.noteDeed(o.Action, o.Device, o.Fault.Detail)
		case o.Action != "console":
			w.noteDeed(o.Action, o.Device, o.Summary)
		}
	}
}

func outcome(fault *rig.Fault) string {
	if fault != nil {
		return "at the console: " + string(fault.Reason)
	}
	return "at the console"
}

// serve lets the holder use a hold. It returns once the lease has ended, and all calls with it.
func (l *lease) serve(h *control.Hold, terms *lab.Terms) {
	w := l.work
	defer time.AfterFunc(terms.For, func() {
		w.stop(rig.Faultf(rig.Interrupted, "the lease expired after %v; --for sets that time", terms.For))
	}).Stop()
	if l.hold, l.boards = h, h.Boards(); !terms.Detached {
		l.lifeline = time.AfterFunc(lab.Patience, func() { w.stop(rig.Faultf(rig.Interrupted, "the lease lapsed, as its agent lost the server")) })
		defer l.lifeline.Stop()
	}
	w.mu.Lock()
	w.lease, w.touched, w.stage = l, true, ""
	w.mu.Unlock()
	lab.Signal(w.agent.wake)
	<-w.ctx.Done()
	w.mu.Lock() // so that each call has either been counted or will be refused
	w.stage = "making its boards safe"
	w.mu.Unlock()
	l.calls.Wait()
}

// leased returns work that is a lease of the caller's.
func (a *Agent) leased(from wire.Party, ticket string) (*work, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch w := a.work[ticket]; {
	case w == nil:
		return nil, errReleased
	case w.owner != from:
		return nil, rig.Faultf(rig.MissingPrerequisite, "that lease is not %s's", from.Name)
	default:
		return w, nil
	}
}

// under makes a call under a lease of the caller's. The call ends with the lease.
func (a *Agent) under(ctx context.Context, from wire.Party, ticket string, call func(context.Context, *lease) error) error {
	w, err := a.leased(from, ticket)
	if err != nil {
		return err
	}
	w.mu.Lock()
	l := w.lease
	if err = context.Cause(w.ctx); err == nil && l == nil {
		err = errReleased
	} else if err == nil {
		l.calls.Add(1)
		defer l.calls.Done()
	}
	if w.mu.Unlock(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.ctx, func() { cancel(context.Cause(w.ctx)) })()
	return call(ctx, l)
}

// AnswerHeld adds a request that works on the hold of the caller's own lease. Call
// it with the endpoint that Serve gets. The handler's context ends with the lease.
func AnswerHeld[Q, A any](a *Agent, e *wire.Endpoint, verb lab.Verb[lab.Leased[Q], A], handle func(context.Context, *control.Hold, Q) (A, error)) {
	verb.Answer(e, func(ctx context.Context, from wire.Address, asked lab.Leased[Q]) (answer A, err error) {
		err = a.under(ctx, from.Party, asked.Ticket, func(ctx context.Context, l *lease) (err error) {
			l.work.noteDeed(verb.Name, strings.Join(l.work.Names(), "+"), "")
			answer, err = handle(ctx, l.hold, asked.Request)
			return err
		})
		return answer, err
	})
}

func (a *Agent) use(ctx context.Context, from wire.Address, asked lab.Leased[lab.Call], answer *wire.Answer) error {
	call := asked.Request
	if call.Action != nil && call.Action.Flash == nil && run.NamesFile(*call.Action) {
		return errors.New("an agent reads and writes no file for a lease")
	}
	return a.under(ctx, from.Party, asked.Ticket, func(ctx context.Context, l *lease) error {
		// A caller that has stopped reading must not keep the lease from ending.
		defer context.AfterFunc(ctx, answer.Unblock)()
		control.Answer(context.WithValue(ctx, parcelKey{}, call.Firmware), l.hold, call.Call, func(r control.Reply) error {
			reply := lab.Reply{Reply: r}
			if call.Firmware != nil {
				reply.Log = l.log.take()
			}
			if cut, ended := errors.AsType[*rig.Fault](context.Cause(ctx)); ended && r.Chunk == nil && (call.Action == nil || r.Err() != nil) {
				reply.Fault = cut
			}
			if r.Chunk != nil {
				defer answer.Flush()
			}
			return reply.Write(answer)
		})
		return nil
	})
}

// release ends a lease. The server tells its holder once the boards are safe.
func (a *Agent) release(ctx context.Context, from wire.Address, asked lab.Leased[lab.None]) (lab.None, error) {
	return lab.None{}, a.under(ctx, from.Party, asked.Ticket, func(_ context.Context, l *lease) error {
		l.work.stop(errReleased)
		return nil
	})
}

// overhear streams a board's output as it is. A watcher that falls behind misses some, and holds up nothing.
func (a *Agent) overhear(ctx context.Context, _ wire.Address, board string, answer *wire.Answer) error {
	if a.board(board) == nil {
		return fmt.Errorf("agent %s has no board %.64s", a.endpoint.Name, board)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks := make(chan []byte, 1024)
	go func() {
		defer close(chunks)
		a.Control.Overhear(ctx, board, func(data []byte) {
			select {
			case chunks <- data:
			default:
			}
		})
	}()
	for data := range chunks {
		if _, err := answer.Write(data); err != nil {
			return err
		} else if len(chunks) == 0 {
			answer.Flush()
		}
	}
	return nil
}
