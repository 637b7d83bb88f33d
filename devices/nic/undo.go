package nic

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// record is the way back from what a process has changed. It is saved before
// each change, so playing it must be harmless where the change was never made.
type record struct {
	Identity string
	World    string
	Home     place
	// Namespace is the one that was made for the interface.
	Namespace string
	// Switched is true if it has a power switch, and PowerOff if that was off.
	Switched, PowerOff bool
	// Settings holds the first value of the MTU and of each flag that was changed.
	Settings Change
	// VLANs says whether each VLAN that was added or removed was there at first.
	VLANs map[int]bool
	// Added and Held are by VLAN, with 0 for the interface itself.
	Added map[int][]string
	Held  map[int]holding

	path string
}

// holding is what the kernel forgets when an interface goes down or away.
type holding struct {
	Addresses []netlink.Addr
	Routes    []route
}

func (h holding) without(addresses []string) holding {
	for _, text := range addresses {
		h.Addresses = slices.DeleteFunc(h.Addresses, func(a netlink.Addr) bool { return prefixOf(a) == netip.MustParsePrefix(text) })
	}
	return h
}

// route is what is kept of a netlink.Route, which JSON cannot read back.
type route struct {
	Dst                            *net.IPNet
	Src, Gw                        net.IP
	Family, Table, Priority, Flags int
	Type, MTU                      int
	Scope                          netlink.Scope
	Protocol                       netlink.RouteProtocol
}

// holdings leaves out what the kernel makes again by itself.
func (l links) holdings() (map[int]holding, error) {
	routes, err := allRoutes()
	if err != nil {
		return nil, err
	}
	held := map[int]holding{0: {}}
	for id := range l.vlans {
		held[id] = holding{}
	}
	for id, h := range held {
		if h.Addresses, err = addressesOf(l.on(id)); err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", l.on(id).Attrs().Name, err)
		}
		h.Addresses = slices.DeleteFunc(h.Addresses, func(a netlink.Addr) bool {
			return a.IP.To4() == nil && (a.IP.IsLinkLocalUnicast() || a.Flags&unix.IFA_F_PERMANENT == 0)
		})
		for _, r := range routes {
			if r.LinkIndex == l.on(id).Attrs().Index && r.Protocol != unix.RTPROT_KERNEL && r.Protocol != unix.RTPROT_RA {
				h.Routes = append(h.Routes, route{r.Dst, r.Src, r.Gw, r.Family, r.Table, r.Priority, r.Flags & unix.RTNH_F_ONLINK, r.Type, r.MTU, r.Scope, r.Protocol})
			}
		}
		// A gateway must be reachable before a route can use it.
		slices.SortStableFunc(h.Routes, func(a, b route) int { return len(a.Gw) - len(b.Gw) })
		held[id] = h
	}
	return held, nil
}

// willApply notes the way back from a change.
func (r *record) willApply(c Change, l links, vlan int) {
	if c.MTU != 0 {
		r.Settings.MTU = cmp.Or(r.Settings.MTU, l.self.Attrs().MTU)
	}
	for _, f := range flags() {
		if first := f.field(&r.Settings); *f.field(&c) != nil && *first == nil {
			*first = new(l.has(f.bit))
		}
	}
	if r.VLANs == nil {
		r.VLANs, r.Added = map[int]bool{}, map[int][]string{}
	}
	for _, id := range []int{c.VLAN, c.RemoveVLAN} {
		if _, known := r.VLANs[id]; id != 0 && !known {
			r.VLANs[id] = l.vlans[id] != nil
		}
	}
	for _, text := range c.Addresses {
		if !holds(r.Held[vlan].Addresses, netip.MustParsePrefix(text)) && !slices.Contains(r.Added[vlan], text) {
			r.Added[vlan] = append(r.Added[vlan], text)
		}
	}
}

// willLoseAll notes every setting, before the interface loses its power or moves.
func (r *record) willLoseAll(l links) {
	all := Change{MTU: l.self.Attrs().MTU}
	for _, f := range flags() {
		*f.field(&all) = new(true)
	}
	r.willApply(all, l, 0)
	for id := range l.vlans {
		r.willApply(Change{VLAN: id}, l, 0)
	}
}

// play restores an interface that is at home. It goes on after an error, to
// put back all that it can.
func (r *record) play() error {
	var errs []error
	apply := func(c Change, vlan int) {
		errs = append(errs, r.Home.visit(func(l links) error {
			steps, err := l.plan(c, vlan)
			return errors.Join(err, perform(steps))
		}))
	}
	if err := r.Home.visit(func(links) error { return nil }); err != nil {
		return err
	}
	for vlan, added := range r.Added {
		apply(Change{RemoveAddresses: added}, vlan)
	}
	apply(r.Settings, 0)
	for id, was := range r.VLANs {
		if was {
			apply(Change{VLAN: id}, 0)
		} else {
			apply(Change{RemoveVLAN: id}, 0)
		}
	}
	return errors.Join(append(errs, r.Home.visit(func(l links) error { return l.regain(r.Held) }))...)
}

// regain adds the addresses and routes that are missing.
func (l links) regain(held map[int]holding) error {
	now, err := l.holdings()
	if err != nil {
		return err
	}
	var errs []error
	for id, h := range held {
		link := l.on(id)
		if link == nil {
			continue
		}
		name := link.Attrs().Name
		for _, a := range h.Addresses {
			if !holds(now[id].Addresses, prefixOf(a)) {
				a.Flags &= unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
				errs = append(errs, explain(fmt.Sprintf("give %s back to %s", prefixOf(a), name), netlink.AddrReplace(link, &a)))
			}
		}
		for _, r := range h.Routes {
			same := func(o route) bool { return fmt.Sprint(o) == fmt.Sprint(r) }
			if slices.ContainsFunc(now[id].Routes, same) || link.Attrs().RawFlags&unix.IFF_UP == 0 {
				continue
			}
			err := netlink.RouteAppend(&netlink.Route{
				LinkIndex: link.Attrs().Index, Dst: r.Dst, Src: r.Src, Gw: r.Gw, Family: r.Family, Table: r.Table,
				Priority: r.Priority, Flags: r.Flags, Type: r.Type, MTU: r.MTU, Scope: r.Scope, Protocol: r.Protocol,
			})
			if !errors.Is(err, unix.EEXIST) {
				errs = append(errs, explain(fmt.Sprintf("give the route to %s back to %s", r.Dst, name), err))
			}
		}
	}
	return errors.Join(errs...)
}
