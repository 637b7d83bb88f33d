package multicast

import (
	"cmp"
	"fmt"
	"strings"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
	"hilrig/captures/packet"
)

// Causes in the frames themselves: their MAC addresses, sizes, fragments and checksums.

// onlySmallArrive reports whether the second burst's small half came, and not the rest.
func (v *view) onlySmallArrive() bool {
	return v.Sender != nil && v.Promiscuous.Datagrams > 0 && v.Promiscuous.Size < v.Sender.Burst.Size
}

func macFilter(v *view) *finding {
	r, seen := v.Receiver, v.Promiscuous
	if seen == nil || seen.Datagrams == 0 || v.onlySmallArrive() {
		return nil
	}
	mode := cmp.Or(when(seen.OddMACs > 0 && !isGroupMAC(seen.MAC), "promisc"), "allmulticast")
	return found("The MAC filter of "+r.Link.Name+" keeps them out.", r.command("ip link set %s %s on", r.Link.Name, mode),
		"none came in until "+r.Link.Name+" was promiscuous", v.describeOddMACs(*seen))
}

func isGroupMAC(mac string) bool { return len(mac) > 1 && strings.ContainsAny(mac[1:2], "13579bdf") }

func (v *view) describeOddMACs(seen Seen) string {
	mac := packet.GroupMAC(v.Flow.Group.Addr())
	return when(seen.OddMACs > 0, "the frames are sent to %s, and the group's address is %s", seen.MAC, strings.ReplaceAll(fmt.Sprintf("% x", mac), " ", ":"))
}

// forAnotherHost reports whether the lost frames carry a unicast address that is not the receiver's.
func (v *view) forAnotherHost(seen Seen) bool {
	return v.Receiver != nil && v.explains(seen.OddMACs) && !isGroupMAC(seen.MAC) && seen.MAC != v.Receiver.Link.MAC
}

func sentToWrongMAC(v *view) *finding {
	s := v.Sender
	if s.Tap == nil || !v.forAnotherHost(s.Tap.Out) {
		return nil
	}
	return found("The frames leave the sender with another host's MAC address.",
		s.command("ip neighbour del %s dev %s", v.Flow.Group.Addr(), s.Link.Name)+" # If there is no such entry, an egress rule rewrites them.", v.describeOddMACs(s.Tap.Out))
}

func wrongMAC(v *view) *finding {
	r := v.Receiver
	if r == nil || r.Tap == nil || !v.forAnotherHost(r.Tap.In) {
		return nil
	}
	return found("The frames carry another host's MAC address, so the receiver ignores them.",
		"# Find what rewrites the destination MAC: a bridge rule, a static neighbour entry, or a multicast-to-unicast setting.",
		v.describeOddMACs(r.Tap.In), r.describeDrops(v.dropped(&r.Host, drops.Datagram, reason("OTHERHOST"))))
}

// tooBig blames a link whose MTU is below the size of the packets that left.
func (v *view) tooBig(h *Host, link netstate.Link) *finding {
	const tagRoom = 4 // which Linux allows whether or not there is a tag
	if v.Sender == nil || v.Sender.Tap == nil || link.Index == 0 || v.Sender.Tap.Out.Packet <= link.MTU+tagRoom {
		return nil
	}
	return found(fmt.Sprintf("The packets are too big for %s.", link.Name), h.command("ip link set %s mtu %d", link.Name, v.Sender.Link.MTU),
		fmt.Sprintf("they are %d bytes, and the MTU of %s is %d", v.Sender.Tap.Out.Packet, link.Name, link.MTU))
}

func switchMTU(v *view) *finding {
	if w := v.Switch; w != nil {
		if f := v.tooBig(&w.Host, w.In); f != nil && v.from == left {
			return f
		}
		if f := v.tooBig(&w.Host, w.Out); f != nil && v.breaks(switchIn, switchOut) {
			return f
		}
	}
	if v.Promiscuous == nil || !v.onlySmallArrive() || v.Sender.Tap == nil || v.Sender.Tap.Out.Packet <= 576 || receiverMTU(v) != nil {
		return nil
	}
	return found("Something between the hosts passes small packets and not these.", "# Raise the MTU of every port on the way, or send smaller datagrams.",
		fmt.Sprintf("of a second burst, datagrams of %d bytes arrived and those of %d did not", v.Promiscuous.Size, v.Sender.Burst.Size))
}

