package firewall

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"hilrig/captures/multicast/netstate"
)

// machine runs one rule as the kernel would. A test of something that it does
// not know counts as passed, and clears sure.
type machine struct {
	*walk
	registers [80]byte
	known     [80]bool
	sure      bool
}

// run returns the rule's verdict, and the chain that a jump names.
func (m *machine) run(r rule) (code int, target string) {
	for _, s := range r.steps {
		if s.diverts() {
			return verdictDrop, ""
		}
		passed := true
		switch s.kind {
		case "immediate":
			data := s.Get(unix.NFTA_IMMEDIATE_DATA)
			if s.number(unix.NFTA_IMMEDIATE_DREG) == unix.NFT_REG_VERDICT {
				return verdictIn(data)
			}
			m.store(s.Get(unix.NFTA_IMMEDIATE_DREG), data.Get(unix.NFTA_DATA_VALUE))
		case "reject":
			return verdictDrop, ""
		case "target":
			if s.Get(unix.NFTA_TARGET_NAME).Text() == "REJECT" {
				return verdictDrop, ""
			}
		case "queue": // another program takes the packet
			m.sure = false
			return verdictAccept, ""
		case "lookup":
			var data netstate.Attrs
			if passed, data = m.lookup(s); passed && data.Get(unix.NFTA_DATA_VERDICT) != nil {
				return verdictIn(data)
			}
		case "counter":
			passed = r.counted != 0
		default:
			passed = m.step(s)
		}
		if !passed {
			return unix.NFT_BREAK, ""
		}
	}
	return unix.NFT_CONTINUE, ""
}

// diverts reports whether an expression takes the packet off its way.
func (s step) diverts() bool {
	switch s.kind {
	case "nat":
		return s.number(unix.NFTA_NAT_TYPE) == unix.NFT_NAT_DNAT
	case "target":
		return slices.Contains([]string{"DNAT", "REDIRECT"}, s.Get(unix.NFTA_TARGET_NAME).Text())
	}
	return s.kind == "fwd" || s.kind == "redir"
}

func verdictIn(data netstate.Attrs) (code int, target string) {
	v := data.Get(unix.NFTA_DATA_VERDICT)
	return int(int32(v.Get(unix.NFTA_VERDICT_CODE).BigEndian())), v.Get(unix.NFTA_VERDICT_CHAIN).Text()
}

