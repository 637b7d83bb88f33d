package multicast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// side is whose a point is.
func (p point) side() Side {
	switch {
	case p <= left:
		return AtSender
	case p <= switchOut:
		return AtSwitch
	}
	return AtReceiver
}

// label names a point on this path, or is empty if the path lacks it.
func (v *view) label(p point) string {
	port := func(l netstate.Link, way string) string { return when(l.Index != 0, "%s %s", l.Name, way) }
	switch side := p.side(); {
	case side == AtSender && v.Sender == nil, side == AtSwitch && (v.Switch == nil || v.looped), side == AtReceiver && v.Receiver == nil:
		return ""
	}
	switch p {
	case asked:
		return "burst"
	case accepted:
		return "send calls"
	case left:
		return when(!v.looped, "%s", port(v.Sender.Link, "out"))
	case switchIn:
		return port(v.Switch.In, "in")
	case switchOut:
		return port(v.Switch.Out, "out")
	case arrived:
		if v.looped {
			return when(v.Sender == nil, "%s", port(v.Receiver.Link, "out"))
		}
		return port(v.Receiver.Link, "in")
	case passed:
		return "IP stack"
	}
	if v.Sender == nil && !v.expectsApplication() {
		return "UDP"
	}
	return "socket"
}

func (v *view) path() (hops []Hop) {
	for p := range points {
		if name := v.label(p); name != "" {
			hops = append(hops, Hop{Side: p.side(), Name: name, Count: v.count(p), Break: v.broken && p == v.to})
		}
	}
	return hops
}

// place names a point in a sentence.
func (v *view) place(p point) string {
	if v.label(p) == "" {
		return "the " + string(p.side())
	}
	return fmt.Sprintf("the %s's %s", p.side(), v.label(p))
}

func (v *view) describeBreak() string {
	switch {
	case v.to == accepted:
		return "the sender's kernel refused " + count(v.lost, "datagram")
	case v.lost > 0 && v.Sender == nil && v.to == arrived:
		return fmt.Sprintf("the %s numbering shows %d missing before %s", v.Receiver.Tap.In.Numbered.Format, v.lost, v.place(arrived))
	case v.lost > 0:
		return fmt.Sprintf("%s vanished between %s and %s", count(v.lost, "datagram"), v.place(v.from), v.place(v.to))
	case v.Receiver == nil:
		return "what left the sender could not be counted"
	case v.silence > 0:
		in := v.Receiver.Tap.In
		return fmt.Sprintf("the stream ran for %v, stopped %v after listening began, and stayed away for %v",
			rounded(in.Last.Sub(in.First)), rounded(in.Last.Sub(v.Receiver.Start)), rounded(v.silence))
	case v.at[v.to] == 0:
		return fmt.Sprintf("nothing for %s came in on %s in %v", v.Flow.Group, v.Receiver.Link.Name, rounded(v.Receiver.End.Sub(v.Receiver.Start)))
	}
	return fmt.Sprintf("what reached %s could not be counted", v.place(v.to))
}

func (v *view) describeDelivery() string {
	switch {
	case v.Receiver == nil && v.at[left] == uncounted:
		return fmt.Sprintf("The kernel accepted all %s.", count(v.at[accepted], "datagram"))
	case v.Receiver == nil:
		return fmt.Sprintf("All %s left %s.", count(v.at[left], "datagram"), v.Sender.Link.Name)
	case v.Sender != nil:
		return fmt.Sprintf("All %s arrived.", count(v.at[received], "datagram"))
	}
	return fmt.Sprintf("%s from %s reached %s.", count(v.at[received], "datagram"), v.source().Addr(), v.place(received))
}

// hosts lists the sides that were watched, within a stretch of the path.
func (v *view) hosts(from, to point) (sides []Side, hosts []*Host) {
	if v.Sender != nil && from < left {
		sides, hosts = append(sides, AtSender), append(hosts, &v.Sender.Host)
	}
	if v.Switch != nil && from < arrived && to > left {
		sides, hosts = append(sides, AtSwitch), append(hosts, &v.Switch.Host)
	}
	if v.Receiver != nil && to >= arrived {
		sides, hosts = append(sides, AtReceiver), append(hosts, &v.Receiver.Host)
	}
	return sides, hosts
}

