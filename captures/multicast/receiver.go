package multicast

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/captures"
	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
	"hilrig/devices/host"
)

const (
	// maxOtherTaps bounds the other interfaces on which the group is looked for.
	maxOtherTaps = 16
	// stackSlack allows for a tap and a socket stamping one datagram differently.
	stackSlack = 2 * time.Millisecond
	// reportLimit is how much longer than asked Wait gives a busy host to send its report.
	reportLimit = 200 * time.Millisecond
	// maxSettles bounds the wait for a burst that a slow link lets through bit by bit.
	maxSettles = 40
)

// Receiver watches a flow come in. Call Join if it is to join, then Wait, then
// Finish once the traffic is over, and last Close.
//
// For a flow with a burst id it reads the probes on a socket of its own. For
// any other it is passive, and looks at the application's sockets.
type Receiver struct {
	watch
	evidence ReceiverEvidence
	window   window
	tap      *tap
	others   [maxOtherTaps]*tap

	socket  *socket // holds the join, and is bound only for a burst
	read    tally
	count   atomic.Int64 // of read
	stack   *socket
	passed  int
	sockets []netstate.Socket // at the start
}

// openReceiving starts to watch. pid, unless 0, is the application's process.
// confined leaves the other interfaces untapped.
func openReceiving(on Endpoint, flow Flow, pid int, confined bool) (*Receiver, error) {
	r := &Receiver{read: tally{own: true}}
	r.evidence.Confined = confined
	if flow.Burst == 0 {
		r.evidence.Application = &Application{PID: pid}
	}
	err := r.find(on, flow)
	if err == nil {
		err = r.inside(r.readMemberships)
	}
	if err == nil {
		options := tapOptions{window: &r.window, untagged: true}
		if flow.Burst == 0 {
			options.Ring = captures.LargeRing // the traffic is somebody else's, at any rate
		}
		work := []func() error{r.begin, r.tapping(&r.tap, r.Link, options), func() error { return r.inside(r.open) }}
		options.Ring = captures.MinRing
		for i, link := range r.otherLinks() {
			work = append(work, func() error {
				if err := r.tapping(&r.others[i], link, options)(); err != nil {
					r.gap("tap on "+link.Name, err)
				}
				return nil
			})
		}
		err = together(work...)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("receive on %s: %w", on, err)
	}
	return r, nil
}

// otherLinks lists where else the group might come in, the host's own NICs first.
func (r *Receiver) otherLinks() netstate.Links {
	links := slices.DeleteFunc(slices.Clone(r.Links), func(l netstate.Link) bool {
		return r.evidence.Confined || l.Index == r.Link.Index || !l.Carrier || l.Loopback || l.Kind == "" && len(l.MAC) != len("00:00:00:00:00:00")
	})
	rank := func(l netstate.Link) int { return min(len(l.Kind), 1) + min(l.Master, 1) }
	slices.SortStableFunc(links, func(a, b netstate.Link) int { return rank(a) - rank(b) })
	if len(links) > maxOtherTaps {
		r.gap("tap on "+count(len(links)-maxOtherTaps, "further interface"), fmt.Errorf("at most %d others are watched", maxOtherTaps))
	}
	return links[:min(len(links), maxOtherTaps)]
}

func (r *Receiver) readMemberships() (err error) {
	r.evidence.Before, err = memberships(r.flow)
	if m, _ := membershipOn(r.evidence.Before, r.Link.Index); m.AnySource == 0 && r.flow.Burst == 0 {
		r.flow.Wanted = m.Include
	}
	return err
}

func (r *Receiver) open() (err error) {
	if r.flow.Burst == 0 {
		r.socket, err = newSocket(r.flow, unix.SOCK_DGRAM)
		r.sockets = r.applicationSockets()
	} else if r.socket, err = newGroupSocket(r.flow, r.Link.Index); err == nil {
		r.socket.start(func(a arrival) {
			if r.flow.carries(a.from.Addr(), a.data) && r.read.add(a.at, a.from, a.data, a.size) {
				r.count.Add(1)
			}
		})
	}
	if err != nil {
		return err
	}
	if err = r.openStack(); errors.Is(err, unix.EPERM) {
		return nil // the taps fail too, and say why
	}
	return err
}

