package captures

import (
	"encoding/binary"
	"time"
)

// ProbeSize is the length of a probe without padding.
const ProbeSize = 24

const probeMagic = "RIGP"

// Probe is the payload of one datagram in a numbered burst.
type Probe struct {
	Burst    uint32
	Sequence uint32 // from 0
	Count    uint32 // datagrams in the burst
	Sent     time.Time
}

// Append appends the probe, padded with zeros to size bytes.
func (p Probe) Append(b []byte, size int) []byte {
	be := binary.BigEndian
	b = append(b, probeMagic...)
	b = be.AppendUint32(be.AppendUint32(be.AppendUint32(b, p.Burst), p.Sequence), p.Count)
	b = be.AppendUint64(b, uint64(p.Sent.UnixNano()))
	return append(b, make([]byte, max(0, size-ProbeSize))...)
}

// ParseProbe reads a UDP payload, and reports whether it is a probe.
func ParseProbe(b []byte) (Probe, bool) {
	if len(b) < ProbeSize || string(b[:4]) != probeMagic {
		return Probe{}, false
	}
	be := binary.BigEndian
	return Probe{be.Uint32(b[4:]), be.Uint32(b[8:]), be.Uint32(b[12:]), time.Unix(0, int64(be.Uint64(b[16:])))}, true
}
