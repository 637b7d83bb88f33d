package multicast

import (
	"cmp"
	"slices"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// Causes under a stacked interface, which lie inside the host but beyond its tap.

// restsOn reports whether the interface in use gets its frames from a link: a
// bridge or a bond from its port, and a VLAN or a macvlan from its parent.
func (h *Host) restsOn(link netstate.Link) bool {
	return h.Link.Index != 0 && link.Master == h.Link.Index || !h.Link.ParentElsewhere && h.Link.Parent == link.Index && h.Link.Kind != "veth"
}

// uplink is the one link that the interface in use rests on. It is zero if there are none or several.
func (h *Host) uplink() netstate.Link {
	if lower := slices.DeleteFunc(slices.Clone(h.Links), func(l netstate.Link) bool { return !h.restsOn(l) }); len(lower) == 1 {
		return lower[0]
	}
	return netstate.Link{}
}

func uplinkFirewall(v *view) *finding {
	if s := v.Sender; s.uplink().Index != 0 {
		return v.firewall(&s.Host, AtSender, false, s.uplink())
	}
	return nil
}

func uplinkTrafficControl(v *view) *finding {
	if s := v.Sender; s.uplink().Index != 0 {
		return v.trafficControl(&s.Host, s.uplink(), "egress")
	}
	return nil
}

// lowerLinks lists the links under the receiver's interface on which the flow was seen or dropped.
func (v *view) lowerLinks() netstate.Links {
	r := v.Receiver
	return slices.DeleteFunc(slices.Clone(r.Links), func(l netstate.Link) bool {
		tapped := slices.ContainsFunc(r.OtherTaps, func(t Trace) bool { return t.Link == l.Index && t.In.Datagrams > v.at[arrived] })
		return !r.restsOn(l) || !tapped && len(v.dropped(&r.Host, drops.Datagram, func(d drops.Drop) bool { return d.Link == l.Index })) == 0
	})
}

func lowerFirewall(v *view) *finding {
	if lower := v.lowerLinks(); len(lower) > 0 {
		return v.firewall(&v.Receiver.Host, AtReceiver, false, append(lower, v.Receiver.Link)...)
	}
	return nil
}

func lowerTrafficControl(v *view) (f *finding) {
	for _, link := range v.lowerLinks() {
		f = cmp.Or(f, v.trafficControl(&v.Receiver.Host, link, "ingress"))
	}
	return f
}
