package trace

import (
	"fmt"
	"net/netip"
	"slices"

	"hilrig/devices"
)

// steady reports whether a flow has enough packets for a silence to mean something.
func (f *flow) steady() bool { return f.Packets >= 10 && needsQuerier(f.Group) }

// originates reports whether a flow leaves its sender here, where no membership matters.
func (f *flow) originates() bool {
	return f.way == devices.Outbound && !slices.ContainsFunc(f.route.flows, func(o *flow) bool { return o.way == devices.Inbound && o.first <= f.first })
}

// wentOn returns a place where the stream kept flowing while this one was silent.
func (f *flow) wentOn(until int64) *flow {
	// A switch rightly prunes a port that only overheard the reports.
	overheard := f.way == devices.Inbound && !f.group.local
	if p := f.segment.port; overheard || max(p.last, p.ended)-f.last < second { // or the capture here just ended
		return nil
	}
	for _, other := range f.route.flows {
		if half := (until - f.last) / 2; other.first < f.last && other.last > until-half && other.longest < half {
			return other
		}
	}
	return nil
}

// silence judges the time from a flow's last packet until it resumed, or until
// its recording ended. A sender may simply have stopped, so a finding needs the
// silence to line up with the membership, or the stream to go on elsewhere.
func (a *analysis) silence(f *flow, until int64, resumed bool) {
	g, quiet, age := f.group, until-f.last, f.last-f.heard.at
	if !f.steady() || quiet < max(second, 5*f.pace()) || f.heard.at == 0 || g.left >= f.heard.at || f.originates() {
		return
	}
	lifetime, elsewhere := g.family.lifetime(), f.wentOn(until)
	renewed := g.heard.at != f.heard.at
	stale := age >= slack && (!renewed || g.renewed-f.last >= slack)
	evidence := ""
	switch {
	case stale && resumed && g.before == f.heard.at && until-g.renewed <= second/4+2*f.pace():
		evidence = fmt.Sprintf("came back %s after the next report", brief(until-g.renewed))
	case stale && age >= lifetime-lifetime/20-f.pace() && age <= lifetime+lifetime/10+slack:
		evidence = fmt.Sprintf("a membership lasts %s", brief(lifetime))
	case stale && !renewed && age <= lifetime && g.family.missed(f.heard.round, f.last) > 0:
		evidence = "a query had gone unanswered"
	case elsewhere == nil:
		return
	case stale && !renewed && !resumed && g.family.rounds == f.heard.round:
		evidence = fmt.Sprintf("went on at %s, with no query here to renew the membership", elsewhere.Place)
	default:
		a.find(f.finding(notForwarded, f.last), "", "%s stopped for %s with no leave, while it went on at %s", f.name(), brief(quiet), elsewhere.Place)
		return
	}
	a.find(f.finding(expired, f.last), "", "%s stopped %s after the last report for the group, and %s; it was silent for %s",
		f.name(), brief(age), evidence, brief(quiet))
}

// reviewDeliveries looks for members that got nothing of a stream that was flowing.
func (a *analysis) reviewDeliveries(flows []*flow) {
	byGroup := map[netip.Addr][]*flow{}
	for _, f := range flows {
		// Discovery protocols use one group on networks that have nothing to do with each other.
		if f.steady() && (f.Numbering != Unnumbered || f.Packets >= 100) {
			byGroup[f.Group] = append(byGroup[f.Group], f)
		}
	}
	// A switch may flood a report, so it can show where its host is not.
	var members []*member
	placed := map[memberKey]bool{}
	for _, p := range a.ports {
		for _, s := range p.segments {
			members = append(members, s.members...)
		}
	}
	for _, m := range members {
		if m.host.local || slices.ContainsFunc(m.group.flows, func(f *flow) bool { return m.takes(f.Source) && !f.originates() }) {
			placed[memberKey{group: m.Group, host: m.Host}] = true
		}
	}
	for _, m := range members {
		if m.host.local || !placed[memberKey{group: m.Group, host: m.Host}] {
			a.reviewDelivery(m, byGroup[m.Group])
		}
	}
}

func (a *analysis) reviewDelivery(m *member, flows []*flow) {
	if m.State != Joined || m.Host.IsUnspecified() || m.segment.port.Filter != "" || slices.ContainsFunc(m.group.flows, func(f *flow) bool { return m.takes(f.Source) }) {
		return
	}
	span := m.Spans[len(m.Spans)-1]
	for _, f := range flows {
		switch overlap := min(f.last, span.To.UnixNano()) - max(f.first, span.From.UnixNano()+slack); {
		case overlap < 5*f.pace():
		case !m.takes(f.Source):
			a.find(m.finding(wrongSource, span.From.UnixNano()), m.Host.String(), "%s asks for %s only from %v, of which nothing came, while %s sends it on %s",
				m.Host, m.Group, m.Sources, f.Source, f.Place)
			return
		case f.Interface != m.Interface || f.VLAN != 0 && m.VLAN != 0: // a mirror port may tag one direction only
			a.find(m.finding(notForwarded, span.From.UnixNano()), "", "%s joined %s on %s and none of it came, while %s flowed on %s for %s with a TTL of %d",
				m.Host, m.Group, m.Place, f.name(), f.Place, brief(overlap), f.TTL)
			return
		}
	}
}
