package main

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"hilrig/captures/trace"
	"hilrig/rig"
)

const (
	traceRows  = 20 // of one table, without --all
	sparkWidth = 16
	proseWidth = 96
)

// traceView prints an analysis for people.
type traceView struct {
	*trace.Trace
	palette
	out *bufio.Writer
	all bool
}

func printTrace(f *os.File, t *trace.Trace, all bool) error {
	v := traceView{t, paletteFor(f), bufio.NewWriter(f), all}
	v.heading()
	v.findings()
	v.interfaces()
	v.streams()
	v.comparisons()
	v.queriers()
	v.memberships()
	v.timeline()
	for _, radio := range t.Radios {
		v.radio(radio)
	}
	return v.out.Flush()
}

// section prints a table that has rows, and says how many it leaves out.
func (v traceView) section(title string, rows table, hidden int) {
	if !v.all && len(rows) > traceRows+1 {
		rows, hidden = rows[:traceRows+1], hidden+len(rows)-traceRows-1
	}
	if len(rows) == 1 && hidden == 0 {
		return
	}
	if fmt.Fprintf(v.out, "\n%s\n", v.bold(title)); len(rows) > 1 {
		rows.print(v.out, v.palette, "  ")
	}
	if hidden > 0 {
		fmt.Fprintln(v.out, v.dim(fmt.Sprintf("  --all shows %d more", hidden)))
	}
}

// at writes a time as --since takes it.
func (v traceView) at(t time.Time) string { return fmt.Sprintf("%.3fs", t.Sub(v.Start).Seconds()) }

func placeName(p trace.Place, direction string) string {
	return strings.TrimSpace(oneLine(p.String()) + " " + direction)
}

func groupAndPort(group netip.Addr, port uint16) string {
	if port == 0 {
		return group.String()
	}
	return netip.AddrPortFrom(group, port).String()
}

// ifAny is the cell for a value that most rows lack.
func ifAny[T comparable](value T, text string) string {
	if value == *new(T) {
		return ""
	}
	return text
}

func (v traceView) heading() {
	text := strings.Replace(count(int(v.Packets), "packet"), fmt.Sprint(v.Packets), grouped(v.Packets), 1)
	if v.Start.Unix() > 0 {
		text += fmt.Sprintf(" in %s, from %s", trace.Brief(v.End.Sub(v.Start)), v.Start.Format("2006-01-02 15:04:05.000 UTC"))
	}
	fmt.Fprintln(v.out, v.bold(text))
	for _, note := range v.Notes {
		fmt.Fprintln(v.out, v.status(rig.Blocked, "note:"), oneLine(note))
	}
}

func (v traceView) findings() {
	if len(v.Findings) == 0 {
		if len(v.Streams)+len(v.Memberships)+len(v.Queriers) > 0 {
			fmt.Fprintln(v.out, "No findings.")
		} else if len(v.Radios) == 0 && v.Packets > 0 {
			fmt.Fprintln(v.out, "No multicast streams, IGMP or MLD. --unicast follows other UDP.")
		}
		return
	}
	prose := func(text string) {
		fmt.Fprintln(v.out, "    "+strings.ReplaceAll(ansi.Wordwrap(oneLine(text), proseWidth, ""), "\n", "\n    "))
	}
	fmt.Fprintf(v.out, "\n%s\n", v.bold("Findings"))
	for i, f := range v.Findings {
		fmt.Fprintf(v.out, "  %s on %s%s\n", v.status(rig.Fail, f.Cause), placeName(f.Place, ""), ifAny(f.Time, " at "+v.at(f.Time)))
		if prose(f.Detail); i+1 == len(v.Findings) || v.Findings[i+1].Cause != f.Cause {
			prose("fix: " + f.Fix)
		}
	}
}

