package multicast

import (
	"cmp"
	"slices"
	"time"
)

// Unknown is the cause when the evidence names none.
const Unknown = "unknown"

// Side is where on the path something is.
type Side string

const (
	AtSender   Side = "sender"
	AtSwitch   Side = "switch"
	AtReceiver Side = "receiver"
)

// causes is tried in order, and the first that the evidence bears out is the
// answer. A row is tried only if the break lies between its two points, so a
// setting elsewhere on the path is never blamed.
var causes = []struct {
	name     string
	where    Side
	from, to point
	test     func(*view) *finding
}{
	{"no_route", AtSender, asked, accepted, senderHasNoRoute},
	{"no_route", AtSender, asked, accepted, routeRefuses},
	{"link_down", AtSender, asked, left, senderDown},
	{"ipv6_disabled", AtSender, asked, accepted, senderWithoutIPv6},
	{"address_not_ready", AtSender, asked, passed, addressNotReady},
	{"firewall", AtSender, asked, left, senderFirewall},
	{"link_down", AtSwitch, accepted, arrived, switchDown},
	{"no_carrier", AtSender, accepted, left, senderWithoutCarrier},
	{"traffic_control", AtSender, asked, left, senderTrafficControl},
	{"ttl", AtSender, accepted, left, ttlZero},
	{"ttl", AtSender, accepted, left, scopeTooSmall},

	{"no_route", AtReceiver, left, received, receiverHasNoRoute},
	{"link_down", AtReceiver, left, arrived, receiverDown},
	{"no_carrier", AtReceiver, left, arrived, receiverWithoutCarrier},
	{"ipv6_disabled", AtReceiver, left, received, receiverWithoutIPv6},
	{"join_refused", AtReceiver, left, received, joinRefused},
	{"no_socket", AtReceiver, left, received, applicationElsewhere},
	{"traffic_control", AtSender, left, switchIn, uplinkTrafficControl},
	{"firewall", AtSender, left, switchIn, uplinkFirewall},
	{"traffic_control", AtReceiver, switchOut, arrived, lowerTrafficControl},
	{"firewall", AtReceiver, switchOut, arrived, lowerFirewall},
	{"wrong_interface", AtSender, left, arrived, senderOnWrongInterface},
	{"wrong_interface", AtReceiver, left, arrived, receiverOnWrongInterface},
	{"wrong_interface", AtReceiver, left, received, joinedElsewhere},
	{"not_joined", AtReceiver, left, received, notJoined},
	{"wrong_source", AtReceiver, left, received, wrongSource},

	{"ttl", AtSender, left, arrived, ttlTooLow},
	{"wrong_segment", AtSwitch, left, arrived, wrongSegment},
	{"wrong_segment", AtSwitch, left, arrived, wrongVLAN},
	{"port_blocked", AtSwitch, left, arrived, portBlocked},
	{"mtu", AtSwitch, left, arrived, switchMTU},
	{"mtu", AtReceiver, switchOut, arrived, receiverMTU},
	{"firewall", AtSwitch, switchIn, switchOut, switchFirewall},
	{"traffic_control", AtSwitch, switchIn, switchOut, switchTrafficControl},
	{"flooding_off", AtSwitch, switchIn, switchOut, floodingOff},
	{"reports_blocked", AtReceiver, switchIn, switchOut, reportsBlocked},
	{"queries_unanswered", AtReceiver, switchIn, switchOut, queriesUnanswered},
	{"not_joined", AtSwitch, switchIn, switchOut, joinedLate},
	{"join_refused", AtSwitch, switchIn, switchOut, portFull},
	{"version_mismatch", AtSwitch, switchIn, switchOut, versionMismatch},
	{"reports_blocked", AtSwitch, switchIn, switchOut, reportsIgnored},
	{"membership_expired", AtSwitch, switchIn, switchOut, membershipExpired},
	{"membership_expired", AtSwitch, switchIn, switchOut, streamExpired},
	{"flooding_off", AtSwitch, switchIn, switchOut, querierTooNew},
	{"wrong_segment", AtSwitch, left, arrived, arrivesOffSegment},
	{"wrong_interface", AtReceiver, left, arrived, arrivesElsewhere},
	{"mac_filter", AtReceiver, switchOut, arrived, macFilter},
	{"traffic_control", AtSwitch, left, switchIn, switchXDP},
	{"traffic_control", AtReceiver, switchOut, arrived, receiverXDP},

	{"wrong_mac", AtSender, left, passed, sentToWrongMAC},
	{"wrong_mac", AtSwitch, arrived, passed, wrongMAC},
	{"fragments_lost", AtSender, arrived, passed, fragmentsNotSent},
	{"fragments_lost", AtSwitch, arrived, passed, fragmentsNotForwarded},
	{"traffic_control", AtReceiver, arrived, passed, receiverTrafficControl},
	{"local_source", AtReceiver, arrived, passed, localSource},
	{"reverse_path", AtReceiver, arrived, passed, reversePath},
	{"firewall", AtReceiver, arrived, passed, receiverFirewall},
	{"fragments_lost", AtReceiver, arrived, passed, fragmentsNotReassembled},
	{"loop_off", AtSender, arrived, passed, loopOff},
	{"bad_checksum", AtSwitch, arrived, received, badChecksum},
	{"firewall", AtReceiver, arrived, received, ipsecPolicy},
	{"no_socket", AtReceiver, passed, received, noSocket},
	{"buffer_overflow", AtReceiver, passed, received, bufferOverflow},
}

