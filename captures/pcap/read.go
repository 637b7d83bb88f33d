package pcap

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/bits"
)

// Limits on a file. Past them it is refused.
const (
	MaxRecord     = 4 << 20
	MaxInterfaces = 16384
)

// ErrCutOff says that the input ended inside a record. All before it was read.
var ErrCutOff = errors.New("the file is cut off in mid-record")

// ErrDamaged says that the input stopped making sense. All before that was read.
var ErrDamaged = errors.New("the file is damaged")

var errNoCapture = errors.New("not a pcap or pcapng capture, plain or gzipped")

// Reader reads pcap or pcapng, gzipped or not, in either byte order.
type Reader struct {
	// Interfaces grows as the file declares them. Sections do not restart the numbering.
	Interfaces []Interface

	in         io.Reader
	buffer     []byte
	start, end int   // the unread part of buffer
	offset     int64 // of buffer[0] in the input
	swapped    bool  // big-endian

	// A classic file has a record header size and a fraction of a second.
	headerSize int
	tick       int64

	section []clock // the interfaces of the current pcapng section
}

// NewReader reads the file's header.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{in: in, buffer: make([]byte, 128<<10)}
	head, err := r.peek(4)
	if err == nil && head[0] == 0x1f && head[1] == 0x8b {
		r.in, err = gzip.NewReader(io.MultiReader(bytes.NewReader(bytes.Clone(r.buffer[:r.end])), in))
		if err != nil {
			return nil, fmt.Errorf("read gzip header: %w", err)
		}
		r.end = 0
		head, err = r.peek(4)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the file is empty")
	case errors.Is(err, ErrCutOff):
		return nil, errNoCapture
	case err != nil:
		return nil, err
	case le.Uint32(head) == blockSection:
		_, _, err = r.block()
		return r, err
	}
	return r, r.classicHeader(le.Uint32(head))
}

func (r *Reader) classicHeader(magic uint32) error {
	if r.swapped = magic&0xffff == 0xb2a1; r.swapped {
		magic = bits.ReverseBytes32(magic)
	}
	switch magic {
	case 0xa1b2c3d4:
		r.headerSize, r.tick = 16, 1000
	case 0xa1b23c4d:
		r.headerSize, r.tick = 16, 1
	case 0xa1b2cd34: // the "modified" form that some home routers write
		r.headerSize, r.tick = 24, 1000
	default:
		return errNoCapture
	}
	head, err := r.peek(24)
	if err != nil {
		return err
	}
	r.Interfaces = []Interface{{LinkType: uint16(r.u32(head[20:]))}}
	r.start += 24
	return nil
}

// Next reads a record, whose Data is valid until the next call. It returns
// io.EOF at a clean end.
func (r *Reader) Next(record *Record) error {
	if r.headerSize == 0 {
		return r.nextBlock(record)
	}
	b, err := r.peek(r.headerSize)
	if err != nil {
		return err
	}
	size := r.u32(b[8:])
	if size > MaxRecord {
		return r.damaged("a packet of %d bytes (the limit is %d)", size, MaxRecord)
	}
	if b, err = r.peek(r.headerSize + int(size)); err != nil {
		return err
	}
	r.start += len(b)
	record.Interface, record.Way = 0, 0
	record.Time = int64(r.u32(b))*1e9 + int64(r.u32(b[4:]))*r.tick
	record.Data, record.Length = b[r.headerSize:], int(max(size, r.u32(b[12:])))
	return nil
}

// peek returns the next n bytes without consuming them.
func (r *Reader) peek(n int) (b []byte, err error) {
	if r.end-r.start < n {
		return r.fill(n)
	}
	return r.buffer[r.start : r.start+n], nil
}

func (r *Reader) fill(n int) ([]byte, error) {
	unread := r.buffer[r.start:r.end]
	if n > len(r.buffer) {
		r.buffer = make([]byte, max(n, 2*len(r.buffer)))
	}
	r.offset += int64(r.start)
	r.start, r.end = 0, copy(r.buffer, unread)
	for r.end < n {
		got, err := r.in.Read(r.buffer[r.end:])
		r.end += got
		if err != nil && r.end < n {
			return nil, r.ended(err)
		}
	}
	return r.buffer[:n], nil
}

func (r *Reader) ended(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) && r.end > 0 {
		return ErrCutOff
	}
	if _, zipped := r.in.(*gzip.Reader); zipped && !errors.Is(err, io.EOF) {
		return r.damaged("%v", err)
	}
	return err
}

func (r *Reader) damaged(format string, args ...any) error {
	return fmt.Errorf("%w near byte %d: %s", ErrDamaged, r.offset+int64(r.start), fmt.Sprintf(format, args...))
}

func (r *Reader) u16(b []byte) uint16 {
	if r.swapped {
		return bits.ReverseBytes16(le.Uint16(b))
	}
	return le.Uint16(b)
}

func (r *Reader) u32(b []byte) uint32 {
	if r.swapped {
		return bits.ReverseBytes32(le.Uint32(b))
	}
	return le.Uint32(b)
}

func (r *Reader) u64(b []byte) uint64 {
	if r.swapped {
		return bits.ReverseBytes64(le.Uint64(b))
	}
	return le.Uint64(b)
}