func (v traceView) interfaces() {
	rows := table{{"NAME", "KIND", ">PACKETS", ">BYTES", ">MISSED BY CAPTURE", "FILTER"}}
	for _, in := range v.Interfaces {
		if in.Kind == "other" {
			in.Kind = fmt.Sprintf("link type %d, not decoded", in.LinkType)
		}
		rows = append(rows, []string{
			oneLine(in.Name), in.Kind, grouped(in.Packets), scaled(float64(in.Bytes), "B"), ifAny(in.Lost, v.alarm(in.Lost)), oneLine(in.Filter),
		})
	}
	v.section("Interfaces", rows, 0)
}

func (v traceView) streams() {
	streams := slices.Clone(v.Streams)
	if !v.all && len(streams) > traceRows { // show those that matter
		slices.SortStableFunc(streams, func(a, b trace.Stream) int { return cmp.Or(cmp.Compare(b.Lost, a.Lost), cmp.Compare(b.Bytes, a.Bytes)) })
	}
	rows := table{{"ON", "GROUP", "SOURCE", "TYPE", ">PACKETS", ">RATE", ">LOST", ">DUP", ">LATE", ">JITTER", ">MAX GAP", "OVER TIME"}}
	for _, s := range streams {
		kind, lost := s.Numbering, v.alarm(s.Lost)
		if kind == trace.Unnumbered {
			kind, lost = s.Protocol, "?"
		}
		rows = append(rows, []string{
			placeName(s.Place, s.Direction), groupAndPort(s.Group, s.Port), s.Source.String(), kind, grouped(s.Packets),
			ifAny(s.BitsPerSecond, scaled(s.BitsPerSecond, "b/s")), lost, ifAny(s.Duplicates, grouped(s.Duplicates)), ifAny(s.Reordered, grouped(s.Reordered)),
			ifAny(s.JitterMS, briefMS(s.JitterMS)), ifAny(s.LongestSilence, briefMS(1000*s.LongestSilence)), v.spark(s.Series),
		})
	}
	v.section("Streams", rows, 0)
}

func briefMS(ms float64) string { return trace.Brief(time.Duration(ms * 1e6)) }

// spark draws a stream's rate from the start to the end, with "x" where it lost packets.
func (v traceView) spark(series []trace.Bucket) string {
	if len(series) <= sparkWidth {
		return ""
	}
	var rates [sparkWidth]float64
	var lossy [sparkWidth]bool
	for i := range rates {
		part := series[i*len(series)/sparkWidth : (i+1)*len(series)/sparkWidth]
		for _, b := range part {
			rates[i] += float64(b.Packets) / float64(len(part))
			lossy[i] = lossy[i] || b.Lost > 0
		}
	}
	bars, top, text := []rune("▁▂▃▄▅▆"), slices.Max(rates[:]), ""
	for i, rate := range rates {
		switch {
		case lossy[i]:
			text += v.status(rig.Fail, "x")
		case rate == 0:
			text += v.dim("·")
		default:
			text += string(bars[int(rate/top*(float64(len(bars))-0.01))])
		}
	}
	return text
}

func (v traceView) comparisons() {
	rows := table{{"GROUP", "SOURCE", "ON", ">PACKETS", ">FEWER", ">LOST", ">DELAY"}}
	for _, c := range v.Comparisons {
		group, source := groupAndPort(c.Group, c.Port), c.Source.String()
		for _, s := range c.Seen {
			rows = append(rows, []string{
				group, source, placeName(s.Place, s.Direction), grouped(s.Packets), ifAny(s.Fewer, grouped(s.Fewer)),
				ifAny(s.Lost, v.alarm(s.Lost)), ifAny(s.DelayMS, briefMS(s.DelayMS)),
			})
			group, source = "", ""
		}
	}
	v.section("The same stream in several places", rows, 0)
}

func (v traceView) queriers() {
	rows := table{{"ON", "ADDRESS", "VERSION", ">QUERIES", ">EVERY", ">LAST AT"}}
	for _, q := range v.Queriers {
		rows = append(rows, []string{
			placeName(q.Place, ""), q.Address.String(), q.Protocol, grouped(q.Queries), ifAny(q.Interval, fmt.Sprintf("%gs", q.Interval)), v.at(q.Last),
		})
	}
	if v.section("Queriers", rows, 0); len(rows) == 1 && len(v.Memberships) > 0 {
		fmt.Fprintf(v.out, "\n%s\n  none seen; by default one asks every 125s\n", v.bold("Queriers"))
	}
}

