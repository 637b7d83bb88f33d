package captures

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"hilrig/captures/pcap"
	"hilrig/devices"
)

// Source is an open tap, and the name of its interface in the file.
type Source struct {
	Name string
	Tap  devices.Tap
}

// Summary is what a capture recorded.
type Summary struct {
	Counts
	Files      []string     `json:"files"`
	Bytes      int64        `json:"bytes"` // in those files
	Seconds    float64      `json:"seconds"`
	Interfaces []SourceDone `json:"interfaces"`
	// Limit is the one that ended the capture: "count", "size" or none.
	Limit string `json:"limit,omitempty"`
}

// SourceDone is one source's part of a Summary.
type SourceDone struct {
	Name string `json:"name"`
	Counts
}

const (
	// Several sources' frames wait one to two beats, to be written in time order.
	// A beat is longer than a tap holds a frame back.
	beat = 100 * time.Millisecond
	// maxWaiting is how many bytes of one source may wait so.
	maxWaiting = 16 << 20
	// maxEarly ends the search for frames from before the start, so that a clock which is set back hides few.
	maxEarly = 10 * time.Second
)

// Capture writes the sources' frames to out until ctx ends, a limit is reached
// or something fails. It calls live once out is open. It leaves the taps open.
// The summary holds after an error too.
func Capture(ctx context.Context, sources []Source, out Output, live func()) (Summary, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	files, err := openFiles(out, sources, stop)
	if err != nil {
		return Summary{}, err
	}
	began := time.Now()
	live()
	s := &sorter{files: files, waiting: make([][]byte, len(sources))}
	failures := make([]error, len(sources))
	var readers sync.WaitGroup
	for i, source := range sources {
		readers.Go(func() {
			defer stop()
			// Taps open at different times. Without one start, the last would seem to have missed frames.
			_, early := source.Tap.(*Tap)
			early = early && len(sources) > 1
			lost, err := encode(ctx, source.Tap, i, func(b batch) error {
				if early = early && time.Since(began) < maxEarly; early {
					b.records = from(began, b.records)
					early = len(b.records) == 0
				}
				s.add(i, b)
				return nil
			})
			failures[i] = err
			s.add(i, batch{lost: lost})
		})
	}
	beats := time.NewTicker(beat)
	defer beats.Stop()
	for ctx.Err() == nil {
		select {
		case <-beats.C:
			s.beat()
		case <-ctx.Done():
		}
	}
	seconds := time.Since(began).Seconds()
	readers.Wait()
	s.release(math.MaxInt64)
	summary, err := files.close()
	summary.Seconds = seconds
	return summary, errors.Join(append(failures, err)...)
}

// from skips the first records that are older than a time.
func from(start time.Time, records []byte) []byte {
	for len(records) > 0 {
		_, size, at := pcap.Peek(records)
		if at >= start.UnixNano() {
			break
		}
		records = records[size:]
	}
	return records
}

// sorter puts the batches of several sources in time order.
type sorter struct {
	mu      sync.Mutex
	files   *files
	waiting [][]byte // by source
	horizon int64    // the latest time that was waiting at the last beat
	merged  []byte
}

func (s *sorter) add(source int, b batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files.lose(source, b.lost)
	if len(s.waiting) == 1 {
		s.files.write(b.records)
	} else if s.waiting[source] = append(s.waiting[source], b.records...); len(s.waiting[source]) > maxWaiting {
		s.release(math.MaxInt64)
	}
}

func (s *sorter) beat() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(s.horizon)
	s.files.tick()
	for _, records := range s.waiting {
		for len(records) > 0 {
			_, size, at := pcap.Peek(records)
			s.horizon, records = max(s.horizon, at), records[size:]
		}
	}
}

// release writes the waiting records up to a time.
func (s *sorter) release(until int64) {
	done := make([]int, len(s.waiting))
	for {
		first, firstSize, earliest := -1, 0, until
		for i, records := range s.waiting {
			if done[i] == len(records) {
				continue
			}
			if _, size, at := pcap.Peek(records[done[i]:]); at < earliest || at == earliest && first < 0 {
				first, firstSize, earliest = i, size, at
			}
		}
		if first < 0 || len(s.merged) > 256<<10 {
			s.files.write(s.merged)
			s.merged = s.merged[:0]
		}
		if first < 0 {
			break
		}
		s.merged = append(s.merged, s.waiting[first][done[first]:][:firstSize]...)
		done[first] += firstSize
	}
	for i, records := range s.waiting {
		s.waiting[i] = append(records[:0], records[done[i]:]...)
	}
}
