package trace

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// The defaults of RFC 3376 and RFC 3810.
const (
	defaultInterval   = 125 * second
	defaultResponse   = 10 * second
	defaultRobustness = 2
)

const (
	maxQueriers = 16 // on one segment
	// slack is allowed on top of any time that a host is given.
	slack = second / 2
)

// family is the querying of IGMP or of MLD on one segment.
type family struct {
	queriers []*querier
	latest   *querier // in this recording
	// rounds counts general queries, and deadlines holds when the answers to the latest are due.
	rounds    uint64
	deadlines []int64
	// firstJoin is the first join that needs a querier, and answered says that a
	// host answered a query, which the capture may not show.
	firstJoin   *member
	joinedAt    int64
	answered    bool
	sourceAware bool // a query was IGMPv3 or MLDv2
}

type querier struct {
	Querier
	last, interval, response, robustness int64
	longestGap                           int64
}

// period is the time between its queries, as stated, seen or by default. The
// first few come faster, so it takes three gaps to see it.
func (q *querier) period() (nanoseconds int64, known bool) {
	if q.interval == 0 && q.Queries > 3 {
		return q.longestGap, true
	}
	return cmp.Or(q.interval, defaultInterval), q.interval != 0
}

// lifetime is how long a membership lasts without a report.
func (f *family) lifetime() int64 {
	if f.latest == nil {
		return defaultRobustness*defaultInterval + defaultResponse
	}
	period, _ := f.latest.period()
	return f.latest.robustness*period + f.latest.response
}

// missed is how many queries after a round were past their deadline at a time.
func (f *family) missed(after uint64, now int64) uint64 {
	count := f.rounds - after
	for _, deadline := range f.deadlines[len(f.deadlines)-int(min(count, uint64(len(f.deadlines)))):] {
		if deadline+slack > now {
			count--
		}
	}
	return count
}

func (a *analysis) query(s *segment, now int64) {
	m, from := &a.message, a.packet.Source
	if !m.Group.IsValid() || a.wants(m.Group) {
		a.event(&a.routine, Event{Time: utc(now), Place: s.Place, Type: "query", Host: from, Group: m.Group, Protocol: m.Protocol()})
	}
	f := s.family(from)
	if f.sourceAware = f.sourceAware || m.SourceAware(); m.Group.IsValid() {
		return
	}
	i := slices.IndexFunc(f.queriers, func(q *querier) bool { return q.Address == from })
	if i < 0 {
		if len(f.queriers) == maxQueriers {
			a.over["queries are from more queriers than are tracked"]++
			return
		}
		i = len(f.queriers)
		f.queriers = append(f.queriers, &querier{Querier: Querier{Place: s.Place, Address: from, First: utc(now)}, last: now})
	}
	// Rivals in an election, or a mirror port's copies, make one round.
	if f.latest == nil || now-f.latest.last > second/10 {
		f.rounds++
		f.deadlines = append(f.deadlines[max(0, len(f.deadlines)-63):], now+int64(m.MaxResponse))
	}
	q := f.queriers[i]
	q.Queries++
	q.Protocol, q.longestGap, q.last = m.Protocol(), max(q.longestGap, now-q.last), now
	q.interval, q.response, q.robustness = int64(m.Interval), int64(m.MaxResponse), int64(cmp.Or(m.Robustness, defaultRobustness))
	f.latest = q
}

func (s *segment) queriers() (all []Querier) {
	for _, q := range slices.Concat(s.families[0].queriers, s.families[1].queriers) {
		if period, known := q.period(); known {
			q.Interval = time.Duration(period).Round(time.Millisecond).Seconds()
		}
		q.Last = utc(q.last)
		all = append(all, q.Querier)
	}
	return all
}

// reviewQuerier looks for a missing querier at the end of a recording. Absence
// counts only where a filter let queries through, and a group depends on them.
func (a *analysis) reviewQuerier(s *segment, f *family, end int64) {
	m, q := f.firstJoin, f.latest
	defer func() { f.firstJoin, f.latest, f.answered = nil, nil, false }()
	if m == nil || !s.port.keepsQueries() {
		return
	}
	protocol, _, _ := strings.Cut(m.Protocol, "v")
	if q == nil && !f.answered && end-f.joinedAt > defaultInterval+defaultResponse {
		a.find(m.finding(noQuerier, f.joinedAt), "", "no %s query in the %s after %s joined %s; a querier sends one every 125s by default",
			protocol, brief(end-f.joinedAt), m.Host, m.Group)
	} else if q != nil && end-q.last > f.lifetime() {
		a.find(Finding{Cause: querierStopped, Place: s.Place, Time: utc(q.last)}, protocol,
			"%s sent its last %s query %s before the end, and a membership lasts %s", q.Address, protocol, brief(end-q.last), brief(f.lifetime()))
	}
}

func (p *port) keepsQueries() bool {
	return p.Filter == "" || strings.Contains(p.Filter, "igmp") || strings.Contains(p.Filter, "mld")
}

func brief(nanoseconds int64) string { return Brief(time.Duration(nanoseconds)) }
