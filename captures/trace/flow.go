package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"hilrig/captures/packet"
	"hilrig/devices"
)

// flowKey has no padding or pointers, so that it hashes in one step.
type flowKey struct {
	source, group [16]byte
	segment       segmentKey
	port          uint16
	protocol      uint8
	way           devices.Way
}

// flow is a Stream being measured.
type flow struct {
	Stream
	numbering
	series
	segment *segment
	group   *group
	route   *route
	way     devices.Way

	first, last, longest int64
	paused               bool  // its recording has ended
	heard                heard // the group's last report, as of the last packet
	delay                delay
}

// datagram takes the current packet as part of a stream.
func (a *analysis) datagram(at *port, now int64) {
	p := &a.packet
	if p.Fragment.Offset > 0 {
		a.laterFragment(at, now)
		return
	}
	key := flowKey{p.Source.As16(), p.Dest.As16(), a.segmentKey(at), p.DestPort, p.Protocol, p.Way}
	f := a.flows[key]
	if f == nil {
		if f = a.newFlow(at, key, now); f == nil {
			return
		}
	}
	if quiet := now - f.last; !f.paused {
		if f.longest = max(f.longest, quiet); quiet >= second {
			a.silence(f, now, true)
		}
	}
	size := p.BodyLength
	var lost int64
	if p.HasUDP {
		var s *session
		var number uint64
		size = p.PayloadLength
		if s, number, lost = f.numbering.add(a.formats, p, now); s != nil && len(f.route.flows) > 1 {
			f.route.time(f, s.id, number, now)
		}
	}
	if p.Fragment.More {
		a.datagrams.add(a.datagramKey(at), f, p, now)
	}
	f.Packets++
	f.Bytes += uint64(size)
	f.first, f.last, f.paused, f.heard = min(f.first, now), max(f.last, now), false, f.group.heard
	f.series.add(now-a.origin, size, lost)
}

func (a *analysis) newFlow(at *port, key flowKey, now int64) *flow {
	p := &a.packet
	if !a.wants(p.Dest) {
		return nil
	}
	if len(a.flows) == MaxStreams {
		a.over["packets are in more streams than are tracked; choose some with --group"]++
		return nil
	}
	s := a.segment(at)
	if s == nil {
		return nil
	}
	f := &flow{segment: s, group: s.group(p.Dest), way: p.Way, first: now, last: now, Stream: Stream{
		Place: s.Place, Direction: Direction(p.Way), Group: p.Dest, Port: p.DestPort, Source: p.Source, Protocol: protocolName(p.Protocol), TTL: p.TTL,
	}}
	a.flows[key], s.flows = f, append(s.flows, f)
	f.group.flows = append(f.group.flows, f)
	a.addToRoute(f)
	// An access point may rightly turn multicast into unicast.
	if p.WrongMAC() && p.DestMAC[0]&1 != 0 && string(p.DestMAC) != "\xff\xff\xff\xff\xff\xff" {
		a.find(f.finding(wrongMAC, now), p.Source.String(), "%s sends %s to MAC address %s, which is not the group's", p.Source, p.Dest, p.DestMAC)
	}
	return f
}

func (f *flow) finding(cause string, at int64) Finding {
	return Finding{Cause: cause, Place: f.Place, Group: f.Group, Time: utc(at)}
}

// name tells a flow from the others in its place.
func (f *flow) name() string {
	if f.Protocol != protocolName(packet.UDP) {
		return fmt.Sprintf("%s to %s from %s", f.Protocol, f.Group, f.Source)
	}
	return fmt.Sprintf("%s from %s", netip.AddrPortFrom(f.Group, f.Port), f.Source)
}

// pace is the mean time between its packets.
func (f *flow) pace() int64 { return (f.last - f.first) / int64(max(f.Packets, 2)-1) }

// streams finishes the flows, and adds them to the result.
func (a *analysis) streams(t *Trace) {
	a.datagrams.expire(a.last - second)
	var whole series
	whole.add(a.last-a.origin, 0, 0)
	t.SeriesStart, t.BucketWidth = utc(a.origin), 1<<(bucketShift+whole.shift)

	var flows []*flow
	for _, p := range a.ports {
		from, to := a.watched(p)
		start := len(flows)
		for _, s := range p.segments {
			flows = append(flows, s.flows...)
		}
		for _, f := range flows[start:] {
			f.finish(from, to)
			f.Series = f.like(&whole)
		}
		slices.SortStableFunc(flows[start:], func(x, y *flow) int {
			return cmp.Or(cmp.Compare(x.Interface, y.Interface), cmp.Compare(x.VLAN, y.VLAN),
				x.Group.Compare(y.Group), cmp.Compare(x.Port, y.Port), x.Source.Compare(y.Source))
		})
	}
	t.Streams, t.Comparisons = make([]Stream, 0, len(flows)), []Comparison{}
	for _, f := range flows {
		t.Streams = append(t.Streams, f.Stream)
		a.reviewFlow(f)
		if len(f.route.flows) > 1 && f == f.route.flows[0] {
			t.Comparisons = append(t.Comparisons, f.route.compare())
		}
	}
	a.reviewDeliveries(flows)
}

func (f *flow) finish(from, to int64) {
	f.First, f.Last, f.LongestSilence = utc(f.first), utc(f.last), time.Duration(f.longest).Seconds()
	if f.last > f.first {
		f.PacketsPerSecond = float64(f.Packets-1) / time.Duration(f.last-f.first).Seconds()
		f.BitsPerSecond = f.PacketsPerSecond * 8 * float64(f.Bytes) / float64(f.Packets)
	}
	f.describe(&f.Stream, from, to)
}
