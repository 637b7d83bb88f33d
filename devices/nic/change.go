package nic

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices"
)

// step is one request to the kernel.
type step struct {
	what string
	do   func() error
}

func perform(steps []step) error {
	for _, s := range steps {
		if err := explain(s.what, s.do()); err != nil {
			return err
		}
	}
	return nil
}

func explain(what string, err error) error {
	switch {
	case err == nil || errors.Is(err, devices.ErrPrerequisite):
		return err
	case errors.Is(err, unix.EPERM):
		return devices.Missing(what + `: it takes CAP_NET_ADMIN; run: sudo setcap cap_net_admin,cap_net_raw+ep "$(command -v rig)"`)
	case errors.Is(err, unix.ERFKILL):
		return fmt.Errorf("%s: its radio is blocked; see rfkill list", what)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// flag is a field of a Change that sets one of an interface's flags.
type flag struct {
	bit      uint32
	field    func(*Change) **bool
	on, off  func(netlink.Link) error
	set, cut string // what the two do, with %s for the interface
}

func flags() []flag {
	return []flag{
		{unix.IFF_MULTICAST, func(c *Change) **bool { return &c.Multicast },
			netlink.LinkSetMulticastOn, netlink.LinkSetMulticastOff, "turn multicast on for %s", "turn multicast off for %s"},
		{unix.IFF_ALLMULTI, func(c *Change) **bool { return &c.AllMulticast },
			netlink.LinkSetAllmulticastOn, netlink.LinkSetAllmulticastOff, "turn all-multicast on for %s", "turn all-multicast off for %s"},
		{unix.IFF_PROMISC, func(c *Change) **bool { return &c.Promiscuous },
			netlink.SetPromiscOn, netlink.SetPromiscOff, "make %s promiscuous", "end promiscuous mode on %s"},
		{unix.IFF_UP, func(c *Change) **bool { return &c.Up }, netlink.LinkSetUp, netlink.LinkSetDown, "raise %s", "lower %s"},
	}
}

// plan lists the steps of a change, without those that are already so.
// Addresses belong to the given VLAN.
func (l links) plan(c Change, vlan int) (steps []step, err error) {
	name := l.self.Attrs().Name
	if c.MTU != 0 && c.MTU != l.self.Attrs().MTU {
		steps = append(steps, step{fmt.Sprintf("set the MTU of %s to %d", name, c.MTU), func() error { return netlink.LinkSetMTU(l.self, c.MTU) }})
	}
	for _, f := range flags() {
		switch want := *f.field(&c); {
		case want == nil || *want == l.has(f.bit):
		case *want:
			steps = append(steps, step{fmt.Sprintf(f.set, name), func() error { return f.on(l.self) }})
		default:
			steps = append(steps, step{fmt.Sprintf(f.cut, name), func() error { return f.off(l.self) }})
		}
	}
	if old := l.vlans[c.RemoveVLAN]; c.RemoveVLAN != 0 && old != nil {
		if old.Attrs().Alias != ourAlias {
			return nil, fmt.Errorf("rig did not make %s, so it will not remove it; use ip link del", old.Attrs().Name)
		}
		steps = append(steps, step{"remove " + old.Attrs().Name, func() error { return netlink.LinkDel(old) }})
	}
	if c.VLAN != 0 && l.vlans[c.VLAN] == nil {
		steps = append(steps, step{fmt.Sprintf("add VLAN %d to %s", c.VLAN, name), func() error { return l.addVLAN(c.VLAN) }})
	}
	present, err := addressesOf(l.on(vlan))
	if err != nil {
		return nil, fmt.Errorf("list the addresses of %s: %w", name, err)
	}
	for _, text := range c.RemoveAddresses {
		if p := netip.MustParsePrefix(text); holds(present, p) {
			steps = append(steps, l.addressStep("remove %s from %s", netlink.AddrDel, p, vlan))
		}
	}
	for _, text := range c.Addresses {
		if p := netip.MustParsePrefix(text); !holds(present, p) || slices.Contains(c.RemoveAddresses, text) {
			steps = append(steps, l.addressStep("add %s to %s", netlink.AddrReplace, p, vlan))
		}
	}
	return steps, nil
}

func (l links) addressStep(what string, do func(netlink.Link, *netlink.Addr) error, p netip.Prefix, vlan int) step {
	return step{fmt.Sprintf(what, p, l.self.Attrs().Name), func() error {
		if l.on(vlan) == nil {
			return fmt.Errorf("its VLAN %d is gone", vlan)
		}
		// Removing a subnet's first address may have taken this one with it.
		if err := do(l.on(vlan), addressOf(p)); !errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
		return nil
	}}
}

// ourAlias marks the VLAN interfaces that rig made.
const ourAlias = "made by rig"

func (l links) addVLAN(id int) error {
	parent := l.self.Attrs()
	vlan := &netlink.Vlan{LinkAttrs: netlink.NewLinkAttrs(), VlanId: id}
	vlan.ParentIndex = parent.Index
	if vlan.Name = fmt.Sprintf("%s.%d", parent.Name, id); len(vlan.Name) > maxName {
		vlan.Name = fmt.Sprintf("rig%d.%d", parent.Index, id)
	}
	if err := netlink.LinkAdd(vlan); errors.Is(err, unix.EOPNOTSUPP) {
		return devices.Missing(fmt.Sprintf("add VLAN %d to %s: the kernel has no VLANs for it; run: sudo modprobe 8021q", id, parent.Name))
	} else if err != nil {
		return err
	}
	l.vlans[id] = vlan
	if err := netlink.LinkSetAlias(vlan, ourAlias); err != nil {
		return err
	}
	// On a parent that is down it comes up when the parent does.
	if err := netlink.LinkSetUp(vlan); !errors.Is(err, unix.ENETDOWN) {
		return err
	}
	return nil
}
