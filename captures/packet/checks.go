package packet

import "net/netip"

// GroupMAC returns the Ethernet address that a multicast group is sent to.
func GroupMAC(group netip.Addr) [6]byte {
	a := group.As16()
	if group.Is4() {
		return [6]byte{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return [6]byte{0x33, 0x33, a[12], a[13], a[14], a[15]}
}

// WrongMAC reports whether a multicast packet has an Ethernet destination other
// than its group's.
func (p *Packet) WrongMAC() bool {
	return len(p.DestMAC) == 6 && p.Dest.IsMulticast() && [6]byte(p.DestMAC) != GroupMAC(p.Dest)
}

// BadChecksum reports whether a UDP, IGMP or ICMPv6 checksum is certainly wrong.
// It is false for a cut or fragmented packet, and for a UDP sum that the sender
// left for its NIC to finish.
func (p *Packet) BadChecksum() bool {
	if p.Fragmented() || len(p.Body) < p.BodyLength {
		return false
	}
	switch {
	case p.Protocol == IGMP:
		return sum(0, p.Body) != 0xffff
	case p.Protocol == ICMPv6:
		return sum(p.pseudoHeader(len(p.Body)), p.Body) != 0xffff
	case p.HasUDP:
		body := p.Body[:8+len(p.Payload)]
		stated, pseudo := be.Uint16(body[6:]), p.pseudoHeader(len(body))
		if stated == 0 {
			return p.Dest.Is6()
		}
		return stated != pseudo && sum(pseudo, body) != 0xffff
	}
	return false
}

func (p *Packet) pseudoHeader(length int) uint16 {
	source, dest, skip := p.Source.As16(), p.Dest.As16(), 16-p.Dest.BitLen()/8
	rest := [4]byte{0, p.Protocol, byte(length >> 8), byte(length)}
	return sum(sum(sum(0, source[skip:]), dest[skip:]), rest[:])
}

// sum adds b to start in ones' complement.
func sum(start uint16, b []byte) uint16 {
	total := uint64(start)
	for ; len(b) >= 2; b = b[2:] {
		total += uint64(be.Uint16(b))
	}
	if len(b) == 1 {
		total += uint64(b[0]) << 8
	}
	for total > 0xffff {
		total = total&0xffff + total>>16
	}
	return uint16(total)
}
