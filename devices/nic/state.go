package nic

import (
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// State is an interface as the kernel reports it.
type State struct {
	Interface    string
	NetNS        string
	MAC          string
	Up           bool
	Carrier      bool
	MTU          int
	Multicast    bool
	AllMulticast bool
	Promiscuous  bool
	// Addresses are the VLAN's, if the run works on one.
	Addresses    []string
	VLANs        []int
	DefaultRoute bool
	Counters     Counters
}

// Counters count from when the interface appeared.
type Counters struct {
	RxPackets   uint64
	RxBytes     uint64
	RxMulticast uint64
	RxErrors    uint64
	RxDropped   uint64
	TxPackets   uint64
	TxBytes     uint64
	TxErrors    uint64
	// TxDropped includes the frames that a virtual NIC's board had no room for.
	TxDropped uint64
}

// State reads the interface. It needs no privilege.
func (n *NIC) State() (s State, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err = n.at.visit(func(l links) error {
		a := l.self.Attrs()
		s = State{
			Interface: a.Name, NetNS: n.at.NetNS, MAC: l.mac(), MTU: a.MTU,
			Up: l.has(unix.IFF_UP), Carrier: l.carrier(), Multicast: l.has(unix.IFF_MULTICAST),
			AllMulticast: l.has(unix.IFF_ALLMULTI), Promiscuous: l.has(unix.IFF_PROMISC),
			Addresses: []string{}, VLANs: slices.Sorted(maps.Keys(l.vlans)),
		}
		if c := a.Statistics; c != nil {
			s.Counters = Counters{c.RxPackets, c.RxBytes, c.Multicast, c.RxErrors, c.RxDropped, c.TxPackets, c.TxBytes, c.TxErrors, c.TxDropped}
		}
		addresses, err := addressesOf(l.on(n.workingVLAN()))
		if err != nil {
			return fmt.Errorf("list the addresses of %s: %w", a.Name, err)
		}
		for _, address := range addresses {
			s.Addresses = append(s.Addresses, prefixOf(address).String())
		}
		s.DefaultRoute, err = l.carriesDefaultRoute()
		return err
	})
	if n.cable != nil {
		s.Counters.TxDropped += n.cable.dropped.Load()
	}
	return s, err
}
