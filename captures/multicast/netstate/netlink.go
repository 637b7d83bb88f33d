// Package netstate reads a network namespace's links, routes, memberships,
// sockets and counters through netlink and /proc. Every function reads the
// namespace of the calling thread, and changes nothing.
package netstate

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Dump asks for every object of one kind. The request is the family's header
// and any attributes; each answer starts with the family's header too.
func Dump(protocol, kind int, request []byte) (answers [][]byte, err error) {
	for range 5 {
		r := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
		r.AddRawData(request)
		if answers, err = r.Execute(protocol, 0); !errors.Is(err, nl.ErrDumpInterrupted) {
			break
		}
	}
	return answers, err
}

// Attrs is a run of netlink attributes, or the value of one. An absent
// attribute is nil, and reads as zero.
type Attrs []byte

// All yields each attribute's type and value.
func (a Attrs) All() iter.Seq2[uint16, Attrs] {
	return func(yield func(uint16, Attrs) bool) {
		for rest := a; len(rest) >= unix.NLA_HDRLEN; {
			size := int(binary.NativeEndian.Uint16(rest))
			if size < unix.NLA_HDRLEN || size > len(rest) {
				return
			}
			if !yield(binary.NativeEndian.Uint16(rest[2:])&nl.NLA_TYPE_MASK, rest[unix.NLA_HDRLEN:size]) {
				return
			}
			rest = rest.After((size + 3) &^ 3)
		}
	}
}

// Get follows a path of nested attribute types.
func (a Attrs) Get(path ...uint16) Attrs {
	if len(path) == 0 {
		return a
	}
	for kind, value := range a.All() {
		if kind == path[0] {
			return value.Get(path[1:]...)
		}
	}
	return nil
}

// After skips n bytes.
func (a Attrs) After(n int) Attrs { return a[min(n, len(a)):] }

// Text reads a C string.
func (a Attrs) Text() string { return unix.ByteSliceToString(a) }

// Int reads a number of 1, 2, 4 or 8 bytes in the host's byte order.
func (a Attrs) Int() int {
	switch len(a) {
	case 1:
		return int(a[0])
	case 2:
		return int(binary.NativeEndian.Uint16(a))
	case 4:
		return int(binary.NativeEndian.Uint32(a))
	case 8:
		return int(binary.NativeEndian.Uint64(a))
	}
	return 0
}

// BigEndian reads a number in network byte order, as netfilter writes them.
func (a Attrs) BigEndian() (n int) {
	for _, b := range a {
		n = n<<8 | int(b)
	}
	return n
}

// field reads the number of size bytes at an offset in a C struct.
func (a Attrs) field(offset, size int) int {
	if offset+size > len(a) {
		return 0
	}
	return a[offset : offset+size].Int()
}
