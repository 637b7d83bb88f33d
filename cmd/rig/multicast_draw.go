package main

import (
	"fmt"
	"strings"

	"hilrig/captures/multicast"
	"hilrig/rig"
)

// drawDiagnosis lays a diagnosis out for a person: the verdict, the path with its
// break, and then the cause, the evidence and the fix.
func drawDiagnosis(p palette, r multicast.Result) string {
	var b strings.Builder
	verdict := p.status(rig.Pass, "OK")
	remedy := "Fix"
	if uncounted(r) {
		verdict, remedy = p.status(rig.Blocked, "NOT TESTED"), "To test it"
		r.Summary, r.Evidence, r.Path = "Nothing could be counted, and this host's settings show no cause.", nil, nil
	} else if r.Cause == multicast.Unknown {
		verdict, remedy = p.status(rig.Fail, "FAIL")+" cause "+p.bold(r.Cause), "To learn more"
	} else if r.Cause != "" {
		verdict = p.status(rig.Fail, "FAIL") + " " + p.bold(r.Cause) + " at the " + string(r.Where)
	}
	fmt.Fprintf(&b, "%s: %s\n%s\n", r.Group, verdict, printable(r.Summary))
	if len(r.Path) > 0 {
		b.WriteString("\n")
		drawPath(&b, p, r.Path)
	}
	if figures := describeQuality(r); figures != "" {
		fmt.Fprintf(&b, "\n%s\n", figures)
	}
	section := func(heading, bullet string, lines ...string) {
		if len(lines) > 0 && lines[0] != "" {
			fmt.Fprintf(&b, "\n%s\n", p.bold(heading))
			for _, line := range lines {
				fmt.Fprintf(&b, "  %s%s\n", bullet, printable(line))
			}
		}
	}
	section("Evidence", "- ", r.Evidence...)
	section(remedy, "", strings.Split(strings.ReplaceAll(r.Fix, " # ", "\n# "), "\n")...)
	section("For the switch's owner", "- ", r.ForSwitchOwner...)
	section("Notes", "- ", r.Notes...)
	return b.String()
}

func drawPath(b *strings.Builder, p palette, hops []multicast.Hop) {
	width := 0
	for _, hop := range hops {
		width = max(width, len(printable(hop.Name)))
	}
	var (
		side   multicast.Side
		before *int
	)
	for _, hop := range hops {
		if hop.Break {
			mark := "X  lost before here"
			if before != nil && hop.Count != nil {
				mark = fmt.Sprintf("X  %d lost", *before-*hop.Count)
			}
			fmt.Fprintf(b, "  %-8s  %s\n", "", p.status(rig.Fail, mark))
		}
		heading, figure := "", p.dim("      ?")
		if hop.Side != side {
			side, heading = hop.Side, string(hop.Side)
		}
		if hop.Count != nil {
			before, figure = hop.Count, fmt.Sprintf("%7d", *hop.Count)
		}
		fmt.Fprintf(b, "  %-8s  |  %-*s %s\n", heading, width, printable(hop.Name), figure)
	}
}

func describeQuality(r multicast.Result) string {
	var parts []string
	if r.Numbering != "" {
		parts = append(parts, fmt.Sprintf("%d lost, %d duplicated, %d reordered", r.Lost, r.Duplicates, r.Reordered))
	}
	if r.JitterMS != nil {
		parts = append(parts, fmt.Sprintf("jitter %.3f ms", *r.JitterMS))
	}
	if r.JoinLatencyMS != nil && r.Received != nil && *r.Received > 0 {
		parts = append(parts, fmt.Sprintf("join latency %.1f ms", *r.JoinLatencyMS))
	}
	return strings.Join(parts, ", ")
}