// routine reports whether a group is one that every host joins, while there are others to show.
func (v traceView) routine() func(netip.Addr) bool {
	others := slices.ContainsFunc(v.Memberships, func(m trace.Membership) bool { return !m.Group.IsLinkLocalMulticast() })
	return func(group netip.Addr) bool { return !v.all && others && group.IsLinkLocalMulticast() }
}

func addressList(addresses []netip.Addr) string { return strings.Trim(fmt.Sprint(addresses), "[]") }

func (v traceView) memberships() {
	rows, routine := table{{"ON", "GROUP", "HOST", "VERSION", "STATE", ">REPORTS", ">LAST AT", "ONLY FROM"}}, v.routine()
	for _, m := range v.Memberships {
		if m.State == trace.Expired {
			m.State = v.status(rig.Fail, m.State)
		}
		if !routine(m.Group) {
			rows = append(rows, []string{
				placeName(m.Place, ""), m.Group.String(), m.Host.String(), m.Protocol, m.State, grouped(m.Reports), v.at(m.Last), addressList(m.Sources),
			})
		}
	}
	v.section("Memberships", rows, len(v.Memberships)+1-len(rows))
}

func (v traceView) timeline() {
	rows, routine := table{{">AT", "ON", "HOST", "EVENT", "GROUP", "ONLY FROM"}}, v.routine()
	for _, e := range v.Timeline {
		if !routine(e.Group) && (v.all || len(v.Timeline) <= traceRows || e.Type != "query" && e.Type != "report") {
			rows = append(rows, []string{
				v.at(e.Time), placeName(e.Place, ""), e.Host.String(), e.Protocol + " " + e.Type, ifAny(e.Group, e.Group.String()), addressList(e.Sources),
			})
		}
	}
	v.section("Timeline", rows, len(v.Timeline)+1-len(rows))
}

func (v traceView) radio(r trace.Radio) {
	row := func(name string, c trace.RadioCounts, received uint64) []string {
		return []string{
			name, grouped(c.Frames), ifAny(received, grouped(received)), ifAny(c.BadChecksums, v.alarm(c.BadChecksums)),
			ifAny(c.Retries, grouped(c.Retries)), ifAny(c.Gaps, grouped(c.Gaps)), ifAny(c.Missed, grouped(c.Missed)),
			ifAny(c.Signal, fmt.Sprintf("%.0f dBm (%.0f to %.0f)", c.Signal.Mean, c.Signal.Min, c.Signal.Max)),
		}
	}
	headings := []string{">FRAMES", ">SENT TO IT", ">BAD CHECKSUM", ">RETRIES", ">GAPS", ">MISSED", "SIGNAL"}
	channels := table{append([]string{"CHANNEL"}, headings...)}
	for _, c := range r.Channels {
		name := strings.TrimSpace(ifAny(c.Channel+1, fmt.Sprint(c.Channel)) + ifAny(c.MHz, fmt.Sprintf(" %g MHz", c.MHz)))
		channels = append(channels, row(name, c.RadioCounts, 0))
	}
	if len(r.Channels) != 1 || r.Channels[0].Frames != r.Frames {
		channels = slices.Insert(channels, 1, row("all", r.RadioCounts, 0))
	}
	title := r.Radio + " on " + oneLine(r.Interface)
	v.section(title, channels, 0)

	types := table{{"TYPE", ">FRAMES"}}
	for _, name := range slices.SortedFunc(maps.Keys(r.Types), func(a, b string) int { return cmp.Or(cmp.Compare(r.Types[b], r.Types[a]), cmp.Compare(a, b)) }) {
		types = append(types, []string{name, grouped(r.Types[name])})
	}
	v.section(title+", by type", types, 0)

	stations := table{append([]string{"ADDRESS"}, headings...)}
	for _, s := range r.Addresses {
		stations = append(stations, row(s.Address, s.RadioCounts, s.Received))
	}
	v.section(title+", by address", stations, 0)
}
