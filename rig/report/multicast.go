package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"hilrig/captures/trace"
	"hilrig/rig"
)

// The plots of one recording share a time axis, plotWidth units wide.
const (
	plotWidth  = 1000.0
	plotHeight = 56.0
	maxPlots   = 24
)

func (r *recording) hasMulticast() bool {
	return r.traffic != nil && len(r.traffic.Streams)+len(r.traffic.Memberships)+len(r.traffic.Findings) > 0
}

func (p *reportPage) multicast() {
	p.HTML(`<p class="soft">From the captured packets. <code>rig trace</code> gives the whole analysis.</p>`)
	for _, r := range p.recordings {
		if !r.hasMulticast() {
			continue
		}
		if len(p.report.Runs) > 1 {
			p.HTML("<h3>%s</h3>", r.Name)
		}
		t := r.traffic
		for _, f := range t.Findings {
			p.HTML(`<div class="card finding blocked"><b>%s</b> <span class="soft">%s</span><br>%s<br><span class="soft">What to do: %s</span></div>`, spaced(f.Cause), fmt.Sprint(f.Place), f.Detail, f.Fix)
		}
		if len(t.Streams)+len(t.Memberships) > 0 {
			p.plots(r)
		}
	}
}

func (p *reportPage) plots(r *recording) {
	t := r.traffic
	length := max(t.End.Sub(t.Start), time.Millisecond)
	x := func(at time.Time) float64 {
		return plotWidth * min(1, max(0, float64(at.Sub(t.Start))/float64(length)))
	}
	p.HTML(`<div class="card">`)
	slices.SortStableFunc(t.Streams, func(a, b trace.Stream) int { return cmp.Compare(b.Lost, a.Lost) })
	for _, s := range t.Streams[:min(len(t.Streams), maxPlots)] {
		p.lossPlot(&s, func(bucket int) float64 { return x(t.SeriesStart.Add(time.Duration(bucket) * t.BucketWidth)) })
	}
	// Every host joins link-local groups, which would bury the rest.
	streamed := map[netip.Addr]bool{}
	for _, s := range t.Streams {
		streamed[s.Group] = true
	}
	memberships := slices.DeleteFunc(slices.Clone(t.Memberships), func(m trace.Membership) bool { return m.Group.IsLinkLocalMulticast() && !streamed[m.Group] })
	for _, m := range memberships[:min(len(memberships), maxPlots)] {
		p.HTML(`<figure class="plot"><figcaption><b>%s</b> in %s on %s <span class="soft">%s, %s, %s at the end</span></figcaption>`,
			m.Host.String(), m.Group.String(), fmt.Sprint(m.Place), m.Protocol, Count(int(m.Reports), "report"), m.State)
		p.HTML(`<svg class="membership" viewBox="0 0 1000 16" role="img" aria-label="When it was a member"><path class="rule" d="M0 8H1000"/>`)
		for _, s := range m.Spans {
			p.rectangle("bar pass", x(s.From), 3, max(2, x(s.To)-x(s.From)), 10, "a member for "+trace.Brief(s.To.Sub(s.From)))
		}
		p.HTML("</svg></figure>")
	}
	p.HTML(`<svg viewBox="0 0 1000 22" aria-hidden="true"><path class="rule" d="M0 4H1000"/>`)
	for i, anchor := range []string{"start", "middle", "middle", "middle", "end"} {
		at := t.Start.Add(length * time.Duration(i) / 4)
		p.HTML(`<text x="%s" y="18" text-anchor="%s">%s s</text>`, strconv.Itoa(250*i), anchor, fmt.Sprintf("%.3f", at.Sub(r.Start).Seconds()))
	}
	p.HTML("</svg>")
	if idle := len(t.Memberships) - len(memberships); idle > 0 {
		p.HTML(`<p class="soft"><small>Not drawn: %s of link-local groups with no traffic.</small></p>`, Count(idle, "membership"))
	}
	if len(t.Streams) > maxPlots || len(memberships) > maxPlots {
		p.HTML(`<p class="soft">Of %s and %s, the first %s of each are drawn.</p>`,
			Count(len(t.Streams), "stream"), Count(len(memberships), "membership"), strconv.Itoa(maxPlots))
	}
	p.HTML("</div>")
}

// lossPlot draws what arrived above the line, and what was lost below it.
func (p *reportPage) lossPlot(s *trace.Stream, x func(bucket int) float64) {
	p.HTML(`<figure class="plot"><figcaption><b>%s</b> from %s on %s <span class="soft">%s</span> `,
		netip.AddrPortFrom(s.Group, s.Port).String(), s.Source.String(), fmt.Sprint(s.Place), Count(int(s.Packets), "packet"))
	switch {
	case s.Numbering == trace.Unnumbered:
		p.Badge(rig.Skip, "unnumbered, so loss is unknown")
	case s.Lost > 0:
		p.Badge(rig.Fail, fmt.Sprintf("%s lost (%.3g%%), drawn below the line", Grouped(s.Lost), 100*float64(s.Lost)/float64(s.Expected)))
	default:
		p.Badge(rig.Pass, "none lost")
	}
	const lossHeight = 22.0
	height, most, mostLost := plotHeight, uint32(1), uint32(1)
	bars, each := barsOf(s)
	for _, b := range bars {
		most, mostLost = max(most, b.Packets), max(mostLost, b.Lost)
	}
	if s.Lost > 0 {
		height += lossHeight
	}
	p.HTML(`</figcaption><svg class="loss" viewBox="0 0 1000 %s" role="img" aria-label="Packets over time"><path class="rule" d="M0 %sH1000"/>`,
		coordinate(height+1), coordinate(plotHeight))
	for i, b := range bars {
		left := x(i * each)
		width := max(1, x((i+1)*each)-left-1)
		if b.Packets > 0 {
			h := max(1, (plotHeight-6)*float64(b.Packets)/float64(most))
			p.rectangle("bar", left, plotHeight-h, width, h, Count(int(b.Packets), "packet"))
		}
		if b.Lost > 0 {
			p.rectangle("bar fail", left, plotHeight+1, width, max(3, lossHeight*float64(b.Lost)/float64(mostLost)), Grouped(int(b.Lost))+" lost")
		}
	}
	p.HTML("</svg></figure>")
}

// barsOf joins a stream's buckets until a bar holds a few packets, as empty ones between them would look like loss.
func barsOf(s *trace.Stream) (bars []trace.Bucket, each int) {
	const perBar = 3
	first, last := slices.IndexFunc(s.Series, func(b trace.Bucket) bool { return b.Packets > 0 }), 0
	for i, b := range s.Series {
		if b.Packets > 0 {
			last = i
		}
	}
	each = min(1+perBar*(last-max(first, 0))/max(int(s.Packets), 1), 1+len(s.Series)/20)
	for part := range slices.Chunk(s.Series, each) {
		var bar trace.Bucket
		for _, b := range part {
			bar.Packets, bar.Lost = bar.Packets+b.Packets, bar.Lost+b.Lost
		}
		bars = append(bars, bar)
	}
	return bars, each
}

func (p *reportPage) rectangle(class string, x, y, width, height float64, title string) {
	p.HTML(`<rect class="%s" x="%s" y="%s" width="%s" height="%s"><title>%s</title></rect>`,
		class, coordinate(min(x, plotWidth-width)), coordinate(y), coordinate(width), coordinate(height), title)
}

func coordinate(v float64) string { return strconv.FormatFloat(v, 'f', 1, 64) }
