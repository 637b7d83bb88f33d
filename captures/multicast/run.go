package multicast

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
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
}

// Check sends a burst along a path on this machine, and returns what each side
// saw. An error means that there was no test.
func Check(ctx context.Context, p Path) (Evidence, error) {
	e := Evidence{Flow: p.Flow.WithNewBurst()}
	var c checker
	defer c.close()
	if err := c.open(p, e.Flow); err != nil {
		return e, err
	}
	if e.Flow.sourceSpecific() {
		e.Flow.Source = cmp.Or(e.Flow.Source, c.sender.Source())
	}
	c.receiver.Join(e.Flow.Source)
	if err := c.receiver.Wait(ctx, p.Wait); err != nil {
		return e, err
	}
	sent, err := c.sender.Send(ctx)
	if err != nil {
		return e, err
	}
	lost := !c.receiver.Settle(ctx, sent, settleLimit) || sent.Count < p.Burst.Count
	if err := cmp.Or(context.Cause(ctx), c.finish(&e, p.Burst, sent, lost)); err != nil {
		return e, err
	}
	if worthPromiscuous(e) {
		again := e.Flow.WithNewBurst()
		e.Promiscuous, err = c.receiver.LookPromiscuously(ctx, again, secondLimit, func() error { return c.sender.SendAgain(ctx, again) })
	}
	e.Loopback = loopbackControl(ctx, e.Receiver.Host, e.Flow)
	return e, cmp.Or(context.Cause(ctx), err)
}

// checker holds the sides of a Check that are open.
type checker struct {
	sender   *Sender
	bridge   *Switch
	receiver *Receiver
}

func (c *checker) open(p Path, flow Flow) error {
	err := together(
		func() (err error) { c.sender, err = OpenSender(p.From, flow, p.Burst); return err },
		func() (err error) { c.receiver, err = OpenReceiver(p.To, flow, 0); return err })
	if err == nil && p.Switch != (Endpoint{}) {
		c.bridge, err = OpenSwitch(p.Switch, flow, c.sender.Host, c.receiver.Host)
	}
	return err
}

func (c *checker) finish(e *Evidence, burst Burst, sent Sent, lost bool) error {
	return together(
		func() (err error) { e.Sender, err = c.sender.Finish(lost); return err },
		func() (err error) { e.Receiver, err = c.receiver.Finish(burst, sent, lost); return err },
		func() (err error) {
			if c.bridge != nil {
				e.Switch, err = c.bridge.Finish(burst, sent, lost)
			}
			return err
		})
}

func (c *checker) close() {
	_ = together(closing(c.sender, (*Sender).Close), closing(c.bridge, (*Switch).Close), closing(c.receiver, (*Receiver).Close))
}

func closing[T any](side *T, closeIt func(*T)) func() error {
	return func() error {
		if side != nil {
			closeIt(side)
		}
		return nil
	}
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
	r, err := OpenReceiver(l.On, l.Flow, l.PID)
	if err != nil {
		return e, err
	}
	defer r.Close()
	if e.Flow = r.flow; l.Join {
		r.Join(l.Flow.Source)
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
		e.Promiscuous, err = r.LookPromiscuously(ctx, e.Flow, l.For, func() error { return nil })
	case v.silence > 0 && e.Receiver.owesReport(e.Flow):
		e.Rejoined, err = r.rejoin(ctx, min(v.silence/2, foreignLimit))
	}
	return e, err
}
