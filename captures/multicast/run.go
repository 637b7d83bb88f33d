package multicast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/captures/multicast/netstate"
	"hilrig/devices/host"
)

// How long to wait for datagrams that may be on their way.
const (
	settleLimit  = 250 * time.Millisecond
	secondLimit  = 100 * time.Millisecond
	foreignLimit = time.Second
)

// Path is what Check tests.
type Path struct {
	From, To Endpoint
	Switch   Endpoint // a Linux bridge between them, or zero
	Flow     Flow
	Burst    Burst
	Wait     time.Duration // between joining and sending
	Apart    *Apart        // set if the ends are agents of a lab
}

// Check sends a burst along a path on this machine, and returns what each side
// saw. An error means that there was no test.
func Check(ctx context.Context, p Path) (Evidence, error) {
	from, to := &End{At: p.From}, &End{At: p.To}
	defer func() {
		_ = together(func() error { from.Close(); return nil }, func() error { to.Close(); return nil })
	}()
	return CheckBetween(ctx, p, from.Do, to.Do)
}

// CheckBetween is Check with ends that the caller has made, and closes.
func CheckBetween(ctx context.Context, p Path, from, to Stepper) (Evidence, error) {
	e := Evidence{Flow: p.Flow.WithNewBurst(), Apart: p.Apart}
	var (
		sender, receiver Outcome
		bridge           *Switch
	)
	ask := func(end Stepper, s Step, into *Outcome) func() error {
		return func() (err error) { *into, err = end(ctx, s); return err }
	}
	err := together(ask(from, Step{Name: openSender, Flow: e.Flow, Burst: p.Burst}, &sender), ask(to, Step{Name: openReceiver, Flow: e.Flow}, &receiver))
	if err != nil {
		return e, err
	}
	if p.Switch != (Endpoint{}) {
		if bridge, err = OpenSwitch(p.Switch, e.Flow, sender.Host, receiver.Host); err != nil {
			return e, err
		}
		defer bridge.Close()
	}
	if e.Flow.sourceSpecific() {
		e.Flow.Source = cmp.Or(e.Flow.Source, sender.Source)
	}
	if _, err = to(ctx, Step{Name: joinAndWait, Flow: e.Flow, Wait: p.Wait}); err != nil {
		return e, err
	}
	if sender, err = from(ctx, Step{Name: sendBurst}); err != nil {
		return e, err
	}
	sent := sender.Sent
	if receiver, err = to(ctx, Step{Name: settle, Sent: sent}); err != nil {
		return e, err
	}
	lost := !receiver.Settled || sent.Count < p.Burst.Count
	err = together(
		ask(from, Step{Name: finishSender, Lost: lost}, &sender),
		ask(to, Step{Name: finishReceiver, Burst: p.Burst, Sent: sent, Lost: lost}, &receiver),
		func() (err error) {
			if bridge != nil {
				e.Switch, err = bridge.Finish(p.Burst, sent, lost)
			}
			return err
		})
	if e.Sender, e.Receiver = sender.Sender, receiver.Receiver; e.Sender == nil || e.Receiver == nil || e.Receiver.Socket == nil || e.Receiver.Join == nil {
		err = cmp.Or(err, errors.New("an end of the check gave no evidence; use the same rig on every machine"))
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return e, err
	}
	if worthPromiscuous(e) {
		if e.Promiscuous, err = secondBurst(ctx, e.Flow.WithNewBurst(), from, to); err != nil {
			return e, err
		}
	}
	receiver, err = to(ctx, Step{Name: runControl})
	e.Loopback = receiver.Loopback
	return e, cmp.Or(context.Cause(ctx), err)
}

// secondBurst returns what a promiscuous tap on the receiver sees of one more burst.
func secondBurst(ctx context.Context, flow Flow, from, to Stepper) (*Seen, error) {
	if _, err := to(ctx, Step{Name: startLooking, Flow: flow}); err != nil {
		return nil, err
	}
	if _, err := from(ctx, Step{Name: sendAgain, Flow: flow}); err != nil {
		return nil, err
	}
	o, err := to(ctx, Step{Name: stopLooking})
	return o.Seen, err
}

// worthPromiscuous reports whether nothing reached the receiver's tap, for no known cause.
func worthPromiscuous(e Evidence) bool {
	v := newView(e)
	return v.at[arrived] == 0 && v.breaks(left, arrived) && Diagnose(e).Cause == Unknown
}

