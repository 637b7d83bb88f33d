package multicast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
	"hilrig/captures/packet"
)

// Causes in what filters or damages frames: firewalls, tc, XDP, MAC filters,
// MTUs and checksums.

// culprits picks the rules to blame for one kind of packet. proven says that the
// kernel is known to have dropped it, so that a rule which only may match will do.
func (v *view) culprits(h *Host, what drops.What, proven bool) []firewall.Verdict {
	all := h.Rules[what]
	sure := slices.DeleteFunc(slices.Clone(all), func(r firewall.Verdict) bool {
		return !r.Certain && (what != drops.Datagram || r.Counted == 0 || r.Counted < v.lost)
	})
	if len(sure) == 0 && proven {
		return all
	}
	return sure
}

func describeRules(what drops.What, rules []firewall.Verdict) (lines []string) {
	for _, r := range rules[:min(len(rules), 4)] {
		lines = append(lines, r.String()+cmp.Or(when(r.Certain, " %s each %s", cmp.Or(when(r.Diverts, "diverts"), "drops"), what), " may match")+
			when(r.ReversePath, ", by the route back to the source")+when(r.Counted > 0, "; its counter rose by %d", r.Counted))
	}
	return lines
}

// allow writes the commands that let one kind of packet past the rules.
// hook is the way that the packet takes, for when no nftables rule is to blame.
func (v *view) allow(h *Host, what drops.What, rules []firewall.Verdict, hook firewall.Hook) string {
	group, port := v.Flow.Group.Addr(), v.Flow.Group.Port()
	nft := fmt.Sprintf("%s daddr %s udp dport %d", v.Flow.family("ip", "ip6"), group, port)
	iptables := fmt.Sprintf("-d %s -p udp --dport %d", group, port)
	if what != drops.Datagram {
		nft, iptables = "meta l4proto "+v.Flow.family("igmp", "ipv6-icmp"), "-p "+v.Flow.family("igmp", "ipv6-icmp")
	}
	var commands []string
	for _, r := range rules {
		command := h.command("nft insert rule %s %s %s "+nft+" accept", r.Family, r.Table, r.Base)
		if r.Base == strings.ToUpper(string(r.Hook)) && (r.Family == "ip" || r.Family == "ip6") && slices.Contains([]string{"filter", "raw", "mangle", "security", "nat"}, r.Table) {
			command = h.command("%stables -t %s -I %s "+iptables+" -j ACCEPT", r.Family, r.Table, r.Base)
		}
		if !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	if len(commands) > 0 {
		return strings.Join(commands, " && ")
	}
	first := cmp.Or(when(hook == firewall.Output, "OUTPUT"), "PREROUTING")
	for _, table := range h.LegacyTables {
		last := strings.ToUpper(string(hook))
		for _, chain := range slices.Compact(map[string][]string{"raw": {first}, "mangle": {first, last}, "filter": {last}}[table]) {
			commands = append(commands, h.command("%stables-legacy -t %s -I %s "+iptables+" -j ACCEPT", v.Flow.family("ip", "ip6"), table, chain))
		}
	}
	return cmp.Or(strings.Join(commands, " && "), "# No nftables or iptables rule explains it. Look at ip xfrm policy, ebtables-legacy, and BPF programs on netfilter hooks.")
}

// firewall blames a host's rules for drops on the given links. refused says that
// the kernel has already told the sender so.
func (v *view) firewall(h *Host, side Side, refused bool, links ...netstate.Link) *finding {
	events := v.dropped(h, drops.Datagram, on(reason("NETFILTER_DROP"), links...))
	proven := refused || v.explains(sum(events))
	rules := v.culprits(h, drops.Datagram, proven)
	diverted := !proven && slices.ContainsFunc(rules, func(r firewall.Verdict) bool { return r.Diverts && r.Certain }) // which is no drop to the kernel
	if !proven && !diverted && (h.Traced || len(rules) == 0) {
		return nil
	}
	fix := v.allow(h, drops.Datagram, rules, map[Side]firewall.Hook{AtSender: firewall.Output, AtSwitch: firewall.Forward, AtReceiver: firewall.Input}[side])
	if len(rules) == 1 && rules[0].ReversePath && side == AtReceiver {
		fix = h.routeBack(v.source().Addr())
	}
	does := "drops them"
	if diverted {
		does, fix = "sends them to another address, port or device", fix+" # A flow that NAT has met keeps its way until conntrack forgets it."
	}
	return found(fmt.Sprintf("The %s's firewall %s.", side, does), fix, append(describeRules(drops.Datagram, rules), h.describeDrops(events),
		when(len(rules) == 0 && len(h.LegacyTables) > 0, "no nftables rule matches, and iptables-legacy has the tables %s", listed(h.LegacyTables)))...)
}

func senderFirewall(v *view) *finding {
	s := v.Sender
	f := v.firewall(&s.Host, AtSender, s.Sent.Error == "EPERM", s.Link)
	if f != nil && v.sendError() != "" {
		f.evidence = append(f.evidence, v.sendError())
	}
	return f
}

func switchFirewall(v *view) *finding {
	w := v.Switch
	if w == nil {
		return nil
	}
	links := []netstate.Link{w.In, w.Out}
	// A drop on the bridge itself is of its own copy, unless br_netfilter is at work.
	if slices.ContainsFunc(w.Rules[drops.Datagram], func(r firewall.Verdict) bool { return r.Hook == firewall.Prerouting }) {
		links = append(links, w.Link)
	}
	return v.firewall(&w.Host, AtSwitch, false, links...)
}

func receiverFirewall(v *view) *finding {
	if v.at[arrived] <= 0 && !v.looped && !v.Receiver.Traced {
		return nil
	}
	return v.firewall(&v.Receiver.Host, AtReceiver, false, v.Receiver.Link)
}

func ipsecPolicy(v *view) *finding {
	r := v.Receiver
	events := v.dropped(&r.Host, drops.Datagram, reason("XFRM_POLICY"))
	if !v.explains(sum(events)) {
		return nil
	}
	return found("An IPsec policy of the receiver refuses them.",
		r.command("ip xfrm policy add dst %s proto udp dport %d dir in priority 0 action allow", v.Flow.Group.Addr(), v.Flow.Group.Port())+
			" # A policy of the same priority still wins; ip xfrm policy lists them.", r.describeDrops(events))
}

// trafficControl blames the filters or the queue on one way through a link.
func (v *view) trafficControl(h *Host, link netstate.Link, way string) *finding {
	for _, q := range h.Qdiscs {
		if q.Link != link.Index || way == "ingress" && !q.Hook || way == "egress" && q.Kind == "ingress" {
			continue
		}
		match, name := reason("QDISC_"), fmt.Sprintf("The %s qdisc on %s", q.Kind, link.Name)
		fix := h.command("tc qdisc del dev %s root", link.Name) + " # Or raise its limits."
		if q.Hook {
			match, name = reason("TC_"+strings.ToUpper(way)), fmt.Sprintf("A tc %s filter on %s", way, link.Name)
			fix = h.command("tc filter del dev %s "+way, link.Name) + " # This removes them all; tc filter show lists them first."
		}
		if taken := q.Redirected[way]; taken > 0 && taken >= v.lost {
			return found(name+" sends them elsewhere.", fix, fmt.Sprintf("its mirred action redirected %s", count(taken, "packet")))
		}
		events := v.dropped(h, drops.Datagram, on(match, link))
		if v.explains(sum(events)) || v.counts(h, q.Drops) || q.Held > 0 && q.Drops+q.Held >= v.lost {
			return found(name+" drops or holds them.", fix, h.describeDrops(events),
				when(q.Drops+q.Held > 0, "the %s qdisc dropped %d, and still holds %d", q.Kind, q.Drops, q.Held))
		}
	}
	if events := v.dropped(h, drops.Datagram, on(reason("TC_"+strings.ToUpper(way)), link)); v.explains(sum(events)) {
		return found(fmt.Sprintf("A tcx %s program on %s drops them.", way, link.Name),
			h.command("bpftool net show dev %s", link.Name)+" # Then stop the program that it names.", h.describeDrops(events))
	}
	return nil
}

func senderTrafficControl(v *view) *finding {
	return v.trafficControl(&v.Sender.Host, v.Sender.Link, "egress")
}

func switchTrafficControl(v *view) *finding {
	w := v.Switch
	if w == nil {
		return nil
	}
	return cmp.Or(v.trafficControl(&w.Host, w.In, "ingress"), v.trafficControl(&w.Host, w.Out, "egress"))
}

func receiverTrafficControl(v *view) *finding {
	if v.at[arrived] <= 0 {
		return nil
	}
	return v.trafficControl(&v.Receiver.Host, v.Receiver.Link, "ingress")
}

// xdp blames a link's XDP program, which runs before any tap. A driver's own XDP
// leaves no drop event, so cornered says that nothing else lies in the break.
func (v *view) xdp(h *Host, link netstate.Link, cornered bool) *finding {
	events := v.dropped(h, drops.Datagram, on(func(d drops.Drop) bool { return d.Reason == "XDP" || strings.Contains(d.Function, "xdp") }, link))
	if link.XDP == 0 || !v.explains(sum(events)) && (!cornered || link.Kind != "veth") {
		return nil
	}
	return found("The XDP program on "+link.Name+" drops them.",
		h.command("ip link set dev %s xdpgeneric off", link.Name)+"; "+h.command("ip link set dev %s xdp off", link.Name),
		fmt.Sprintf("XDP program %d is attached to %s", link.XDP, link.Name), h.describeDrops(events))
}

func switchXDP(v *view) *finding {
	if v.Switch == nil {
		return nil
	}
	return v.xdp(&v.Switch.Host, v.Switch.In, v.from == left && v.to == switchIn)
}

func receiverXDP(v *view) *finding {
	return v.xdp(&v.Receiver.Host, v.Receiver.Link, v.from == switchOut && v.to == arrived)
}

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
