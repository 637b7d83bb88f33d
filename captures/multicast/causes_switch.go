package multicast

import (
	"cmp"
	"fmt"
	"slices"

	"hilrig/captures/multicast/netstate"
)

// Causes in a bridge's ports.

// sameBridge reports whether frames can pass between the two hosts' ports: on
// one bridge, or on bridges that veth pairs join.
func (v *view) sameBridge() bool {
	w := v.Switch
	if w == nil || w.In.Port == nil || w.Out.Port == nil {
		return false
	}
	reached := []int{w.In.Master}
	for i := 0; i < len(reached); i++ {
		for _, port := range w.Links {
			far := w.Links.At(port.Parent).Master
			if port.Master == reached[i] && port.Kind == "veth" && !port.ParentElsewhere && far != 0 && !slices.Contains(reached, far) {
				reached = append(reached, far)
			}
		}
	}
	return slices.Contains(reached, w.Out.Master)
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
	return cmp.Or(linkDown(&w.Host, w.In), linkDown(&w.Host, w.Out), linkDown(&w.Host, w.Links.At(w.In.Master)), linkDown(&w.Host, v.bridge()))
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
	for _, port := range []netstate.Link{w.In, w.Out} {
		if port.Port != nil && port.Port.State != "forwarding" {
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
