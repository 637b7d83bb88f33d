package packet_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/fixtures/frames"
)

func TestUDPUnderEveryLinkType(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ends := rapid.SampledFrom([][2]string{{"10.0.0.1", "239.129.1.1:5000"}, {"fd00::1", "[ff15::1]:5000"}}).Draw(t, "ends")
		payload := rapid.SliceOfN(rapid.Byte(), 1, 64).Draw(t, "payload")
		frame := frames.UDP(ends[0], ends[1], payload)
		tagged := frames.Tag(frames.Tag(frame, packet.TypeVLAN, 0xe000|7), packet.TypeQinQ, 9)
		for linkType, b := range map[uint16][]byte{
			pcap.LinkEthernet: tagged,
			pcap.LinkRaw:      frame[14:],
			pcap.LinkNull:     slices.Concat([]byte{2, 0, 0, 0}, frame[14:]),
			pcap.LinkCooked:   slices.Concat(make([]byte, 14), frame[12:]),
			pcap.LinkCooked2:  slices.Concat(frame[12:14], make([]byte, 18), frame[14:]),
		} {
			var p packet.Packet
			if !p.Decode(linkType, b) || p.Source.String() != ends[0] || netip.AddrPortFrom(p.Dest, p.DestPort).String() != ends[1] ||
				!bytes.Equal(p.Payload, payload) || p.BadChecksum() || p.WrongMAC() || !packet.Decodes(linkType) {
				t.Fatalf("link type %d gave %+v", linkType, p)
			}
			if linkType == pcap.LinkEthernet && (p.VLAN != 9 || p.InnerVLAN != 7) {
				t.Fatalf("VLANs %d and %d", p.VLAN, p.InnerVLAN)
			}
			p.Payload[0] ^= 1
			if !p.BadChecksum() {
				t.Fatal("a changed payload passed its checksum")
			}
			p.Payload[0] ^= 1
		}
	})
}

func TestGroupMAC(t *testing.T) {
	for group, want := range map[string][6]byte{"239.129.2.3": {1, 0, 0x5e, 1, 2, 3}, "ff15::a:102:304": {0x33, 0x33, 1, 2, 3, 4}} {
		if got := packet.GroupMAC(netip.MustParseAddr(group)); got != want {
			t.Errorf("%s gave %x", group, got)
		}
	}
}

func messages() map[string][]byte {
	return map[string][]byte{
		"IGMPv3 kind 1 10s 2m5s":                       frames.Query("10.0.0.1", 125),
		"MLDv2 kind 1 10s 4m32s":                       frames.Query("fe80::1", 0x91),
		"IGMPv2 kind 1 10s 0s 239.1.1.1":               frames.Old("10.0.0.1", "239.1.1.1", 0x11, "239.1.1.1"),
		"MLDv1 kind 1 10s 0s":                          frames.Old("fe80::1", "ff02::1", 130, "::"),
		"IGMPv1 kind 2 0s 0s 239.1.1.1 true[]":         frames.Old("10.0.0.2", "239.1.1.1", 0x12, "239.1.1.1"),
		"IGMPv2 kind 3 0s 0s 239.1.1.1 false[]":        frames.Old("10.0.0.2", "224.0.0.2", 0x17, "239.1.1.1"),
		"MLDv1 kind 2 0s 0s ff15::1 true[]":            frames.Old("fe80::2", "ff15::1", 131, "ff15::1"),
		"IGMPv3 kind 2 0s 0s 232.1.1.1 true[10.0.0.9]": frames.Report("10.0.0.2", packet.Allow, "232.1.1.1", "10.0.0.9"),
		"MLDv2 kind 2 0s 0s ff35::1 false[::8 ::9]":    frames.Report("fe80::2", packet.Block, "ff35::1", "::8", "::9"),
	}
}

func TestMembership(t *testing.T) {
	var p packet.Packet
	var m packet.Membership
	for want, frame := range messages() {
		if !p.Decode(pcap.LinkEthernet, frame) || !p.Membership(&m) || p.BadChecksum() {
			t.Fatalf("%s: not decoded, or a bad checksum: %+v", want, p)
		}
		got := fmt.Sprint(m.Protocol(), " kind ", m.Kind, " ", m.MaxResponse, m.Interval)
		if m.Group.IsValid() {
			got += " " + m.Group.String()
		}
		for _, r := range m.Records {
			got += fmt.Sprintf(" %s %v%v", r.Group, r.Joins(), slices.Collect(r.Sources.All()))
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if n := testing.AllocsPerRun(5, func() { p.Decode(pcap.LinkEthernet, frame); p.Membership(&m) }); n != 0 {
			t.Errorf("%s: %v allocations", want, n)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(uint16(pcap.LinkEthernet), frames.UDP("10.0.0.1", "239.1.1.1:1", []byte("x")))
	for _, frame := range messages() {
		f.Add(uint16(pcap.LinkEthernet), frame)
	}
	f.Fuzz(func(t *testing.T, linkType uint16, frame []byte) {
		var p packet.Packet
		var m packet.Membership
		if !p.Decode(linkType, frame) {
			return
		}
		if len(p.Body) > p.BodyLength || len(p.Payload) > p.PayloadLength || p.BadChecksum() && p.Fragmented() {
			t.Fatalf("got %+v", p)
		}
		p.Membership(&m)
		for _, r := range m.Records {
			if got := slices.Collect(r.Sources.All()); len(got) != r.Sources.Len() || !r.Group.IsValid() {
				t.Fatalf("got %+v", r)
			}
		}
	})
}
