package trace

import "math"

// bucketShift makes the narrowest bucket about a millisecond.
const bucketShift = 20

// series counts traffic in buckets, which double in width as time goes on.
type series struct {
	buckets []Bucket
	shift   int
}

func (s *series) add(offset int64, bytes int, lost int64) {
	offset = max(offset, 0) >> bucketShift
	for offset>>s.shift >= MaxBuckets {
		s.widen()
	}
	i := int(offset >> s.shift)
	s.extend(i + 1)
	b := &s.buckets[i]
	b.Packets++
	b.Bytes += uint64(bytes)
	if lost > 0 {
		b.Lost = uint32(min(int64(b.Lost)+lost, math.MaxInt32))
	}
	for ; lost < 0 && i >= 0; i-- { // a late packet takes back the latest loss
		back := min(-lost, int64(s.buckets[i].Lost))
		s.buckets[i].Lost -= uint32(back)
		lost += back
	}
}

func (s *series) extend(length int) {
	if s.buckets == nil {
		s.buckets = make([]Bucket, 0, MaxBuckets)
	}
	s.buckets = s.buckets[:max(length, len(s.buckets))]
}

func (s *series) widen() {
	s.shift++
	for i, b := range s.buckets {
		s.buckets[i] = Bucket{}
		sum := &s.buckets[i/2]
		*sum = Bucket{sum.Bytes + b.Bytes, sum.Packets + b.Packets, min(sum.Lost+b.Lost, math.MaxInt32)}
	}
	s.buckets = s.buckets[:(len(s.buckets)+1)/2]
}

// like returns the buckets at the width and length of a longer series.
func (s *series) like(other *series) []Bucket {
	for s.shift < other.shift {
		s.widen()
	}
	s.extend(len(other.buckets))
	return s.buckets
}
