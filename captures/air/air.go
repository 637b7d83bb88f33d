// Package air decodes radio frames far enough to count and match them: type,
// addresses, channel, signal, checksum and sequence number.
package air

import (
	"encoding/binary"
	"fmt"
	"net"

	"hilrig/captures/pcap"
)

// None is the value of a number that a frame does not give.
const None = -1

// WiFi is what Radio calls IEEE 802.11.
const WiFi = "802.11"

// Malformed is the Type of a frame too short or too odd to have one.
const Malformed = "malformed"

var (
	le = binary.LittleEndian
	be = binary.BigEndian
)

// Frame is one decoded radio frame.
type Frame struct {
	// Type is a lower-case word, such as "beacon", "ack" or "adv_ind".
	Type string
	// Source and Dest are the transmitter and receiver on this hop.
	Source, Dest Address

	Channel   int    // or None
	Frequency uint32 // in kHz, or zero
	Signal    float64
	HasSignal bool // Signal, in dBm, was measured

	BadChecksum bool
	// Retry is the frame's own flag. Only Wi-Fi has one; elsewhere a retry shows
	// as a repeated Sequence.
	Retry bool
	// Sequence is the transmitter's frame number, or None. It wraps at
	// SequenceBits, and is counted apart for each Counter.
	Sequence, SequenceBits int
	Counter                uint64

	// Data is the frame without the capture's radio header. It points into the input.
	Data []byte
}

// Address is a radio address of any kind. The zero Address is none.
type Address struct {
	value uint64
	size  int
}

func bigAddress(b []byte) Address {
	var wide [8]byte
	copy(wide[8-len(b):], b)
	return Address{be.Uint64(wide[:]), len(b)}
}

func littleAddress(b []byte) Address {
	var wide [8]byte
	copy(wide[:], b)
	return Address{le.Uint64(wide[:]), len(b)}
}

// String writes the address as Wireshark does: 0x1a2b, or 00:11:22:33:44:55.
func (a Address) String() string {
	if a.size == 2 || a.size == 4 {
		return fmt.Sprintf("0x%0*x", 2*a.size, a.value)
	}
	return net.HardwareAddr(be.AppendUint64(nil, a.value)[8-a.size:]).String()
}

// decoderOf is the table of link types. A decoder is told whether the capture
// holds the whole frame, since only then can it verify a checksum.
func decoderOf(linkType uint16) (radio string, decode func(f *Frame, b []byte, whole bool)) {
	switch linkType {
	case pcap.LinkRadiotap:
		return WiFi, (*Frame).radiotap
	case pcap.LinkWiFi:
		return WiFi, (*Frame).wifi
	case pcap.LinkWPAN:
		return "802.15.4", (*Frame).wpanWithFCS
	case pcap.LinkWPANNoFCS:
		return "802.15.4", (*Frame).wpan
	case pcap.LinkWPANTap:
		return "802.15.4", (*Frame).wpanTap
	case pcap.LinkBLE:
		return "Bluetooth LE", (*Frame).ble
	case pcap.LinkBLEWithRadio:
		return "Bluetooth LE", (*Frame).bleWithRadio
	case pcap.LinkNordicBLE:
		return "Bluetooth LE", (*Frame).nordic
	case pcap.LinkHCI:
		return "Bluetooth HCI", (*Frame).h4
	case pcap.LinkHCIMonitor:
		return "Bluetooth HCI", (*Frame).monitor
	case pcap.LinkLoRaTap:
		return "LoRa", (*Frame).loraTap
	}
	return "", nil
}

// Radio names the kind of radio that a link type carries, or is empty for none.
func Radio(linkType uint16) string {
	radio, _ := decoderOf(linkType)
	return radio
}

// Decode replaces f with a frame that was length bytes before any cut. It is
// false only for a link type that is not a radio's.
func (f *Frame) Decode(linkType uint16, data []byte, length int) bool {
	_, decode := decoderOf(linkType)
	if decode == nil {
		return false
	}
	*f = Frame{Type: Malformed, Channel: None, Sequence: None}
	decode(f, data, len(data) >= length)
	return true
}

func (f *Frame) signal(dBm float64) { f.Signal, f.HasSignal = dBm, true }

// named returns a table's name for a number.
func named(names []string, number int) string {
	if number < len(names) && names[number] != "" {
		return names[number]
	}
	return "other"
}

// crc runs a reflected CRC, a bit at a time; these frames are short.
func crc(state, polynomial uint32, b []byte) uint32 {
	for _, c := range b {
		state ^= uint32(c)
		for range 8 {
			state = state>>1 ^ polynomial&-(state&1)
		}
	}
	return state
}
