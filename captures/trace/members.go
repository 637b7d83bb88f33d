package trace

import (
	"cmp"
	"net/netip"
	"slices"

	"hilrig/captures/packet"
	"hilrig/devices"
)

const (
	maxSources = 64
	maxSpans   = 32
)

// States of a Membership.
const (
	Joined  = "joined"
	Left    = "left"
	Expired = "expired"
)

// heard is when a report came, and how many queries had by then.
type heard struct {
	at    int64
	round uint64
}

// group is one group on one segment, whoever reports it.
type group struct {
	family *family
	flows  []*flow
	heard  heard
	// Reports come in bursts. renewed is when the latest began, and before is the report before it.
	renewed, before int64
	left            int64 // the latest leave
	local           bool  // the capturing host is a member
}

type memberKey struct {
	segment     *segment
	group, host netip.Addr
}

// member is a Membership being followed.
type member struct {
	Membership
	segment     *segment
	group       *group
	host        *host
	sourceAware bool
	anySource   bool
	open        bool // joined in this recording, and not expired
	heard       heard
}

// needsQuerier is false for link-local groups, which switches flood.
func needsQuerier(group netip.Addr) bool {
	return !group.IsLinkLocalMulticast() && !group.IsInterfaceLocalMulticast()
}

// membership takes the current packet's IGMP or MLD message.
func (a *analysis) membership(at *port, now int64) {
	s := a.segment(at)
	if s == nil {
		return
	}
	if a.message.Kind == packet.Query {
		a.query(s, now)
		return
	}
	for _, r := range a.message.Records {
		if !r.Group.IsMulticast() || !a.wants(r.Group) {
			continue
		}
		if m := a.member(s, r.Group, now); m != nil {
			a.review(m, now, rejoinWithin)
			a.apply(m, r, now)
			a.checkReport(m, now)
		}
	}
}

func (a *analysis) member(s *segment, address netip.Addr, now int64) *member {
	key := memberKey{s, address, a.packet.Source}
	if m := a.members[key]; m != nil {
		return m
	}
	if len(a.members) == MaxMemberships {
		a.over["reports are of more memberships than are tracked; choose some with --group"]++
		return nil
	}
	mac := string(a.packet.SourceMAC)
	if s.hosts[mac] == nil {
		s.hosts[mac] = &host{local: a.packet.Way == devices.Outbound}
	}
	m := &member{segment: s, group: s.group(address), host: s.hosts[mac], Membership: Membership{Place: s.Place, Group: address, Host: key.host, First: utc(now)}}
	m.group.local = m.group.local || m.host.local
	a.members[key], s.members = m, append(s.members, m)
	return m
}

// apply moves a member to the state that a record gives.
func (a *analysis) apply(m *member, r packet.Record, now int64) {
	wasAny, had := m.anySource, m.Sources
	m.filter(r)
	m.Reports++
	m.Protocol, m.sourceAware, m.Last = a.message.Protocol(), a.message.SourceAware(), utc(now)
	g, f := m.group, m.group.family
	f.answered = f.answered || m.sourceAware && m.open && r.Type <= packet.IsExclude
	if !m.anySource && len(m.Sources) == 0 {
		if g.left = now; m.State != Left {
			m.close(now)
			m.State = Left
			a.event(&a.changes, m.event("leave", now))
		}
		return
	}
	switch {
	case !m.open:
		m.State, m.open = Joined, true
		m.Spans = append(m.Spans[max(0, len(m.Spans)-maxSpans+1):], Span{From: utc(now)})
		a.event(&a.changes, m.event("join", now))
	case wasAny != m.anySource || !slices.Equal(had, m.Sources):
		a.event(&a.changes, m.event("sources", now))
	default:
		a.event(&a.routine, m.event("report", now))
	}
	if now-g.heard.at > second+slack {
		g.renewed, g.before = now, g.heard.at
	}
	m.heard = heard{now, f.rounds}
	if g.heard = m.heard; f.firstJoin == nil && needsQuerier(m.Group) {
		f.firstJoin, f.joinedAt = m, now
	}
}

// filter follows the sources that a host asks for. Those that an any-source
// member excludes are not kept. It never changes a list that an event holds.
func (m *member) filter(r packet.Record) {
	var sources []netip.Addr
	switch r.Type {
	case packet.IsExclude, packet.ToExclude:
		m.anySource = true
	case packet.IsInclude, packet.ToInclude:
		m.anySource, sources = false, slices.Collect(r.Sources.All())
	case packet.Allow:
		if !m.anySource {
			sources = slices.AppendSeq(slices.Clone(m.Sources), r.Sources.All())
		}
	case packet.Block:
		blocked := slices.Collect(r.Sources.All())
		sources = slices.DeleteFunc(slices.Clone(m.Sources), func(s netip.Addr) bool { return slices.Contains(blocked, s) })
	}
	slices.SortFunc(sources, netip.Addr.Compare)
	sources = slices.Compact(sources)
	if sources = sources[:min(len(sources), maxSources)]; !slices.Equal(sources, m.Sources) {
		m.Sources = slices.Clone(sources)
	}
}

func (m *member) takes(source netip.Addr) bool {
	return m.anySource || len(m.Sources) == maxSources || slices.Contains(m.Sources, source)
}

func (m *member) close(at int64) {
	if m.open {
		m.open, m.Spans[len(m.Spans)-1].To = false, utc(at)
	}
}

func (m *member) event(kind string, now int64) Event {
	return Event{utc(now), m.Place, kind, m.Host, m.Group, m.Sources, m.Protocol}
}

func (m *member) finding(cause string, at int64) Finding {
	return Finding{Cause: cause, Place: m.Place, Group: m.Group, Time: utc(at)}
}

func (a *analysis) event(list *[]Event, e Event) {
	if len(*list) == MaxEvents {
		a.over["later events are left out of the timeline; choose a time with --since"]++
		return
	}
	*list = append(*list, e)
}

// review judges the time since a member's last report. Patience is for a rejoin.
func (a *analysis) review(m *member, now, patience int64) {
	if !m.open || m.Host.IsUnspecified() || !needsQuerier(m.Group) {
		return
	}
	a.reviewRejoin(m, now, patience)
	last, f := m.heard, m.group.family
	if !m.sourceAware {
		// One older host answers for all, and the others may go without a word.
		if last = m.group.heard; m.group.left > m.heard.at || m.Protocol == "IGMPv1" {
			return
		}
	}
	missed := f.missed(last.round, now)
	if missed >= 2 {
		a.find(m.finding(unanswered, last.at), m.Host.String(), "%s joined %s and did not leave, but did not answer %d general queries in the %s after its report",
			m.Host, m.Group, missed, brief(now-last.at))
	}
	if expiry := last.at + f.lifetime(); missed > 0 && expiry+slack < now {
		m.close(expiry)
		m.State = Expired
		a.event(&a.changes, m.event("expired", expiry))
	}
}

func (s *segment) memberships() (all []Membership) {
	for _, m := range s.members {
		all = append(all, m.Membership)
	}
	slices.SortFunc(all, func(x, y Membership) int { return cmp.Or(x.Group.Compare(y.Group), x.Host.Compare(y.Host)) })
	return all
}
