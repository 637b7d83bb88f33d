package air

import (
	"hash/crc32"
	"math"
)

var wpanTypes = [...]string{"beacon", "data", "ack", "command", "", "multipurpose", "fragment", "extended"}

// wpanTap reads the IEEE 802.15.4 TAP header.
func (f *Frame) wpanTap(b []byte, whole bool) {
	const fcsKind, strength, channel, frequency = 0, 1, 3, 11
	if len(b) < 4 || le.Uint16(b[2:]) < 4 || int(le.Uint16(b[2:])) > len(b) {
		return
	}
	fcsSize := 0
	for tlv := b[4:le.Uint16(b[2:])]; len(tlv) >= 8; tlv = tlv[min(len(tlv), 4+(int(le.Uint16(tlv[2:]))+3)&^3):] {
		real := float64(math.Float32frombits(le.Uint32(tlv[4:])))
		switch kind := le.Uint16(tlv); {
		case kind == fcsKind && tlv[4] <= 2:
			fcsSize = 2 * int(tlv[4])
		case kind == strength && math.Abs(real) < 256:
			f.signal(real)
		case kind == channel:
			f.Channel = int(le.Uint16(tlv[4:]))
		case kind == frequency && real > 0 && real < math.MaxUint32:
			f.Frequency = uint32(real)
		}
	}
	f.wpanChecked(b[le.Uint16(b[2:]):], fcsSize, whole)
}

func (f *Frame) wpanWithFCS(b []byte, whole bool) { f.wpanChecked(b, 2, whole) }

func (f *Frame) wpanChecked(b []byte, fcsSize int, whole bool) {
	if end := len(b) - fcsSize; whole && end >= 0 {
		f.BadChecksum = fcsSize == 2 && crc(0, 0x8408, b) != 0 || fcsSize == 4 && crc32.ChecksumIEEE(b[:end]) != le.Uint32(b[end:])
		b = b[:end]
	}
	f.wpan(b, whole)
}

func (f *Frame) wpan(b []byte, _ bool) {
	const beacon, ack, command, version2015 = 0, 2, 3, 2
	if f.Data = b; len(b) < 2 {
		return
	}
	control := le.Uint16(b)
	kind, version := int(control&7), control>>12&3
	if f.Type, b = named(wpanTypes[:], kind), b[2:]; kind > command {
		return // these lay their headers out otherwise
	}
	if suppressed := version == version2015 && control&0x100 != 0; !suppressed && len(b) > 0 {
		if kind != ack { // which repeats the other side's number
			f.Sequence, f.SequenceBits = int(b[0]), 8
		}
		if kind == beacon {
			f.Counter = 1 + uint64(version/version2015)
		}
		b = b[1:]
	}
	sizes := [4]int{2: 2, 3: 8}
	dest, source := sizes[control>>10&3], sizes[control>>14]
	compressed := control&0x40 != 0
	destPAN, sourcePAN := dest > 0, source > 0 && !compressed
	if version == version2015 && (source == 0 || dest == 8 && source == 8) {
		destPAN, sourcePAN = (dest > 0) != compressed, false
	}
	f.Dest, b = wpanAddress(b, destPAN, dest)
	f.Source, _ = wpanAddress(b, sourcePAN, source)
}

func wpanAddress(b []byte, afterPAN bool, size int) (a Address, rest []byte) {
	if afterPAN {
		b = b[min(2, len(b)):]
	}
	if len(b) < size {
		return Address{}, nil
	}
	return littleAddress(b[:size]), b[size:]
}