func receiverMTU(v *view) *finding {
	// A physical NIC often takes frames above its MTU, so that alone proves nothing.
	if link := v.Receiver.Link; link.Kind != "" || v.from == switchOut || v.Promiscuous != nil && v.onlySmallArrive() {
		return v.tooBig(&v.Receiver.Host, link)
	}
	return nil
}

func (v *view) fragmentsLost(h *Host, summary string, evidence ...string) *finding {
	return found(summary, fmt.Sprintf("# Let IP fragments through, or keep each datagram within %d bytes.", v.Receiver.Link.MTU-v.Flow.headerSize()-8),
		append(evidence, h.describeDrops(v.dropped(h, drops.Fragment, reason("NETFILTER_DROP", "TC_", "QDISC_", "FRAG_"))))...)
}

func describeIncomplete(seen Seen, place string) string {
	return fmt.Sprintf("at %s, %d of %s lacked a piece", place, seen.Incomplete, count(seen.Fragmented, "fragmented datagram"))
}

func fragmentsNotSent(v *view) *finding {
	s := v.Sender
	if s == nil || s.Tap == nil || s.Tap.Missed > 0 || !v.explains(s.Tap.Out.Incomplete) {
		return nil
	}
	return v.fragmentsLost(&s.Host, "The sender does not let all fragments out.", describeIncomplete(s.Tap.Out, v.place(left)))
}

func fragmentsNotForwarded(v *view) *finding {
	r := v.Receiver
	if r == nil || r.Tap == nil || r.Tap.Missed > 0 || !v.explains(r.Tap.In.Incomplete) {
		return nil
	}
	h := &Host{}
	if v.Switch != nil {
		h = &v.Switch.Host
	}
	return v.fragmentsLost(h, "Fragments are lost on the way, so the datagrams cannot be put together.", describeIncomplete(r.Tap.In, v.place(arrived)))
}

func fragmentsNotReassembled(v *view) *finding {
	r := v.Receiver
	whole := v.Flow.family("IpReasmOKs", "Ip6ReasmOKs")
	if r.Tap == nil || r.Tap.In.Fragmented < max(v.lost, 1) || r.Counters[whole] >= r.Tap.In.Fragmented {
		return nil
	}
	failed := v.Flow.family("IpReasmFails", "Ip6ReasmFails")
	if len(v.dropped(&r.Host, drops.Fragment, reason("NETFILTER_DROP", "TC_", "FRAG_"))) == 0 && r.Counters[failed] == 0 &&
		r.Counters[v.Flow.family("IpReasmReqds", "Ip6ReasmReqds")] < v.lost {
		return nil
	}
	return v.fragmentsLost(&r.Host, "Every fragment arrives, but the receiver does not put them together.",
		fmt.Sprintf("%s came in, and %s rose by %d", count(r.Tap.In.Fragmented, "fragmented datagram"), whole, r.Counters[whole]), r.describeCounter(failed))
}

func badChecksum(v *view) *finding {
	r := v.Receiver
	if r == nil {
		return nil
	}
	bad, counter := 0, v.Flow.family("UdpInCsumErrors", "Udp6InCsumErrors")
	if r.Tap != nil {
		bad = r.Tap.In.BadChecksum
	}
	events := v.dropped(&r.Host, drops.Datagram, reason("UDP_CSUM", "IP_CSUM"))
	// The kernel checks a large datagram as it is read, and may give no event then.
	unverified := r.Tap == nil && v.Sender != nil || r.Tap != nil && r.Tap.In.Fragmented > 0
	if !v.explains(bad) && !v.explains(sum(events)) && (!unverified || r.Counters[counter] < max(v.lost, 1)) && !v.counts(&r.Host, r.Counters["IpExtInCsumErrors"]) {
		return nil
	}
	return found("The datagrams arrive with a wrong checksum.",
		"# Find what rewrites them on the way. If nothing does, turn off the sender's checksum offload: ethtool -K INTERFACE tx off",
		when(bad > 0, "%s on %s had a wrong UDP checksum", count(bad, "datagram"), r.Link.Name), r.describeDrops(events), r.describeCounter(counter))
}
