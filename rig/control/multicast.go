package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"hilrig/captures"
	"hilrig/captures/multicast"
	"hilrig/captures/packet"
	"hilrig/devices"
	"hilrig/rig"
)

// answerTime is how long a board has to echo the last datagram, or to answer a query.
const answerTime = rig.Duration(time.Second)

// Multicast sends numbered datagrams to a group, and counts those that a board
// sends back. With Query it asks who is a member instead.
type Multicast struct {
	From string `json:"from" yaml:"from" is:"device"`
	// Group is ADDRESS:PORT.
	Group    string       `json:"group" yaml:"group"`
	Count    int          `json:"count,omitempty" yaml:"count"`
	Size     int          `json:"size,omitempty" yaml:"size"`
	Interval rig.Duration `json:"interval,omitempty" yaml:"interval"`
	TTL      int          `json:"ttl,omitempty" yaml:"ttl"`
	MaxLost  int          `json:"max_lost,omitempty" yaml:"max_lost"`
	// Never turns the check round: no datagram may come back.
	Never bool `json:"never,omitempty" yaml:"never"`
	// Within is how long to wait after the last datagram, or how long a query gives members to answer.
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
	// Query sends one general IGMP or MLD query, in the group's family.
	Query bool `json:"query,omitempty" yaml:"query"`
}

// DefaultCount is how many datagrams a Multicast sends when it names no number.
const DefaultCount = 20

func (a Multicast) Checks() bool { return !a.Query }

func (a Multicast) Check() error {
	group, err := netip.ParseAddrPort(a.Group)
	switch {
	case a.From == "":
		return errors.New("from is missing; name the NIC to send from")
	case !unfilled(a.Group) && (err != nil || !group.Addr().IsMulticast() || group.Port() == 0):
		return fmt.Errorf("group must be a multicast address and a port, such as 239.1.1.1:5000, not %q", a.Group)
	case a.Query && a != Multicast{From: a.From, Group: a.Group, Within: a.Within, Query: true}:
		return errors.New("a query takes only from, group and within")
	case min(a.Count, a.Size, a.TTL, a.MaxLost) < 0:
		return errors.New("count, size, ttl and max_lost cannot be negative")
	case a.Never && a.MaxLost > 0:
		return errors.New("give never or max_lost, not both")
	case a.MaxLost >= cmp.Or(a.Count, DefaultCount):
		return errors.New("max_lost must be below count, or the step could not fail")
	}
	return nil
}

func (a *Multicast) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	flow, err := multicast.ParseFlow(a.Group, "")
	usual, within := multicast.DefaultBurst(), time.Duration(cmp.Or(a.Within, answerTime))
	burst := multicast.Burst{
		Count: cmp.Or(a.Count, DefaultCount), Size: cmp.Or(a.Size, usual.Size),
		Interval: cmp.Or(time.Duration(a.Interval), usual.Interval), TTL: cmp.Or(a.TTL, usual.TTL),
	}
	if err = cmp.Or(err, burst.Check()); err != nil {
		return err
	}
	o.Device, o.Summary = a.From, "multicast to "+a.Group
	n, err := h.nic(ctx, a.From)
	if err != nil {
		return err
	}
	from := multicast.Endpoint{NetNS: n.NetNS(), Interface: n.Interface()}
	// What is sent before the carrier is back goes nowhere, through no fault of the board's.
	limited, cancel := context.WithTimeout(ctx, time.Duration(DefaultWithin))
	defer cancel()
	if err := n.AwaitCarrier(limited, true); err != nil {
		return blame(ctx, rig.Prepare, fmt.Errorf("%s: nothing was sent: %w", a.From, err))
	}
	if a.Query {
		o.Summary = fmt.Sprintf("membership query, to be answered within %v", within)
		return blame(ctx, rig.Prepare, multicast.Query(from, flow.Group.Addr(), within))
	}
	e, err := multicast.Echo(ctx, from, flow.Group, burst, within)
	if err != nil {
		return blame(ctx, rig.Prepare, err)
	}
	o.Summary += fmt.Sprintf(": %d of %d came back", e.Received, e.Sent)
	if a.Never {
		if back := max(e.Received, h.echoesOnWire(ctx, a.From, o.Started)); back > 0 {
			return rig.Faultf(rig.Assertion, "%s: wanted no datagram to %s to come back; %d of %d did", a.From, a.Group, back, e.Sent)
		}
		return nil
	}
	o.Measurements = echoMeasurements(e)
	if e.Lost <= a.MaxLost {
		return nil
	}
	if back := h.echoesOnWire(ctx, a.From, o.Started); e.Sent-back <= a.MaxLost {
		return rig.Faultf(rig.Prepare, "%s: the board sent %d of %d datagrams back, but this machine let only %d through; "+
			"check its firewall and rp_filter, and that the NIC has an address in the board's subnet", a.From, back, e.Sent, e.Received)
	}
	return rig.Faultf(rig.Assertion, "%s: wanted at most %d of %d datagrams to %s to be lost; %d did not come back within %v",
		a.From, a.MaxLost, e.Sent, a.Group, e.Lost, within)
}

// echoesOnWire counts the probes that came back well formed and rightly
// addressed from since until now, whatever this machine then did with them. It
// is 0 for a NIC that is not being captured.
func (h *Hold) echoesOnWire(ctx context.Context, name string, since time.Time) int {
	stored, _ := h.listeners.Load(name)
	l, _ := stored.(*listener)
	if l == nil || l.Tap == nil {
		return 0
	}
	type end struct {
		mac string
		at  netip.AddrPort
	}
	var p packet.Packet
	var burst uint32
	var ours, group end
	until, back := time.Now(), map[uint32]bool{}
	_ = l.scan(ctx, since, time.After(frameLag), func(f devices.Frame) bool { // a part of the count is still true
		p.Decode(l.LinkType(), f.Data)
		probe, isProbe := captures.ParseProbe(p.Payload)
		from := end{string(p.SourceMAC), netip.AddrPortFrom(p.Source, p.SourcePort)}
		to := end{string(p.DestMAC), netip.AddrPortFrom(p.Dest, p.DestPort)}
		switch {
		case !isProbe:
		case f.Way == devices.Outbound:
			burst, ours, group = probe.Burst, from, to
		case probe.Burst == burst && (to == ours || to == group) && p.Source != ours.at.Addr() &&
			(p.Source.IsGlobalUnicast() || p.Source.IsLinkLocalUnicast()) && !p.BadChecksum() && f.Time.Before(until):
			back[probe.Sequence] = true
		}
		return f.Time.After(until)
	})
	return len(back)
}

func echoMeasurements(e multicast.Echoes) []rig.Measurement {
	taken := []rig.Measurement{
		{Name: "lost", Value: float64(e.Lost)}, {Name: "duplicates", Value: float64(e.Duplicates)}, {Name: "reordered", Value: float64(e.Reordered)},
	}
	if e.Received == 0 {
		return taken
	}
	return append(taken,
		rig.Measurement{Name: "rtt", Value: e.MeanRTT.Seconds(), Unit: "s"},
		rig.Measurement{Name: "max_rtt", Value: e.MaxRTT.Seconds(), Unit: "s"},
		rig.Measurement{Name: "jitter", Value: e.Jitter.Seconds(), Unit: "s"})
}
