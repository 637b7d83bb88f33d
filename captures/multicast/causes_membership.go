package multicast

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
)

// Causes in joins, and in the IGMP or MLD that tells a switch of them.

// lacksMembership reports whether the application was not joined on the
// interface when it mattered. rig's own join stands in for it unless a process is named.
func (v *view) lacksMembership() bool {
	r := v.Receiver
	if r.Application == nil || r.Join != nil && r.Application.PID == 0 {
		return false
	}
	_, before := membershipOn(r.Before, r.Link.Index)
	_, after := membershipOn(r.After, r.Link.Index)
	return !after || !before && v.breaks(arrived, passed) && v.at[passed] > 0
}

func notJoined(v *view) *finding {
	r, group := v.Receiver, v.Flow.Group.Addr()
	fix := fmt.Sprintf("# Make the application join %s on %s (%s). To test the network without it, add --join.",
		group, r.Link.Name, v.Flow.family("IP_ADD_MEMBERSHIP", "IPV6_JOIN_GROUP"))
	if v.ignoredBySocket() && v.excludedSource() == "" {
		return found("The host has joined the group, but the application's socket has not.", fix, r.describeCounter(v.ignoredCounter()))
	}
	_, before := membershipOn(r.Before, r.Link.Index)
	// An application that leaves at its end has had what came while it was there.
	if !v.lacksMembership() || before && v.silence > 0 && v.lost == 0 {
		return nil
	}
	_, after := membershipOn(r.After, r.Link.Index)
	absent := fmt.Sprintf("/proc/net/%s does not list %s under %s", v.Flow.family("igmp", "igmp6"), group, r.Link.Name)
	if before != after {
		return found(fmt.Sprintf("The group was joined on %s for only part of the time.", r.Link.Name), fix, absent+when(before, " at the end")+when(after, " at the start"))
	}
	return found(fmt.Sprintf("No application has joined %s on %s.", group, r.Link.Name), fix, absent)
}

// excludedSource says how the receiver's source filter shuts out the flow's sender.
func (v *view) excludedSource() string {
	r, source := v.Receiver, v.source().Addr()
	m, _ := membershipOn(r.After, r.Link.Index)
	if v.Sender != nil {
		m = netstate.Membership{}
		if r.Join.Source.IsValid() {
			m.Include = []netip.Addr{r.Join.Source}
		}
	}
	switch {
	case !source.IsValid():
	case slices.Contains(m.Exclude, source):
		return fmt.Sprintf("the join blocks the source %s", source)
	case len(m.Include) > 0 && !slices.Contains(m.Include, source):
		return fmt.Sprintf("the join asks only for %s, and the sender is %s", listed(m.Include), source)
	}
	return ""
}

// sourceRefused reports whether IPv6 applied the source filter to the flow, which
// it does only after the point at which rig counts.
func (v *view) sourceRefused() bool {
	return !v.Flow.ipv4() && v.excludedSource() != "" && v.Receiver.Counters["Ip6InDiscards"] >= v.at[passed]
}

func wrongSource(v *view) *finding {
	r := v.Receiver
	fix := func(source netip.Addr) string {
		return fmt.Sprintf("# Join for the source %s, or for any source.", source)
	}
	// Another socket's wider join lets the flow in as far as UDP.
	if why := v.excludedSource(); why != "" && v.total() && (v.at[passed] <= 0 || v.Sender != nil || v.ignoredBySocket() || v.sourceRefused()) {
		return found("The join is for another source.", fix(v.source().Addr()), why)
	}
	if v.Sender != nil || v.at[arrived] != 0 {
		return nil
	}
	for _, s := range r.Tap.Strays {
		if s.Port == v.Flow.Group.Port() && s.VLAN == 0 {
			return found(fmt.Sprintf("The group comes from %s, not from %s.", s.Source, listed(v.Flow.sources())), fix(s.Source),
				append(v.sightings(), when(len(v.Flow.Wanted) > 0, "the host's join asks only for %s", listed(v.Flow.Wanted)))...)
		}
	}
	return nil
}

// snooping reports whether the bridge forwards the group by its mdb, which it
// does only while there is a querier.
func (v *view) snooping() bool {
	link := v.bridge()
	b := link.Bridge
	if b == nil || !b.Snooping || !v.Flow.snooped() {
		return false
	}
	if v.Flow.ipv4() {
		return b.Querier || b.OtherQuerier4
	}
	return b.OtherQuerier6 || b.Querier && slices.ContainsFunc(link.Addresses, func(a netstate.Address) bool { return a.Prefix.Addr().Is6() })
}

// unregistered reports whether the bridge is known to lack the receiver's membership.
func (v *view) unregistered() bool {
	w := v.Switch
	return v.snooping() && !w.Out.Port.Router && !slices.ContainsFunc(w.MDB, func(e netstate.MDBEntry) bool {
		return e.Port == w.Out.Index && !e.Blocked && (!e.Source.IsValid() || e.Source == v.source().Addr())
	})
}

