package packet

import (
	"iter"
	"net/netip"
	"strconv"
	"time"
)

// Kind is what an IGMP or MLD message does.
type Kind uint8

const (
	Query Kind = iota + 1
	Report
	Leave // IGMPv2's leave or MLDv1's done
)

// Membership is one IGMP or MLD message.
type Membership struct {
	Kind    Kind
	MLD     bool
	Version int // IGMP 1 to 3, MLD 1 or 2

	// Group is what a query asks about. It is not valid in a general query.
	Group       netip.Addr
	Sources     Sources
	MaxResponse time.Duration
	// Interval and Robustness are zero in queries before IGMPv3 and MLDv2.
	Interval   time.Duration
	Robustness int

	// Records is what a report or leave says. An older report reads as one
	// IsExclude record with no sources, and a leave as one ToInclude.
	Records []Record
}

// Protocol is the name with the version, such as "IGMPv3".
func (m *Membership) Protocol() string {
	if m.MLD {
		return "MLDv" + strconv.Itoa(m.Version)
	}
	return "IGMPv" + strconv.Itoa(m.Version)
}

// SourceAware reports whether the message is IGMPv3 or MLDv2.
func (m *Membership) SourceAware() bool { return m.Version == 3 || m.MLD && m.Version == 2 }

// RecordType is a group record's type in IGMPv3 and MLDv2.
type RecordType uint8

const (
	IsInclude RecordType = iota + 1
	IsExclude
	ToInclude
	ToExclude
	Allow
	Block
)

// Record is a host's statement about one group.
type Record struct {
	Type    RecordType
	Group   netip.Addr
	Sources Sources
}

// Joins reports whether the record asks for traffic.
func (r Record) Joins() bool {
	return r.Type == IsExclude || r.Type == ToExclude || r.Type != Block && r.Sources.Len() > 0
}

// Sources is a list of addresses, still in the frame.
type Sources struct {
	raw  []byte
	size int
}

func (s Sources) Len() int { return len(s.raw) / max(s.size, 1) }

func (s Sources) All() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for b := s.raw; len(b) > 0 && yield(address(b, s.size)); {
			b = b[s.size:]
		}
	}
}

// sources takes count addresses from b, or as many as it holds.
func sources(b []byte, count uint16, size int) Sources {
	return Sources{b[:min(int(count), len(b)/size)*size], size}
}

func address(b []byte, size int) netip.Addr {
	a, _ := netip.AddrFromSlice(b[:size])
	return a
}

// Membership replaces m with the packet's IGMP or MLD message, if it has one.
// It reuses m.Records. A cut report gives the records that it has.
func (p *Packet) Membership(m *Membership) bool {
	if len(p.Body) < 8 || p.Fragment.Offset > 0 || p.Protocol != IGMP && p.Protocol != ICMPv6 {
		return false
	}
	*m = Membership{MLD: p.Protocol == ICMPv6, Records: m.Records[:0]}
	if m.MLD {
		m.mld(p.Body)
	} else {
		m.igmp(p.Body)
	}
	if m.Group.IsUnspecified() {
		m.Group = netip.Addr{}
	}
	return m.Kind != 0
}

func (m *Membership) igmp(b []byte) {
	const tenth = 100 * time.Millisecond
	group := address(b[4:], 4)
	switch b[0] {
	case 0x11:
		m.Kind, m.Group = Query, group
		switch {
		case len(b) >= 12:
			m.Version, m.MaxResponse = 3, floating(uint16(b[1]), 4)*tenth
			m.queryTail(b[8:], 4)
		case b[1] == 0:
			m.Version, m.MaxResponse, m.Group = 1, 100*tenth, netip.Addr{}
		default:
			m.Version, m.MaxResponse = 2, time.Duration(b[1])*tenth
		}
	case 0x12:
		m.single(Report, 1, IsExclude, group)
	case 0x16:
		m.single(Report, 2, IsExclude, group)
	case 0x17:
		m.single(Leave, 2, ToInclude, group)
	case 0x22:
		m.records(3, b, 4)
	}
}

func (m *Membership) mld(b []byte) {
	if b[0] == 143 {
		m.records(2, b, 16)
	}
	if len(b) < 24 {
		return
	}
	switch group, code := address(b[8:], 16), be.Uint16(b[4:]); b[0] {
	case 130:
		m.Kind, m.Group = Query, group
		m.Version, m.MaxResponse = 1, time.Duration(code)*time.Millisecond
		if len(b) >= 28 {
			m.Version, m.MaxResponse = 2, floating(code, 12)*time.Millisecond
			m.queryTail(b[24:], 16)
		}
	case 131:
		m.single(Report, 1, IsExclude, group)
	case 132:
		m.single(Leave, 1, ToInclude, group)
	}
}

func (m *Membership) queryTail(b []byte, size int) {
	m.Robustness, m.Interval = int(b[0]&7), floating(uint16(b[1]), 4)*time.Second
	m.Sources = sources(b[4:], be.Uint16(b[2:]), size)
}

// floating expands a time code: itself if its top bit is clear, or else three
// bits of exponent over a mantissa of the given width.
func floating(code uint16, width int) time.Duration {
	if code>>(width+3) == 0 {
		return time.Duration(code)
	}
	return time.Duration(code&(1<<width-1)|1<<width) << (code>>width&7 + 3)
}

func (m *Membership) single(kind Kind, version int, record RecordType, group netip.Addr) {
	m.Kind, m.Version = kind, version
	m.Records = append(m.Records, Record{Type: record, Group: group})
}

func (m *Membership) records(version int, b []byte, size int) {
	m.Kind, m.Version = Report, version
	count := be.Uint16(b[6:])
	for b = b[8:]; count > 0 && len(b) >= 4+size; count-- {
		n := be.Uint16(b[2:])
		if kind := RecordType(b[0]); kind >= IsInclude && kind <= Block {
			m.Records = append(m.Records, Record{kind, address(b[4:], size), sources(b[4+size:], n, size)})
		}
		b = b[min(len(b), 4+size+int(n)*size+int(b[1])*4):]
	}
}
