package multicast

import (
	"cmp"
	"fmt"
	"slices"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// Causes in a bridge's ports.

// sameBridge reports whether the two hosts' ports are on one bridge, or on
// bridges that veth pairs join.
func (v *view) sameBridge() bool {
	joined, _ := v.crossTrunks(func(_, _ netstate.Link) netstate.Link { return netstate.Link{} })
	return joined
}

// crossTrunks walks from the sender's bridge towards the receiver's. stops
// returns the end, if any, that keeps frames from crossing a trunk. If the walk
// does not get there, the first such end is returned.
func (v *view) crossTrunks(stops func(near, far netstate.Link) netstate.Link) (joined bool, stop netstate.Link) {
	w := v.Switch
	if w == nil || w.In.Port == nil || w.Out.Port == nil {
		return false, stop
	}
	reached := []int{w.In.Master}
	for i := 0; i < len(reached); i++ {
		for _, near := range w.Links {
			if near.Master != reached[i] || near.Kind != "veth" || near.ParentElsewhere {
				continue
			}
			if far := w.Links.At(near.Parent); far.Port == nil || slices.Contains(reached, far.Master) {
				continue
			} else if end := stops(near, far); end.Index == 0 {
				reached = append(reached, far.Master)
			} else if stop.Index == 0 {
				stop = end
			}
		}
	}
	if slices.Contains(reached, w.Out.Master) {
		return true, netstate.Link{}
	}
	return false, stop
}

// trunkPort is a trunk's port that is faulty, when no other way leads round it.
func (v *view) trunkPort(faulty func(netstate.Link) bool) netstate.Link {
	if !v.sameBridge() {
		return netstate.Link{}
	}
	_, stop := v.crossTrunks(func(near, far netstate.Link) netstate.Link { return netstate.Links{near, far}.Find(faulty) })
	return stop
}

// bridge is the one that the receiver's port is on, if that is known.
func (v *view) bridge() netstate.Link {
	if w := v.Switch; w != nil && w.Out.Port != nil {
		return w.Links.At(w.Out.Master)
	}
	return netstate.Link{}
}

func switchDown(v *view) *finding {
	w := v.Switch
	if w == nil {
		return nil
	}
	return cmp.Or(linkDown(&w.Host, w.In), linkDown(&w.Host, w.Out), linkDown(&w.Host, w.Links.At(w.In.Master)), linkDown(&w.Host, v.bridge()),
		linkDown(&w.Host, v.trunkPort(func(l netstate.Link) bool { return !l.Up })))
}

func wrongSegment(v *view) *finding {
	w := v.Switch
	if w == nil || w.In.Index == 0 || w.Out.Index == 0 || v.sameBridge() || !v.total() {
		return nil
	}
	stray := w.Out
	if w.Out.Master == w.Link.Index {
		stray = w.In
	}
	bridgeOf := func(port netstate.Link) string { return cmp.Or(w.Links.At(port.Master).Name, "no bridge") }
	return found("The two hosts are not on the same segment.", w.command("ip link set %s master %s", stray.Name, w.Link.Name),
		fmt.Sprintf("the sender's port %s is on %s, and the receiver's port %s is on %s", w.In.Name, bridgeOf(w.In), w.Out.Name, bridgeOf(w.Out)))
}

func wrongVLAN(v *view) *finding {
	w, bridge := v.Switch, v.bridge()
	if bridge.Bridge == nil || !bridge.Bridge.VLANFiltering || w.In.Port == nil || w.In.Master != bridge.Index || w.InTap == nil || !v.total() {
		return nil
	}
	id := w.InTap.In.VLAN
	if i := slices.IndexFunc(w.In.Port.VLANs, func(l netstate.VLAN) bool { return l.PVID }); id == 0 && i >= 0 {
		id = w.In.Port.VLANs[i].ID
	}
	vlanOf := func(port netstate.Link) int {
		return slices.IndexFunc(port.Port.VLANs, func(l netstate.VLAN) bool { return l.ID == id })
	}
	wanted := v.Receiver.Link.VLAN // 0 for untagged frames
	add := w.command("bridge vlan add dev %s vid %d"+when(wanted == 0, " pvid untagged"), w.Out.Name, id)
	switch out := vlanOf(w.Out); {
	case id == 0:
		return found("The sender's port takes no untagged frames.", "# Give it one: "+w.command("bridge vlan add dev %s vid VLAN pvid untagged", w.In.Name), w.In.Name+" has no PVID")
	case vlanOf(w.In) < 0:
		return found(fmt.Sprintf("The sender's port is not in VLAN %d.", id), w.command("bridge vlan add dev %s vid %d", w.In.Name, id),
			fmt.Sprintf("the frames enter %s tagged with VLAN %d", w.In.Name, id))
	case out < 0:
		return found(fmt.Sprintf("The receiver's port is not in VLAN %d.", id), add,
			fmt.Sprintf("the frames enter %s in VLAN %d, which %s does not carry", w.In.Name, id, w.Out.Name))
	case w.Out.Port.VLANs[out].Untagged != (wanted == 0):
		return found(fmt.Sprintf("The receiver and its port disagree on whether VLAN %d is tagged.", id), add,
			fmt.Sprintf("%s sends VLAN %d %stagged", w.Out.Name, id, when(wanted != 0, "un")))
	}
	return nil
}

func portBlocked(v *view) *finding {
	w := v.Switch
	if w == nil || !v.total() {
		return nil
	}
	blocked := func(l netstate.Link) bool { return l.Port != nil && l.Port.State != "forwarding" }
	for _, port := range []netstate.Link{w.In, w.Out, v.trunkPort(blocked)} {
		if blocked(port) {
			return found(port.Name+" does not forward.",
				w.command("bridge link set dev %s state 3", port.Name)+" # With STP on, wait for it or remove the loop instead.",
				fmt.Sprintf("%s is in the spanning-tree state %s", port.Name, port.Port.State))
		}
	}
	switch in, out := w.In.Port, w.Out.Port; {
	case in != nil && in.Locked && !w.SenderLearned:
		return found(w.In.Name+" is locked, and the sender is not allowed on it.", w.command("bridge link set dev %s locked off", w.In.Name),
			fmt.Sprintf("the fdb does not hold %s", v.Sender.Link.MAC))
	case in != nil && out != nil && in.Isolated && out.Isolated && w.In.Master == w.Out.Master:
		return found("Both ports are isolated, so the bridge passes nothing between them.", w.command("bridge link set dev %s isolated off", w.Out.Name),
			fmt.Sprintf("%s and %s both have isolated on", w.In.Name, w.Out.Name))
	}
	return nil
}

func floodingOff(v *view) *finding {
	w := v.Switch
	if v.bridge().Index == 0 || w.Out.Port.Flood || v.snooping() || !v.total() {
		return nil
	}
	why := "has no querier, so it floods and does not use its mdb"
	if !v.bridge().Bridge.Snooping || !v.Flow.snooped() {
		why = "does not snoop this group, so it floods"
	}
	return found("The bridge floods this group, and the receiver's port is left out of flooding.", w.command("bridge link set dev %s mcast_flood on", w.Out.Name),
		w.Out.Name+" has mcast_flood off", v.bridge().Name+" "+why)
}

// querierTooNew finds flooding off on a bridge that has the membership and
// discards nothing, yet does not forward. It floods until its querier has run
// for one response interval, and does not tell when that is.
func querierTooNew(v *view) *finding {
	w := v.Switch
	if !v.snooping() || v.unregistered() || w.Out.Port.Flood || !w.Traced || !v.total() || w.In.Master != w.Out.Master ||
		len(v.dropped(&w.Host, drops.Datagram, on(reason(""), w.In, w.Out))) > 0 {
		return nil
	}
	return found("The bridge still floods this group, and the receiver's port is left out of flooding.", w.command("bridge link set dev %s mcast_flood on", w.Out.Name),
		w.Out.Name+" has mcast_flood off", "the mdb has the receiver's entry, and the bridge neither used it nor dropped anything",
		fmt.Sprintf("%s floods for the first %v of a querier", v.bridge().Name, v.bridge().Bridge.ResponseInterval))
}
