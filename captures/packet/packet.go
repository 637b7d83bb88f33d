// Package packet decodes IP packets, UDP, IGMP and MLD into reused values.
// Every slice in a result points into the frame that was decoded.
package packet

import (
	"encoding/binary"
	"net"
	"net/netip"

	"hilrig/captures/pcap"
	"hilrig/devices"
)

// IP protocol numbers.
const (
	ICMP   = 1
	IGMP   = 2
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
	PIM    = 103
)

// EtherTypes.
const (
	TypeIPv4    = 0x0800
	TypeARP     = 0x0806
	TypeVLAN    = 0x8100
	TypeIPv6    = 0x86dd
	TypeQinQ    = 0x88a8
	TypeOldQinQ = 0x9100
)

var be = binary.BigEndian

// Packet is one decoded frame.
type Packet struct {
	// SourceMAC and DestMAC are nil where the link type lacks them.
	SourceMAC, DestMAC net.HardwareAddr
	// VLAN is the outermost tag's id and InnerVLAN the next one's, or zero.
	VLAN, InnerVLAN uint16
	EtherType       uint16
	// Way and Index are the direction and interface that a cooked header gives.
	Way   devices.Way
	Index uint32

	Source, Dest netip.Addr
	TTL          uint8
	Protocol     uint8 // after any IPv6 extension headers
	Fragment     Fragment
	// Body is what was captured of the IP payload, and BodyLength its full size.
	// In a frame that is not IP, it is what follows the EtherType.
	Body       []byte
	BodyLength int

	// HasUDP is true when there is a UDP header, so not for a later fragment.
	// A TCP segment sets the ports alone.
	HasUDP               bool
	SourcePort, DestPort uint16
	// Payload is what this frame holds of the UDP payload, and PayloadLength
	// the size of the whole datagram's.
	Payload       []byte
	PayloadLength int
}

// Fragment places a packet in a fragmented datagram.
type Fragment struct {
	ID     uint32
	Offset int // in bytes
	More   bool
}

// Fragmented reports whether the packet is only a part of its datagram.
func (p *Packet) Fragmented() bool { return p.Fragment.More || p.Fragment.Offset > 0 }

// Decode replaces p with the frame, and reports whether that holds an IP packet.
// It reads Ethernet, Linux cooked (both versions), BSD loopback and raw IP.
func (p *Packet) Decode(linkType uint16, b []byte) bool {
	*p = Packet{}
	b = p.link(linkType, b)
	for len(b) >= 4 && (p.EtherType == TypeVLAN || p.EtherType == TypeQinQ || p.EtherType == TypeOldQinQ) {
		if id := be.Uint16(b) & 0xfff; p.VLAN == 0 {
			p.VLAN = id
		} else if p.InnerVLAN == 0 {
			p.InnerVLAN = id
		}
		p.EtherType, b = be.Uint16(b[2:]), b[4:]
	}
	if p.EtherType <= 1500 && len(b) >= 8 && string(b[:6]) == "\xaa\xaa\x03\x00\x00\x00" { // LLC/SNAP
		p.EtherType, b = be.Uint16(b[6:]), b[8:]
	}
	if ip := p.EtherType == TypeIPv4 && p.ipv4(b) || p.EtherType == TypeIPv6 && p.ipv6(b); !ip {
		p.Body = b
		return false
	}
	if b = p.Body; p.Fragment.Offset == 0 && len(b) >= 8 && (p.Protocol == UDP || p.Protocol == TCP) {
		p.SourcePort, p.DestPort = be.Uint16(b), be.Uint16(b[2:])
		if p.HasUDP = p.Protocol == UDP; p.HasUDP {
			length := int(be.Uint16(b[4:]))
			if length < 8 {
				length = p.BodyLength
			}
			p.Payload, p.PayloadLength = b[8:min(length, len(b))], length-8
		}
	}
	return true
}

// Decodes reports whether Decode knows a link type.
func Decodes(linkType uint16) bool {
	return new(Packet).link(linkType, make([]byte, 20)) != nil
}

// link decodes the link header, and returns what follows it.
func (p *Packet) link(linkType uint16, b []byte) []byte {
	switch linkType {
	case pcap.LinkEthernet:
		if len(b) >= 14 {
			p.DestMAC, p.SourceMAC, p.EtherType = b[:6], b[6:12], be.Uint16(b[12:])
			return b[14:]
		}
	case pcap.LinkCooked:
		if len(b) >= 16 {
			p.cooked(b[1], b[5], b[6:14], b[14:])
			return b[16:]
		}
	case pcap.LinkCooked2:
		if len(b) >= 20 {
			p.cooked(b[10], b[11], b[12:20], b)
			p.Index = be.Uint32(b[4:])
			return b[20:]
		}
	case pcap.LinkNull, pcap.LinkLoop:
		return p.link(pcap.LinkRaw, b[min(4, len(b)):])
	case pcap.LinkRaw, pcap.LinkIPv4, pcap.LinkIPv6, 12, 14: // older files number raw IP 12 or 14
		if p.EtherType = TypeIPv4; len(b) > 0 && b[0]>>4 == 6 {
			p.EtherType = TypeIPv6
		}
		return b
	}
	return nil
}

func (p *Packet) cooked(packetType, addressLength byte, address, etherType []byte) {
	const outgoing = 4
	p.SourceMAC, p.EtherType = address[:min(addressLength, 8)], be.Uint16(etherType)
	if p.Way = devices.Inbound; packetType == outgoing {
		p.Way = devices.Outbound
	}
}

func (p *Packet) ipv4(b []byte) bool {
	if len(b) < 20 || b[0]>>4 != 4 {
		return false
	}
	header, total := int(b[0]&15)*4, int(be.Uint16(b[2:]))
	if total == 0 { // left for a segmenting NIC to fill in
		total = len(b)
	}
	if header < 20 || header > len(b) || total < header {
		return false
	}
	flags := be.Uint16(b[6:])
	p.Fragment = Fragment{ID: uint32(be.Uint16(b[4:])), Offset: int(flags&0x1fff) * 8, More: flags&0x2000 != 0}
	p.TTL, p.Protocol = b[8], b[9]
	p.Source, p.Dest = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
	p.Body, p.BodyLength = b[header:min(total, len(b))], total-header
	return true
}

// IPv6 extension headers.
const (
	HopByHop       = 0
	Routing        = 43
	FragmentHeader = 44
	DestOptions    = 60
)

func (p *Packet) ipv6(b []byte) bool {
	if len(b) < 40 || b[0]>>4 != 6 {
		return false
	}
	length := int(be.Uint16(b[4:]))
	if length == 0 {
		length = len(b) - 40
	}
	p.Protocol, p.TTL = b[6], b[7]
	p.Source, p.Dest = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
	b = b[40:min(40+length, len(b))]
	for len(b) >= 8 && p.Fragment.Offset == 0 {
		size := 8
		if p.Protocol == FragmentHeader {
			p.Fragment = Fragment{ID: be.Uint32(b[4:]), Offset: int(be.Uint16(b[2:]) &^ 7), More: b[3]&1 != 0}
		} else if size += int(b[1]) * 8; size > len(b) || p.Protocol != HopByHop && p.Protocol != Routing && p.Protocol != DestOptions {
			break
		}
		p.Protocol, b, length = b[0], b[size:], length-size
	}
	p.Body, p.BodyLength = b, length
	return true
}