// step runs an expression that gives no verdict, and reports whether the rule goes on.
func (m *machine) step(s step) bool {
	switch s.kind {
	case "payload":
		m.store(s.Get(unix.NFTA_PAYLOAD_DREG),
			m.packet.bytes(s.number(unix.NFTA_PAYLOAD_BASE), s.number(unix.NFTA_PAYLOAD_OFFSET), s.number(unix.NFTA_PAYLOAD_LEN)))
	case "meta":
		m.store(s.Get(unix.NFTA_META_DREG), m.meta(s.number(unix.NFTA_META_KEY)))
	case "ct":
		m.store(s.Get(unix.NFTA_CT_DREG), m.conntrack(s.number(unix.NFTA_CT_KEY)))
	case "fib":
		m.store(s.Get(unix.NFTA_FIB_DREG), m.fib(s.number(unix.NFTA_FIB_RESULT), s.number(unix.NFTA_FIB_FLAGS)))
	case "bitwise":
		mask, xor := s.Get(unix.NFTA_BITWISE_MASK, unix.NFTA_DATA_VALUE), s.Get(unix.NFTA_BITWISE_XOR, unix.NFTA_DATA_VALUE)
		value := m.load(s.number(unix.NFTA_BITWISE_SREG), min(len(mask), len(xor)))
		for i := range value {
			value[i] = value[i]&mask[i] ^ xor[i]
		}
		m.store(s.Get(unix.NFTA_BITWISE_DREG), value)
	case "cmp":
		want := s.Get(unix.NFTA_CMP_DATA, unix.NFTA_DATA_VALUE)
		value := m.load(s.number(unix.NFTA_CMP_SREG), len(want))
		c := bytes.Compare(value, want)
		return value == nil || map[int]bool{
			unix.NFT_CMP_EQ: c == 0, unix.NFT_CMP_NEQ: c != 0, unix.NFT_CMP_LT: c < 0,
			unix.NFT_CMP_LTE: c <= 0, unix.NFT_CMP_GT: c > 0, unix.NFT_CMP_GTE: c >= 0,
		}[s.number(unix.NFTA_CMP_OP)]
	case "range":
		from, to := s.Get(unix.NFTA_RANGE_FROM_DATA, unix.NFTA_DATA_VALUE), s.Get(unix.NFTA_RANGE_TO_DATA, unix.NFTA_DATA_VALUE)
		value := m.load(s.number(unix.NFTA_RANGE_SREG), len(from))
		inside := bytes.Compare(from, value) <= 0 && bytes.Compare(value, to) <= 0
		return value == nil || inside == (s.number(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_EQ)
	case "match":
		m.sure = m.sure && s.Get(unix.NFTA_MATCH_NAME).Text() == "comment"
	case "log", "notrack":
	default:
		m.sure, m.known = false, [len(m.known)]bool{}
	}
	return true
}

// registerOffset places both numberings, of 16-byte and of 4-byte registers.
func registerOffset(register int) int {
	if register >= unix.NFT_REG32_00 {
		return 16 + 4*(register-unix.NFT_REG32_00)
	}
	return 16 * register
}

// store writes a value, padded to whole words; nil is a value that is not known.
// An expression that changes the packet has no register.
func (m *machine) store(register netstate.Attrs, value []byte) {
	at := registerOffset(number(register))
	size := (len(value) + 3) &^ 3
	if register == nil || at+size > len(m.registers) {
		return
	}
	if value == nil {
		clear(m.known[at:])
	}
	clear(m.registers[at : at+size])
	copy(m.registers[at:], value)
	for i := range size {
		m.known[at+i] = true
	}
}

// load returns a copy of a register, or nil if its value is not known.
func (m *machine) load(register, size int) []byte {
	at := registerOffset(register)
	if size == 0 || at+size > len(m.registers) || slices.Contains(m.known[at:at+size], false) {
		m.sure = false
		return nil
	}
	return bytes.Clone(m.registers[at : at+size])
}

// lookup tests a set, and gives the data that a map holds for the key.
func (m *machine) lookup(s step) (passed bool, data netstate.Attrs) {
	inverted := s.number(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0
	elements, err := m.rules.elements(name{m.base.family, m.base.table, s.Get(unix.NFTA_LOOKUP_SET).Text()})
	if err == nil && len(elements) == 0 {
		return inverted, nil
	}
	var key []byte
	if err == nil {
		key = m.load(s.number(unix.NFTA_LOOKUP_SREG), len(elements[0].key))
	}
	if key == nil || elements[0].last != nil {
		m.sure = false
		m.store(s.Get(unix.NFTA_LOOKUP_DREG), nil)
		m.diverted = m.diverted || s.Get(unix.NFTA_LOOKUP_DREG) != nil // a map may hold any verdict
		return true, nil
	}
	e, found := find(elements, key)
	m.store(s.Get(unix.NFTA_LOOKUP_DREG), e.data.Get(unix.NFTA_DATA_VALUE))
	return found != inverted, e.data
}

// find looks a key up. In a set of intervals, the nearest element at or below
// the key decides.
func find(elements []element, key []byte) (nearest element, found bool) {
	intervals := slices.ContainsFunc(elements, func(e element) bool { return e.ends })
	for _, e := range elements {
		c := bytes.Compare(e.key, key)
		if c == 0 && !e.ends {
			return e, true
		}
		if above := bytes.Compare(e.key, nearest.key); intervals && c <= 0 && (above > 0 || above == 0 && !e.ends) {
			nearest = e
		}
	}
	return nearest, nearest.key != nil && !nearest.ends
}

func word(n int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(n)) }

func deviceName(d Device) []byte {
	var name [unix.IFNAMSIZ]byte
	copy(name[:], d.Name)
	return name[:]
}

func (m *machine) meta(key int) []byte {
	switch key {
	case unix.NFT_META_PROTOCOL:
		return m.packet.link[12:14]
	case unix.NFT_META_NFPROTO:
		return []byte{m.packet.family()}
	case unix.NFT_META_L4PROTO:
		return []byte{m.packet.protocol}
	case unix.NFT_META_PKTTYPE:
		return []byte{unix.PACKET_MULTICAST}
	case unix.NFT_META_IIF:
		return word(m.stop.In.Index)
	case unix.NFT_META_OIF:
		return word(m.stop.Out.Index)
	case unix.NFT_META_IIFNAME:
		return deviceName(m.stop.In)
	case unix.NFT_META_OIFNAME:
		return deviceName(m.stop.Out)
	case unix.NFT_META_IIFTYPE, unix.NFT_META_OIFTYPE:
		return binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)
	}
	return nil
}

// conntrack knows the state: nobody answers from a group address, so a flow to
// one stays new, and MLD is never tracked.
func (m *machine) conntrack(key int) []byte {
	const stateNew, stateUntracked = 1 << 3, 1 << 6
	switch {
	case key != unix.NFT_CT_STATE:
		return nil
	case m.packet.protocol == unix.IPPROTO_ICMPV6:
		return word(stateUntracked)
	}
	return word(stateNew)
}

// fib knows the type of the destination, and the reverse-path test.
func (m *machine) fib(result, flags int) []byte {
	if result == unix.NFT_FIB_RESULT_ADDRTYPE && flags&unix.NFTA_FIB_F_DADDR != 0 {
		return word(unix.RTN_MULTICAST)
	}
	if result != unix.NFT_FIB_RESULT_OIF || flags&unix.NFTA_FIB_F_SADDR == 0 || m.packet.protocol != unix.IPPROTO_UDP {
		return nil
	}
	back := netstate.RouteTo(m.packet.source).Link
	if m.packet.source.IsLinkLocalUnicast() {
		back = m.stop.In.Index
	}
	if flags&unix.NFTA_FIB_F_IIF != 0 && back != m.stop.In.Index {
		back = 0
	}
	if flags&unix.NFTA_FIB_F_PRESENT != 0 {
		return []byte{byte(min(back, 1))}
	}
	return word(back)
}
