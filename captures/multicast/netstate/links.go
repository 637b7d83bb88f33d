package netstate

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Link is one network interface.
type Link struct {
	Index     int    `json:"index"`
	Name      string `json:"name"`
	Kind      string `json:"kind,omitempty"` // empty for a physical NIC
	MAC       string `json:"mac,omitempty"`
	MTU       int    `json:"mtu"`
	Up        bool   `json:"up"`
	Carrier   bool   `json:"carrier"`
	Multicast bool   `json:"multicast"`
	Loopback  bool   `json:"loopback,omitempty"`
	Master    int    `json:"master,omitempty"`
	// Parent is the lower device, or a veth's peer. It is an index in another
	// namespace when ParentElsewhere is set.
	Parent          int       `json:"parent,omitempty"`
	ParentElsewhere bool      `json:"parent_elsewhere,omitempty"`
	VLAN            int       `json:"vlan,omitempty"`
	XDP             int       `json:"xdp,omitempty"` // the id of the attached program
	Addresses       []Address `json:"addresses,omitempty"`
	Bridge          *Bridge   `json:"bridge,omitempty"`
	Port            *Port     `json:"port,omitempty"`
}

// Address is one address of a Link.
type Address struct {
	Prefix netip.Prefix `json:"prefix"`
	// Tentative means that duplicate address detection is unfinished or failed.
	Tentative bool `json:"tentative,omitempty"`
}

// Links is a namespace's interfaces. Its look-ups give the zero Link, whose
// Index is 0, when there is no match.
type Links []Link

// Find returns the first link that matches.
func (l Links) Find(match func(Link) bool) Link {
	if i := slices.IndexFunc(l, match); i >= 0 {
		return l[i]
	}
	return Link{}
}

func (l Links) Named(name string) Link { return l.Find(func(k Link) bool { return k.Name == name }) }

func (l Links) At(index int) Link { return l.Find(func(k Link) bool { return k.Index == index }) }

// Holds reports whether addr is one of the link's own.
func (l Link) Holds(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addresses, func(a Address) bool { return a.Prefix.Addr() == addr })
}

// ReadLinks lists the interfaces with their addresses.
func ReadLinks() (Links, error) {
	answers, err := Dump(unix.NETLINK_ROUTE, unix.RTM_GETLINK, make([]byte, unix.SizeofIfInfomsg))
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	addresses, err := readAddresses()
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	links := make(Links, len(answers))
	for i, answer := range answers {
		links[i] = parseLink(answer)
		links[i].Addresses = addresses[links[i].Index]
	}
	return links, nil
}

func parseLink(message Attrs) Link {
	flags, a := message.field(8, 4), message.After(unix.SizeofIfInfomsg)
	info := a.Get(unix.IFLA_LINKINFO)
	link := Link{
		Index:           message.field(4, 4),
		Name:            a.Get(unix.IFLA_IFNAME).Text(),
		Kind:            info.Get(unix.IFLA_INFO_KIND).Text(),
		MAC:             net.HardwareAddr(a.Get(unix.IFLA_ADDRESS)).String(),
		MTU:             a.Get(unix.IFLA_MTU).Int(),
		Up:              flags&unix.IFF_UP != 0,
		Carrier:         flags&unix.IFF_LOWER_UP != 0,
		Multicast:       flags&unix.IFF_MULTICAST != 0,
		Loopback:        flags&unix.IFF_LOOPBACK != 0,
		Master:          a.Get(unix.IFLA_MASTER).Int(),
		Parent:          a.Get(unix.IFLA_LINK).Int(),
		ParentElsewhere: a.Get(unix.IFLA_LINK_NETNSID) != nil,
		XDP:             a.Get(unix.IFLA_XDP, unix.IFLA_XDP_PROG_ID).Int(),
	}
	switch link.Kind {
	case "vlan":
		link.VLAN = info.Get(unix.IFLA_INFO_DATA, unix.IFLA_VLAN_ID).Int()
	case "bridge":
		link.Bridge = parseBridge(info.Get(unix.IFLA_INFO_DATA))
	}
	if info.Get(unix.IFLA_INFO_SLAVE_KIND).Text() == "bridge" {
		link.Port = parsePort(info.Get(unix.IFLA_INFO_SLAVE_DATA))
	}
	return link
}

func readAddresses() (map[int][]Address, error) {
	answers, err := Dump(unix.NETLINK_ROUTE, unix.RTM_GETADDR, make([]byte, unix.SizeofIfAddrmsg))
	byLink := map[int][]Address{}
	for _, answer := range answers {
		message := Attrs(answer)
		a := message.After(unix.SizeofIfAddrmsg)
		raw := a.Get(unix.IFA_LOCAL)
		if raw == nil {
			raw = a.Get(unix.IFA_ADDRESS)
		}
		if addr, ok := netip.AddrFromSlice(raw); ok {
			index, flags := message.field(4, 4), message.field(2, 1)
			byLink[index] = append(byLink[index], Address{
				Prefix:    netip.PrefixFrom(addr, message.field(1, 1)),
				Tentative: flags&unix.IFA_F_TENTATIVE != 0 && flags&unix.IFA_F_OPTIMISTIC == 0,
			})
		}
	}
	return byLink, err
}
