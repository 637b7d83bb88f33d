package console

import (
	"context"
	"fmt"
	"time"
)

const (
	// HistoryBytes is how much of its latest output a Stream keeps.
	HistoryBytes = 8 << 20
	// readerPatience is how long a reader that is that far behind may hold up the console.
	readerPatience = 5 * time.Second
	chunkOverhead  = 80 // what a chunk costs apart from its bytes
	maxRead        = 32 << 10
)

// ErrOverrun says that output was forgotten before it had been read.
var ErrOverrun = fmt.Errorf("console output was lost: over %d MiB of it went unread", HistoryBytes>>20)

// Chunk is what one read of a console gave, or else news of a gap.
type Chunk struct {
	Time time.Time `json:"time"`           // when this machine read it
	Data []byte    `json:"data,omitempty"` // shared: never change it
	Gap  *Gap      `json:"gap,omitempty"`

	sent string // a line that was sent at this point, whose echo will follow
}

// Position is a place in a stream's output.
type Position struct {
	chunk  int64
	offset int
}

func (p Position) before(q Position) bool {
	return p.chunk < q.chunk || p.chunk == q.chunk && p.offset < q.offset
}

// history is a stream's latest chunks. The stream's lock guards it.
type history struct {
	chunks  []Chunk
	first   int64 // the number of chunks[0]
	size    int
	slab    []byte // the unused part of the buffer that reads go into
	readers map[*Reader]bool
	heard   bool // a byte has come
}

func (h *history) end() Position { return Position{chunk: h.first + int64(len(h.chunks))} }

func (h *history) add(c Chunk) {
	h.chunks = append(h.chunks, c)
	h.size += len(c.Data) + chunkOverhead
}

// room returns a buffer to read into; addRead keeps its first n bytes.
func (h *history) room() []byte {
	if len(h.slab) < 1<<10 {
		h.slab = make([]byte, maxRead)
	}
	return h.slab
}

func (h *history) addRead(n int) {
	h.add(Chunk{Time: time.Now(), Data: h.slab[:n:n]})
	h.slab, h.heard = h.slab[n:], h.heard || n > 0
}

// Silent reports whether the board has yet to print a byte.
func (s *Stream) Silent() (silent bool) {
	s.update(func() { silent = !s.heard })
	return silent
}

// forget drops chunks until the rest fit, and reports whether they do. It
// drops one that a reader has yet to read only by force.
func (h *history) forget(force bool) bool {
	for h.size > HistoryBytes {
		for r := range h.readers {
			if r.at.chunk <= h.first {
				if !force {
					return false
				}
				delete(h.readers, r)
			}
		}
		h.size -= len(h.chunks[0].Data) + chunkOverhead
		h.chunks[0] = Chunk{}
		h.chunks = h.chunks[1:]
		h.first++
	}
	return true
}

// Reader reads a stream from some position on, and misses nothing. It is for
// one goroutine.
type Reader struct {
	s  *Stream
	at Position
}

// From returns a reader that starts at a position. Close it after use.
func (s *Stream) From(at Position) *Reader {
	r := &Reader{s, at}
	s.update(func() { s.readers[r] = true })
	return r
}

// Close lets the stream forget what the reader has not read.
func (r *Reader) Close() { r.s.update(func() { delete(r.s.readers, r) }) }

// Next waits for the next chunk. Once ctx has ended it returns the cause,
// unless that is a deadline and the console is away: then it says so.
func (r *Reader) Next(ctx context.Context) (Chunk, error) {
	for {
		if ctx.Err() != nil {
			return Chunk{}, r.s.explain(context.Cause(ctx))
		}
		if c, err := r.next(ctx); err != nil || c.sent == "" {
			return c, err
		}
	}
}

func (r *Reader) next(ctx context.Context) (c Chunk, err error) {
	s := r.s
	if ended := s.await(ctx, func() (got bool) {
		if c, got, err = r.poll(); !got && err == nil {
			err = s.trouble()
		}
		return got || err != nil
	}); ended != nil {
		return c, s.explain(ended)
	}
	return c, err
}

// Pending returns the next chunk that the stream has already read, if there is one.
func (r *Reader) Pending() (c Chunk, got bool) {
	c, got, _ = r.Poll()
	return c, got
}

// Poll is Pending, but with no chunk it also says why none will come, if that is so.
func (r *Reader) Poll() (c Chunk, got bool, err error) {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	for c, got, err = r.poll(); c.sent != ""; c, got, err = r.poll() {
	}
	if !got && err == nil {
		err = r.s.trouble()
	}
	return c, got, err
}

// Await returns once Poll has something to tell, or ctx has ended. It takes
// nothing, so another goroutine may poll meanwhile.
func (r *Reader) Await(ctx context.Context) {
	_ = r.s.await(ctx, func() bool { return r.at.before(r.s.end()) || r.s.trouble() != nil })
}

func (r *Reader) poll() (Chunk, bool, error) {
	s := r.s
	i := r.at.chunk - s.first
	if i < 0 {
		return Chunk{}, false, ErrOverrun
	}
	if i >= int64(len(s.chunks)) {
		return Chunk{}, false, nil
	}
	c := s.chunks[i]
	c.Data = c.Data[r.at.offset:]
	r.at = Position{chunk: r.at.chunk + 1}
	if s.size > HistoryBytes {
		s.wake() // the pump waits for room
	}
	return c, true, nil
}

// Back returns the position that lies n bytes before the reader's, or the
// oldest that is kept.
func (r *Reader) Back(n int) Position {
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	at := r.at
	for at.offset < n && at.chunk > r.s.first {
		n -= at.offset
		at.chunk--
		at.offset = len(r.s.chunks[at.chunk-r.s.first].Data)
	}
	at.offset = max(0, at.offset-n)
	return at
}
