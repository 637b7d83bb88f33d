package multicast

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"hilrig/captures"
	"hilrig/captures/multicast/netstate"
	"hilrig/captures/packet"
	"hilrig/devices"
)

// Bounds on what one tap remembers.
const (
	maxStrays    = 16
	maxMessages  = 256
	maxFragments = 4096
)

// tap sums up what passes one interface. It keeps no payload.
type tap struct {
	tapOptions
	capture  *captures.Tap
	linkType uint16
	cancel   context.CancelFunc
	done     chan error
	// reported is closed at the first report, and arrived at the first datagram in.
	reported, arrived chan struct{}

	trace   Trace
	in, out tally
	pieces  map[piece]*assembly
	packet  packet.Packet
	message packet.Membership
}

type tapOptions struct {
	captures.TapOptions
	flow   Flow
	window *window // nil counts every datagram
	// untagged makes strays of frames with a VLAN tag, which the interface's own
	// IP stack never gets.
	untagged bool
}

// window is the time in which datagrams count, in Unix nanoseconds. Each end is
// 0 until it is reached.
type window struct{ from, until atomic.Int64 }

// holds reports whether a time is in the window, widened by slack.
func (w *window) holds(at time.Time, slack time.Duration) bool {
	from, until := w.from.Load(), w.until.Load()
	return from != 0 && at.Add(slack).UnixNano() >= from && (until == 0 || at.Add(-slack).UnixNano() <= until)
}

// piece identifies a fragmented datagram, and assembly counts its bytes.
type (
	piece struct {
		source netip.Addr
		id     uint32
		way    devices.Way
	}
	assembly struct {
		have, want int
		in         *tally
	}
)

func newTap(options tapOptions, linkType uint16) *tap {
	own := options.flow.Burst != 0
	return &tap{
		tapOptions: options, linkType: linkType, done: make(chan error, 1),
		reported: make(chan struct{}), arrived: make(chan struct{}),
		in: tally{own: own}, out: tally{own: own}, pieces: map[piece]*assembly{},
	}
}

func startTap(netns string, link netstate.Link, options tapOptions) (*tap, error) {
	options.Filter = captures.Filter{Groups: []netip.Addr{options.flow.Group.Addr()}}
	capture, err := captures.OpenTap(Endpoint{netns, link.Name}.String(), options.TapOptions)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	t := newTap(options, capture.LinkType())
	t.capture, t.cancel, t.trace.Link = capture, cancel, link.Index
	go func() {
		missed, err := capture.Frames(ctx, t.frame)
		t.in.readMeters(t.window)
		t.trace.Missed, t.trace.In, t.trace.Out = int(missed), t.in.Seen, t.out.Seen
		t.done <- err
		close(t.done)
	}()
	return t, nil
}

// stop returns once every frame so far has been read.
func (t *tap) stop() (*Trace, error) {
	t.cancel()
	return &t.trace, <-t.done
}

func (t *tap) close() {
	_, _ = t.stop() // whoever wanted the trace has had it
	t.capture.Close()
}

func (t *tap) frame(f devices.Frame) error {
	p := &t.packet
	switch {
	case !p.Decode(t.linkType, f.Data):
	case p.Protocol != packet.UDP:
		if p.Membership(&t.message) && t.message.MLD != t.flow.ipv4() && (p.VLAN == 0 || !t.untagged) {
			t.membership(f)
		}
	case p.Dest != t.flow.Group.Addr() || t.window != nil && !t.window.holds(f.Time, 0):
	case p.HasUDP:
		t.datagram(f)
	case p.Fragmented():
		t.fragment(f.Way, nil)
	}
	return nil
}

func (t *tap) datagram(f devices.Frame) {
	p := &t.packet
	carried := t.flow.carries(p.Source, p.Payload)
	if !carried || p.DestPort != t.flow.Group.Port() || t.untagged && p.VLAN != 0 {
		if f.Way == devices.Inbound && (carried || t.flow.Burst == 0) {
			t.stray()
		}
		return
	}
	seen := &t.in
	if f.Way == devices.Outbound {
		seen = &t.out
	}
	if !seen.add(f.Time, netip.AddrPortFrom(p.Source, p.SourcePort), p.Payload, p.PayloadLength) {
		return
	}
	if !seen.own && seen == &t.in && t.window != nil {
		seen.follow(p, f.Time)
	}
	if seen.Datagrams == 1 {
		seen.TTL, seen.VLAN = int(p.TTL), int(p.VLAN)
		if seen == &t.in {
			close(t.arrived)
		}
	}
	size := t.flow.headerSize() + p.BodyLength
	if p.Fragmented() {
		if !t.flow.ipv4() {
			size += 8
		}
		seen.Fragmented++
		seen.Incomplete++
		t.fragment(f.Way, seen)
	}
	seen.Packet = max(seen.Packet, size)
	if p.BadChecksum() {
		seen.BadChecksum++
	}
	if p.WrongMAC() {
		if seen.OddMACs++; seen.MAC == "" {
			seen.MAC = p.DestMAC.String()
		}
	}
}

// fragment counts a datagram's pieces in any order. first is set for the first.
func (t *tap) fragment(way devices.Way, first *tally) {
	p := &t.packet
	key := piece{p.Source, p.Fragment.ID, way}
	a := t.pieces[key]
	if a == nil {
		if len(t.pieces) == maxFragments {
			clear(t.pieces)
		}
		a = &assembly{}
		t.pieces[key] = a
	}
	if a.have += p.BodyLength; first != nil {
		a.want, a.in = 8+p.PayloadLength, first
	}
	if a.in != nil && a.have >= a.want {
		a.in.Incomplete--
		delete(t.pieces, key)
	}
}

func (t *tap) stray() {
	p, strays := &t.packet, t.trace.Strays
	i := slices.IndexFunc(strays, func(s Stray) bool {
		return s.Source == p.Source && s.Port == p.DestPort && s.VLAN == int(p.VLAN)
	})
	if i >= 0 {
		strays[i].Count++
	} else if len(strays) < maxStrays {
		t.trace.Strays = append(strays, Stray{p.Source, p.DestPort, int(p.VLAN), 1})
	}
}

func (t *tap) membership(f devices.Frame) {
	m, group := &t.message, t.flow.Group.Addr()
	message := Message{At: f.Time, From: t.packet.Source, Protocol: m.Protocol(), Version: m.Version}
	switch {
	case m.Kind == packet.Query:
		// A query about particular sources may rightly go unanswered.
		if f.Way == devices.Inbound && (!m.Group.IsValid() || m.Group == group) && m.Sources.Len() == 0 {
			message.MaxResponse, message.Interval = m.MaxResponse, m.Interval
			t.trace.Queries = remember(t.trace.Queries, message)
		}
	case !slices.ContainsFunc(m.Records, func(r packet.Record) bool { return r.Group == group && r.Joins() }):
	case f.Way == devices.Outbound:
		if t.trace.Reports = remember(t.trace.Reports, message); len(t.trace.Reports) == 1 {
			close(t.reported)
		}
	case !m.SourceAware():
		t.trace.Covered = f.Time
	}
}

// remember appends a message. A full list loses its oldest but the first.
func remember(list []Message, m Message) []Message {
	if len(list) == maxMessages {
		list = slices.Delete(list, 1, 2)
	}
	return append(list, m)
}
