package pcap

import (
	"cmp"
	"iter"
	"math/bits"
	"strings"

	"hilrig/devices"
)

// clock holds what is needed to read one interface's blocks.
type clock struct {
	index      int
	snapLength uint32
	perSecond  uint64
	offset     int64
	// A file may count losses on each packet, in its statistics, or both.
	packetDrops uint64
}

func (c *clock) time(high, low uint32) int64 {
	ticks := uint64(high)<<32 | uint64(low)
	switch c.perSecond {
	case 1e9:
	case 1e6:
		ticks *= 1000
	default:
		hi, lo := bits.Mul64(ticks%c.perSecond, 1e9)
		fraction, _ := bits.Div64(hi, lo, c.perSecond)
		ticks = ticks/c.perSecond*1e9 + fraction
	}
	return int64(ticks) + c.offset
}

// block consumes one pcapng block, and starts a new section if it is one.
func (r *Reader) block() (kind uint32, body []byte, err error) {
	b, err := r.peek(12)
	if err != nil {
		return 0, nil, err
	}
	if kind = r.u32(b); kind == blockSection {
		r.swapped, r.section = le.Uint32(b[8:]) != byteOrderMagic, nil
		if r.u32(b[8:]) != byteOrderMagic {
			return 0, nil, r.damaged("a section with no byte-order mark")
		}
	}
	size := r.u32(b[4:])
	if size < 12 || size > MaxRecord {
		return 0, nil, r.damaged("a block of %d bytes (the limit is %d)", size, MaxRecord)
	}
	if b, err = r.peek(padded(int(size))); err != nil {
		return 0, nil, err
	}
	if padded(int(r.u32(b[len(b)-4:]))) != len(b) {
		return 0, nil, r.damaged("a block whose two lengths differ")
	}
	r.start += len(b)
	return kind, b[8 : len(b)-4], nil
}

func (r *Reader) nextBlock(record *Record) error {
	for {
		kind, body, err := r.block()
		if err != nil {
			return err
		}
		switch kind {
		case blockPacket, blockOldPacket:
			return r.packet(kind, body, record)
		case blockSimple:
			return r.simplePacket(body, record)
		case blockInterface:
			err = r.declare(body)
		case blockStatistics:
			err = r.statistics(body)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Reader) packet(kind uint32, body []byte, record *Record) error {
	if len(body) < 20 || int(r.u32(body[12:])) > len(body)-20 {
		return r.damaged("a packet longer than its block")
	}
	id, size := int(r.u32(body)), int(r.u32(body[12:]))
	if kind == blockOldPacket {
		id = int(r.u16(body))
	}
	if id >= len(r.section) {
		return r.damaged("a packet on undeclared interface %d", id)
	}
	c := &r.section[id]
	record.Interface, record.Way = c.index, devices.UnknownWay
	record.Time = c.time(r.u32(body[4:]), r.u32(body[8:]))
	record.Data, record.Length = body[20:20+size], max(size, int(r.u32(body[16:])))
	for code, value := range r.options(body[20+padded(size):]) {
		switch {
		case code == packetFlags && len(value) == 4:
			record.Way = devices.Way(r.u32(value) & 3 % 3)
		case code == packetDrops && len(value) == 8:
			c.packetDrops += r.u64(value)
			r.Interfaces[c.index].Lost = max(r.Interfaces[c.index].Lost, c.packetDrops)
		}
	}
	return nil
}

func (r *Reader) simplePacket(body []byte, record *Record) error {
	if len(body) < 4 || len(r.section) == 0 {
		return r.damaged("a simple packet with no length or no interface")
	}
	c, length := r.section[0], r.u32(body)
	size := min(int(length), int(cmp.Or(c.snapLength, length)), len(body)-4)
	*record = Record{Interface: c.index, Data: body[4 : 4+size], Length: int(length)}
	return nil
}

func (r *Reader) declare(body []byte) error {
	if len(body) < 8 {
		return r.damaged("an interface with no link type")
	}
	if len(r.Interfaces) == MaxInterfaces {
		return r.damaged("more than %d interfaces", MaxInterfaces)
	}
	in := Interface{LinkType: r.u16(body)}
	c := clock{index: len(r.Interfaces), snapLength: r.u32(body[4:]), perSecond: 1e6}
	description := ""
	for code, value := range r.options(body[8:]) {
		switch {
		case code == interfaceName:
			in.Name = optionText(value)
		case code == interfaceDescription:
			description = optionText(value)
		case code == interfaceFilter && len(value) > 1:
			if in.Filter = "a BPF program"; value[0] == 0 {
				in.Filter = optionText(value[1:])
			}
		case code == interfaceOffset && len(value) == 8:
			c.offset = int64(r.u64(value)) * 1e9
		case code == interfaceResolution && len(value) == 1:
			if c.perSecond = ticksPerSecond(value[0]); c.perSecond == 0 {
				return r.damaged("a time resolution of %#x", value[0])
			}
		}
	}
	// Windows names an interface by a GUID, and describes it by the name people know.
	if in.Name == "" || strings.HasPrefix(in.Name, `\Device\`) {
		in.Name = cmp.Or(description, in.Name)
	}
	r.Interfaces, r.section = append(r.Interfaces, in), append(r.section, c)
	return nil
}

// ticksPerSecond is zero for a resolution too fine to count in 64 bits.
func ticksPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7f)
	}
	if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

func optionText(value []byte) string {
	return strings.TrimRight(string(value[:min(len(value), 512)]), "\x00")
}

func (r *Reader) statistics(body []byte) error {
	if len(body) < 12 || int(r.u32(body)) >= len(r.section) {
		return r.damaged("statistics of an undeclared interface")
	}
	c := &r.section[r.u32(body)]
	in, lost := &r.Interfaces[c.index], uint64(0)
	for code, value := range r.options(body[12:]) {
		if len(value) != 8 {
			continue
		}
		switch code {
		case statisticsStart:
			in.Start = c.time(r.u32(value), r.u32(value[4:]))
		case statisticsEnd:
			in.End = c.time(r.u32(value), r.u32(value[4:]))
		case statisticsIfDrops, statisticsOSDrops:
			lost += r.u64(value)
		}
	}
	in.Lost = max(in.Lost, lost)
	return nil
}

// options yields code and value up to the end mark or the first that does not fit.
func (r *Reader) options(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= 4 {
			code, size := r.u16(b), int(r.u16(b[2:]))
			if code == 0 || 4+padded(size) > len(b) || !yield(code, b[4:4+size]) {
				return
			}
			b = b[4+padded(size):]
		}
	}
}
