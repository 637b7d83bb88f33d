package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
)

// The causes of findings.
const (
	captureLost     = "capture_lost"
	expired         = "membership_expired"
	noRejoin        = "no_rejoin"
	unanswered      = "unanswered_queries"
	noQuerier       = "no_querier"
	querierStopped  = "querier_stopped"
	wrongAddress    = "wrong_report_address"
	badReport       = "bad_report"
	versionMismatch = "version_mismatch"
	wrongMAC        = "wrong_mac"
	wrongSource     = "wrong_source"
	notForwarded    = "not_forwarded"
	fragments       = "fragments"
	packetLoss      = "packet_loss"
	duplicates      = "duplicates"
)

type advice struct{ cause, fix string }

// causes gives the order of findings, and what to do about each.
var causes = []advice{
	{captureLost, "capture again with a larger --buffer or a narrower filter"},
	{expired, "keep the membership fresh: the VLAN needs a querier that asks more often than the switch's timeout, and hosts that answer it"},
	{noRejoin, "make the host report its groups again when its link comes up"},
	{unanswered, "check that the host's MAC filter and firewall pass 224.0.0.1 or ff02::1, and that it takes queries from the querier's address"},
	{noQuerier, "enable a querier on this VLAN; without one, a snooping switch may drop the group when the membership expires"},
	{querierStopped, "find why the querier went quiet, or enable another on this VLAN"},
	{wrongAddress, "mend the host's stack; switches and routers look for reports only at the standard address"},
	{badReport, "mend the host's stack; switches and routers discard such a report"},
	{versionMismatch, "run the querier at IGMPv3 or MLDv2, or find why the host does not see its queries and fall back"},
	{wrongMAC, "mend the sender's mapping of groups to MAC addresses; NICs and switches filter by it"},
	{wrongSource, "join the source that sends, or join for any source"},
	{notForwarded, "look at the switch or router between the two: its snooping table, its VLANs, and the stream's TTL"},
	{fragments, "send datagrams that fit the MTU, or let fragments through"},
	{packetLoss, "compare with a capture nearer the sender, and look for drops on the ports between"},
	{duplicates, "look for a second forwarder or a loop, or a mirror port that copies both directions"},
}

type findingKey struct {
	cause, subject string
	place          Place
	group          netip.Addr
}

// find records a finding, unless that subject already has one of its cause.
func (a *analysis) find(f Finding, subject, format string, args ...any) {
	key := findingKey{f.Cause, subject, f.Place, f.Group}
	if a.found[key] {
		return
	}
	if a.causes[f.Cause] == MaxFindings {
		a.over["more signs of "+f.Cause+" are left out; choose some with --group"]++
		return
	}
	f.Detail, f.Fix = fmt.Sprintf(format, args...), causes[rank(f.Cause)].fix
	a.found[key], a.findings = true, append(a.findings, f)
	a.causes[f.Cause]++
}

func rank(cause string) int {
	return slices.IndexFunc(causes, func(c advice) bool { return c.cause == cause })
}

func (a *analysis) sortedFindings() []Finding {
	slices.SortStableFunc(a.findings, func(x, y Finding) int {
		return cmp.Or(rank(x.Cause)-rank(y.Cause), x.Time.Compare(y.Time))
	})
	return append([]Finding{}, a.findings...)
}

// reportAddress is where a report or leave about a group must be sent.
func reportAddress(m *packet.Membership, group netip.Addr) netip.Addr {
	last := byte(2) // all routers
	if m.SourceAware() {
		last = 22
	} else if m.Kind == packet.Report {
		return group
	}
	if m.MLD {
		return netip.AddrFrom16([16]byte{0xff, 2, 15: last})
	}
	return netip.AddrFrom4([4]byte{224, 0, 0, last})
}

// checkReport looks at the form of the current report, once m has taken it.
func (a *analysis) checkReport(m *member, now int64) {
	p, message := &a.packet, &a.message
	fault := func(cause, format string, args ...any) {
		a.find(Finding{Cause: cause, Place: m.Place, Time: utc(now)}, m.Host.String(), "%s sent an %s report about %s %s",
			m.Host, m.Protocol, m.Group, fmt.Sprintf(format, args...))
	}
	switch want := reportAddress(message, m.Group); {
	case p.Dest != want && (message.Kind != packet.Leave || p.Dest != m.Group): // early hosts send a leave to the group
		fault(wrongAddress, "to %s; it belongs at %s", p.Dest, want)
	case p.WrongMAC():
		fault(wrongAddress, "to MAC address %s, which is not that of %s", p.DestMAC, p.Dest)
	case p.BadChecksum():
		fault(badReport, "with a bad checksum")
	case p.TTL != 1:
		fault(badReport, "with a TTL of %d; it must be 1", p.TTL)
	case message.MLD && !p.Source.IsLinkLocalUnicast() && !p.Source.IsUnspecified():
		fault(badReport, "from an address that is not link-local")
	}
	f := m.group.family
	if q := f.latest; q != nil && m.sourceAware && !f.sourceAware && needsQuerier(m.Group) && now > q.last+slack && q.last > m.First.UnixNano() {
		fault(versionMismatch, "after an %s query from %s, which does not understand it", q.Protocol, q.Address)
	}
}

// reviewFlow looks at a finished flow.
func (a *analysis) reviewFlow(f *flow) {
	if f.Lost > 0 {
		unit, where, at := "packets", "", f.first
		if f.Numbering == "moldudp64" {
			unit = "messages"
		}
		if other := f.route.cleaner(f); other != nil {
			where = fmt.Sprintf("; %s lost %d, so the rest went missing between the two", other.Place, other.Lost)
		}
		if len(f.Missing) > 0 {
			gap := f.Missing[0]
			at, where = gap.Time.UnixNano(), fmt.Sprintf(", %d of them from number %d%s", gap.Count, gap.From, where)
		}
		a.find(f.finding(packetLoss, at), f.name(), "%s lost %d of %d %s (%.3g%%)%s", f.name(), f.Lost, f.Expected, unit, 100*float64(f.Lost)/float64(f.Expected), where)
	}
	// A capture of "any" interface shows a forwarded packet on each.
	if f.Duplicates > 0 && 100*f.Duplicates >= f.Packets && f.segment.port.LinkType != pcap.LinkCooked {
		a.find(f.finding(duplicates, f.first), f.name(), "%d of the %d packets of %s are copies", f.Duplicates, f.Packets, f.name())
	}
	// A capture filter by port drops later fragments, and not every file records its filter.
	if p := f.segment.port; f.Incomplete > 0 && (f.segment.hasFragments || p.ended != 0 && p.Filter == "") {
		a.find(f.finding(fragments, f.first), f.name(), "%d of the %d datagrams of %s lack a fragment", f.Incomplete, f.Packets, f.name())
	}
}
