package control

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"hilrig/captures/multicast"
	"hilrig/rig"
	"hilrig/rig/action"
)

// answerTime is how long a board has to echo the last datagram, or to answer a query.
const answerTime = rig.Duration(time.Second)

func (h *Hold) doMulticast(ctx context.Context, a *action.Multicast, o *rig.Observation) error {
	flow, err := multicast.ParseFlow(a.Group, "")
	usual, within := multicast.DefaultBurst(), time.Duration(cmp.Or(a.Within, answerTime))
	burst := multicast.Burst{
		Count: cmp.Or(a.Count, action.DefaultCount), Size: cmp.Or(a.Size, usual.Size),
		Interval: cmp.Or(time.Duration(a.Interval), usual.Interval), TTL: cmp.Or(a.TTL, usual.TTL),
	}
	if err = cmp.Or(err, burst.Check()); err != nil {
		return err
	}
	o.Device, o.Summary = a.From, "multicast to "+a.Group
	n, err := h.nic(ctx, a.From)
	if err != nil {
		return err
	}
	from := multicast.Endpoint{NetNS: n.NetNS(), Interface: n.Interface()}
	// What is sent before the carrier is back goes nowhere, through no fault of the board's.
	limited, cancel := context.WithTimeout(ctx, time.Duration(action.DefaultWithin))
	defer cancel()
	if err := n.AwaitCarrier(limited, true); err != nil {
		return blame(ctx, rig.Prepare, fmt.Errorf("%s: nothing was sent: %w", a.From, err))
	}
	if a.Query {
		o.Summary = fmt.Sprintf("membership query, to be answered within %v", within)
		return blame(ctx, rig.Prepare, multicast.Query(from, flow.Group.Addr(), within))
	}
	e, err := multicast.Echo(ctx, from, flow.Group, burst, within)
	if err != nil {
		return blame(ctx, rig.Prepare, err)
	}
	o.Summary += fmt.Sprintf(": %d of %d came back", e.Received, e.Sent)
	if a.Never {
		if e.Received > 0 {
			return rig.Faultf(rig.Assertion, "%s: wanted no datagram to %s to come back; %d of %d did", a.From, a.Group, e.Received, e.Sent)
		}
		return nil
	}
	o.Measurements = echoMeasurements(e)
	if e.Lost > a.MaxLost {
		return rig.Faultf(rig.Assertion, "%s: wanted at most %d of %d datagrams to %s to be lost; %d did not come back within %v",
			a.From, a.MaxLost, e.Sent, a.Group, e.Lost, within)
	}
	return nil
}

func echoMeasurements(e multicast.Echoes) []rig.Measurement {
	taken := []rig.Measurement{
		{Name: "lost", Value: float64(e.Lost)}, {Name: "duplicates", Value: float64(e.Duplicates)}, {Name: "reordered", Value: float64(e.Reordered)},
	}
	if e.Received == 0 {
		return taken
	}
	return append(taken,
		rig.Measurement{Name: "rtt", Value: e.MeanRTT.Seconds(), Unit: "s"},
		rig.Measurement{Name: "max_rtt", Value: e.MaxRTT.Seconds(), Unit: "s"},
		rig.Measurement{Name: "jitter", Value: e.Jitter.Seconds(), Unit: "s"})
}
