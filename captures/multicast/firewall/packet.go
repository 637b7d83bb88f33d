package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"hilrig/captures/packet"
)

// Packet is the headers of a multicast packet, for rules to be tried on.
type Packet struct {
	link, network, transport []byte
	protocol                 byte
	source                   netip.Addr
}

// Datagram is a UDP datagram with size bytes of payload.
func Datagram(source, group netip.AddrPort, ttl, size int) Packet {
	udp := make([]byte, 6)
	binary.BigEndian.PutUint16(udp, source.Port())
	binary.BigEndian.PutUint16(udp[2:], group.Port())
	binary.BigEndian.PutUint16(udp[4:], uint16(8+size))
	return newPacket(source.Addr(), group.Addr(), unix.IPPROTO_UDP, ttl, udp, 8+size)
}

// Report is an IGMPv3 or MLDv2 report, in the group's family.
func Report(group netip.Addr) Packet {
	if group.Is4() {
		return newPacket(netip.Addr{}, netip.AddrFrom4([4]byte{224, 0, 0, 22}), unix.IPPROTO_IGMP, 1, []byte{0x22, 0}, 16)
	}
	return newPacket(netip.Addr{}, netip.AddrFrom16([16]byte{0xff, 2, 15: 0x16}), unix.IPPROTO_ICMPV6, 1, []byte{143, 0}, 36)
}

// Query is a general query in the group's family.
func Query(group netip.Addr) Packet {
	if group.Is4() {
		return newPacket(netip.Addr{}, netip.AddrFrom4([4]byte{224, 0, 0, 1}), unix.IPPROTO_IGMP, 1, []byte{0x11}, 12)
	}
	return newPacket(netip.Addr{}, netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, 1, []byte{130, 0}, 36)
}

func newPacket(source, to netip.Addr, protocol byte, ttl int, transport []byte, length int) Packet {
	p := Packet{transport: transport, protocol: protocol, source: source}
	from, etherType := source.As16(), uint16(unix.ETH_P_IPV6)
	if to.Is4() {
		length, etherType = length+20, unix.ETH_P_IP
		p.network = slices.Concat([]byte{0x45, 0, byte(length >> 8), byte(length), 0, 0, 0, 0, byte(ttl), protocol, 0, 0}, from[12:], to.AsSlice())
	} else {
		next := protocol
		if protocol == unix.IPPROTO_ICMPV6 { // MLD follows a router alert
			next = unix.IPPROTO_HOPOPTS
		}
		p.network = slices.Concat([]byte{0x60, 0, 0, 0, byte(length >> 8), byte(length), next, byte(ttl)}, from[:], to.AsSlice())
	}
	mac := packet.GroupMAC(to)
	p.link = binary.BigEndian.AppendUint16(append(mac[:], make([]byte, 6)...), etherType)
	return p
}

func (p Packet) family() byte {
	if p.network[0]>>4 == 4 {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// bytes returns part of a header, or nil if that part is not known.
func (p Packet) bytes(base, offset, size int) []byte {
	var header []byte
	switch base {
	case unix.NFT_PAYLOAD_LL_HEADER:
		if offset+size <= 6 || offset >= 12 { // not the source MAC
			header = p.link
		}
	case unix.NFT_PAYLOAD_NETWORK_HEADER:
		from, end := 8, 24
		if p.family() == unix.NFPROTO_IPV4 {
			from, end = 12, 16
		}
		if p.source.IsValid() || offset+size <= from || offset >= end {
			header = p.network
		}
	case unix.NFT_PAYLOAD_TRANSPORT_HEADER:
		header = p.transport
	}
	if offset+size > len(header) {
		return nil
	}
	return header[offset : offset+size]
}