// unknown gives what is known of a break with no cause, and what would tell more.
func (v *view) unknown() *finding {
	var evidence, next []string
	sides, hosts := v.hosts(v.from, v.to)
	for i, h := range hosts {
		// A bridge's own stack discards its copy of a flooded datagram.
		events := v.dropped(h, drops.Datagram, func(d drops.Drop) bool { return sides[i] != AtSwitch || d.Link != h.Link.Index })
		evidence = append(evidence, when(len(events) > 0, "at the %s %s", sides[i], h.describeDrops(events)))
		if len(h.Gaps) > 0 && !slices.Contains(next, asRoot) {
			next = append(next, asRoot)
		}
		if sides[i] == AtReceiver && v.to == arrived {
			continue
		}
		evidence = append(evidence, v.hostSuspects(sides[i], h)...)
	}
	if v.breaks(left, arrived) && v.Receiver != nil && v.Receiver.Tap != nil {
		evidence, next = append(evidence, v.wireSuspects()...), append(next, v.wireAdvice()...)
	}
	if len(next) == 0 {
		next = []string{"Record both sides of the break with rig capture, and compare them with rig trace"}
	}
	summary := fmt.Sprintf("The evidence names no cause between %s and %s.", v.place(v.from), v.place(v.to))
	return found(summary, "# "+strings.Join(next, ". # ")+".", evidence...)
}

const asRoot = "Run it as root on Linux 5.17 or later, for taps, firewall rules and the kernel's drop reasons"

// hostSuspects lists what could matter in a host, but proves nothing.
func (v *view) hostSuspects(side Side, h *Host) (suspects []string) {
	if side == AtSender {
		suspects = append(suspects, v.sendError())
	}
	for _, q := range h.Qdiscs {
		suspects = append(suspects, when(q.Hook && q.Link == h.Link.Index, "%s has a hook for tc filters, which can take packets without a trace", h.Link.Name))
	}
	if h.Traced {
		return suspects
	}
	for _, rule := range h.Rules[drops.Datagram] {
		suspects = append(suspects, fmt.Sprintf("at the %s, %s might match", side, rule))
	}
	taken, delivered := h.Counters[v.Flow.family("IpExtInMcastPkts", "Ip6InMcastPkts")], h.Counters[v.Flow.family("IpInDelivers", "Ip6InDelivers")]
	return append(suspects, when(len(h.LegacyTables) > 0, "the %s has iptables-legacy tables, whose rules rig does not read", side),
		when(side == AtReceiver && v.at[passed] == uncounted && v.lost > 0 && taken-delivered >= v.lost,
			"IP took in %s and delivered %d, which is how an input firewall looks; these counters cover all flows", count(taken, "multicast packet"), delivered))
}

// wireSuspects lists what could matter outside the receiver, but proves nothing.
func (v *view) wireSuspects() []string {
	r := v.Receiver
	report, query := r.lastReport(), r.lastQuery()
	membership, _ := membershipOn(r.After, r.Link.Index)
	suspects := []string{
		when(report.Version != 0 && report.Version < query.Version, "the host answers %s queries with %s reports, which most switches accept", query.Protocol, report.Protocol),
		when(len(membership.Include) > 0, "the host asks only for the sources %s", listed(membership.Include)),
		when(r.Link.XDP != 0, "XDP program %d runs on %s before any tap", r.Link.XDP, r.Link.Name),
		when(v.Promiscuous != nil && v.onlySmallArrive(), "only the small datagrams of a second burst arrived"),
	}
	if v.Switch != nil { // there is no summary for its owner to hold these
		suspects = append(suspects, v.sightings()...)
	}
	for _, rule := range r.Rules[drops.Report] {
		suspects = append(suspects, when(rule.Certain, "%s would drop the host's reports", rule))
	}
	return suspects
}

