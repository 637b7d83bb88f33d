package trace

import (
	"bytes"
	"slices"
	"strings"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
)

// A host that comes back reports at once, and again within 10 s.
const (
	rejoinWithin = 10 * second
	// rejoinWatch is the least of that time that a recording must hold.
	rejoinWatch = 3 * second
)

// host is one MAC address that has memberships.
type host struct {
	local bool // it is the capturing host
	// The latest signs that its link came up: one that proves it, and one that
	// healthy hosts also give now and then.
	proof, hint sign
}

type sign struct {
	at   int64
	what string
}

// linkSign notes if the current packet is one that a host sends as its link comes up.
func (a *analysis) linkSign(at *port, now int64) {
	const routerSolicitation, neighbourSolicitation, dhcpServer = 133, 135, 67
	p, b := &a.packet, a.packet.Body
	what, proof := "", false
	switch {
	case p.EtherType == packet.TypeARP && len(b) >= 28 && (bytes.Equal(b[14:18], b[24:28]) || be.Uint32(b[14:]) == 0):
		what = "announced its address by ARP"
	case p.HasUDP && p.DestPort == dhcpServer && p.Source.IsUnspecified():
		what = "asked for an address by DHCP"
	case p.Protocol != packet.ICMPv6 || len(b) < 8:
		return
	case b[0] == routerSolicitation:
		what = "solicited routers"
	case b[0] == neighbourSolicitation && p.Source.IsUnspecified() && len(b) >= 24 && be.Uint16(b[8:]) == 0xfe80:
		what, proof = "probed for its link-local address", true
	default:
		return
	}
	if s := a.segments[a.segmentKey(at)]; s != nil && s.hosts[string(p.SourceMAC)] != nil {
		s.hosts[string(p.SourceMAC)].note(sign{now, what}, proof)
	}
}

// note keeps the first sign of a run of them, such as a host's retries.
func (h *host) note(s sign, proof bool) {
	kept := &h.hint
	if proof {
		kept = &h.proof
	}
	if s.at-kept.at > rejoinWithin {
		*kept = s
	}
}

// linkEvent takes a line that has the words "link" and "up" and an interface's name.
func (a *analysis) linkEvent(r *pcap.Record) {
	line, _ := pcap.Text(r.Data)
	if !bytes.Contains(line, []byte("link")) {
		return
	}
	words := strings.FieldsFunc(string(line), func(c rune) bool { return strings.ContainsRune(" :,;", c) })
	if !slices.Contains(words, "link") || !slices.Contains(words, "up") {
		return
	}
	for _, word := range words {
		if a.byName[word] == nil {
			continue
		}
		for _, s := range a.byName[word].segments {
			var remote []*host
			for _, h := range s.hosts {
				if !h.local {
					remote = append(remote, h)
				}
			}
			for _, h := range remote { // several are behind a switch, and saw nothing
				h.note(sign{r.Time, "had its link brought up"}, len(remote) == 1)
			}
		}
	}
}

// reviewRejoin looks for a link that came up since a member's last report, more
// than patience ago.
func (a *analysis) reviewRejoin(m *member, now, patience int64) {
	s := m.host.proof
	if s.at <= m.heard.at+2*second { // a host may report just before it probes
		// A hint counts only if the group's traffic had stopped, and stayed away.
		s = m.host.hint
		flows := m.group.flows
		if s.at <= m.heard.at+2*second || len(flows) == 0 || slices.ContainsFunc(flows, func(f *flow) bool { return !f.stoppedBy(s.at) }) {
			return
		}
	}
	if waited := now - s.at; waited > patience {
		a.find(m.finding(noRejoin, s.at), m.Host.String(), "%s was a member of %s and then %s, as after a link flap, but did not report the group in the next %s",
			m.Host, m.Group, s.what, brief(waited))
	}
}

// stoppedBy reports whether a steady flow ended in the minute before a time.
func (f *flow) stoppedBy(at int64) bool { return f.steady() && f.last < at && at-f.last < 60*second }
