package trace

import "net/netip"

type routeKey struct {
	source, group netip.Addr
	port          uint16
	protocol      string
}

// route is one stream in all the places that saw it, in the order that they did.
type route struct {
	flows []*flow
	// marks holds when the first place saw some recent numbers.
	marks *[64]mark
}

type mark struct {
	session, number uint64
	at              int64
}

// delay sums a flow's times behind the first place.
type delay struct{ sum, samples float64 }

func (a *analysis) addToRoute(f *flow) {
	key := routeKey{f.Source, f.Group, f.Port, f.Protocol}
	if a.routes[key] == nil {
		a.routes[key] = &route{}
	}
	f.route = a.routes[key]
	if f.route.flows = append(f.route.flows, f); len(f.route.flows) == 2 {
		f.route.marks = new([64]mark)
	}
}

// time compares a numbered packet's arrival with the first place's. A mark stays
// for up to a second, so a fast stream is sampled.
func (r *route) time(f *flow, session, number uint64, now int64) {
	m := &r.marks[number%uint64(len(r.marks))]
	switch {
	case f == r.flows[0]:
		if now-m.at > second {
			*m = mark{session, number, now}
		}
	case m.session == session && m.number == number && now-m.at <= second:
		f.delay.sum += float64(now - m.at)
		f.delay.samples++
	}
}

func (r *route) compare() Comparison {
	first := r.flows[0]
	c := Comparison{Group: first.Group, Port: first.Port, Source: first.Source}
	var most uint64
	for _, f := range r.flows {
		most = max(most, f.Packets)
	}
	for _, f := range r.flows {
		c.Seen = append(c.Seen, Sighting{f.Place, f.Direction, f.Packets, f.Lost, most - f.Packets, f.delay.sum / max(f.delay.samples, 1) / 1e6})
	}
	return c
}

// cleaner returns a place that saw all of a lossy flow's time, and lost less.
func (r *route) cleaner(lossy *flow) *flow {
	for _, f := range r.flows {
		if f.Numbering == lossy.Numbering && f.Lost < lossy.Lost && f.Expected >= lossy.Expected {
			return f
		}
	}
	return nil
}
