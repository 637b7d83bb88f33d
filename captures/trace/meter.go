package trace

import (
	"time"

	"hilrig/captures/packet"
)

// Meter follows the numbering of one live stream, as Analyse does that of a
// recorded one. The zero value is ready.
type Meter struct {
	numbering
	formats []format
}

// Add takes the stream's next datagram, and keeps none of it.
func (m *Meter) Add(p *packet.Packet, at time.Time) {
	if m.formats == nil {
		m.formats = formatsFor(Field{})
	}
	m.add(m.formats, p, at.UnixNano())
}

// Finish gives the numbering, tally and jitter of a stream that was watched
// between two times. Call it once.
func (m *Meter) Finish(from, to time.Time) (s Stream) {
	m.describe(&s, from.UnixNano(), to.UnixNano())
	return s
}