func (v *view) wireAdvice() (next []string) {
	r := v.Receiver
	switch {
	case v.Sender == nil && v.silence > 0 && r.Join == nil:
		next = append(next, "Ask whether the sender stopped, or stop the application and listen with --join, which tests whether a fresh join brings the stream back")
	case v.Sender == nil && v.lost > 0:
		next = append(next, "Look at the NIC's own drop counters with ethtool -S "+shellWord(r.Link.Name))
	case v.Sender == nil:
		next = append(next, "Run rig multicast send on the sender, or check that it is sending")
	case v.Switch == nil && v.Apart == nil:
		next = append(next, "Add --switch NETNS:BRIDGE if the switch is a Linux bridge")
	}
	if v.Sender == nil && v.at[arrived] == 0 && v.Promiscuous == nil {
		next = append(next, "Add --promiscuous to test the NIC's MAC filter")
	}
	if v.Switch == nil {
		next = append(next, "Ask the switch's owner for the port's VLAN, snooping table and drop counters")
	}
	return next
}

// forSwitchOwner sums up the wire as the receiver saw it.
func (v *view) forSwitchOwner() []string {
	r := v.Receiver
	lines := []string{fmt.Sprintf("host %s (%s) on %s wants %s%s", cmp.Or(r.Link.MAC, "without a MAC address"), addresses(r.Link, v.Flow),
		r.Link.Name, v.Flow.Group, when(len(v.Flow.sources()) > 0, " from %s", listed(v.Flow.sources()))),
		fmt.Sprintf("%s came in during %v from %s", count(r.Tap.In.Datagrams, "datagram"), rounded(r.End.Sub(r.Start)), r.Start.UTC().Format("2006-01-02 15:04:05 UTC")),
	}
	_, member := membershipOn(r.After, r.Link.Index)
	switch report := r.lastReport(); {
	case report.Version != 0:
		lines = append(lines, fmt.Sprintf("a join left: %s from %s, the last %v before the end", count(len(r.Tap.Reports), report.Protocol+" report"), report.From, rounded(r.End.Sub(report.At))))
	case member:
		lines = append(lines, "no join left: the host had joined earlier, and reports again only when queried")
	default:
		lines = append(lines, "no join left")
	}
	if q := r.lastQuery(); q.Version != 0 {
		lines = append(lines, fmt.Sprintf("the querier is %s, %s%s: %s, %d unanswered", q.From, q.Protocol,
			when(q.Interval > 0, ", every %v", q.Interval), count(len(r.Tap.Queries), "query"), len(r.unanswered())))
	} else {
		lines = append(lines, "no querier was heard; one usually asks every 125s, so only a longer listen shows that there is none")
	}
	others := v.sightings()
	if len(others) == 0 {
		others = []string{"the group arrives on no other " + when(!r.Confined, "interface, ") + "VLAN or port"}
	}
	return append(lines, others...)
}

// sightings lists the group's traffic that is not the flow on the chosen interface.
func (v *view) sightings() (lines []string) {
	r := v.Receiver
	for _, t := range append([]Trace{*r.Tap}, r.OtherTaps...) {
		name := r.Links.At(t.Link).Name
		if t.Link != r.Link.Index && t.In.Datagrams > 0 {
			lines = append(lines, fmt.Sprintf("%s from %s came in on %s", count(t.In.Datagrams, "datagram"), t.In.Source.Addr(), name))
		}
		for _, s := range t.Strays {
			lines = append(lines, fmt.Sprintf("%s from %s to port %d came in on %s%s", count(s.Count, "datagram"), s.Source, s.Port, name, when(s.VLAN != 0, ", tagged VLAN %d", s.VLAN)))
		}
	}
	return lines
}

// whereToRun names the agent that a fix's command is for.
func (v *view) whereToRun(side Side, fix string) string {
	if v.Apart == nil || strings.HasPrefix(fix, "#") {
		return ""
	} else if side == AtSender {
		return " # On agent " + v.Apart.Sender + "."
	}
	return " # On agent " + v.Apart.Receiver + "."
}

