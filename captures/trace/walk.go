package trace

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"hilrig/captures"
	"hilrig/captures/air"
	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/devices"
)

// Entry is one frame or line of text. Its Data is valid only during the call
// that is given it.
type Entry struct {
	devices.Frame
	Interface string
	LinkType  uint16
}

// Walk calls each for the records between options.Since and options.Until, in
// the files' order, which in rig's own files is time order. It returns a note
// for each file that was cut off or damaged.
func Walk(ctx context.Context, paths []string, options Options, each func(Entry) error) (notes []string, err error) {
	s := &scanner{options: options, each: func(p *port, r *pcap.Record) error {
		return each(Entry{devices.Frame{Time: utc(r.Time), Data: r.Data, Length: r.Length, Way: r.Way}, p.Name, p.LinkType})
	}}
	err = s.scan(ctx, paths)
	return s.notes, err
}

// Text returns the entry's line, if it is a console line or an event. The line
// is as the device sent it, so escape it for display.
func (e Entry) Text() (string, bool) {
	if e.LinkType != pcap.LinkText {
		return "", false
	}
	line, ok := pcap.Text(e.Data)
	return string(line), ok
}

// Summary is the entry's text, or a line that describes its frame.
func (e Entry) Summary() string {
	var p packet.Packet
	var f air.Frame
	if line, ok := e.Text(); ok {
		return line
	}
	switch {
	case f.Decode(e.LinkType, e.Data, e.Length):
		return describeRadio(&f)
	case p.Decode(e.LinkType, e.Data):
		return describePacket(&p)
	case p.EtherType == packet.TypeARP:
		return "ARP from " + p.SourceMAC.String()
	case p.EtherType > 1500:
		return fmt.Sprintf("EtherType %#04x from %s, %d bytes", p.EtherType, p.SourceMAC, e.Length)
	}
	return fmt.Sprintf("%d bytes", e.Length)
}

func describePacket(p *packet.Packet) string {
	var m packet.Membership
	text := fmt.Sprintf("%s > %s ", p.Source, p.Dest)
	switch {
	case p.Membership(&m):
		text += m.Protocol() + " " + describeMembership(&m)
	case p.HasUDP:
		text = fmt.Sprintf("%s > %s UDP, %d bytes", netip.AddrPortFrom(p.Source, p.SourcePort), netip.AddrPortFrom(p.Dest, p.DestPort), p.PayloadLength)
		if probe, ok := captures.ParseProbe(p.Payload); ok {
			text += fmt.Sprintf(", probe %d of %d", probe.Sequence+1, probe.Count)
		}
	case p.Fragment.Offset > 0:
		text += fmt.Sprintf("fragment at %d, %d bytes", p.Fragment.Offset, p.BodyLength)
	default:
		text += fmt.Sprintf("%s, %d bytes", strings.ToUpper(protocolName(p.Protocol)), p.BodyLength)
	}
	if p.VLAN != 0 {
		text += fmt.Sprint(", VLAN ", p.VLAN)
	}
	return text
}

func describeMembership(m *packet.Membership) string {
	if m.Kind == packet.Query && m.Group.IsValid() {
		return "query for " + m.Group.String()
	} else if m.Kind == packet.Query {
		return "general query"
	}
	var parts []string
	for _, r := range m.Records {
		part := "leave " + r.Group.String()
		if r.Joins() {
			part = "report " + r.Group.String()
		}
		if r.Sources.Len() > 0 && r.Type != packet.IsExclude && r.Type != packet.ToExclude {
			part += " from"
			for source := range r.Sources.All() {
				part += " " + source.String()
			}
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func describeRadio(f *air.Frame) string {
	text := f.Type
	if f.Source != (air.Address{}) {
		text += " from " + f.Source.String()
	}
	if f.Dest != (air.Address{}) {
		text += " to " + f.Dest.String()
	}
	if f.Channel != air.None {
		text += fmt.Sprint(", channel ", f.Channel)
	}
	if f.HasSignal {
		text += fmt.Sprintf(", %g dBm", f.Signal)
	}
	if f.BadChecksum {
		text += ", bad checksum"
	}
	return text
}

func protocolName(number uint8) string {
	if name := map[uint8]string{
		packet.ICMP: "icmp", packet.IGMP: "igmp", packet.TCP: "tcp", packet.UDP: "udp", packet.ICMPv6: "icmp6",
		88: "eigrp", 89: "ospf", packet.PIM: "pim", 112: "vrrp", 113: "pgm",
	}[number]; name != "" {
		return name
	}
	return fmt.Sprint("ip-", number)
}

// Direction is "in", "out", or empty where a file does not say.
func Direction(way devices.Way) string { return [...]string{"", "in", "out"}[way] }

// String is the interface, with any VLAN as Linux names it: "eth0.100".
func (p Place) String() string {
	text := p.Interface
	for _, id := range []uint16{p.VLAN, p.InnerVLAN} {
		if id != 0 {
			text += fmt.Sprint(".", id)
		}
	}
	return text
}

// Brief writes a span of time with about three figures.
func Brief(d time.Duration) string {
	unit := time.Duration(1)
	for unit < time.Second && d.Abs() >= 1000*unit {
		unit *= 10
	}
	if d.Abs() >= time.Minute {
		unit = time.Second
	}
	return d.Round(unit).String()
}
