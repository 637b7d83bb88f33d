// Package multicast tests the delivery of a multicast flow, and names the cause
// when it fails.
//
// A Sender, a Switch and a Receiver each watch one side and return what they saw
// as plain data, so they need not be on one machine. Diagnose is a pure function
// of that Evidence. Check, Listen and Send put the parts together.
package multicast

import (
	"net/netip"
	"time"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
)

// Evidence is all that was seen of one flow. A side that was not watched is nil.
type Evidence struct {
	Flow     Flow              `json:"flow"`
	Sender   *SenderEvidence   `json:"sender,omitempty"`
	Switch   *SwitchEvidence   `json:"switch,omitempty"`
	Receiver *ReceiverEvidence `json:"receiver,omitempty"`
	// Promiscuous is what a promiscuous tap on the receiver saw after a failure.
	Promiscuous *Seen `json:"promiscuous,omitempty"`
	// Rejoined is what arrived when a stream had stopped and rig joined afresh.
	Rejoined *Seen `json:"rejoined,omitempty"`
	// Loopback is how the control went.
	Loopback string `json:"loopback,omitempty"`
	// Apart is set if the ends were agents of a lab.
	Apart *Apart `json:"apart,omitempty"`
}

// Apart names the agents at the two ends. The receiver's clock is ahead of the sender's by Offset.
type Apart struct {
	Sender      string        `json:"sender"`
	Receiver    string        `json:"receiver"`
	Offset      time.Duration `json:"offset"`
	Uncertainty time.Duration `json:"uncertainty"`
}

// Host is what every side records of its network namespace.
type Host struct {
	NetNS string `json:"netns,omitempty"`
	// ID is equal for two sides only if they share a namespace on one machine.
	ID    string         `json:"id"`
	Links netstate.Links `json:"links"`
	// Link is the interface in use, or the bridge. Its Index is 0 when Auto
	// left the choice to a routing table that has no route.
	Link         netstate.Link `json:"link"`
	Auto         bool          `json:"auto,omitempty"`
	IPv6Disabled bool          `json:"ipv6_disabled,omitempty"`

	// Counters and the drops of Qdiscs are the rise while watching.
	Counters netstate.Counters `json:"counters,omitempty"`
	Qdiscs   []netstate.Qdisc  `json:"qdiscs,omitempty"`
	// Traced says that eBPF counted Drops, so that none means none.
	Traced bool         `json:"traced"`
	Drops  []drops.Drop `json:"drops,omitempty"`
	// Rules lists what in the firewall would drop each kind of packet.
	Rules map[drops.What][]firewall.Verdict `json:"rules,omitempty"`
	// LegacyTables are those of iptables-legacy, whose rules are not read.
	LegacyTables []string `json:"legacy_tables,omitempty"`
	// Gaps names the evidence that could not be had, and why.
	Gaps []string `json:"gaps,omitempty"`
}

// SenderEvidence is what the sending host saw.
type SenderEvidence struct {
	Host
	Burst Burst  `json:"burst"`
	Sent  Sent   `json:"sent"`
	Tap   *Trace `json:"tap,omitempty"`
	// Member says that this host has joined the group on the sending interface.
	Member bool `json:"member,omitempty"`
}

// Sent is how a burst's send calls went.
type Sent struct {
	Count  int            `json:"count"`
	Source netip.AddrPort `json:"source"`
	Start  time.Time      `json:"start"`
	Error  Errno          `json:"error,omitempty"` // the first
}

// SwitchEvidence is what a Linux bridge between the hosts saw.
type SwitchEvidence struct {
	Host
	// SenderPorts and ReceiverPorts map each of that host's interfaces to the
	// link that it is cabled to here.
	SenderPorts   map[int]int `json:"sender_ports"`
	ReceiverPorts map[int]int `json:"receiver_ports"`
	// In and Out are the ports of the two interfaces in use, if they were found.
	In     netstate.Link `json:"in"`
	Out    netstate.Link `json:"out"`
	InTap  *Trace        `json:"in_tap,omitempty"`
	OutTap *Trace        `json:"out_tap,omitempty"`
	// SenderLearned says that the sender's MAC address is in the fdb.
	SenderLearned bool `json:"sender_learned,omitempty"`
	// MDB is the group's entries just after the burst.
	MDB []netstate.MDBEntry `json:"mdb"`
}