// openStack opens a raw socket, which gets a copy of what IP hands to UDP after
// the firewall. That counts the flow there without touching its port.
func (r *Receiver) openStack() error {
	if r.Link.Index == 0 {
		return nil
	}
	s, err := newSocket(r.flow, unix.SOCK_RAW)
	if err != nil {
		return err
	}
	r.stack, err = s.unless(cmp.Or(
		unix.BindToDevice(s.fd, r.Link.Name),
		unix.Bind(s.fd, sockaddr(netip.AddrPortFrom(r.flow.Group.Addr(), 0), r.Link.Index))))
	if err != nil {
		r.gap("count in the IP stack", err)
		return nil
	}
	passed := tally{own: r.flow.Burst != 0}
	s.start(func(a arrival) {
		udp := a.data
		if r.flow.ipv4() {
			udp = udp[min(len(udp), int(udp[0]&15)*4):]
		}
		if len(udp) >= 8 && binary.BigEndian.Uint16(udp[2:]) == r.flow.Group.Port() &&
			r.flow.carries(a.from.Addr(), udp[8:]) && r.window.holds(a.at, stackSlack) {
			passed.add(a.at, a.from, udp[8:], 0)
			r.passed = passed.Datagrams
		}
	})
	return nil
}

// Join joins the group, for one source if that is valid. A refusal is evidence.
func (r *Receiver) Join(source netip.Addr) {
	r.evidence.Join = &Join{At: time.Now(), Source: source}
	r.evidence.Join.Error = errnoOf(r.socket.membership(true, r.chosen(), source))
}

func (r *Receiver) startCount() {
	<-time.After(stackSlack) // so that the kernel's counters, read before now, cover all that is counted
	r.evidence.Host, r.evidence.Start = r.Host, time.Now()
	r.window.from.Store(r.evidence.Start.UnixNano())
}

// Wait starts the count, and lets time pass before a burst. It waits a little
// longer for a join's report that is late in leaving.
func (r *Receiver) Wait(ctx context.Context, d time.Duration) error {
	r.startCount()
	err := pause(ctx, d, nil)
	if d > 0 && r.tap != nil && r.evidence.owesReport(r.flow) {
		err = pause(ctx, reportLimit, r.tap.reported)
	}
	return err
}

// Settle waits for the probes that were sent, and reports whether they have all
// been read. It gives up when limit passes with no new one, or after maxSettles of those spans.
func (r *Receiver) Settle(ctx context.Context, sent Sent, limit time.Duration) bool {
	if r.tracer != nil { // a loss is likely by then, and will need the kernel's symbols
		defer time.AfterFunc(limit/5, drops.Preload).Stop()
	}
	for range maxSettles {
		span, cancel := context.WithTimeout(ctx, limit)
		had := r.count.Load()
		all := host.Until(span, func() bool { return int(r.count.Load()) >= sent.Count }) == nil
		if cancel(); all || r.count.Load() == had {
			return all
		}
	}
	return false
}

// Finish returns the evidence. The burst and its result are zero for a foreign
// sender. lost asks for the slower detail that a failure needs.
func (r *Receiver) Finish(burst Burst, sent Sent, lost bool) (*ReceiverEvidence, error) {
	e := &r.evidence
	e.End = time.Now()
	r.window.until.Store(e.End.UnixNano())
	e.Tap = r.traceOf(r.tap)
	if r.stack.stop(); r.stack != nil {
		e.Passed = new(r.passed + r.stack.overflowed())
	}
	if r.socket.stop(); r.flow.Burst != 0 {
		e.Socket = &r.read.Seen
	}
	seen := Seen{Source: cmp.Or(sent.Source, netip.AddrPortFrom(r.flow.Source, 0)), TTL: burst.TTL, Size: burst.Size}
	if e.Tap != nil && e.Tap.In.Datagrams > 0 {
		seen = e.Tap.In
	} else if e.Tap != nil && r.flow.Burst == 0 && e.Tap.Out.Datagrams > 0 {
		seen = e.Tap.Out
	}
	e.Source = seen.Source
	for _, t := range r.others {
		if t != nil {
			t.cancel() // all at once, as each takes a while to stop
		}
	}
	for _, t := range r.others {
		if trace := r.traceOf(t); trace != nil {
			e.OtherTaps = append(e.OtherTaps, *trace)
		}
	}
	err := r.end(lost, func() error { return r.readStack(seen) })
	e.Host = r.Host
	return e, err
}

