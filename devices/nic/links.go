package nic

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices/host"
)

var errAbsent = errors.New("no such interface")

// place is where an interface is.
type place struct {
	NetNS, Name string
	// MAC tells it from another that has taken its name since.
	MAC string
}

func (p place) String() string { return strings.TrimPrefix(p.NetNS+":"+p.Name, ":") }

// links is one interface and its surroundings, at one moment. Its methods
// must be called inside the visit that made it.
type links struct {
	self  netlink.Link
	vlans map[int]netlink.Link // on self, by id
	all   []netlink.Link
}

// visit calls work on a thread in the interface's namespace.
func (p place) visit(work func(links) error) error {
	if p.Name == "" {
		return fmt.Errorf("%w: its power is off, or it is unplugged", errAbsent)
	}
	return host.InNetNS(p.NetNS, func() error {
		l, err := look(p.Name)
		if err != nil {
			return err
		}
		return work(l)
	})
}

func (p place) present() bool { return p.visit(func(links) error { return nil }) == nil }

func look(name string) (links, error) {
	all, err := dump(netlink.LinkList)
	if err != nil {
		return links{}, fmt.Errorf("list the interfaces: %w", err)
	}
	l := links{all: all, vlans: map[int]netlink.Link{}}
	var names []string
	for _, link := range all {
		if a := link.Attrs(); a.Name == name || slices.Contains(a.AltNames, name) {
			l.self = link
		}
		names = append(names, link.Attrs().Name)
	}
	if l.self == nil {
		return l, fmt.Errorf("%w: %s (found %s); check the cable or run rig discover", errAbsent, name, strings.Join(names, ", "))
	}
	for _, link := range all {
		if vlan, ok := link.(*netlink.Vlan); ok && vlan.ParentIndex == l.self.Attrs().Index && vlan.NetNsID < 0 {
			l.vlans[vlan.VlanId] = vlan
		}
	}
	return l, nil
}

// dump lists again if the kernel's table changed in mid-list.
func dump[T any](list func() ([]T, error)) ([]T, error) {
	for tries := 1; ; tries++ {
		if items, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) || tries == 10 {
			return items, err
		}
	}
}

// on returns the interface of a VLAN, or nil. VLAN 0 is the interface itself.
func (l links) on(vlan int) netlink.Link {
	if vlan == 0 {
		return l.self
	}
	return l.vlans[vlan]
}

func (l links) has(flag uint32) bool { return l.self.Attrs().RawFlags&flag != 0 }

func (l links) mac() string { return l.self.Attrs().HardwareAddr.String() }

func (l links) carrier() bool { return l.has(unix.IFF_LOWER_UP) }

func (p place) awaitCarrier(ctx context.Context, want bool) (err error) {
	cause := host.Until(ctx, func() (done bool) {
		err = p.visit(func(l links) error {
			// Until it is running too, the kernel drops what is sent.
			done = want && l.carrier() && l.has(unix.IFF_RUNNING) || !want && !l.carrier()
			return nil
		})
		return done || err != nil
	})
	switch {
	case cause != nil && want:
		return fmt.Errorf("%s has no carrier; check that it is up, its cable, and the power at the other end: %w", p, cause)
	case cause != nil:
		return fmt.Errorf("%s still has a carrier: %w", p, cause)
	}
	return err
}

func addressesOf(link netlink.Link) ([]netlink.Addr, error) {
	if link == nil {
		return nil, nil
	}
	return dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
}

// prefixOf is an address in the form that a Change gives it.
func prefixOf(a netlink.Addr) netip.Prefix {
	ip, _ := netip.AddrFromSlice(a.IP)
	bits, _ := a.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), bits)
}

func holds(addresses []netlink.Addr, p netip.Prefix) bool {
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return prefixOf(a) == p })
}

// addressOf skips duplicate detection, during which an IPv6 address cannot be used.
func addressOf(p netip.Prefix) *netlink.Addr {
	a := &netlink.Addr{IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}}
	if p.Addr().Is6() {
		a.Flags = unix.IFA_F_NODAD
	}
	return a
}

// allRoutes lists the routes of every table.
func allRoutes() ([]netlink.Route, error) {
	routes, err := dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list the routes: %w", err)
	}
	return routes, nil
}

// carriesDefaultRoute reports whether a default route leaves by the
// interface, or by a bridge, bond or VLAN that rests on it.
func (l links) carriesDefaultRoute() (bool, error) {
	routes, err := allRoutes()
	if err != nil {
		return false, err
	}
	carriers := map[int]bool{}
	for _, r := range routes {
		if r.Type != unix.RTN_UNICAST {
			continue
		}
		if r.Dst != nil {
			if bits, _ := r.Dst.Mask.Size(); bits > 1 { // a VPN spells its default as two halves
				continue
			}
		}
		carriers[r.LinkIndex] = true
		for _, hop := range r.MultiPath {
			carriers[hop.LinkIndex] = true
		}
	}
	delete(carriers, 0)
	for known := 0; known < len(carriers); {
		known = len(carriers)
		for _, link := range l.all {
			a := link.Attrs()
			if carriers[a.MasterIndex] {
				carriers[a.Index] = true
			}
			// A veth's parent is only its peer.
			if carriers[a.Index] && a.ParentIndex != 0 && a.NetNsID < 0 && link.Type() != "veth" {
				carriers[a.ParentIndex] = true
			}
		}
	}
	return carriers[l.self.Attrs().Index], nil
}
