package pcap

import (
	"encoding/binary"
	"math"
	"slices"

	"hilrig/devices"
)

var le = binary.LittleEndian

// AppendSection appends the block that starts a pcapng file.
func AppendSection(b []byte) []byte {
	body := le.AppendUint32(nil, byteOrderMagic)
	body = le.AppendUint32(body, 1)              // version 1.0
	body = le.AppendUint64(body, math.MaxUint64) // length not given
	return appendBlock(b, blockSection, appendOption(body, sectionApplication, []byte("rig")))
}

// AppendInterface declares the next interface, with nanosecond times.
// Interfaces are numbered from 0 in the order of these blocks.
func AppendInterface(b []byte, in Interface) []byte {
	body := le.AppendUint64(nil, uint64(in.LinkType)) // and no snap length
	body = appendOption(body, interfaceName, []byte(in.Name))
	body = appendOption(body, interfaceResolution, []byte{9})
	if in.Filter != "" {
		body = appendOption(body, interfaceFilter, append([]byte{0}, in.Filter...))
	}
	return appendBlock(b, blockInterface, body)
}

// AppendStatistics gives the account so far of interface index, which kept the
// given number of packets. With no End, its capture goes on.
func AppendStatistics(b []byte, index int, in Interface, packets uint64) []byte {
	body := appendTime(le.AppendUint32(nil, uint32(index)), max(in.Start, in.End))
	body = appendOption(body, statisticsStart, appendTime(nil, in.Start))
	if in.End != 0 {
		body = appendOption(body, statisticsEnd, appendTime(nil, in.End))
	}
	body = appendOption(body, statisticsReceived, le.AppendUint64(nil, packets+in.Lost))
	// Wireshark shows this count as "Dropped packets", and ignores the OS one.
	body = appendOption(body, statisticsIfDrops, le.AppendUint64(nil, in.Lost))
	return appendBlock(b, blockStatistics, body)
}

// AppendRecord appends one frame.
func AppendRecord(b []byte, r *Record) []byte {
	end := 28 + padded(len(r.Data))
	size := end + 4
	if r.Way != devices.UnknownWay {
		size += 12
	}
	at := len(b)
	b = slices.Grow(b, size)[:at+size]
	block := b[at:]
	le.PutUint32(block[end-4:], 0) // the padding
	head := (*[28]byte)(block)
	le.PutUint64(head[0:], blockPacket|uint64(size)<<32)
	le.PutUint64(head[8:], uint64(r.Interface)|uint64(r.Time)&^math.MaxUint32)
	le.PutUint32(head[16:], uint32(r.Time))
	le.PutUint64(head[20:], uint64(len(r.Data))|uint64(max(r.Length, len(r.Data)))<<32)
	copy(block[28:], r.Data)
	if r.Way != devices.UnknownWay { // Way has the values of the direction bits
		le.PutUint64(block[end:], packetFlags|4<<16|uint64(r.Way)<<32)
		le.PutUint32(block[end+8:], 0)
	}
	le.PutUint32(block[size-4:], uint32(size))
	return b
}

// Peek returns the interface, size and time of the first block in b, which AppendRecord made.
func Peek(b []byte) (index, size int, time int64) {
	_ = b[19]
	return int(le.Uint32(b[8:])), int(le.Uint32(b[4:])), int64(le.Uint32(b[12:]))<<32 | int64(le.Uint32(b[16:]))
}

func appendTime(b []byte, t int64) []byte {
	return le.AppendUint32(le.AppendUint32(b, uint32(t>>32)), uint32(t))
}

func appendOption(b []byte, code uint16, value []byte) []byte {
	value = value[:min(len(value), math.MaxUint16)]
	b = le.AppendUint16(le.AppendUint16(b, code), uint16(len(value)))
	return append(append(b, value...), make([]byte, -len(value)&3)...)
}

// appendBlock frames a body that ends in options.
func appendBlock(b []byte, kind uint32, body []byte) []byte {
	size := uint32(len(body) + 16)
	b = append(le.AppendUint32(le.AppendUint32(b, kind), size), body...)
	return le.AppendUint32(le.AppendUint32(b, 0), size)
}
