package multicast

import (
	"net/netip"
	"time"

	"hilrig/captures"
)

// maxBursts bounds the bursts whose numbers one tally follows at a time.
const maxBursts = 64

// tally builds a Seen from datagrams in their order of arrival.
type tally struct {
	Seen
	// once counts a duplicated probe as one datagram.
	once   bool
	bursts map[uint32]*numbers
	// The sum and the count of changes in transit time.
	change  time.Duration
	changes int
}

// numbers follows one burst.
type numbers struct {
	seen            []uint64 // a bit for each number
	lowest, highest int
	transit         time.Duration
}

// add counts a datagram, and reports whether it is not a duplicate.
func (t *tally) add(at time.Time, source netip.AddrPort, payload []byte, size int) (fresh bool) {
	fresh = true
	if probe, ok := captures.ParseProbe(payload); ok && probe.Sequence < min(probe.Count, MaxCount) {
		fresh = t.number(at, probe)
	}
	if !fresh && t.once {
		return false
	}
	if t.Datagrams++; t.Datagrams == 1 {
		t.First, t.Source = at, source
	} else {
		t.LongestGap = max(t.LongestGap, at.Sub(t.Last))
	}
	t.Last, t.Size = at, max(t.Size, size)
	return fresh
}

func (t *tally) number(at time.Time, probe captures.Probe) (fresh bool) {
	n, transit := int(probe.Sequence), at.Sub(probe.Sent)
	if t.Numbered == nil {
		t.Numbered = &Numbered{Lowest: n}
	}
	b := t.bursts[probe.Burst]
	if b == nil {
		if t.bursts == nil || len(t.bursts) == maxBursts {
			t.bursts = map[uint32]*numbers{}
		}
		b = &numbers{lowest: n, highest: n - 1, transit: transit}
		t.bursts[probe.Burst] = b
	} else if n/64 < len(b.seen) && b.seen[n/64]&(1<<(n%64)) != 0 {
		t.Numbered.Duplicates++
		return false
	} else {
		t.change, t.changes = t.change+(transit-b.transit).Abs(), t.changes+1
		t.Numbered.Jitter = t.change / time.Duration(t.changes)
	}
	b.seen = append(b.seen, make([]uint64, max(0, n/64+1-len(b.seen)))...)
	b.seen[n/64] |= 1 << (n % 64)
	if n < b.highest {
		t.Numbered.Reordered++
	}
	span := b.highest - b.lowest
	b.lowest, b.highest, b.transit = min(b.lowest, n), max(b.highest, n), transit
	t.Numbered.Missing += b.highest - b.lowest - span - 1
	t.Numbered.Lowest, t.Numbered.Finished = min(t.Numbered.Lowest, n), b.highest == int(probe.Count)-1
	return true
}
