package multicast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
)

// Causes in what filters packets: firewalls, IPsec policies, tc and XDP.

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
