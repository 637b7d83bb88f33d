package multicast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"hilrig/captures"
)

// Step is one thing that a check asks of an End. It is plain data, so that the
// end can be on another machine.
type Step struct {
	Name string `json:"name"`
	// Flow is read whole at the opening. Later steps take its source or its burst id.
	Flow  Flow          `json:"flow,omitzero"`
	Burst Burst         `json:"burst,omitzero"`
	Wait  time.Duration `json:"wait,omitempty"`
	Sent  Sent          `json:"sent,omitzero"`
	Lost  bool          `json:"lost,omitempty"`
}

// Outcome holds whichever results a Step has.
type Outcome struct {
	Host     Host              `json:"host,omitzero"`
	Source   netip.Addr        `json:"source,omitzero"`
	Sent     Sent              `json:"sent,omitzero"`
	Settled  bool              `json:"settled,omitempty"`
	Sender   *SenderEvidence   `json:"sender,omitempty"`
	Receiver *ReceiverEvidence `json:"receiver,omitempty"`
	Seen     *Seen             `json:"seen,omitempty"`
	Loopback string            `json:"loopback,omitempty"`
}

// Stepper is the Do of an End, wherever that is.
type Stepper func(context.Context, Step) (Outcome, error)

const (
	openSender   = "open sender"
	sendBurst    = "send"
	finishSender = "finish sender"
	sendAgain    = "send again"

	openReceiver   = "open receiver"
	joinAndWait    = "join"
	settle         = "settle"
	finishReceiver = "finish receiver"
	startLooking   = "start looking"
	stopLooking    = "stop looking"
	runControl     = "control"
)

// follows gives the step that must have been done before each.
var follows = map[string]string{
	openSender: "", sendBurst: openSender, finishSender: sendBurst, sendAgain: finishSender,
	openReceiver: "", joinAndWait: openReceiver, settle: joinAndWait, finishReceiver: settle,
	startLooking: finishReceiver, stopLooking: startLooking, runControl: finishReceiver,
}

// End is the sending or the receiving end of one check.
type End struct {
	At Endpoint
	// Confined keeps it from tapping or sending on any other interface, lo included.
	Confined bool

	mu       sync.Mutex
	done     map[string]bool
	over     bool // closed, or a step failed
	sender   *Sender
	receiver *Receiver
	look     *tap
}

// Do takes each step once and in order. It trusts nothing in the step.
func (e *End) Do(ctx context.Context, s Step) (Outcome, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.done == nil {
		e.done = map[string]bool{"": true}
	}
	if before, known := follows[s.Name]; !known || e.over || e.done[s.Name] || !e.done[before] {
		return Outcome{}, fmt.Errorf("the multicast check cannot take the step %.40q now", s.Name)
	}
	o, err := e.take(ctx, s)
	e.done[s.Name], e.over = true, err != nil
	return o, err
}

func (e *End) take(ctx context.Context, s Step) (o Outcome, err error) {
	switch s.Name {
	case openSender, openReceiver:
		return e.open(s)
	case sendBurst:
		o.Sent, err = e.sender.Send(ctx)
	case finishSender:
		o.Sender, err = e.sender.Finish(s.Lost)
	case sendAgain:
		err = e.sender.SendAgain(ctx, e.sender.flow.withBurst(s.Flow.Burst))
	case joinAndWait:
		e.receiver.Join(s.Flow.Source)
		err = e.receiver.Wait(ctx, s.Wait)
	case settle:
		o.Settled = e.receiver.Settle(ctx, s.Sent, settleLimit)
	case finishReceiver:
		o.Receiver, err = e.receiver.Finish(s.Burst, s.Sent, s.Lost)
	case startLooking:
		e.look, err = e.receiver.tapAgain(promiscuously(e.receiver.flow.withBurst(s.Flow.Burst)))
	case stopLooking:
		o.Seen, err = e.look.await(ctx, secondLimit)
	case runControl:
		if !e.Confined {
			o.Loopback = loopbackControl(ctx, e.receiver.Host, e.receiver.flow)
		}
	}
	return o, err
}

func (e *End) open(s Step) (o Outcome, err error) {
	flow, err := ParseFlow(s.Flow.Group.String(), when(s.Flow.Source.IsValid(), "%s", s.Flow.Source))
	if flow.Burst = s.Flow.Burst; flow.Burst == 0 {
		err = cmp.Or(err, errors.New("a check needs a burst id"))
	}
	switch {
	case err != nil:
	case s.Name == openSender:
		if e.sender, err = OpenSender(e.At, flow, s.Burst); err == nil {
			o.Host, o.Source = e.sender.Host, e.sender.Source()
		}
	default:
		if e.receiver, err = openReceiving(e.At, flow, 0, e.Confined); err == nil {
			o.Host = e.receiver.Host
		}
	}
	return o, err
}

// Close waits for the step in progress, and frees all that the end has opened.
func (e *End) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sender != nil {
		e.sender.Close()
	}
	if e.receiver != nil {
		e.receiver.Close()
	}
	e.over, e.sender, e.receiver = true, nil, nil
}

func promiscuously(flow Flow) tapOptions {
	return tapOptions{flow: flow, TapOptions: captures.TapOptions{Promiscuous: true}}
}
