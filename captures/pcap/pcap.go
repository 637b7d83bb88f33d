// Package pcap reads pcap and pcapng files and encodes pcapng blocks, with no
// allocation for a packet.
package pcap

import "hilrig/devices"

// Link types, as registered with tcpdump.org.
const (
	LinkNull         = 0
	LinkEthernet     = 1
	LinkRaw          = 101
	LinkWiFi         = 105
	LinkLoop         = 108
	LinkCooked       = 113
	LinkRadiotap     = 127
	LinkWPAN         = 195 // IEEE 802.15.4 with its checksum
	LinkHCI          = 201 // Bluetooth H4 behind a direction word
	LinkIPv4         = 228
	LinkIPv6         = 229
	LinkWPANNoFCS    = 230
	LinkBLE          = 251
	LinkText         = 252 // Wireshark's exported PDU
	LinkHCIMonitor   = 254
	LinkBLEWithRadio = 256
	LinkLoRaTap      = 270
	LinkNordicBLE    = 272
	LinkCooked2      = 276
	LinkWPANTap      = 283
)

// Interface is one source of records in a file.
type Interface struct {
	Name     string // empty if the file gives none
	LinkType uint16
	// Filter describes which frames were kept. It is empty if all were.
	Filter string
	// Lost is how many frames the capture missed. Files state it at their end.
	Lost uint64
	// Start and End are when the capture ran, in Unix nanoseconds, or zero.
	// A record that comes after End is from a later recording.
	Start, End int64
}

// Record is one frame in a file.
type Record struct {
	Interface int   // index into the file's interfaces
	Time      int64 // Unix nanoseconds; zero if the file gives none
	Data      []byte
	Length    int // on the wire; more than len(Data) if it was cut
	Way       devices.Way
}

// pcapng block types and option codes.
const (
	blockSection    = 0x0a0d0d0a
	blockInterface  = 1
	blockOldPacket  = 2
	blockSimple     = 3
	blockStatistics = 5
	blockPacket     = 6
	byteOrderMagic  = 0x1a2b3c4d

	sectionApplication = 4

	interfaceName        = 2
	interfaceDescription = 3
	interfaceResolution  = 9
	interfaceFilter      = 11
	interfaceOffset      = 14

	packetFlags = 2
	packetDrops = 4

	statisticsStart    = 2
	statisticsEnd      = 3
	statisticsReceived = 4
	statisticsIfDrops  = 5
	statisticsOSDrops  = 7
)

func padded(n int) int { return (n + 3) &^ 3 }