// mayBeUnregistered also holds where the switch cannot be asked.
func (v *view) mayBeUnregistered() bool {
	if v.Receiver == nil || v.Receiver.Tap == nil || v.Receiver.Tap.Missed > 0 || !v.Flow.snooped() {
		return false
	}
	return v.unregistered() || v.bridge().Index == 0 && v.total() && (v.Promiscuous == nil || v.Promiscuous.Datagrams == 0)
}

func (v *view) describeMDB() string {
	if !v.unregistered() {
		return "the switch could not be asked; this matters only if it snoops"
	}
	return fmt.Sprintf("%s snoops, and its mdb has no entry for %s on %s", v.bridge().Name, v.Flow.Group.Addr(), v.Switch.Out.Name)
}

// blockedControl says what in the receiver stops reports or queries, and how to let them by.
func (v *view) blockedControl(what drops.What) (evidence []string, fix string) {
	r, way, hook := v.Receiver, "ingress", firewall.Input
	if what == drops.Report {
		way, hook = "egress", firewall.Output
	}
	events := v.dropped(&r.Host, what, on(reason("NETFILTER_DROP", "TC_", "QDISC_"), r.Link))
	rules := v.culprits(&r.Host, what, len(events) > 0)
	switch {
	case len(events) > 0 && events[0].Reason != "NETFILTER_DROP":
		return []string{r.describeDrops(events)}, r.command("tc filter del dev %s "+way, r.Link.Name) + " # This removes them all; tc filter show lists them first."
	case len(events) > 0 || len(rules) > 0 && !r.Traced:
		return append(describeRules(what, rules), r.describeDrops(events)), v.allow(&r.Host, what, rules, hook)
	}
	return nil, fmt.Sprintf("# Look for what stops %s on %s: a firewall, a tc filter or the NIC's MAC filter.", v.Flow.family("IGMP", "MLD"), r.Link.Name)
}

func reportsBlocked(v *view) *finding {
	if !v.mayBeUnregistered() {
		return nil
	}
	r := v.Receiver
	evidence, fix := v.blockedControl(drops.Report)
	neverLeft := r.owesReport(v.Flow) && len(r.Tap.Reports) == 0 && r.End.Sub(r.Join.At) > reportLimit/2
	if !neverLeft && (len(evidence) == 0 || len(r.unanswered()) == 0 && (len(r.Tap.Reports) > 0 || !r.Traced)) {
		return nil
	}
	return found("The receiver's membership reports never leave it, so a snooping switch does not know of the join.", fix,
		append(evidence, when(len(r.Tap.Reports) == 0, "the group is joined, and no report for it went out of %s", r.Link.Name), v.describeUnanswered(), v.describeMDB())...)
}

func (v *view) describeUnanswered() string {
	q := v.Receiver.lastQuery()
	n := len(v.Receiver.unanswered())
	return when(n > 0, "%s from %s came in and got no answer", count(n, q.Protocol+" query"), q.From)
}

func queriesUnanswered(v *view) *finding {
	if !v.mayBeUnregistered() || len(v.Receiver.unanswered()) == 0 {
		return nil
	}
	evidence, fix := v.blockedControl(drops.Query)
	return found("The receiver does not answer the querier, so the switch has let its membership expire.", fix,
		append(evidence, v.describeUnanswered(), v.describeMDB())...)
}

// joinedLate finds a burst whose start outran the join.
func joinedLate(v *view) *finding {
	r := v.Receiver
	if v.Sender == nil || r == nil || r.Tap == nil || len(r.Tap.Reports) == 0 || r.Tap.In.Numbered == nil {
		return nil
	}
	late := r.Tap.Reports[0].At.Sub(v.Sender.Sent.Start)
	if v.Apart != nil {
		late -= v.Apart.Offset
	}
	if late <= 0 || r.Tap.In.Numbered.Lowest != v.lost {
		return nil
	}
	return found("The burst began before the switch had heard of the join.", "# Allow more time after joining (--wait 1s).",
		fmt.Sprintf("the first report left %v after the burst began, and only the first datagrams were lost", rounded(late)))
}

// reportAge is how long before the end the last report left, when the bridge lacks the membership.
func (v *view) reportAge() (age time.Duration, ok bool) {
	if !v.unregistered() || v.Receiver.lastReport().Version == 0 {
		return 0, false
	}
	return v.Receiver.End.Sub(v.Receiver.lastReport().At), true
}

// ignored reports whether the bridge lacks a membership that was reported recently enough.
func (v *view) ignored() bool {
	age, ok := v.reportAge()
	return ok && age < v.bridge().Bridge.MembershipInterval
}

