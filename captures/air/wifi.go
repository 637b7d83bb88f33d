package air

import (
	"hash/crc32"

	"hilrig/devices/radio"
)

// radiotapFields gives the alignment and size of each field, up to the last that is read.
var radiotapFields = [...]struct{ align, size int }{
	{8, 8}, {1, 1}, {1, 1}, {2, 4}, {2, 2}, {1, 1}, {1, 1}, {2, 2}, {2, 2}, {2, 2},
	{1, 1}, {1, 1}, {1, 1}, {1, 1}, {2, 2}, {2, 2}, {1, 1}, {1, 1}, {4, 8},
}

const (
	fieldFlags    = 1
	fieldChannel  = 3
	fieldSignal   = 5
	fieldXChannel = 18

	flagFCS    = 0x10
	flagPadded = 0x20
	flagBadFCS = 0x40
)

// wifiTypes is indexed by type<<4 | subtype.
var wifiTypes = [...]string{
	"assoc_request", "assoc_response", "reassoc_request", "reassoc_response", "probe_request", "probe_response",
	8: "beacon", "atim", "disassoc", "auth", "deauth", "action", "action_no_ack",
	0x12: "trigger", 0x15: "ndp_announce",
	0x18: "block_ack_request", "block_ack", "ps_poll", "rts", "cts", "ack", "cf_end",
	0x20: "data", 0x24: "null", 0x28: "qos_data", 0x2c: "qos_null",
}

func (f *Frame) radiotap(b []byte, whole bool) {
	if len(b) < 8 || le.Uint16(b[2:]) < 8 || int(le.Uint16(b[2:])) > len(b) {
		return
	}
	flags := f.radiotapHeader(b[:le.Uint16(b[2:])])
	b = b[le.Uint16(b[2:]):]
	f.BadChecksum = flags&flagBadFCS != 0
	if end := len(b) - 4; flags&flagFCS != 0 && whole && end >= 0 {
		f.BadChecksum = f.BadChecksum || flags&flagPadded == 0 && crc32.ChecksumIEEE(b[:end]) != le.Uint32(b[end:])
		b = b[:end]
	}
	f.wifi(b, whole)
}

func (f *Frame) radiotapHeader(b []byte) (flags byte) {
	present, at := le.Uint32(b[4:]), 8
	for at <= len(b) && b[at-1]&0x80 != 0 { // another word of presence bits
		at += 4
	}
	for bit, field := range radiotapFields {
		if present>>bit&1 == 0 {
			continue
		}
		if at = (at + field.align - 1) &^ (field.align - 1); at+field.size > len(b) {
			break
		}
		switch bit {
		case fieldFlags:
			flags = b[at]
		case fieldChannel:
			f.tune(int(le.Uint16(b[at:])))
		case fieldXChannel:
			f.tune(int(le.Uint16(b[at+4:])))
		case fieldSignal:
			f.signal(float64(int8(b[at])))
		}
		at += field.size
	}
	return flags
}

func (f *Frame) tune(mhz int) {
	f.Frequency, f.Channel = uint32(mhz)*1000, radio.WiFiChannel(mhz)
}

func (f *Frame) wifi(b []byte, _ bool) {
	const control, data, wrapper = 1, 2, 0x17
	if f.Data = b; len(b) < 10 || b[0]&3 != 0 {
		return
	}
	kind := int(b[0] >> 2 & 3)
	number := kind<<4 | int(b[0]>>4)
	f.Type, f.Dest, f.Retry = named(wifiTypes[:], number), bigAddress(b[4:10]), b[1]&8 != 0
	if len(b) < 16 || kind > data || number == wrapper || f.Type == "cts" || f.Type == "ack" {
		return
	}
	// A null QoS frame may carry any number.
	if f.Source = bigAddress(b[10:16]); len(b) < 24 || kind == control || f.Type == "qos_null" {
		return
	}
	f.Sequence, f.SequenceBits = int(le.Uint16(b[22:])>>4), 12
	qos := 24
	if b[1]&3 == 3 { // a fourth address
		qos = 30
	}
	if f.Type == "qos_data" && len(b) > qos && b[4]&1 == 0 { // numbered by receiver and traffic class
		f.Counter = f.Dest.value<<8 | 0x10 | uint64(b[qos]&15)
	}
}
