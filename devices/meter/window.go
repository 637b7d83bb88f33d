// Package meter holds the drivers that measure a board's current, and sums up
// their readings.
package meter

import (
	"slices"
	"time"

	"hilrig/devices"
)

// Span sums up some readings in a row.
type Span struct {
	First, Last time.Time
	Count       int
	// Min and Max are in amperes.
	Min, Max float64
	MinVolts float64

	// Each reading counts for the time that it is the nearest one.
	seconds, coulombs, voltSeconds float64
}

func spanOf(r devices.Reading) Span {
	return Span{First: r.Time, Last: r.Time, Count: 1, Min: r.Amps, Max: r.Amps, MinVolts: r.Volts}
}

// weigh counts a reading for some time. The least weight gives a lone reading a mean.
func (s *Span) weigh(r devices.Reading, d time.Duration) {
	seconds := max(d, time.Nanosecond).Seconds()
	s.seconds, s.coulombs, s.voltSeconds = s.seconds+seconds, s.coulombs+r.Amps*seconds, s.voltSeconds+r.Volts*seconds
}

// join returns s and the span that follows it as one.
func (s Span) join(next Span) Span {
	return Span{
		s.First, next.Last, s.Count + next.Count, min(s.Min, next.Min), max(s.Max, next.Max), min(s.MinVolts, next.MinVolts),
		s.seconds + next.seconds, s.coulombs + next.coulombs, s.voltSeconds + next.voltSeconds,
	}
}

// Mean is the current in amperes, averaged over time and not over readings.
func (s Span) Mean() float64 { return min(max(s.coulombs/s.seconds, s.Min), s.Max) }

// Volts is the mean voltage.
func (s Span) Volts() float64 { return s.voltSeconds / s.seconds }

// MaxSpans bounds a Window's series.
const MaxSpans = 600

// Window sums up any number of readings in a fixed space. The zero Window is empty.
type Window struct {
	// Series has each reading in exactly one span, so that no peak or dip is lost.
	Series []Span
	// Gap is the longest time between two readings.
	Gap time.Duration

	each int // how many readings a span takes, less one
	last devices.Reading
}

// Add takes the next reading.
func (w *Window) Add(r devices.Reading) {
	var gap time.Duration
	n := len(w.Series)
	if n > 0 {
		gap = r.Time.Sub(w.last.Time)
		w.Series[n-1].weigh(w.last, gap/2)
	}
	next := spanOf(r)
	next.weigh(r, gap/2)
	if w.last, w.Gap = r, max(w.Gap, gap); n > 0 && w.Series[n-1].Count <= w.each {
		w.Series[n-1] = w.Series[n-1].join(next)
		return
	}
	if n == MaxSpans {
		for i := range n / 2 {
			w.Series[i] = w.Series[2*i].join(w.Series[2*i+1])
		}
		w.Series, w.each = w.Series[:n/2], 2*w.each+1
	}
	w.Series = append(w.Series, next)
}

// Total sums up the whole window, which must not be empty.
func (w *Window) Total() Span {
	total := w.Series[0]
	for _, s := range w.Series[1:] {
		total = total.join(s)
	}
	return total
}

// History keeps the readings of the latest Keep.
type History struct {
	Keep     time.Duration
	readings []devices.Reading
}

// Add takes the next reading.
func (h *History) Add(r devices.Reading) {
	h.readings = append(h.readings, r)
	for r.Time.Sub(h.readings[0].Time) > h.Keep {
		h.readings = h.readings[1:]
	}
}

// Between sums up the readings from one time to another. One at either end counts, once.
func (h *History) Between(from, to time.Time) *Window {
	at, _ := slices.BinarySearchFunc(h.readings, from, func(r devices.Reading, t time.Time) int { return r.Time.Compare(t) })
	w := &Window{}
	for ; at < len(h.readings) && !h.readings[at].Time.After(to); at++ {
		w.Add(h.readings[at])
	}
	return w
}