// ReceiverEvidence is what the receiving host saw.
type ReceiverEvidence struct {
	Host
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Join  *Join     `json:"join,omitempty"` // rig's own
	// Before and After are the host's own memberships of the group, without rig's.
	Before []netstate.Membership `json:"before,omitempty"`
	After  []netstate.Membership `json:"after,omitempty"`

	Tap       *Trace  `json:"tap,omitempty"`
	OtherTaps []Trace `json:"other_taps,omitempty"`
	// Confined says that no other interface was tapped.
	Confined bool `json:"confined,omitempty"`
	// Passed counts the datagrams that IP handed to UDP, if they could be counted.
	Passed *int `json:"passed,omitempty"`
	// Socket is what rig's own socket read. When rig is passive it is nil, and
	// Application is not.
	Socket      *Seen        `json:"socket,omitempty"`
	Application *Application `json:"application,omitempty"`

	// Source is where the flow comes from, if that is known, and RouteBack the way there.
	Source      netip.AddrPort `json:"source,omitzero"`
	RouteBack   netstate.Route `json:"route_back"`
	RPFilter    int            `json:"rp_filter"`
	AcceptLocal bool           `json:"accept_local,omitempty"`
	// MaxMemberships and OptionMemory are the limits on a socket's joins.
	MaxMemberships int `json:"igmp_max_memberships"`
	OptionMemory   int `json:"optmem_max"`
}

// Join is one attempt to join the group.
type Join struct {
	At     time.Time  `json:"at"`
	Source netip.Addr `json:"source,omitzero"`
	Error  Errno      `json:"error,omitempty"`
}

// Application is the program that should get the flow.
type Application struct {
	PID  int    `json:"pid,omitempty"`
	Name string `json:"name,omitempty"`
	// Elsewhere says that the process is in another network namespace.
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Known says that the socket table could be read.
	Known bool `json:"known"`
	// Sockets are the process's, or with no PID those that may be meant for the
	// flow. Their Drops are the rise while watching.
	Sockets []netstate.Socket `json:"sockets,omitempty"`
}

// Trace is what a tap on one interface saw.
type Trace struct {
	Link int  `json:"link"`
	In   Seen `json:"in"`
	Out  Seen `json:"out"`
	// Strays is traffic to the group that is not the flow.
	Strays []Stray `json:"strays,omitempty"`
	// Reports are those sent for the group, and Queries those that came in and
	// cover it. Both keep the first and the latest.
	Reports []Message `json:"reports,omitempty"`
	Queries []Message `json:"queries,omitempty"`
	// Covered is when another host last sent an older kind of report for the
	// group, which excuses this one from answering.
	Covered time.Time `json:"covered,omitzero"`
	// Missed counts frames that the tap had no room for.
	Missed int `json:"missed,omitempty"`
}

// Seen sums up the flow's datagrams at one point.
type Seen struct {
	Datagrams int `json:"datagrams"`
	// Source, TTL and VLAN are those of the first.
	Source netip.AddrPort `json:"source,omitzero"`
	TTL    int            `json:"ttl,omitempty"`
	VLAN   int            `json:"vlan,omitempty"`
	// Size is the largest UDP payload, and Packet the largest IP packet.
	Size   int `json:"size,omitempty"`
	Packet int `json:"packet,omitempty"`
	// Fragmented datagrams came in pieces, and Incomplete ones lacked some.
	Fragmented  int `json:"fragmented,omitempty"`
	Incomplete  int `json:"incomplete,omitempty"`
	BadChecksum int `json:"bad_checksum,omitempty"`
	// OddMACs counts frames sent to MAC and not to the group's own address.
	OddMACs int    `json:"odd_macs,omitempty"`
	MAC     string `json:"mac,omitempty"`

	First      time.Time     `json:"first,omitzero"`
	Last       time.Time     `json:"last,omitzero"`
	LongestGap time.Duration `json:"longest_gap,omitempty"`
	// Probes says that the latest was of a burst, which is meant to end.
	Probes bool `json:"probes,omitempty"`
	// Numbered is set when the datagrams carry sequence numbers.
	Numbered *Numbered `json:"numbered,omitempty"`
}

// Numbered is what sequence numbers and send times tell.
type Numbered struct {
	// Lowest is the lowest number that came of rig's own burst.
	Lowest int `json:"lowest"`
	// Format, such as rtp, and Missing are for a foreign stream.
	Format     string `json:"format,omitempty"`
	Missing    int    `json:"missing"`
	Duplicates int    `json:"duplicates"`
	Reordered  int    `json:"reordered"`
	// Jitter is the mean change in transit time from one datagram to the next.
	Jitter time.Duration `json:"jitter"`
}

// Stray counts datagrams to the group from another source, to another port or
// with a VLAN tag.
type Stray struct {
	Source netip.Addr `json:"source"`
	Port   uint16     `json:"port"`
	VLAN   int        `json:"vlan,omitempty"`
	Count  int        `json:"count"`
}

// Message is one IGMP or MLD report or query.
type Message struct {
	At       time.Time  `json:"at"`
	From     netip.Addr `json:"from"`
	Protocol string     `json:"protocol"` // such as IGMPv3
	Version  int        `json:"version"`
	// A query gives the time allowed for an answer, and perhaps its own interval.
	MaxResponse time.Duration `json:"max_response,omitempty"`
	Interval    time.Duration `json:"interval,omitempty"`
}