// notes are what a reader should know whatever the verdict.
func (v *view) notes() []string {
	var notes []string
	if s, r := v.Sender, v.Receiver; v.looped {
		notes = append(notes, "Sender and receiver share a host and an interface, so the kernel loops a copy back: this says nothing about the wire.")
	} else if s != nil && r == nil {
		notes = append(notes, "This shows only that they left. Run rig multicast listen on the receiver.")
	}
	if a := v.Apart; a != nil && a.Sender != a.Receiver {
		notes = append(notes, fmt.Sprintf("The sender is agent %s, and the receiver agent %s, whose clock is ahead by %v ± %v.",
			a.Sender, a.Receiver, a.Offset.Round(time.Microsecond), a.Uncertainty.Round(time.Microsecond)))
	}
	if v.Loopback != "" {
		notes = append(notes, "Loopback control on the receiver: "+v.Loopback+".")
	}
	if p := v.Promiscuous; p != nil {
		notes = append(notes, fmt.Sprintf("After the failure %s%s was tapped in promiscuous mode: %s came in.",
			when(v.Sender != nil, "one more burst was sent, and "), v.Receiver.Link.Name, cmp.Or(when(p.Datagrams == 0, "nothing"), "traffic")))
	}
	if v.Receiver != nil {
		notes = append(notes, v.receiverNotes()...)
	}
	sides, hosts := v.hosts(asked, received)
	gapSides := map[string][]string{}
	var gaps []string
	for i, h := range hosts {
		notes = append(notes, when(h.Link.Index != 0 && !h.Link.Multicast && !h.Link.Loopback && sides[i] != AtSwitch,
			"The %s's %s has its MULTICAST flag off. The kernel does not mind, but some libraries skip such an interface.", sides[i], h.Link.Name))
		for _, gap := range h.Gaps {
			if gapSides[gap] = append(gapSides[gap], string(sides[i])); len(gapSides[gap]) == 1 {
				gaps = append(gaps, gap)
			}
		}
	}
	for _, gap := range gaps {
		notes = append(notes, fmt.Sprintf("At the %s, %s.", strings.Join(gapSides[gap], " and the "), gap))
	}
	return slices.DeleteFunc(notes, func(s string) bool { return s == "" })
}

func (v *view) receiverNotes() []string {
	r := v.Receiver
	notes := []string{when(!v.broken && v.Flow.snooped() && len(r.unanswered()) > 0,
		"%s went unanswered, so a snooping switch will cut this flow when the membership expires.", count(len(r.unanswered()), "query"))}
	if r.Tap != nil && r.Tap.Missed > 0 {
		notes = append(notes, fmt.Sprintf("The tap on %s had no room for %s, so its counts are low.", r.Link.Name, count(r.Tap.Missed, "frame")))
	}
	if r.Application == nil {
		return notes
	}
	_, member := membershipOn(r.Before, r.Link.Index)
	notes = append(notes,
		when(r.Application.PID != 0 && r.NetNS == processNetNS(r.Application.PID),
			"Process %d has a network namespace of its own, and rig looked from inside it. Traffic on this host's interfaces does not reach it by itself.", r.Application.PID),
		when(!v.expectsApplication(), "No application has port %d open, so the count ends at UDP.", v.Flow.Group.Port()),
		when(v.expectsApplication() && r.Join != nil && !member, "Only rig had joined the group on %s. The application must join it too.", r.Link.Name),
		when(!v.broken && v.silence > 0, "The stream stopped %v before the end%s.", rounded(v.silence),
			when(v.Rejoined != nil, ", and a fresh join did not bring it back, so the sender has probably finished")))
	if v.expectsApplication() && v.at[passed] <= 0 && len(v.takers()) == 0 && r.Application.Known {
		notes = append(notes, fmt.Sprintf("No socket would take %s if it came.", v.Flow.Group))
	}
	return notes
}