func (r *Receiver) readStack(seen Seen) (err error) {
	e, group := &r.evidence, r.flow.Group.Addr()
	if e.Source.IsValid() {
		e.RouteBack = netstate.RouteTo(e.Source.Addr())
	}
	setting := func(name string) int {
		return max(netstate.Sysctl("net/ipv4/conf/all/"+name), netstate.Sysctl("net/ipv4/conf/"+r.Link.Name+"/"+name))
	}
	e.RPFilter, e.AcceptLocal = setting("rp_filter"), setting("accept_local") != 0
	e.MaxMemberships, e.OptionMemory = netstate.Sysctl("net/ipv4/igmp_max_memberships"), netstate.Sysctl("net/core/optmem_max")

	var none netstate.Link
	inward := []firewall.Hook{firewall.Ingress, firewall.Prerouting, firewall.Input}
	r.try(drops.Datagram, firewall.Datagram(e.Source, r.flow.Group, seen.TTL, seen.Size), r.Link, none, inward...)
	for _, t := range e.OtherTaps {
		if lower := r.Links.At(t.Link); t.In.Datagrams > 0 && r.restsOn(lower) {
			probe := firewall.Datagram(t.In.Source, r.flow.Group, t.In.TTL, t.In.Size)
			if r.try(drops.Datagram, probe, lower, none, firewall.Ingress); r.Link.Bridge != nil {
				r.try(drops.Datagram, probe, lower, none, firewall.BridgePrerouting, firewall.BridgeInput)
			}
		}
	}
	r.try(drops.Query, firewall.Query(group), r.Link, none, inward...)
	r.try(drops.Report, firewall.Report(group), none, r.Link, firewall.Output, firewall.Postrouting, firewall.Egress)

	if e.Application != nil {
		r.finishApplication()
	}
	if e.After = e.Before; e.Join == nil {
		e.After, err = memberships(r.flow)
	}
	return err
}

// lookPromiscuously waits up to limit for the flow, with the interface in
// promiscuous mode. Call it after Finish.
func (r *Receiver) lookPromiscuously(ctx context.Context, limit time.Duration) (*Seen, error) {
	t, err := r.tapAgain(promiscuously(r.flow))
	if err != nil {
		return nil, err
	}
	return t.await(ctx, limit)
}

// rejoin leaves and joins again, and returns what then arrives.
func (r *Receiver) rejoin(ctx context.Context, limit time.Duration) (*Seen, error) {
	t, err := r.tapAgain(tapOptions{})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.socket.membership(false, r.chosen(), netip.Addr{}), r.socket.membership(true, r.chosen(), r.evidence.Join.Source)); err != nil {
		return nil, err
	}
	return t.await(ctx, limit)
}

// tapAgain returns nil if there can be no tap.
func (r *Receiver) tapAgain(options tapOptions) (t *tap, err error) {
	options.untagged = true
	err = r.tapping(&t, r.Link, options)()
	return t, err
}

// await waits up to limit for a first datagram, and stops the tap, which may be nil.
func (t *tap) await(ctx context.Context, limit time.Duration) (*Seen, error) {
	if t == nil {
		return nil, nil
	} else if err := pause(ctx, limit, t.arrived); err != nil {
		return nil, err
	}
	trace, err := t.stop()
	return &trace.In, err
}

// Close leaves the group.
func (r *Receiver) Close() {
	r.socket.close()
	r.stack.close()
	r.close()
}
