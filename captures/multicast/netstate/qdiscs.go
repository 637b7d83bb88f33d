package netstate

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Qdisc is the top queueing discipline of an interface, or its filter hook.
type Qdisc struct {
	Link  int    `json:"link"`
	Kind  string `json:"kind"`
	Hook  bool   `json:"hook,omitempty"` // clsact or ingress
	Drops int    `json:"drops"`
	Held  int    `json:"held,omitempty"` // packets still queued
	// Redirected counts what a hook's filters sent to another device, on "ingress" and "egress".
	Redirected map[string]int `json:"redirected,omitempty"`
}

// ReadQdiscs lists them with their drop counts.
func ReadQdiscs() ([]Qdisc, error) {
	const root, hook = 0xffffffff, 0xfffffff1
	answers, err := Dump(unix.NETLINK_ROUTE, unix.RTM_GETQDISC, make([]byte, nl.SizeofTcMsg))
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	var qdiscs []Qdisc
	for _, answer := range answers {
		message := Attrs(answer)
		a := message.After(nl.SizeofTcMsg)
		if parent := message.field(12, 4); parent == root || parent == hook {
			qdiscs = append(qdiscs, Qdisc{
				Link:  message.field(4, 4),
				Kind:  a.Get(nl.TCA_KIND).Text(),
				Hook:  parent == hook,
				Drops: a.Get(nl.TCA_STATS2, nl.TCA_STATS_QUEUE).field(8, 4),
				Held:  a.Get(nl.TCA_STATS2, nl.TCA_STATS_QUEUE).field(0, 4),
			})
		}
	}
	for i, q := range qdiscs {
		if q.Hook {
			qdiscs[i].Redirected = map[string]int{"ingress": redirected(q.Link, netlink.HANDLE_MIN_INGRESS), "egress": redirected(q.Link, netlink.HANDLE_MIN_EGRESS)}
		}
	}
	return qdiscs, nil
}

func redirected(link int, parent uint32) (packets int) {
	filters, _ := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: link}}, parent) // none, if the link has just gone
	for _, filter := range filters {
		var actions []netlink.Action
		switch f := filter.(type) {
		case *netlink.U32:
			actions = f.Actions
		case *netlink.MatchAll:
			actions = f.Actions
		case *netlink.Flower:
			actions = f.Actions
		}
		for _, action := range actions {
			m, ok := action.(*netlink.MirredAction)
			if ok && m.Action == netlink.TC_ACT_STOLEN && m.Statistics != nil && m.Statistics.Basic != nil {
				packets += int(m.Statistics.Basic.Packets)
			}
		}
	}
	return packets
}
