package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"hilrig/captures/air"
	"hilrig/captures/packet"
	"hilrig/devices"
	"hilrig/rig"
)

// frameLag is how late a tap may hand a frame over.
const frameLag = 100 * time.Millisecond

// Packets waits for frames on a NIC or a radio that is being captured. It sees
// those since the last action that did something, apart from any that the same
// keys have matched. An empty key matches any frame.
type Packets struct {
	On string `json:"on" yaml:"on" is:"device"`
	// Way is in (the default), out or any, as this machine sees it.
	Way      string `json:"way,omitempty" yaml:"way"`
	Protocol string `json:"protocol,omitempty" yaml:"protocol"`
	// Type is query, report or leave on a NIC, and the frame's type on a radio.
	Type string `json:"type,omitempty" yaml:"type"`
	// Source and Dest are IP, MAC or radio addresses.
	Source string `json:"source,omitempty" yaml:"source"`
	Dest   string `json:"dest,omitempty" yaml:"dest"`
	// Group is what a membership message is about, or where any other packet goes.
	Group   string `json:"group,omitempty" yaml:"group"`
	Port    uint16 `json:"port,omitempty" yaml:"port"`
	VLAN    uint16 `json:"vlan,omitempty" yaml:"vlan"`
	Channel *int   `json:"channel,omitempty" yaml:"channel"`
	// Text and Hex are bytes that the frame holds.
	Text string `json:"text,omitempty" yaml:"text"`
	Hex  string `json:"hex,omitempty" yaml:"hex"`

	Count int  `json:"count,omitempty" yaml:"count"`
	Never bool `json:"never,omitempty" yaml:"never"`
	// Fresh leaves out the frames from before this action.
	Fresh  bool         `json:"fresh,omitempty" yaml:"fresh"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
}

func (Packets) Checks() bool { return true }

func (Packets) onlyWatches() {}

func (a Packets) lasts() rig.Duration {
	if a.Never {
		return a.Within
	}
	return 0
}

// Bytes returns what Hex spells.
func (a Packets) Bytes() ([]byte, error) { return unhex(a.Hex) }

func unhex(text string) ([]byte, error) {
	return hex.DecodeString(strings.NewReplacer(" ", "", ":", "").Replace(text))
}

func (a Packets) Check() error {
	group, badGroup := netip.ParseAddr(a.Group)
	_, badHex := a.Bytes()
	switch {
	case a.On == "":
		return errors.New("on is missing; name a NIC or a radio")
	case a.Count < 0 || a.Never && a.Count > 0:
		return errors.New("count must be above 0, and cannot go with never")
	case a.Group != "" && !unfilled(a.Group) && (badGroup != nil || !group.IsMulticast()):
		return fmt.Errorf("group must be a multicast address with no port, such as 239.1.1.1, not %q", a.Group)
	case badHex != nil && !unfilled(a.Hex):
		return fmt.Errorf("hex must be pairs of digits, such as 41 88 0a, not %q", a.Hex)
	}
	return cmp.Or(oneOf("way", a.Way, "", "in", "out", "any"), oneOf("protocol", a.Protocol, "", "arp", "icmp", "icmp6", "igmp", "mld", "tcp", "udp"))
}

func (a *Packets) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	wanted := describeFrames(a)
	o.Device, o.Summary = a.On, "packets with "+wanted
	stored, _ := h.listeners.Load(a.On)
	l, listening := stored.(*listener)
	if !listening {
		return fmt.Errorf("%s is not being captured", a.On)
	} else if l.Tap == nil {
		return l.ended
	}
	m, err := newMatcher(a, l.LinkType())
	if err != nil {
		return err
	}
	cause, limit, enough := *h.lastCause.Load(), within(a.Within), max(a.Count, 1)
	since := l.unused(wanted, cause)
	if a.Fresh {
		since = o.Started
	}
	var matched, others int
	var first, last time.Time
	stop := time.NewTimer(limit + frameLag)
	defer stop.Stop()
	if err := l.scan(ctx, since, stop.C, func(f devices.Frame) bool {
		if f.Time.Sub(o.Started) > limit {
			return true
		} else if !m.matches(f) {
			others++
		} else if matched, last = matched+1, f.Time; matched == 1 {
			first = f.Time
		}
		return matched == enough
	}); err != nil {
		return blame(ctx, rig.Capture, fmt.Errorf("%s: %w", a.On, err))
	}
	o.Summary += fmt.Sprintf(": saw %d", matched)
	switch delay := first.Sub(since); {
	case a.Never && matched > 0:
		return rig.Faultf(rig.Assertion, "%s: wanted no frame with %s; saw one after %v", a.On, wanted, delay.Round(time.Microsecond))
	case a.Never:
		return h.checkHearing(ctx, a)
	case matched < enough:
		return rig.Faultf(rig.Timeout, "%s: wanted %d of the frames with %s within %v; saw %d, and %d others", a.On, enough, wanted, limit, matched, others)
	default:
		l.use(wanted, last)
		o.Measurements = []rig.Measurement{{Name: "delay", Value: delay.Seconds(), Unit: "s"}}
	}
	return nil
}

func describeFrames(a *Packets) string {
	var terms []string
	for _, term := range [][2]string{
		{"way", a.Way}, {"protocol", a.Protocol}, {"type", a.Type}, {"source", a.Source}, {"dest", a.Dest}, {"group", a.Group},
		{"port", strings.TrimLeft(fmt.Sprint(a.Port), "0")}, {"vlan", strings.TrimLeft(fmt.Sprint(a.VLAN), "0")}, {"text", a.Text}, {"hex", a.Hex},
	} {
		if term[1] != "" {
			terms = append(terms, term[0]+" "+term[1])
		}
	}
	if a.Channel != nil {
		terms = append(terms, fmt.Sprint("channel ", *a.Channel))
	}
	return cmp.Or(strings.Join(terms, ", "), "any content")
}

// matcher tests frames against the keys of a packets action.
type matcher struct {
	*Packets
	linkType     uint16
	bytes        []byte
	group        netip.Addr
	source, dest address

	packet     packet.Packet
	membership packet.Membership
	frame      air.Frame
}

// address is an IP or a MAC address. With neither, it matches any.
type address struct {
	ip  netip.Addr
	mac net.HardwareAddr
}

func parseAddress(text string) (a address, err error) {
	if a.ip, err = netip.ParseAddr(text); err == nil || text == "" {
		return a, nil
	}
	if a.mac, err = net.ParseMAC(text); err != nil {
		return a, fmt.Errorf("%q is neither an IP address nor a MAC address", text)
	}
	return a, nil
}

func (a address) is(ip netip.Addr, mac net.HardwareAddr) bool {
	return (!a.ip.IsValid() || a.ip == ip) && (a.mac == nil || bytes.Equal(a.mac, mac))
}

// newMatcher refuses keys that no frame of this link type could match, which would make a never pass.
func newMatcher(a *Packets, linkType uint16) (*matcher, error) {
	m := &matcher{Packets: a, linkType: linkType}
	m.bytes, _ = a.Bytes()                // checked
	m.group, _ = netip.ParseAddr(a.Group) // likewise
	if air.Radio(linkType) != "" {
		return m, checkRadioKeys(a, linkType)
	}
	if a.Channel != nil || !slices.Contains([]string{"", "query", "report", "leave"}, a.Type) {
		return nil, fmt.Errorf("%s is a NIC, so it has no channel, and type is one of query, report and leave", a.On)
	}
	var badSource, badDest error
	m.source, badSource = parseAddress(a.Source)
	m.dest, badDest = parseAddress(a.Dest)
	return m, errors.Join(badSource, badDest)
}

// matches counts a frame with a bad checksum only where none may be seen.
func (m *matcher) matches(f devices.Frame) bool {
	r := &m.frame
	isRadio := r.Decode(m.linkType, f.Data, f.Length)
	if isRadio {
		f.Data = r.Data // the capture's own header was never on the air
	}
	if m.Way != "any" && (f.Way == devices.Outbound) != (m.Way == "out") || !bytes.Contains(f.Data, m.bytes) || !bytes.Contains(f.Data, []byte(m.Text)) {
		return false
	}
	if isRadio {
		same := func(want, got string) bool { return want == "" || strings.EqualFold(want, got) }
		return same(m.Type, r.Type) && same(m.Source, r.Source.String()) && same(m.Dest, r.Dest.String()) &&
			(m.Channel == nil || *m.Channel == r.Channel) && (m.Never || !r.BadChecksum)
	}
	p := &m.packet
	isIP := p.Decode(m.linkType, f.Data)
	isMembership := isIP && p.Membership(&m.membership)
	switch {
	case !m.source.is(p.Source, p.SourceMAC), !m.dest.is(p.Dest, p.DestMAC), m.VLAN != 0 && m.VLAN != p.VLAN,
		m.Port != 0 && m.Port != p.SourcePort && m.Port != p.DestPort, !m.hasProtocol(isIP, isMembership), isIP && !m.Never && p.BadChecksum():
		return false
	case isMembership:
		return m.saysOfGroup()
	}
	return m.Type == "" && (!m.group.IsValid() || m.group == p.Dest)
}

var protocolNumbers = map[string]uint8{"icmp": packet.ICMP, "icmp6": packet.ICMPv6, "igmp": packet.IGMP, "tcp": packet.TCP, "udp": packet.UDP}

func (m *matcher) hasProtocol(isIP, isMembership bool) bool {
	switch m.Protocol {
	case "":
		return true
	case "arp":
		return m.packet.EtherType == packet.TypeARP
	case "mld":
		return isMembership && m.membership.MLD
	}
	return isIP && m.packet.Protocol == protocolNumbers[m.Protocol]
}

// saysOfGroup takes a report that asks for no traffic as a leave, as IGMPv3 and MLDv2 mean it.
func (m *matcher) saysOfGroup() bool {
	if said := &m.membership; said.Kind == packet.Query {
		return (m.Type == "" || m.Type == "query") && (!m.group.IsValid() || m.group == said.Group)
	}
	return m.Type != "query" && slices.ContainsFunc(m.membership.Records, func(r packet.Record) bool {
		return (!m.group.IsValid() || m.group == r.Group) && (m.Type == "" || r.Joins() == (m.Type == "report"))
	})
}
