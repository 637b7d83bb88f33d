package drops

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// key is what the program counts by.
type key struct {
	Address   uint64 // in the kernel's code
	Source    [16]byte
	Reason    uint32
	Link      uint32
	Transport [4]byte // the UDP ports, or the type of an IGMP or MLD message
	Class     uint32
}

const keySize = 40

const (
	classUDP = iota
	classFragment
	classControl
)

// The program's stack, as offsets from the frame pointer.
const (
	atKey       = -keySize
	atSource    = atKey + 8
	atReason    = atKey + 24
	atLink      = atKey + 28
	atTransport = atKey + 32
	atClass     = atKey + 36
	atScratch   = atKey - 8
	atHeader    = atScratch - 48 // the IP header, and 8 bytes after an IPv6 one
)

// Registers that live across calls.
const (
	skb     = asm.R6
	pointer = asm.R7 // to the network header, and then to the transport header
	work    = asm.R8
)

// assemble builds the program for the kfree_skb tracepoint, whose arguments are
// the packet, the caller's address and the reason.
func assemble(kernel *layout, counts int, namespace uint32, group netip.AddrPort) asm.Instructions {
	classify := classifyIPv6
	if group.Addr().Is4() {
		classify = classifyIPv4
	}
	return slices.Concat(
		asm.Instructions{
			asm.LoadMem(skb, asm.R1, 0, asm.DWord),
			asm.LoadMem(asm.R2, asm.R1, 8, asm.DWord),
			asm.StoreMem(asm.RFP, atKey, asm.R2, asm.DWord),
			asm.LoadMem(asm.R2, asm.R1, 16, asm.DWord),
			asm.StoreMem(asm.RFP, atReason, asm.R2, asm.Word),
			asm.Mov.Imm(asm.R2, 0),
			asm.StoreMem(asm.RFP, atSource, asm.R2, asm.DWord),
			asm.StoreMem(asm.RFP, atSource+8, asm.R2, asm.DWord),
			asm.StoreMem(asm.RFP, atTransport, asm.R2, asm.DWord),
		},
		inNamespace(kernel, namespace),
		load(pointer, skb, kernel.skbHead, asm.DWord),
		load(work, skb, kernel.skbNetwork, asm.Half),
		asm.Instructions{asm.Add.Reg(pointer, work)},
		read(atHeader, 48, pointer, 0),
		classify(group.Addr()),
		tally(counts, group.Port()),
	)
}

// read copies kernel memory to the stack, or zeroes if it cannot be read.
func read(to int16, size int32, from asm.Register, offset int32) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R3, from), asm.Add.Imm(asm.R3, offset),
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, int32(to)),
		asm.Mov.Imm(asm.R2, size),
		asm.FnProbeReadKernel.Call(),
	}
}

func load(to, from asm.Register, offset int32, size asm.Size) asm.Instructions {
	return append(read(atScratch, int32(size.Sizeof()), from, offset), asm.LoadMem(to, asm.RFP, atScratch, size))
}

func labelled(name string, code asm.Instructions) asm.Instructions {
	code[0] = code[0].WithSymbol(name)
	return code
}

// inNamespace exits for packets elsewhere. A packet has no device on its way
// out of a socket or into one, and then the socket tells the namespace.
func inNamespace(kernel *layout, namespace uint32) asm.Instructions {
	return slices.Concat(
		load(work, skb, kernel.skbDevice, asm.DWord),
		read(atLink, 4, work, kernel.deviceIndex),
		load(work, work, kernel.deviceNet, asm.DWord),
		load(work, work, kernel.netInode, asm.Word),
		asm.Instructions{asm.JNE.Imm(work, 0, "namespace")},
		load(work, skb, kernel.skbSocket, asm.DWord),
		load(work, work, kernel.socketNet, asm.DWord),
		load(work, work, kernel.netInode, asm.Word),
		asm.Instructions{asm.JNE.Imm32(work, int32(namespace), "exit").WithSymbol("namespace")},
	)
}

// header loads a field of the IP header into R1.
func header(offset int16, size asm.Size) asm.Instruction {
	return asm.LoadMem(asm.R1, asm.RFP, atHeader+offset, size)
}

