// Package smp speaks the Simple Management Protocol of MCUboot and MCUmgr over
// a serial line.
package smp

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
)

// Message is a request or a reply. Body is a CBOR map.
type Message struct {
	Op       byte
	Group    uint16
	Sequence byte
	ID       byte
	Body     []byte
}

// Operations. A reply has its request's, plus one.
const (
	Read  = 0
	Write = 2
	// version2, added to an operation, asks for each group's own error codes.
	version2 = 1 << 3
)

const (
	headerSize = 8
	// Overhead is what a message takes in the device's buffer, beside its body.
	Overhead = headerSize + 4

	firstLine, laterLine = "\x06\x09", "\x04\x14"
	lineWidth            = 124
)

// Encode returns the lines that carry a message.
func Encode(m Message) []byte {
	be := binary.BigEndian
	packet := be.AppendUint16(nil, uint16(headerSize+len(m.Body)+2))
	packet = be.AppendUint16(append(packet, m.Op, 0), uint16(len(m.Body)))
	packet = append(append(be.AppendUint16(packet, m.Group), m.Sequence, m.ID), m.Body...)
	packet = be.AppendUint16(packet, crc16(packet[2:]))
	var lines []byte
	mark := firstLine
	for text := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, packet), lineWidth) {
		lines = append(append(append(lines, mark...), text...), '\n')
		mark = laterLine
	}
	return lines
}

// Decoder picks messages out of a stream that also carries log lines.
type Decoder struct {
	in     *bufio.Reader
	packet []byte
}

// NewDecoder reads from in.
func NewDecoder(in *bufio.Reader) *Decoder { return &Decoder{in: in} }

// Next returns the next message that arrives whole. Damaged ones are passed over.
func (d *Decoder) Next() (Message, error) {
	be := binary.BigEndian
	for {
		line, err := d.in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return Message{}, err
		}
		// A shell's prompt may come before the mark.
		_, text, found := bytes.Cut(line, []byte(firstLine))
		if found {
			d.packet = nil
		} else if _, text, found = bytes.Cut(line, []byte(laterLine)); !found || d.packet == nil {
			continue
		}
		packet, err := base64.StdEncoding.AppendDecode(d.packet, bytes.TrimSpace(text))
		d.packet = nil
		switch {
		case err != nil || len(packet) < 2:
		case len(packet)-2 < int(be.Uint16(packet)):
			d.packet = packet
		case len(packet) >= Overhead && crc16(packet[2:]) == 0:
			m := packet[2 : len(packet)-2]
			return Message{Op: m[0] & 7, Group: be.Uint16(m[4:]), Sequence: m[6], ID: m[7], Body: m[headerSize:]}, nil
		}
	}
}

func crc16(data []byte) (crc uint16) {
	for _, b := range data {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021&-(crc>>15)
		}
	}
	return crc
}
