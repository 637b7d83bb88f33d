package captures

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"hilrig/captures/packet"
)

// Scratch words of a filter program.
const (
	slotProtocol = iota
	slotOffset   // of the fragment
	slotNetwork  // where the IPv6 header starts
	slotTransport
)

// program builds classic BPF with forward jumps to labels.
type program struct {
	code  []bpf.Instruction
	jumps map[string][]int // those that wait for their label
}

func (p *program) add(code ...bpf.Instruction) { p.code = append(p.code, code...) }

func (p *program) jump(label string) {
	p.jumps[label] = append(p.jumps[label], len(p.code))
	p.add(bpf.Jump{})
}

// jumpIf jumps when A is one of the values. Its own offsets have only 8 bits, so
// it goes by way of a long jump.
func (p *program) jumpIf(label string, values ...uint32) {
	for i, value := range values {
		test := bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(values) - 1 - i)}
		if i == len(values)-1 {
			test.SkipFalse = 1
		}
		p.add(test)
	}
	if len(values) > 0 {
		p.jump(label)
	}
}

// require goes on when A is one of the values, and otherwise jumps.
func (p *program) require(otherwise string, values ...uint32) {
	for i, value := range values {
		p.add(bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(values) - i)})
	}
	p.jump(otherwise)
}

// label resolves the jumps so far, after which the name can be used again.
func (p *program) label(name string) {
	for _, at := range p.jumps[name] {
		p.code[at] = bpf.Jump{Skip: uint32(len(p.code) - at - 1)}
	}
	delete(p.jumps, name)
}

func load(offset uint32, size int) bpf.Instruction { return bpf.LoadIndirect{Off: offset, Size: size} }

func store(slot int) bpf.Instruction { return bpf.StoreScratch{Src: bpf.RegA, N: slot} }

func recall(slot int) bpf.Instruction { return bpf.LoadScratch{Dst: bpf.RegA, N: slot} }

func alu(op bpf.ALUOp, value uint32) bpf.Instruction { return bpf.ALUOpConstant{Op: op, Val: value} }

// advance adds A to X, which always points at the header being read.
func (p *program) advance() { p.add(bpf.ALUOpX{Op: bpf.ALUOpAdd}, bpf.TAX{}) }

// compile returns the filter's program, for frames that start with an Ethernet
// header or else with the network header.
func (f Filter) compile(ethernet bool) []bpf.Instruction {
	p := &program{jumps: map[string][]int{}}
	if ethernet {
		for _, end := range []uint32{14, 18, 22} { // under no, one or two tags
			p.add(bpf.LoadConstant{Dst: bpf.RegX, Val: end}, bpf.LoadAbsolute{Off: end - 2, Size: 2})
			p.require("network", packet.TypeVLAN, packet.TypeQinQ, packet.TypeOldQinQ)
		}
	} else {
		p.add(bpf.LoadConstant{Dst: bpf.RegX}, bpf.LoadExtension{Num: bpf.ExtProto})
	}
	p.label("network")
	if slices.Contains(f.Protocols, "arp") {
		p.jumpIf("keep", packet.TypeARP)
	}
	p.jumpIf("ipv6", packet.TypeIPv6)
	p.require("drop", packet.TypeIPv4)
	f.ipv4(p)
	p.jump("transport")
	p.label("ipv6")
	f.ipv6(p)
	p.label("transport")
	f.transport(p)
	p.label("keep")
	p.add(bpf.RetConstant{Val: math.MaxInt32})
	p.label("drop")
	p.add(bpf.RetConstant{})
	return p.code
}

func (f Filter) ipv4(p *program) {
	p.add(load(9, 1), store(slotProtocol))
	if f.keeps("igmp") {
		p.jumpIf("keep", packet.IGMP)
	}
	f.groups(p, 16, 4)
	p.add(load(6, 2), alu(bpf.ALUOpAnd, 0x1fff), store(slotOffset))
	p.add(load(0, 1), alu(bpf.ALUOpAnd, 15), alu(bpf.ALUOpMul, 4))
	p.advance()
}

func (f Filter) ipv6(p *program) {
	p.add(bpf.StoreScratch{Src: bpf.RegX, N: slotNetwork}, load(6, 1), store(slotProtocol))
	p.add(bpf.LoadConstant{Dst: bpf.RegA}, store(slotOffset), bpf.LoadConstant{Dst: bpf.RegA, Val: 40})
	p.advance()
	for range 3 {
		p.add(recall(slotProtocol))
		p.require("fragment", packet.HopByHop, packet.Routing, packet.DestOptions)
		p.add(load(0, 1), store(slotProtocol), load(1, 1), alu(bpf.ALUOpAdd, 1), alu(bpf.ALUOpMul, 8))
		p.advance()
	}
	p.label("fragment")
	p.add(recall(slotProtocol))
	p.require("whole", packet.FragmentHeader)
	p.add(load(0, 1), store(slotProtocol), load(2, 2), alu(bpf.ALUOpAnd, 0xfff8), store(slotOffset))
	p.add(bpf.LoadConstant{Dst: bpf.RegA, Val: 8})
	p.advance()
	p.jump("address")
	p.label("whole")
	if f.keeps("mld") {
		p.require("address", packet.ICMPv6)
		p.add(load(0, 1))
		p.jumpIf("keep", 130, 131, 132, 143)
	}
	p.label("address")
	p.add(bpf.StoreScratch{Src: bpf.RegX, N: slotTransport}, bpf.LoadScratch{Dst: bpf.RegX, N: slotNetwork})
	f.groups(p, 24, 16)
	p.add(bpf.LoadScratch{Dst: bpf.RegX, N: slotTransport})
}

// groups drops a packet unless the address of that size at offset is a group.
func (f Filter) groups(p *program, offset uint32, size int) {
	if len(f.Groups) == 0 {
		return
	}
	for _, group := range f.Groups {
		address := group.Unmap().AsSlice()
		if len(address) != size {
			continue
		}
		for at := 0; at < size; at += 4 {
			p.add(load(offset+uint32(at), 4))
			p.require("next group", binary.BigEndian.Uint32(address[at:]))
		}
		p.jump("in group")
		p.label("next group")
	}
	p.jump("drop")
	p.label("in group")
}

func (f Filter) transport(p *program) {
	var protocols, ports []uint32
	for _, name := range f.Protocols {
		if number, ok := ipProtocols()[name]; ok {
			protocols = append(protocols, number)
		}
	}
	for _, port := range f.Ports {
		ports = append(ports, uint32(port))
	}
	p.add(recall(slotProtocol))
	if len(f.Protocols) > 0 {
		p.require("drop", protocols...)
	}
	if len(ports) > 0 {
		p.require("drop", packet.UDP, packet.TCP)
		p.add(recall(slotOffset))
		p.require("keep", 0)
		p.add(load(2, 2))
		p.jumpIf("keep", ports...)
		p.add(load(0, 2))
		p.require("drop", ports...)
	}
}

// attach makes code the socket's filter.
func attach(socket int, code []bpf.Instruction) error {
	raw, err := bpf.Assemble(code)
	if err != nil {
		return fmt.Errorf("assemble the filter: %w", err)
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	err = unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	if err != nil {
		return fmt.Errorf("attach the filter: %w", err)
	}
	return nil
}