// matchGroup exits unless the destination, at an offset in the header, is the group.
func matchGroup(offset int16, group netip.Addr) (code asm.Instructions) {
	for word := range slices.Chunk(group.AsSlice(), 4) {
		code = append(code, header(offset, asm.Word), asm.JNE.Imm32(asm.R1, int32(binary.NativeEndian.Uint32(word)), "exit"))
		offset += 4
	}
	return code
}

// wire16 is a 16-bit field as a load from the packet gives it.
func wire16(value uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, value)))
}

// Each classify function stores the source, moves pointer to the transport
// header, and jumps to "udp", "fragment", "control" or "exit".

func classifyIPv4(group netip.Addr) asm.Instructions {
	return slices.Concat(
		read(atSource, 4, pointer, 12),
		asm.Instructions{
			header(0, asm.Byte), asm.Xor.Imm(asm.R1, 0x40), asm.JGT.Imm(asm.R1, 0x0f, "exit"),
			asm.LSh.Imm(asm.R1, 2), asm.Add.Reg(pointer, asm.R1),
			header(9, asm.Byte),
			asm.JEq.Imm(asm.R1, unix.IPPROTO_IGMP, "control"),
			asm.JNE.Imm(asm.R1, unix.IPPROTO_UDP, "exit"),
		},
		matchGroup(16, group),
		asm.Instructions{header(6, asm.Half), asm.JSet.Imm(asm.R1, wire16(0x1fff), "fragment"), asm.Ja.Label("udp")},
	)
}

func classifyIPv6(group netip.Addr) asm.Instructions {
	return slices.Concat(
		read(atSource, 16, pointer, 8),
		asm.Instructions{
			header(0, asm.Byte), asm.RSh.Imm(asm.R1, 4), asm.JNE.Imm(asm.R1, 6, "exit"),
			asm.Add.Imm(pointer, 48),
			header(6, asm.Byte), asm.JNE.Imm(asm.R1, unix.IPPROTO_HOPOPTS, "data"),
			header(40, asm.Byte), asm.JEq.Imm(asm.R1, unix.IPPROTO_ICMPV6, "control"),
		},
		labelled("data", matchGroup(24, group)),
		asm.Instructions{
			header(6, asm.Byte), asm.JEq.Imm(asm.R1, unix.IPPROTO_FRAGMENT, "fragmented"),
			asm.JNE.Imm(asm.R1, unix.IPPROTO_UDP, "exit"),
			asm.Sub.Imm(pointer, 8), asm.Ja.Label("udp"),
			header(42, asm.Half).WithSymbol("fragmented"), asm.JSet.Imm(asm.R1, wire16(0xfff8), "fragment"), asm.Ja.Label("udp"),
		},
	)
}

// tally finishes the key and adds one to its count.
func tally(counts int, port uint16) asm.Instructions {
	mapCall := asm.Instructions{asm.LoadMapPtr(asm.R1, counts), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, atKey)}
	const createOnly = 1
	return slices.Concat(
		asm.Instructions{asm.StoreImm(asm.RFP, atClass, classFragment, asm.Word).WithSymbol("fragment"), asm.Ja.Label("count")},
		labelled("control", read(atTransport, 1, pointer, 0)),
		asm.Instructions{asm.StoreImm(asm.RFP, atClass, classControl, asm.Word), asm.Ja.Label("count")},
		labelled("udp", read(atTransport, 4, pointer, 0)),
		asm.Instructions{
			asm.LoadMem(asm.R1, asm.RFP, atTransport+2, asm.Half), asm.JNE.Imm(asm.R1, wire16(port), "exit"),
			asm.Mov.Imm(asm.R4, 0).WithSymbol("count"), asm.StoreMem(asm.RFP, atScratch, asm.R4, asm.DWord),
			asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, atScratch), asm.Mov.Imm(asm.R4, createOnly),
		},
		mapCall, asm.Instructions{asm.FnMapUpdateElem.Call()},
		mapCall, asm.Instructions{
			asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, "exit"),
			asm.Mov.Imm(asm.R1, 1), asm.StoreXAdd(asm.R0, asm.R1, asm.DWord),
			asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return(),
		},
	)
}
