package nic

import (
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// State is an interface as the kernel reports it.
type State struct {
	Interface    string `json:"interface"`
	NetNS        string `json:"netns,omitempty"`
	MAC          string `json:"mac"`
	Up           bool   `json:"up"`
	Carrier      bool   `json:"carrier"`
	MTU          int    `json:"mtu"`
	Multicast    bool   `json:"multicast"`
	AllMulticast bool   `json:"all_multicast"`
	Promiscuous  bool   `json:"promiscuous"`
	// Addresses are the VLAN's, if the run works on one.
	Addresses    []string `json:"addresses"`
	VLANs        []int    `json:"vlans,omitempty"`
	DefaultRoute bool     `json:"default_route"`
	Counters     Counters `json:"counters"`
}

// Counters count from when the interface appeared.
type Counters struct {
	RxPackets   uint64 `json:"rx_packets"`
	RxBytes     uint64 `json:"rx_bytes"`
	RxMulticast uint64 `json:"rx_multicast"`
	RxErrors    uint64 `json:"rx_errors"`
	RxDropped   uint64 `json:"rx_dropped"`
	TxPackets   uint64 `json:"tx_packets"`
	TxBytes     uint64 `json:"tx_bytes"`
	TxErrors    uint64 `json:"tx_errors"`
	// TxDropped includes the frames that a virtual NIC's board had no room for.
	TxDropped uint64 `json:"tx_dropped"`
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
