package trace

import (
	"encoding/binary"
	"math"

	"hilrig/captures"
	"hilrig/captures/packet"
)

var be = binary.BigEndian

// reading is what a numbered payload says about itself.
type reading struct {
	session      uint64 // numbers count within it
	number, span uint64 // the first number, and how many it carries
	total        uint64 // of the session's numbers, from 0, where it says
	// stamp is when it was sent, on a clock of rate ticks a second that wraps at
	// 32 bits for RTP. The rate is zero where it must be estimated.
	stamp int64
	rate  uint32
}

// format is one way of numbering datagrams.
type format struct {
	name string
	bits int // where its numbers wrap
	// proof is how many steps forward show that a stream has this format. It is
	// zero where one payload is unmistakable.
	proof int
	clock clockKind
	read  func(p *packet.Packet) (reading, bool)
}

type clockKind uint8

const (
	noClock clockKind = iota
	mediaClock
	wallClock
)

// formatsFor returns the table of formats, in the order that they are tried.
func formatsFor(field Field) []format {
	formats := []format{
		{"probe", 32, 0, wallClock, readProbe},
		{"moldudp64", 64, 0, noClock, readMold},
		{"rtp", 16, 2, mediaClock, readRTP},
		{"iperf", 32, 2, wallClock, func(p *packet.Packet) (reading, bool) { return readIperf(p, 0, 4) }},
		{"iperf3", 32, 2, wallClock, func(p *packet.Packet) (reading, bool) { return readIperf(p, 8, 0) }},
	}
	if field.Bytes > 0 {
		return append([]format{{"seq", 8 * field.Bytes, 2, noClock, field.read}}, formats...)
	}
	return formats
}

func (f Field) read(p *packet.Packet) (reading, bool) {
	if len(p.Payload) < f.Offset+f.Bytes {
		return reading{}, false
	}
	r := reading{session: uint64(p.SourcePort), span: 1}
	for i, b := range p.Payload[f.Offset : f.Offset+f.Bytes] {
		if f.LittleEndian {
			r.number |= uint64(b) << (8 * i)
		} else {
			r.number = r.number<<8 | uint64(b)
		}
	}
	return r, true
}

func readProbe(p *packet.Packet) (reading, bool) {
	probe, ok := captures.ParseProbe(p.Payload)
	if !ok {
		return reading{}, false
	}
	return reading{uint64(probe.Burst), uint64(probe.Sequence), 1, uint64(probe.Count), probe.Sent.UnixNano(), 1e9}, true
}

// rtpRates holds the clock of each static payload type of RFC 3551.
var rtpRates = [128]uint32{
	0: 8000, 3: 8000, 4: 8000, 5: 8000, 6: 16000, 7: 8000, 8: 8000, 9: 8000, 10: 44100, 11: 44100, 12: 8000, 13: 8000, 14: 90000,
	15: 8000, 16: 11025, 17: 22050, 18: 8000, 25: 90000, 26: 90000, 28: 90000, 31: 90000, 32: 90000, 33: 90000, 34: 90000,
}

func readRTP(p *packet.Packet) (reading, bool) {
	b := p.Payload
	if len(b) < 12 || b[0]>>6 != 2 || b[1] >= 192 && b[1] <= 223 { // the last is RTCP
		return reading{}, false
	}
	return reading{
		session: uint64(p.SourcePort)<<32 | uint64(be.Uint32(b[8:])), number: uint64(be.Uint16(b[2:])), span: 1,
		stamp: int64(be.Uint32(b[4:])), rate: rtpRates[b[1]&0x7f],
	}, true
}

// readMold takes a packet only if its messages fill it exactly. One with none, a
// heartbeat or the end of the session, gives the next number.
func readMold(p *packet.Packet) (reading, bool) {
	b := p.Payload
	if len(b) < 20 || b[0] == 0 || be.Uint16(b[10:]) != 0 {
		return reading{}, false
	}
	for _, c := range b[:10] { // the session's name
		if c != 0 && (c < ' ' || c > '~') {
			return reading{}, false
		}
	}
	r := reading{session: be.Uint64(b)*31 + uint64(be.Uint16(b[8:])), number: be.Uint64(b[10:]), span: uint64(be.Uint16(b[18:])) % math.MaxUint16}
	at, left := 20, r.span
	for ; left > 0 && at+2 <= len(b); left-- {
		at += 2 + int(be.Uint16(b[at:]))
	}
	cut := left > 0 && len(b) < p.PayloadLength
	return r, left == 0 && at == p.PayloadLength || cut && at+2*int(left) <= p.PayloadLength
}

// readIperf reads a number, and a time in seconds and microseconds. A negative
// number ends a test, and is repeated.
func readIperf(p *packet.Packet, numberAt, timeAt int) (reading, bool) {
	b := p.Payload
	if len(b) < 12 || b[numberAt]&0x80 != 0 || be.Uint32(b[timeAt+4:]) >= 1e6 {
		return reading{}, false
	}
	return reading{
		session: uint64(p.SourcePort), number: uint64(be.Uint32(b[numberAt:])), span: 1,
		stamp: int64(be.Uint32(b[timeAt:]))*second + int64(be.Uint32(b[timeAt+4:]))*1000, rate: 1e9,
	}, true
}
