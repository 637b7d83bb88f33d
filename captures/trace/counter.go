package trace

import "slices"

const (
	// maxHoles is how many gaps stay open for a late packet to fill.
	maxHoles = 64
	// farJump is RFC 3550's bound on a dropout that is not a restart.
	farJump = 3000
)

// counter follows sequence numbers, which it unwraps to 64 bits.
type counter struct {
	Tally
	bits        int
	first, next int64 // the lowest number, and the one after the highest
	began, last int64 // the times of the first packet and the highest
	holes       []hole
	// stray is the number that would show that the last packet, which went far
	// back, began a new run.
	stray, strayFrom int64
	strayed          bool
}

type hole struct{ from, to, at int64 }

func (c *counter) start(number, span uint64, now int64) {
	c.first, c.next, c.began, c.last = int64(number), int64(number+span), now, now
	c.Expected += span
}

// ahead is how far a number is past the expected one, by the nearer way round.
func (c *counter) ahead(number uint64) int64 {
	return (int64(number) - c.next) << (64 - c.bits) >> (64 - c.bits)
}

// due is how many numbers the pace so far would have used since the last packet.
func (c *counter) due(now int64) float64 {
	return float64(now-c.last) * float64(c.next-c.first) / float64(max(c.last-c.began, 1))
}

func (c *counter) add(number, span uint64, now int64) {
	ahead, strayed := c.ahead(number), c.strayed
	c.strayed = false
	switch narrow := c.bits <= 16; {
	case ahead == 0:
	case strayed && c.next+ahead == c.stray:
		c.Duplicates--
		c.restart(uint64(c.strayFrom), uint64(c.stray-c.strayFrom)+span, now)
		return
	case narrow && ahead > farJump && float64(ahead) > 4*c.due(now):
		c.restart(number, span, now)
		return
	case ahead < 0 && narrow && c.outage(ahead+1<<c.bits, now):
		ahead += 1 << c.bits
	case ahead < 0:
		c.late(c.next+ahead, int64(span), now)
		return
	}
	if ahead > 0 {
		c.miss(c.next, c.next+ahead, now)
	}
	c.next, c.last = c.next+ahead+int64(span), now
	c.Expected += span
}

// outage reports whether the time since the last packet fits that many missing ones.
func (c *counter) outage(missing, now int64) bool {
	share := c.due(now) / float64(missing)
	return share > 0.75 && share < 1.25
}

func (c *counter) restart(number, span uint64, now int64) {
	c.Restarts++
	c.holes = c.holes[:0]
	c.start(number, span, now)
}

func (c *counter) miss(from, to, now int64) {
	c.Expected += uint64(to - from)
	c.Lost += uint64(to - from)
	c.open(hole{from, to, now})
}

func (c *counter) open(h hole) {
	if h.from >= h.to {
		return
	}
	if c.Gaps++; len(c.holes) == maxHoles {
		c.holes = slices.Delete(c.holes, 0, 1)
	}
	c.holes = append(c.holes, h)
}

// late takes a packet whose first number is behind the expected one.
func (c *counter) late(from, span, now int64) {
	to := from + span
	if span == 0 {
		return
	}
	if to > c.next { // it also carries new numbers
		c.Expected += uint64(to - c.next)
		c.next, c.last = to, now
	}
	far := c.next-to > farJump || now-c.last > second
	if !far && to <= c.first && c.first-to < maxHoles { // overtaken at the very start
		c.miss(to, c.first, now)
		c.Expected += uint64(span)
		c.Reordered++
		c.first = from
		return
	}
	filled := false
	for {
		i := slices.IndexFunc(c.holes, func(h hole) bool { return from < h.to && h.from < to })
		if i < 0 {
			break
		}
		h := c.holes[i]
		c.holes, filled = slices.Delete(c.holes, i, i+1), true
		c.Gaps--
		c.Lost -= uint64(min(to, h.to) - max(from, h.from))
		c.open(hole{h.from, from, h.at})
		c.open(hole{to, h.to, h.at})
	}
	if filled {
		c.Reordered++
		return
	}
	c.Duplicates++
	c.strayFrom, c.stray, c.strayed = from, to, far || to <= c.first
}

func (t *Tally) plus(other Tally) {
	t.Expected += other.Expected
	t.Lost += other.Lost
	t.Gaps += other.Gaps
	t.Duplicates += other.Duplicates
	t.Reordered += other.Reordered
	t.Restarts += other.Restarts
}
