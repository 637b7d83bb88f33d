package multicast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hilrig/captures/multicast/netstate"
)

// Causes in which interface a host sends, joins or receives on.

// shareSubnet reports whether two links have addresses in one subnet.
func shareSubnet(a, b netstate.Link) bool {
	for _, x := range a.Addresses {
		for _, y := range b.Addresses {
			if x.Prefix.Addr().IsGlobalUnicast() && x.Prefix.Overlaps(y.Prefix) {
				return true
			}
		}
	}
	return false
}

// wrongInterface finds a host using an interface that does not lead to the other
// host, when it has one that does. ports and farPort are known only with a switch.
func (v *view) wrongInterface(h, far *Host, ports map[int]int, farPort netstate.Link, flag string) *finding {
	if !v.total() || v.sameBridge() || shareSubnet(h.Link, far.Link) && !h.Auto {
		return nil
	}
	leads := func(l netstate.Link) bool { return shareSubnet(l, far.Link) }
	why := fmt.Sprintf("is in the subnet of the other host's %s (%s)", far.Link.Name, addresses(far.Link, v.Flow))
	if w := v.Switch; w != nil && (w.In.Master == w.Link.Index || w.Out.Master == w.Link.Index) {
		if farPort.Master != w.Link.Index {
			return nil
		}
		leads = func(l netstate.Link) bool { return w.Links.At(ports[l.Index]).Master == w.Link.Index }
		why = "is cabled to " + w.Link.Name + ", as the other host is"
	} else if far.Auto && !h.Auto {
		return nil
	}
	// Whoever names two interfaces of one host means the wire between them.
	right := h.Links.Find(func(l netstate.Link) bool { return leads(l) && (h.Auto || h.ID != far.ID || l.Index != far.Link.Index) })
	if right.Index == 0 || leads(h.Link) {
		return nil
	}
	evidence := []string{fmt.Sprintf("%s %s, and %s is not", right.Name, why, h.Link.Name), when(!right.Up, "%s is down", right.Name)}
	if v.Receiver.Tap != nil {
		evidence = append(evidence, v.sightings()...)
	}
	if h.Auto {
		return found(fmt.Sprintf("The route for %s picks %s, but the other host is on %s.", v.Flow.Group.Addr(), h.Link.Name, right.Name),
			when(!right.Up, "%s && ", h.command("ip link set %s up", right.Name))+h.routeGroup(v.Flow, right.Name), evidence...)
	}
	how := fmt.Sprintf("%s %s", flag, Endpoint{h.NetNS, right.Name})
	if v.Apart != nil {
		how = flag + " takes its name in the agent's bench file"
	}
	return found(fmt.Sprintf("%s does not lead to the other host; %s does.", h.Link.Name, right.Name), fmt.Sprintf("# Use %s (%s).", right.Name, how), evidence...)
}

func senderOnWrongInterface(v *view) *finding {
	if v.Receiver == nil {
		return nil
	}
	w := cmp.Or(v.Switch, &SwitchEvidence{})
	return v.wrongInterface(&v.Sender.Host, &v.Receiver.Host, w.SenderPorts, w.Out, "--from")
}

func receiverOnWrongInterface(v *view) *finding {
	if v.Sender == nil {
		return nil
	}
	w := cmp.Or(v.Switch, &SwitchEvidence{})
	return v.wrongInterface(&v.Receiver.Host, &v.Sender.Host, w.ReceiverPorts, w.In, "--to")
}

// otherArrival is an unrelated interface of the receiver on which the flow came in.
func (v *view) otherArrival() netstate.Link {
	r := v.Receiver
	for _, t := range r.OtherTaps {
		link := r.Links.At(t.Link)
		if t.In.Datagrams > 0 && !r.restsOn(link) && v.at[arrived] == 0 {
			return link
		}
	}
	return netstate.Link{}
}

// arrivesOffSegment finds the flow on a VLAN that the receiver lacks, or on a NIC
// that the addresses show it was not meant for.
func arrivesOffSegment(v *view) *finding {
	r := v.Receiver
	if r == nil || r.Tap == nil || v.at[arrived] != 0 {
		return nil
	}
	other := v.otherArrival()
	i := slices.IndexFunc(r.Tap.Strays, func(s Stray) bool { return s.VLAN != 0 && s.Port == v.Flow.Group.Port() })
	switch {
	case i >= 0 && other.Index == 0:
		id := r.Tap.Strays[i].VLAN
		return found(fmt.Sprintf("The group arrives tagged with VLAN %d, and the receiver is not on that VLAN.", id),
			r.command("ip link add link %s name vlan%d up type vlan id %d", r.Link.Name, id, id)+" # Then join there. Or have the switch's port send it untagged.", v.sightings()...)
	case other.Index != 0 && v.Sender != nil && shareSubnet(v.Sender.Link, r.Link) && !shareSubnet(v.Sender.Link, other):
		return found(fmt.Sprintf("The sender is in the subnet of %s, but on the segment of %s.", r.Link.Name, other.Name),
			"# Check the cables, and the VLAN of the sender's port.", v.sightings()...)
	}
	return nil
}

func arrivesElsewhere(v *view) *finding {
	r, other := v.Receiver, v.otherArrival()
	if other.Index == 0 {
		return nil
	}
	return found(fmt.Sprintf("The group arrives on %s, not on %s.", other.Name, r.Link.Name), v.joinOn(other.Name), v.sightings()...)
}

// joinOn says how to move the application's join to a link.
func (v *view) joinOn(link string) string {
	return v.Receiver.routeGroup(v.Flow, link) + " # Then join again. A join that names an interface must name " + link + "."
}

func joinedElsewhere(v *view) *finding {
	r := v.Receiver
	if master := r.Links.At(r.Link.Master); master.Index != 0 && master.Kind != "vrf" && v.at[arrived] > 0 && v.at[passed] == 0 {
		return found(fmt.Sprintf("%s is a port of %s, which gets its traffic.", r.Link.Name, master.Name), v.joinOn(master.Name), r.Link.Name+" has the master "+master.Name)
	}
	if !v.lacksMembership() || len(r.After) == 0 {
		return nil
	}
	if m, ok := membershipOn(r.After, v.otherArrival().Index); ok {
		name := r.Links.At(m.Link).Name
		return found(fmt.Sprintf("The group is joined on %s and arrives there, not on %s.", name, r.Link.Name), "# Listen with --on "+Endpoint{r.NetNS, name}.String()+".", v.sightings()...)
	}
	var names []string
	for _, m := range r.After {
		if names = append(names, r.Links.At(m.Link).Name); m.Link == r.Link.Index {
			return nil
		}
	}
	return found(fmt.Sprintf("The group is joined on %s, not on %s.", strings.Join(names, " and "), r.Link.Name), v.joinOn(r.Link.Name),
		fmt.Sprintf("/proc/net/%s lists %s only under %s", v.Flow.family("igmp", "igmp6"), v.Flow.Group.Addr(), strings.Join(names, " and ")))
}