// Causes lists the name of every cause but Unknown.
func Causes() []string {
	var names []string
	for _, c := range causes {
		names = append(names, c.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// finding is a cause's case.
type finding struct {
	summary  string
	evidence []string
	fix      string
}

// found makes a finding. Empty evidence is left out.
func found(summary, fix string, evidence ...string) *finding {
	return &finding{summary, slices.DeleteFunc(evidence, func(s string) bool { return s == "" }), fix}
}

// Result is a diagnosis.
type Result struct {
	Group string `json:"group"`
	// Sent is nil without a sender. Received is nil without a receiver, or
	// without the privilege to count there.
	Sent     *int `json:"sent,omitempty"`
	Received *int `json:"received"`
	// Cause is empty on delivery.
	Cause    string   `json:"cause"`
	Where    Side     `json:"where"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Fix is a shell command where there is one, and advice after a "#".
	Fix  string `json:"fix"`
	Path []Hop  `json:"path"`
	// Looped says that the receiver gets its own host's copy, so the wire was not tested.
	Looped bool `json:"looped,omitempty"`

	// Numbering is the kind of sequence number that the figures rest on, if any.
	Numbering  string `json:"numbering,omitempty"`
	Lost       int    `json:"lost"`
	Duplicates int    `json:"duplicates"`
	Reordered  int    `json:"reordered"`
	// JitterMS needs send times. JoinLatencyMS runs from rig's join to
	// the first datagram of a foreign stream, or else to the report on the wire.
	JitterMS      *float64 `json:"jitter_ms,omitempty"`
	JoinLatencyMS *float64 `json:"join_latency_ms,omitempty"`

	Notes []string `json:"notes,omitempty"`
	// ForSwitchOwner is what the receiver can tell of a flow that does not reach it.
	ForSwitchOwner []string `json:"for_switch_owner,omitempty"`
}

// Hop is one point on the path.
type Hop struct {
	Side  Side   `json:"side"`
	Name  string `json:"name"`
	Count *int   `json:"count"` // nil where nothing could count
	// Break marks the first point that counted after the loss.
	Break bool `json:"break,omitempty"`
}

// Diagnose names the cause of the largest loss on the path. It needs a sender,
// a receiver or both.
func Diagnose(e Evidence) Result {
	v := newView(e)
	r := Result{Group: e.Flow.Group.String(), Sent: v.count(accepted), Received: v.count(received), Evidence: []string{}}
	f := v.name(&r)
	if f != nil {
		r.Summary, r.Fix = f.summary, f.fix+v.whereToRun(r.Where, f.fix)
		r.Evidence = append([]string{v.describeBreak()}, f.evidence...)
	} else {
		v.broken = false
		r.Summary = v.describeDelivery()
	}
	r.Path, r.Looped, r.Notes = v.path(), v.looped, v.notes()
	if v.Receiver != nil && v.Switch == nil && v.breaks(left, arrived) && v.Receiver.Tap != nil && r.Where != AtSender {
		r.ForSwitchOwner = v.forSwitchOwner()
	}
	v.measure(&r)
	return r
}

// name sets the cause and the side, and returns nil on delivery.
func (v *view) name(r *Result) *finding {
	for _, c := range causes {
		watched := map[Side]bool{AtSender: v.Sender != nil || v.looped && c.from >= arrived, AtSwitch: true, AtReceiver: v.Receiver != nil}
		if !watched[c.where] || !v.breaks(c.from, c.to) {
			continue
		}
		if f := c.test(v); f != nil {
			r.Cause, r.Where = c.name, c.where
			return f
		}
	}
	if !v.broken || v.senderMayHaveFinished() {
		return nil
	}
	r.Cause, r.Where = Unknown, AtSwitch
	if v.to <= left {
		r.Where = AtSender
	} else if v.from >= arrived || v.looped || v.Sender == nil && v.at[arrived] == uncounted {
		r.Where = AtReceiver
	}
	return v.unknown()
}

// senderMayHaveFinished reports whether a stream's stopping is no failure: it
// has only just stopped, a fresh join did not bring it back, or it was a brief
// burst. One that may have been cut soon after listening began gets less credit.
func (v *view) senderMayHaveFinished() bool {
	if v.silence == 0 || v.lost > 0 {
		return false
	}
	in := v.Receiver.Tap.In
	brief := in.Last.Sub(in.First) < time.Second && (in.First.Sub(v.Receiver.Start) > time.Second || v.silence < 10*time.Second)
	return v.silence < 2*time.Second || v.Rejoined != nil || brief
}

func (v *view) count(p point) *int {
	if v.at[p] == uncounted {
		return nil
	}
	return new(v.at[p])
}

func (v *view) measure(r *Result) {
	rx := v.Receiver
	if rx == nil {
		r.Lost = v.lost
		return
	}
	var seen Seen
	if rx.Socket != nil {
		seen, r.Lost = *rx.Socket, v.at[asked]-v.at[received]
	} else if rx.Tap != nil {
		if seen = rx.Tap.In; v.at[received] != uncounted {
			r.Lost = v.at[arrived] - v.at[received]
		}
	}
	ms := func(d time.Duration) *float64 { return new(float64(max(d, 0).Microseconds()) / 1000) }
	if n := seen.Numbered; n != nil {
		r.Duplicates, r.Reordered, r.Numbering = n.Duplicates, n.Reordered, cmp.Or(n.Format, "probe")
		if n.Jitter > 0 {
			r.JitterMS = ms(n.Jitter)
		}
		if rx.Socket == nil && rx.Tap.Missed == 0 {
			r.Lost += n.Missing
		}
	}
	switch {
	case rx.Join == nil || rx.Tap == nil:
	case rx.Socket == nil && seen.Datagrams > 0:
		r.JoinLatencyMS = ms(seen.First.Sub(rx.Join.At))
	case rx.Socket != nil && len(rx.Tap.Reports) > 0:
		r.JoinLatencyMS = ms(rx.Tap.Reports[0].At.Sub(rx.Join.At))
	}
}