// loopbackControl sends a burst to the group over lo, on a spare port, and says how that went.
func loopbackControl(ctx context.Context, h Host, flow Flow) string {
	lo := h.Links.Find(func(l netstate.Link) bool { return l.Loopback })
	if !flow.ipv4() {
		return "not run, as Linux does not carry IPv6 multicast on lo"
	} else if !lo.Up {
		return "not run, as lo is down"
	}
	burst := DefaultBurst()
	burst.Interval = 0
	var in, out *socket
	defer func() { in.close(); out.close() }()
	err := host.InNetNS(h.NetNS, func() (err error) {
		if in, err = newGroupSocket(Flow{Group: netip.AddrPortFrom(flow.Group.Addr(), 0)}, lo.Index); err != nil {
			return err
		}
		if out, err = newSendingSocket(Flow{Group: in.local(), Burst: flow.Burst}, lo.Index, burst); err != nil {
			return err
		}
		return cmp.Or(
			unix.Bind(out.fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
			in.membership(true, lo.Index, netip.Addr{}))
	})
	if err != nil {
		return "failed: " + err.Error()
	}
	got, all := 0, make(chan struct{})
	in.start(func(a arrival) {
		if flow.carries(a.from.Addr(), a.data) {
			if got++; got == burst.Count {
				close(all)
			}
		}
	})
	if _, err := out.send(ctx, burst); err == nil {
		_ = pause(ctx, secondLimit, all) // the caller checks ctx
	}
	in.stop()
	return fmt.Sprintf("%d of %d arrived", got, burst.Count)
}

// Send sends a burst with no receiver, and returns what the sender saw.
func Send(ctx context.Context, from Endpoint, flow Flow, burst Burst) (Evidence, error) {
	e := Evidence{Flow: flow.WithNewBurst()}
	s, err := OpenSender(from, e.Flow, burst)
	if err != nil {
		return e, err
	}
	defer s.Close()
	if flow.Source.IsValid() && s.Source() != flow.Source {
		return e, fmt.Errorf("send from %s: the source %s is not an address that this host can use; see ip address", from, flow.Source)
	}
	if _, err = s.Send(ctx); err != nil {
		return e, err
	}
	s.drain(ctx)
	e.Sender, err = s.Finish(true)
	return e, err
}

// Listening is what Listen watches.
type Listening struct {
	// On is in the namespace of PID, if it names none and PID is set.
	On   Endpoint
	Flow Flow
	PID  int
	For  time.Duration
	// Join and Promiscuous allow what a passive listener does not do.
	Join, Promiscuous bool
	// Ready, if set, is called once the count has begun.
	Ready func()
	// Untapped, if set, is called before that if the interface cannot be tapped, so that nothing can be counted.
	Untapped func(why string)
}

// Listen watches somebody else's traffic arrive. When ctx ends it stops early,
// and returns what it has seen.
func Listen(ctx context.Context, l Listening) (Evidence, error) {
	e := Evidence{Flow: l.Flow}
	if l.PID != 0 {
		if netstate.ProcessName(l.PID) == "" {
			return e, fmt.Errorf("there is no process %d", l.PID)
		}
		theirs, err := namespaceInode(processNetNS(l.PID))
		if err != nil {
			return e, err
		}
		if ours, _ := namespaceInode(""); l.On.NetNS == "" && ours != theirs {
			l.On.NetNS = processNetNS(l.PID)
		}
	}
	r, err := openReceiving(l.On, l.Flow, l.PID, false)
	if err != nil {
		return e, err
	}
	defer r.Close()
	if e.Flow = r.flow; l.Join {
		r.Join(l.Flow.Source)
	}
	for _, gap := range r.Gaps {
		if why, is := strings.CutPrefix(gap, "no tap: "); is && r.tap == nil && l.Untapped != nil {
			l.Untapped(why)
		}
	}
	r.startCount()
	if l.Ready != nil {
		l.Ready()
	}
	cut := pause(ctx, l.For, nil) != nil
	if e.Receiver, err = r.Finish(Burst{}, Sent{}, true); err != nil || cut {
		return e, err
	}
	switch v := newView(e); {
	case l.Promiscuous && worthPromiscuous(e):
		e.Promiscuous, err = r.lookPromiscuously(ctx, l.For)
	case v.silence > 0 && e.Receiver.owesReport(e.Flow):
		e.Rejoined, err = r.rejoin(ctx, min(v.silence/2, foreignLimit))
	}
	return e, err
}
