// Package drops counts, with eBPF, the packets of one multicast flow that the
// kernel discards in one network namespace, by reason and place.
package drops

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// What is the kind of packet that was dropped.
type What string

const (
	Datagram What = "datagram" // or its first fragment
	Fragment What = "fragment" // a later one, which has no ports
	Report   What = "report"   // IGMP or MLD, for any group
	Query    What = "query"
)

// Drop counts packets that met the same end.
type Drop struct {
	What   What           `json:"what"`
	Source netip.AddrPort `json:"source"`
	Link   int            `json:"link,omitempty"` // 0 before routing and in a socket
	// Reason is the kernel's, such as NETFILTER_DROP.
	Reason string `json:"reason"`
	// Function is where the kernel dropped them, once Locate has run.
	Function string `json:"function,omitempty"`
	Count    int    `json:"count"`

	address uint64
}

// Tracer counts drops from Start until Stop.
type Tracer struct {
	kernel *layout
	ipv4   bool
	counts *ebpf.Map
	hook   link.Link
}

// Start begins to count the drops of datagrams to group, and of IGMP or MLD,
// in the network namespace with the given inode.
func Start(namespace uint32, group netip.AddrPort) (*Tracer, error) {
	counts, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: keySize, ValueSize: 8, MaxEntries: 1024})
	if errors.Is(err, unix.EPERM) {
		return nil, errors.New("eBPF is not permitted (it needs root, and 1 MB of ulimit -l before Linux 5.11)")
	} else if err != nil {
		return nil, fmt.Errorf("eBPF: %w", err)
	}
	t := &Tracer{ipv4: group.Addr().Is4(), counts: counts}
	if err := t.attach(namespace, group); err != nil {
		counts.Close()
		return nil, fmt.Errorf("eBPF: %w", err)
	}
	return t, nil
}

func (t *Tracer) attach(namespace uint32, group netip.AddrPort) (err error) {
	if t.kernel, err = kernelLayout(); err != nil {
		return err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:         "rig_drops",
		Type:         ebpf.RawTracepoint,
		License:      "GPL", // the kernel lets no other program read its memory
		Instructions: assemble(t.kernel, t.counts.FD(), namespace, group),
	})
	if err != nil {
		return err
	}
	defer program.Close()
	t.hook, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "kfree_skb", Program: program})
	return err
}

// Stop detaches the program and returns the drops, most frequent first.
func (t *Tracer) Stop() ([]Drop, error) {
	defer t.counts.Close()
	defer t.hook.Close()
	var (
		all   []Drop
		k     key
		count uint64
	)
	entries := t.counts.Iterate()
	for entries.Next(&k, &count) {
		source := netip.AddrFrom16(k.Source)
		if t.ipv4 {
			source = netip.AddrFrom4([4]byte(k.Source[:]))
		}
		drop := Drop{
			Source:  netip.AddrPortFrom(source, 0),
			Link:    int(k.Link),
			Reason:  cmp.Or(t.kernel.reasons[k.Reason], "reason "+strconv.Itoa(int(k.Reason))),
			Count:   int(count),
			address: k.Address,
		}
		switch k.Class {
		case classUDP:
			drop.What, drop.Source = Datagram, netip.AddrPortFrom(source, binary.BigEndian.Uint16(k.Transport[:]))
		case classFragment:
			drop.What = Fragment
		default:
			drop.What = controlKind(k.Transport[0])
		}
		if drop.What != "" {
			all = append(all, drop)
		}
	}
	slices.SortFunc(all, func(a, b Drop) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason)) })
	return all, entries.Err()
}

// controlKind classes an IGMP or ICMPv6 type; their numbers do not overlap.
func controlKind(kind byte) What {
	switch kind {
	case 0x11, 130:
		return Query
	case 0x12, 0x16, 0x22, 131, 143:
		return Report
	}
	return ""
}

// symbols is the kernel's symbol table, or nothing if it cannot be read.
var symbols = sync.OnceValue(func() []byte {
	text, _ := os.ReadFile("/proc/kallsyms")
	return text
})

// Preload does the slow part of Locate, for a caller that has time to spare.
func Preload() { symbols() }

// Locate names the kernel function of each drop. It reads every kernel symbol,
// so it is for failures only. Where addresses are hidden the names stay empty.
func Locate(all []Drop) {
	names := map[uint64]string{}
	for i, d := range all {
		if _, known := names[d.address]; !known {
			names[d.address] = functionAt(symbols(), d.address)
		}
		all[i].Function = names[d.address]
	}
}

func functionAt(table []byte, address uint64) string {
	const longestFunction = 1 << 16
	// Lines start with an address of fixed width, so they sort as text.
	nearest, limit := fmt.Appendf(nil, "%016x", address-longestFunction), fmt.Appendf(nil, "%016x", address)
	for line := range bytes.Lines(table) {
		if bytes.Compare(line, nearest) > 0 && bytes.Compare(line, limit) < 0 {
			nearest = line
		}
	}
	fields := bytes.Fields(nearest)
	if len(fields) < 3 {
		return ""
	}
	name, _, _ := bytes.Cut(fields[2], []byte(".")) // as in udp_rcv.constprop.0
	return string(name)
}
