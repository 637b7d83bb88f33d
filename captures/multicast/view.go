package multicast

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// point is a place on the path where datagrams can be counted.
type point int

const (
	asked     point = iota // the size of the burst
	accepted               // by the sender's kernel
	left                   // the sender's tap
	switchIn               // the tap on the sender's port
	switchOut              // the tap on the receiver's port
	arrived                // the receiver's tap
	passed                 // by IP to UDP
	received               // by the socket
	points
)

const uncounted = -1

// view is evidence together with the counts along the path and the break in it.
type view struct {
	Evidence
	at [points]int
	// broken says that datagrams vanished between from and to. lost is how many,
	// or 0 if that is not known. Of several breaks this is the largest.
	broken   bool
	from, to point
	lost     int
	// looped says that the receiver gets the kernel's copy of what its own host sends.
	looped bool
	// silence is how long a foreign stream that had been steady has been gone.
	silence time.Duration
}

func newView(e Evidence) *view {
	v := &view{Evidence: e}
	for p := range v.at {
		v.at[p] = uncounted
	}
	if e.Sender != nil {
		v.countBurst()
	} else {
		v.countForeign()
	}
	v.findBreak()
	return v
}

// tapped is a tap's count in one direction, if that can be relied on.
func tapped(t *Trace, out bool) int {
	switch {
	case t == nil || t.Missed > 0:
		return uncounted
	case out:
		return t.Out.Datagrams
	}
	return t.In.Datagrams
}

func (v *view) countBurst() {
	s, r := v.Sender, v.Receiver
	v.at[asked], v.at[accepted] = s.Burst.Count, s.Sent.Count
	v.looped = r != nil && r.ID == s.ID && r.Link.Index == s.Link.Index && s.Link.Index != 0
	if !v.looped {
		v.at[left] = tapped(s.Tap, !s.Link.Loopback)
	}
	if w := v.Switch; w != nil && !v.looped {
		v.at[switchIn], v.at[switchOut] = tapped(w.InTap, false), tapped(w.OutTap, true)
	}
	if r == nil {
		return
	}
	if v.at[received] = r.Socket.Datagrams; r.Passed != nil {
		v.at[passed] = min(*r.Passed, s.Sent.Count)
	}
	if !v.looped {
		v.at[arrived] = tapped(r.Tap, false)
	}
	// A point that saw fewer than a later one was bypassed, as by a switch chip.
	most := 0
	for p := received; p > accepted; p-- {
		if v.at[p] < most {
			v.at[p] = uncounted
		}
		most = max(most, v.at[p])
	}
}

func (v *view) countForeign() {
	r := v.Receiver
	if r.Tap == nil {
		return
	}
	seen := r.Tap.In
	if out := r.Tap.Out; seen.Datagrams == 0 && out.Datagrams > 0 && r.holder(out.Source.Addr()).Index != 0 {
		seen, v.looped = out, true
	}
	v.at[arrived] = seen.Datagrams
	if r.Passed == nil {
		return
	}
	if r.Tap.Missed > 0 {
		v.at[arrived] = max(seen.Datagrams, *r.Passed)
	}
	v.at[passed] = min(*r.Passed, v.at[arrived])
	v.at[received] = v.takenByApplication(v.at[passed], seen.BadChecksum)

	if quiet := r.End.Sub(seen.Last); seen.Datagrams >= 3 && !v.looped && (!seen.Probes || seen.Numbered != nil && seen.Numbered.Missing > 0) {
		meanGap := seen.Last.Sub(seen.First) / time.Duration(seen.Datagrams-1)
		if quiet > max(200*time.Millisecond, 10*meanGap, 2*seen.LongestGap) && r.Tap.Missed == 0 {
			v.silence = quiet
		}
	}
}

func (v *view) findBreak() {
	last := point(-1)
	for p := range points {
		if v.at[p] == uncounted {
			continue
		}
		if last >= 0 && v.at[last]-v.at[p] > v.lost {
			v.broken, v.from, v.to, v.lost = true, last, p, v.at[last]-v.at[p]
		}
		last = p
	}
	if v.Sender != nil {
		if v.Receiver == nil && !v.broken && v.at[left] == uncounted && !v.Sender.Link.Carrier {
			v.broken, v.from, v.to = true, accepted, left
		}
		return
	}
	missing := 0
	if t := v.Receiver.Tap; t != nil && t.In.Numbered != nil && t.Missed == 0 {
		missing = t.In.Numbered.Missing
	}
	switch {
	case missing > v.lost || !v.broken && (v.at[arrived] == 0 || v.silence > 0):
		v.broken, v.from, v.to, v.lost = true, left, arrived, missing
	case !v.broken && v.at[received] == uncounted:
		v.broken, v.from, v.to = true, max(last, left), received
	}
}

