package multicast

import (
	"net/netip"
	"time"

	"hilrig/captures"
	"hilrig/captures/packet"
	"hilrig/captures/trace"
)

// maxMeters bounds the foreign senders whose numbering is followed.
const maxMeters = 16

// tally builds a Seen from datagrams in their order of arrival.
type tally struct {
	Seen
	// own says that the datagrams are the probes of one burst. Each then counts
	// once, however often and however late it comes.
	own     bool
	numbers []uint64 // a bit for each that has come
	highest int
	transit time.Duration // of the latest
	change  time.Duration // the sum of changes in transit

	meters map[netip.Addr]*trace.Meter
}

// add counts a datagram, unless it is a duplicate of a probe.
func (t *tally) add(at time.Time, source netip.AddrPort, payload []byte, size int) (counted bool) {
	probe, isProbe := captures.ParseProbe(payload)
	if t.own && (probe.Sequence >= min(probe.Count, MaxCount) || !t.number(int(probe.Sequence), at.Sub(probe.Sent))) {
		return false
	}
	if t.Datagrams++; t.Datagrams == 1 {
		t.First, t.Source = at, source
	} else {
		t.LongestGap = max(t.LongestGap, at.Sub(t.Last))
	}
	t.Last, t.Size, t.Probes = at, max(t.Size, size), isProbe
	return true
}

func (t *tally) number(n int, transit time.Duration) (fresh bool) {
	t.numbers = append(t.numbers, make([]uint64, max(0, n/64+1-len(t.numbers)))...)
	switch {
	case t.Numbered == nil:
		t.Numbered = &Numbered{Lowest: n}
	case t.numbers[n/64]&(1<<(n%64)) != 0:
		t.Numbered.Duplicates++
		return false
	default:
		t.change += (transit - t.transit).Abs()
		t.Numbered.Jitter = t.change / time.Duration(t.Datagrams)
	}
	if n < t.highest {
		t.Numbered.Reordered++
	}
	t.numbers[n/64] |= 1 << (n % 64)
	t.Numbered.Lowest, t.highest, t.transit = min(t.Numbered.Lowest, n), max(t.highest, n), transit
	return true
}

// follow passes a foreign datagram to its sender's meter.
func (t *tally) follow(p *packet.Packet, at time.Time) {
	meter := t.meters[p.Source]
	if meter == nil {
		if len(t.meters) == maxMeters {
			return
		} else if t.meters == nil {
			t.meters = map[netip.Addr]*trace.Meter{}
		}
		meter = &trace.Meter{}
		t.meters[p.Source] = meter
	}
	meter.Add(p, at)
}

// readMeters adds up the foreign senders, which were watched for the window.
func (t *tally) readMeters(w *window) {
	for _, meter := range t.meters {
		s := meter.Finish(time.Unix(0, w.from.Load()), time.Unix(0, w.until.Load()))
		if s.Numbering == trace.Unnumbered {
			continue
		} else if t.Numbered == nil {
			t.Numbered = &Numbered{}
		}
		n := t.Numbered
		n.Missing, n.Duplicates, n.Reordered = n.Missing+int(s.Lost), n.Duplicates+int(s.Duplicates), n.Reordered+int(s.Reordered)
		n.Format, n.Jitter = s.Numbering, max(n.Jitter, time.Duration(s.JitterMS*float64(time.Millisecond)))
	}
}
