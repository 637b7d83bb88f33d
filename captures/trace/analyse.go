package trace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
)

const second = int64(time.Second)

// analysis is the state of one pass. Its times are Unix nanoseconds.
type analysis struct {
	scanner
	formats []format

	packets             uint64
	origin, first, last int64 // of the first record, the earliest and the latest

	segments  map[segmentKey]*segment
	flows     map[flowKey]*flow
	routes    map[routeKey]*route
	members   map[memberKey]*member
	datagrams datagrams
	addresses int // of radios

	changes, routine []Event
	findings         []Finding
	found            map[findingKey]bool
	causes           map[string]int
	// over counts what each limit left out, by the note that tells of it.
	over map[string]uint64

	packet  packet.Packet
	message packet.Membership
}

// Analyse reads captures as one, in the order given. The path "-" is standard input.
func Analyse(ctx context.Context, paths []string, options Options) (*Trace, error) {
	a := &analysis{
		formats:  formatsFor(options.Sequence),
		segments: map[segmentKey]*segment{}, flows: map[flowKey]*flow{}, routes: map[routeKey]*route{},
		members: map[memberKey]*member{}, found: map[findingKey]bool{}, causes: map[string]int{}, over: map[string]uint64{},
	}
	a.scanner = scanner{options: options, each: a.record, paused: func(p *port, at int64) { a.endRecording(p, at, at) }}
	if err := a.scan(ctx, paths); err != nil {
		return nil, err
	}
	return a.result(), nil
}

func (a *analysis) record(p *port, r *pcap.Record) error {
	if a.packets++; a.origin == 0 {
		a.origin, a.first = r.Time, r.Time
	}
	a.first, a.last = min(a.first, r.Time), max(a.last, r.Time)
	switch ip := &a.packet; {
	case ip.Decode(p.LinkType, r.Data):
		ip.Way = cmp.Or(r.Way, ip.Way)
		switch {
		case ip.Protocol == packet.IGMP || ip.Protocol == packet.ICMPv6:
			if ip.Membership(&a.message) {
				a.membership(p, r.Time)
			} else {
				a.linkSign(p, r.Time)
			}
		case ip.Dest.IsMulticast():
			a.datagram(p, r.Time)
		case ip.Protocol == packet.UDP:
			if a.linkSign(p, r.Time); a.options.Unicast {
				a.datagram(p, r.Time)
			}
		}
	case ip.EtherType == packet.TypeARP:
		a.linkSign(p, r.Time)
	case p.LinkType == pcap.LinkText:
		a.linkEvent(r)
	case p.Kind != "network" && p.Kind != "other":
		a.radioFrame(p, r)
	}
	return nil
}

func (a *analysis) wants(group netip.Addr) bool {
	return len(a.options.Groups) == 0 || slices.Contains(a.options.Groups, group)
}

// segment is one VLAN of one interface.
type segment struct {
	Place
	port     *port
	families [2]family // IPv4 and IPv6
	groups   map[netip.Addr]*group
	members  []*member
	flows    []*flow
	hosts    map[string]*host // by MAC address
	// hasFragments is true once a later fragment shows that the capture keeps them.
	hasFragments bool
}

type segmentKey struct {
	port, index     uint32
	vlan, innerVLAN uint16
}

func (a *analysis) segmentKey(p *port) segmentKey {
	return segmentKey{p.number, a.packet.Index, a.packet.VLAN, a.packet.InnerVLAN}
}

// segment returns the current packet's segment, or nil past the limit.
func (a *analysis) segment(p *port) *segment {
	key := a.segmentKey(p)
	s := a.segments[key]
	if s != nil {
		return s
	}
	if len(a.segments) == MaxSegments {
		a.over["packets are on more interfaces and VLANs than are tracked"]++
		return nil
	}
	s = &segment{Place: Place{p.Name, key.vlan, key.innerVLAN}, port: p, groups: map[netip.Addr]*group{}, hosts: map[string]*host{}}
	if key.index != 0 { // a capture of "any" interface
		s.Interface += fmt.Sprint("@", key.index)
	}
	a.segments[key], p.segments = s, append(p.segments, s)
	return s
}

func (s *segment) family(address netip.Addr) *family {
	if address.Is4() {
		return &s.families[0]
	}
	return &s.families[1]
}

func (s *segment) group(address netip.Addr) *group {
	if s.groups[address] == nil {
		s.groups[address] = &group{family: s.family(address)}
	}
	return s.groups[address]
}

// endRecording judges what was still open on a port. It was watched until end,
// and certainly until sure, which is earlier if the file does not say.
func (a *analysis) endRecording(p *port, end, sure int64) {
	for _, s := range p.segments {
		for _, f := range s.flows {
			if !f.paused {
				a.silence(f, end, false)
			}
			f.paused = true
		}
		for _, m := range s.members {
			a.review(m, end, rejoinWatch)
			m.close(end)
		}
		for i := range s.families {
			a.reviewQuerier(s, &s.families[i], sure)
		}
	}
}

// watched returns the time for which a port was captured, within the range.
func (a *analysis) watched(p *port) (from, to int64) {
	return max(cmp.Or(p.began, a.first), a.since), min(max(cmp.Or(p.ended, a.last), p.last), a.until)
}

func (a *analysis) result() *Trace {
	t := &Trace{
		Packets: a.packets, CutOff: a.cutOff, Damaged: a.damaged,
		Interfaces: []Interface{}, Queriers: []Querier{}, Memberships: []Membership{}, Radios: []Radio{},
	}
	if a.packets > 0 {
		t.Start, t.End, t.Seconds = utc(a.first), utc(a.last), time.Duration(a.last-a.first).Seconds()
	}
	for _, p := range a.ports {
		t.Interfaces = append(t.Interfaces, p.Interface)
		if p.Lost > 0 && a.since <= a.until {
			a.find(Finding{Cause: captureLost, Place: Place{Interface: p.Name}}, "",
				"the capture itself missed %d frames, so it can show loss that the network did not have", p.Lost)
		}
		_, end := a.watched(p)
		a.endRecording(p, end, min(end, max(p.ended, p.last)))
		for _, s := range p.segments {
			t.Queriers = append(t.Queriers, s.queriers()...)
			t.Memberships = append(t.Memberships, s.memberships()...)
		}
		if p.radio != nil {
			t.Radios = append(t.Radios, p.radio.summary())
		}
	}
	a.streams(t)
	t.Timeline = append(append([]Event{}, a.routine...), a.changes...)
	slices.SortStableFunc(t.Timeline, func(x, y Event) int { return x.Time.Compare(y.Time) })
	t.Findings = a.sortedFindings()
	t.Notes = append([]string{}, a.notes...)
	for _, note := range slices.Sorted(maps.Keys(a.over)) {
		t.Notes = append(t.Notes, fmt.Sprint(a.over[note], " ", note))
	}
	return t
}