// breaks reports whether the break overlaps a stretch of the path.
func (v *view) breaks(from, to point) bool {
	if v.looped && to <= arrived && v.from >= accepted { // the copy takes none of that way
		return false
	}
	return v.broken && from < v.to && to > v.from
}

// total reports whether nothing got past the break, or nothing does any more.
func (v *view) total() bool { return v.at[v.to] <= 0 || v.silence > 0 }

// explains reports whether n drops of this flow account for most of the loss.
func (v *view) explains(n int) bool { return n > 0 && 2*n >= v.lost }

// counts reports whether a counter that all flows share rose by the whole loss.
// That is evidence only where eBPF could not tell this flow from the others.
func (v *view) counts(h *Host, n int) bool { return !h.Traced && n > 0 && n >= v.lost }

// source is the flow's sender, if it is known.
func (v *view) source() netip.AddrPort {
	if v.Receiver != nil {
		return v.Receiver.Source
	}
	return v.Sender.Sent.Source
}

// dropped lists the drops of this flow in a host that match.
func (v *view) dropped(h *Host, what drops.What, match func(drops.Drop) bool) (matched []drops.Drop) {
	for _, d := range h.Drops {
		ours := true
		switch {
		case d.What != what || strings.HasPrefix(d.Function, "raw"): // rig's own copy
			ours = false
		case what == drops.Datagram && v.Sender != nil:
			// NAT on the way may have given the burst another source port.
			ours = d.Source.Port() == v.Sender.Sent.Source.Port() || d.Source == v.source()
		case what == drops.Datagram || what == drops.Fragment:
			ours = v.Flow.wants(d.Source.Addr())
		case what == drops.Report:
			ours = d.Source.Addr().IsUnspecified() || v.Receiver.holder(d.Source.Addr()).Index != 0
		}
		if ours && match(d) {
			matched = append(matched, d)
		}
	}
	return matched
}

// reason matches drops whose reason starts with one of the prefixes.
func reason(prefixes ...string) func(drops.Drop) bool {
	return func(d drops.Drop) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(d.Reason, p) })
	}
}

// on narrows a match to drops on the given links, or on none.
func on(match func(drops.Drop) bool, links ...netstate.Link) func(drops.Drop) bool {
	return func(d drops.Drop) bool {
		return match(d) && (d.Link == 0 || slices.ContainsFunc(links, func(l netstate.Link) bool { return l.Index == d.Link || l.Index == 0 }))
	}
}

func sum(all []drops.Drop) (n int) {
	for _, d := range all {
		n += d.Count
	}
	return n
}

// holder is the link that has an address.
func (h *Host) holder(addr netip.Addr) netstate.Link {
	return h.Links.Find(func(l netstate.Link) bool { return l.Holds(addr) })
}

// owesReport reports whether rig's join was news to the host, which must then report it.
func (r *ReceiverEvidence) owesReport(flow Flow) bool {
	_, member := membershipOn(r.Before, r.Link.Index)
	return r.Join != nil && r.Join.Error == "" && !member && r.Link.Carrier && !r.Link.Loopback && flow.snooped()
}

// answerSlack is how late an answer to a query may be on a busy host.
const answerSlack = 100 * time.Millisecond

// unanswered lists the queries since the last report whose time for an answer has run out.
func (r *ReceiverEvidence) unanswered() (queries []Message) {
	if r.Tap == nil || r.Tap.Missed > 0 {
		return nil
	}
	if _, member := membershipOn(r.After, r.Link.Index); !member && r.Join == nil {
		return nil
	}
	for _, q := range r.Tap.Queries {
		if q.At.After(r.Start) && q.At.After(r.lastReport().At) && q.At.After(r.Tap.Covered) && r.End.Sub(q.At) > q.MaxResponse+answerSlack {
			queries = append(queries, q)
		}
	}
	return queries
}

// lastReport and lastQuery are zero if there was none.
func (r *ReceiverEvidence) lastReport() Message {
	if r.Tap == nil || len(r.Tap.Reports) == 0 {
		return Message{}
	}
	return r.Tap.Reports[len(r.Tap.Reports)-1]
}

func (r *ReceiverEvidence) lastQuery() Message {
	if r.Tap == nil || len(r.Tap.Queries) == 0 {
		return Message{}
	}
	return r.Tap.Queries[len(r.Tap.Queries)-1]
}
