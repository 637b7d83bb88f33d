package trace

import (
	"fmt"
	"math"
	"slices"

	"hilrig/captures/packet"
)

const (
	// maxSessions is how many runs of numbers a stream follows at once.
	maxSessions = 16
	maxMissing  = 4
)

// session is one run of numbers in a stream, such as an RTP source or a burst of
// probes. It counts from its first packet, but only matters once it is proven.
type session struct {
	counter
	jitter
	format  *format
	id      uint64
	total   uint64
	steps   int
	packets uint64
}

func (s *session) proven() bool { return s.steps >= s.format.proof }

func (s *session) begin(f *format, r *reading, now int64) {
	*s = session{format: f, id: r.session, total: r.total, packets: 1, counter: counter{bits: f.bits, holes: s.holes[:0]}}
	s.start(r.number, r.span, now)
	s.stamp, s.arrived = r.stamp, now
}

func (s *session) add(r *reading, now int64) {
	if !s.proven() {
		ahead := s.ahead(r.number)
		drift := r.stamp - s.stamp - (now - s.arrived)
		timely := s.format.clock != wallClock || r.stamp != 0 && max(drift, -drift) < second
		if ahead < -maxHoles || ahead > farJump/3 || !timely {
			s.begin(s.format, r, now)
			return
		}
		if ahead >= 0 {
			s.steps++
		}
	}
	s.packets++
	s.counter.add(r.number, r.span, now)
	if s.format.clock != noClock {
		s.jitter.add(s.format.clock, r, now)
	}
}

// addEnds counts the numbers missing from either end of a session of known
// length, where the capture ran when they were due.
func (s *session) addEnds(from, to int64) {
	if s.total == 0 {
		return
	}
	pace := float64(s.last-s.began) / float64(max(s.next-s.first-1, 1))
	if s.first > 0 && float64(s.first)*pace < float64(s.began-from) {
		s.miss(0, s.first, s.began)
	}
	if left := int64(s.total) - s.next; left > 0 && float64(left+1)*pace < float64(to-s.last) {
		s.miss(s.next, int64(s.total), s.last)
	}
}

// numbering finds and follows the sessions of one stream.
type numbering struct {
	sessions []*session // the most recently used first
	retired  Tally
}

// add returns the packet's session, if that is proven, and how its loss changed.
func (n *numbering) add(formats []format, p *packet.Packet, now int64) (s *session, number uint64, lost int64) {
	if len(n.sessions) > 0 && n.sessions[0].proven() {
		s = n.sessions[0]
		if r, ok := s.format.read(p); ok && r.session == s.id {
			before := s.Lost
			s.add(&r, now)
			return s, r.number, int64(s.Lost - before)
		}
	}
	for i := range formats {
		r, ok := formats[i].read(p)
		if !ok {
			continue
		}
		var before uint64
		var known bool
		if s, known = n.use(&formats[i], r.session); !known {
			s.begin(&formats[i], &r, now)
		} else {
			if s.proven() {
				before = s.Lost
			}
			s.add(&r, now)
		}
		if s.proven() {
			return s, r.number, int64(s.Lost - before)
		}
	}
	return nil, 0, 0
}

// use moves a session to the front. For a new one it may retire the stalest.
func (n *numbering) use(f *format, id uint64) (s *session, known bool) {
	i := slices.IndexFunc(n.sessions, func(s *session) bool { return s.id == id && s.format == f })
	if known = i >= 0; !known {
		if len(n.sessions) < maxSessions {
			n.sessions = append(n.sessions, &session{})
		} else if stalest := n.sessions[maxSessions-1]; stalest.proven() {
			stalest.addEnds(stalest.began-second, stalest.last+second)
			n.retired.plus(stalest.Tally)
		}
		i = len(n.sessions) - 1
	}
	s = n.sessions[i]
	copy(n.sessions[1:], n.sessions[:i])
	n.sessions[0] = s
	return s, known
}

// describe fills in what the numbers say of a stream that was watched from and to those times.
func (n *numbering) describe(stream *Stream, from, to int64) {
	stream.Numbering, stream.Tally = Unnumbered, n.retired
	var most uint64
	for _, s := range n.sessions {
		if !s.proven() {
			continue
		}
		s.addEnds(from, to)
		stream.plus(s.Tally)
		for _, h := range s.holes {
			stream.addGap(Gap{utc(h.at), uint64(h.from) << (64 - s.bits) >> (64 - s.bits), uint64(h.to - h.from)})
		}
		if s.packets > most {
			most, stream.Numbering = s.packets, s.format.name
			stream.JitterMS, stream.MaxJitterMS = s.sum/max(s.samples, 1)/1e6, s.peak/1e6
			if stream.SSRC, stream.ClockRate = "", 0; s.format.clock == mediaClock {
				stream.SSRC, stream.ClockRate = fmt.Sprintf("0x%08x", uint32(s.id)), s.rate
			}
		}
	}
}

func (s *Stream) addGap(gap Gap) {
	at := len(s.Missing)
	for at > 0 && s.Missing[at-1].Count < gap.Count {
		at--
	}
	if at < maxMissing {
		s.Missing = slices.Insert(s.Missing[:min(len(s.Missing), maxMissing-1)], at, gap)
	}
}

// jitter is the estimate of RFC 3550, in nanoseconds.
type jitter struct {
	stamp, arrived          int64 // of the last packet
	rate                    uint32
	ticks, elapsed          int64 // so far, while the rate is unknown
	now, sum, peak, samples float64
}

func (j *jitter) add(clock clockKind, r *reading, now int64) {
	ticks, elapsed := r.stamp-j.stamp, now-j.arrived
	if clock == mediaClock {
		ticks = int64(int32(ticks))
	}
	j.stamp, j.arrived = r.stamp, now
	if r.rate != 0 {
		j.rate = r.rate
	} else if j.rate == 0 {
		j.estimateRate(ticks, elapsed)
		return
	}
	j.now += (math.Abs(float64(elapsed)-float64(ticks)*1e9/float64(j.rate)) - j.now) / 16
	j.sum, j.samples = j.sum+j.now, j.samples+1
	if j.now > j.peak {
		j.peak = j.now
	}
}

// estimateRate finds a dynamic payload type's clock, once a usual one fits a second or more.
func (j *jitter) estimateRate(ticks, elapsed int64) {
	if j.ticks, j.elapsed = j.ticks+ticks, j.elapsed+elapsed; j.elapsed < second {
		return
	}
	seen := float64(j.ticks) * 1e9 / float64(j.elapsed)
	for _, rate := range [...]uint32{8000, 16000, 24000, 32000, 44100, 48000, 90000, 96000, 192000} {
		if math.Abs(seen/float64(rate)-1) < 0.01 {
			j.rate = rate
		}
	}
}
