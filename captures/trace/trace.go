// Package trace analyses capture files: multicast streams and their loss, IGMP
// and MLD, radios, and the faults that the packets give evidence of. It reads
// a file once, in memory that the limits below bound.
package trace

import (
	"net/netip"
	"time"
)

// Limits on what is tracked. Packets past them are counted, and a note says so.
const (
	MaxStreams     = 4096
	MaxMemberships = 8192
	MaxSegments    = 1024 // pairs of interface and VLAN
	MaxAddresses   = 4096 // of radios
	MaxEvents      = 4000 // each of changes, and of routine queries and reports
	MaxFindings    = 20   // of one cause
	MaxBuckets     = 128
)

// Trace is the analysis of a capture. Its times are in UTC.
type Trace struct {
	Packets uint64    `json:"packets"`
	Start   time.Time `json:"start,omitzero"`
	End     time.Time `json:"end,omitzero"`
	Seconds float64   `json:"seconds"`
	// CutOff is true if a file ended in mid-record, and Damaged if one stopped
	// making sense. What came before is analysed, and a note names the file.
	CutOff  bool     `json:"cut_off"`
	Damaged bool     `json:"damaged"`
	Notes   []string `json:"notes"`

	Findings    []Finding    `json:"findings"`
	Interfaces  []Interface  `json:"interfaces"`
	Streams     []Stream     `json:"streams"`
	Comparisons []Comparison `json:"comparisons"`
	Queriers    []Querier    `json:"queriers"`
	Memberships []Membership `json:"memberships"`
	Timeline    []Event      `json:"timeline"`
	Radios      []Radio      `json:"radios"`

	// Every Series has the same length. Its bucket i starts at
	// SeriesStart + i*BucketWidth.
	SeriesStart time.Time     `json:"-"`
	BucketWidth time.Duration `json:"-"`
}

// Interface is one source of records.
type Interface struct {
	Name     string `json:"name"`
	LinkType uint16 `json:"link_type"`
	// Kind is "network", "text", a radio such as "802.15.4", or "other", which is not decoded.
	Kind    string `json:"kind"`
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
	// Lost is how many frames the capture itself missed, in the whole file.
	Lost   uint64 `json:"lost"`
	Filter string `json:"filter,omitempty"`
}

// Place is where packets were seen.
type Place struct {
	Interface string `json:"interface"`
	VLAN      uint16 `json:"vlan,omitempty"`
	InnerVLAN uint16 `json:"inner_vlan,omitempty"`
}

// Stream is the datagrams from one source to one group and port, in one place.
type Stream struct {
	Place
	Direction string     `json:"direction,omitempty"` // "in" or "out", if the file says
	Group     netip.Addr `json:"group"`
	Port      uint16     `json:"port"`
	Source    netip.Addr `json:"source"`
	Protocol  string     `json:"protocol"`
	TTL       uint8      `json:"ttl"`

	Packets          uint64    `json:"packets"`
	Bytes            uint64    `json:"bytes"` // of payload
	First            time.Time `json:"first"`
	Last             time.Time `json:"last"`
	PacketsPerSecond float64   `json:"packets_per_second"`
	BitsPerSecond    float64   `json:"bits_per_second"`
	// LongestSilence is the most seconds between two packets.
	LongestSilence float64 `json:"longest_silence"`
	// Incomplete counts datagrams with a fragment missing.
	Incomplete uint64 `json:"incomplete,omitempty"`

	// Numbering is "rtp", "moldudp64", "iperf", "iperf3", "probe" or "seq". If it
	// is Unnumbered then loss cannot be known, and the Tally is zero.
	Numbering string `json:"numbering"`
	Tally
	// Missing holds the largest few of the recent gaps, the largest first.
	Missing []Gap `json:"missing,omitempty"`
	// These are of the largest session, where the packets carry their time.
	SSRC        string  `json:"ssrc,omitempty"`
	ClockRate   uint32  `json:"clock_rate,omitempty"`
	JitterMS    float64 `json:"jitter_ms,omitempty"` // the mean of RFC 3550's estimate
	MaxJitterMS float64 `json:"max_jitter_ms,omitempty"`

	Series []Bucket `json:"-"`
}

// Unnumbered is the Numbering of a stream with no known sequence numbers.
const Unnumbered = "none"

// Tally is what sequence numbers show. Expected and Lost count numbers, which in
// MoldUDP64 are messages.
type Tally struct {
	Expected   uint64 `json:"expected"`
	Lost       uint64 `json:"lost"`
	Gaps       uint64 `json:"gaps"`
	Duplicates uint64 `json:"duplicates"`
	Reordered  uint64 `json:"reordered"`
	Restarts   uint64 `json:"restarts"`
}

// Gap is a run of sequence numbers that never came.
type Gap struct {
	Time  time.Time `json:"time"` // when it showed
	From  uint64    `json:"from"`
	Count uint64    `json:"count"`
}

// Bucket is a stream's traffic in one span of time.
type Bucket struct {
	Bytes   uint64
	Packets uint32
	Lost    uint32
}

// Comparison is one stream as several places saw it, the earliest first.
type Comparison struct {
	Group  netip.Addr `json:"group"`
	Port   uint16     `json:"port"`
	Source netip.Addr `json:"source"`
	Seen   []Sighting `json:"seen"`
}

// Sighting is one place's part of a Comparison.
type Sighting struct {
	Place
	Direction string `json:"direction,omitempty"`
	Packets   uint64 `json:"packets"`
	Lost      uint64 `json:"lost"`
	// Fewer is how many packets it has less than the place with the most.
	Fewer uint64 `json:"fewer"`
	// DelayMS is the mean time behind the first place, for a numbered stream.
	DelayMS float64 `json:"delay_ms,omitempty"`
}

// Querier is an address that sent general queries.
type Querier struct {
	Place
	Address  netip.Addr `json:"address"`
	Protocol string     `json:"protocol"`
	Queries  uint64     `json:"queries"`
	First    time.Time  `json:"first"`
	Last     time.Time  `json:"last"`
	// Interval is in seconds, as stated or else as seen. It is zero if unknown.
	Interval float64 `json:"interval,omitempty"`
}

// Membership is what one host said about one group.
type Membership struct {
	Place
	Group    netip.Addr `json:"group"`
	Host     netip.Addr `json:"host"`
	Protocol string     `json:"protocol"`
	// State is "joined", "left", or "expired" if queries went unanswered for
	// longer than a membership lasts.
	State string `json:"state"`
	// Sources lists the sources asked for. It is empty for any source.
	Sources []netip.Addr `json:"sources,omitempty"`
	Reports uint64       `json:"reports"`
	First   time.Time    `json:"first"`
	Last    time.Time    `json:"last"`
	// Spans holds the latest periods for which it was joined.
	Spans []Span `json:"spans,omitempty"`
}

// Span is a period of time.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// Event is one step of the IGMP and MLD timeline.
type Event struct {
	Time time.Time `json:"time"`
	Place
	// Type is "join", "leave", "sources" or "expired" for a change, and "query"
	// or "report" for what is routine.
	Type     string       `json:"type"`
	Host     netip.Addr   `json:"host"`
	Group    netip.Addr   `json:"group,omitzero"` // none in a general query
	Sources  []netip.Addr `json:"sources,omitempty"`
	Protocol string       `json:"protocol"`
}

// Finding is a fault, with the evidence for it.
type Finding struct {
	Cause string `json:"cause"`
	Place
	Group  netip.Addr `json:"group,omitzero"`
	Time   time.Time  `json:"time,omitzero"`
	Detail string     `json:"detail"`
	Fix    string     `json:"fix"`
}