func (v *view) describeReports() string {
	r := v.Receiver
	return fmt.Sprintf("%s left %s, the last %v before the end", count(len(r.Tap.Reports), r.lastReport().Protocol+" report"), r.Link.Name, rounded(r.End.Sub(r.lastReport().At)))
}

func portFull(v *view) *finding {
	w := v.Switch
	if !v.unregistered() || w.Out.Port.MaxGroups == 0 || w.Out.Port.Groups < w.Out.Port.MaxGroups {
		return nil
	}
	return found("The receiver's port holds as many groups as it may.", w.command("bridge link set dev %s mcast_max_groups 0", w.Out.Name),
		fmt.Sprintf("%s has mcast_max_groups %d", w.Out.Name, w.Out.Port.MaxGroups), v.describeMDB())
}

func (v *view) reportsDroppedInSwitch() string {
	w := v.Switch
	return w.describeDrops(v.dropped(&w.Host, drops.Report, on(reason("NETFILTER_DROP", "TC_"), w.Out)))
}

func versionMismatch(v *view) *finding {
	if !v.ignored() {
		return nil
	}
	r, b := v.Receiver, v.bridge().Bridge
	version, setting := b.IGMPVersion, "force_igmp_version"
	if !v.Flow.ipv4() {
		version, setting = b.MLDVersion, "force_mld_version"
	}
	// Rules that stop the newest reports as well are not about the version.
	if version = max(version, r.lastQuery().Version); r.lastReport().Version >= version || len(v.culprits(&v.Switch.Host, drops.Report, false)) > 0 {
		return nil
	}
	return found(fmt.Sprintf("The receiver reports in %s, and the switch takes only version %d.", r.lastReport().Protocol, version),
		r.sysctl(v.Flow.family("ipv4", "ipv6"), r.Link.Name, setting, 0)+" # Or have the switch accept the older version.",
		v.describeReports(), v.describeMDB(), v.reportsDroppedInSwitch())
}

func reportsIgnored(v *view) *finding {
	if !v.ignored() {
		return nil
	}
	w := v.Switch
	rules := v.culprits(&w.Host, drops.Report, v.reportsDroppedInSwitch() != "")
	fix := w.command("bridge mdb add dev %s port %s grp %s permanent", v.bridge().Name, w.Out.Name, v.Flow.Group.Addr()) + " # Or find what drops the reports."
	if len(rules) > 0 {
		fix = v.allow(&w.Host, drops.Report, rules, firewall.Forward)
	}
	return found("The receiver's reports leave it, but the switch does not take them.", fix,
		append(describeRules(drops.Report, rules), v.describeReports(), v.describeMDB(), v.reportsDroppedInSwitch())...)
}

func membershipExpired(v *view) *finding {
	if _, reported := v.reportAge(); !reported && (!v.unregistered() || len(v.Receiver.Before) == 0) {
		return nil
	}
	w, link := v.Switch, v.bridge()
	b := link.Bridge
	fix := fmt.Sprintf("# Find what keeps the querier's queries from going out of %s.", w.Out.Name)
	if b.MembershipInterval <= b.QueryInterval+b.ResponseInterval {
		fix = w.command("ip link set %s type bridge mcast_membership_interval %d", link.Name, (2*b.QueryInterval+b.ResponseInterval)/(10*time.Millisecond))
	}
	evidence := []string{v.describeMDB(), fmt.Sprintf("%s keeps a membership for %v, and queries every %v", link.Name, b.MembershipInterval, b.QueryInterval)}
	if v.Receiver.lastReport().Version != 0 {
		evidence = append(evidence, v.describeReports()+", and no query has asked for another")
	}
	return found("The membership expired in the switch before a query renewed it.", fix, evidence...)
}

// usualMembershipInterval is IGMP's and MLD's default.
const usualMembershipInterval = 260 * time.Second

// streamExpired finds an expiry from the receiver alone: a stream that stops
// with no query since the last report, and either returns at a fresh join or
// stopped just as a switch's default timer would.
func streamExpired(v *view) *finding {
	if v.silence == 0 {
		return nil
	}
	r := v.Receiver
	ran := r.Tap.In.Last.Sub(r.lastReport().At)
	returned := v.Rejoined != nil && v.Rejoined.Datagrams > 0
	if r.lastReport().Version == 0 || !returned && (ran-usualMembershipInterval).Abs() > 5*time.Second+r.Tap.In.LongestGap {
		return nil
	}
	return found("The switch let the membership expire, as no query renewed it.",
		"# Have the switch's owner run a querier on this VLAN, with an interval well below the snooping timeout.",
		fmt.Sprintf("the stream stopped %v after the last report", rounded(max(ran, 0))), when(returned, "it came back at once when rig left the group and joined again"))
}
