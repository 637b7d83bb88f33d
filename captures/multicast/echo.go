package multicast

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"hilrig/captures"
	"hilrig/devices/host"
)

// Echoes is what came back from a burst.
type Echoes struct {
	Sent       int `json:"sent"`
	Received   int `json:"received"` // a duplicated probe counts once
	Lost       int `json:"lost"`
	Duplicates int `json:"duplicates"`
	Reordered  int `json:"reordered"`
	// The round-trip times are 0 if nothing came back.
	MinRTT  time.Duration `json:"min_rtt"`
	MeanRTT time.Duration `json:"mean_rtt"`
	MaxRTT  time.Duration `json:"max_rtt"`
	Jitter  time.Duration `json:"jitter"`
}

// echoLinger is how long Echo waits for duplicates once every probe is back.
const echoLinger = 10 * time.Millisecond

// Echo sends a burst to a group, and counts the probes that another host sends
// back: to the group and port, or to the address and port that they came from.
// It waits up to limit after the last probe. It needs no privilege. An error
// means that the burst could not all be sent, so the other host is not at fault.
func Echo(ctx context.Context, from Endpoint, group netip.AddrPort, burst Burst, limit time.Duration) (Echoes, error) {
	if err := burst.Check(); err != nil {
		return Echoes{}, err
	}
	burst.NoLoop = true
	flow := Flow{Group: group}.WithNewBurst()
	var out, in *socket
	defer func() { out.close(); in.close() }()
	if err := host.InNetNS(from.NetNS, func() (err error) {
		out, in, err = openEcho(from.Interface, flow, burst)
		return err
	}); err != nil {
		return Echoes{}, fmt.Errorf("send to %s from %s: %w", group, from, err)
	}

	var (
		mu    sync.Mutex
		e     Echoes
		total time.Duration
	)
	back, all := tally{own: true}, make(chan struct{})
	each := func(a arrival) {
		mu.Lock()
		defer mu.Unlock()
		probe, ok := captures.ParseProbe(a.data)
		if !ok || probe.Burst != flow.Burst || int(probe.Sequence) >= burst.Count || !back.add(a.at, a.from, a.data, a.size) {
			return
		}
		rtt := a.at.Sub(probe.Sent)
		if total, e.MaxRTT = total+rtt, max(e.MaxRTT, rtt); back.Datagrams == 1 || rtt < e.MinRTT {
			e.MinRTT = rtt
		}
		if back.Datagrams == burst.Count {
			close(all)
		}
	}
	out.start(each)
	in.start(each)
	sent, err := out.send(ctx, burst)
	if err == nil && sent.Error != "" {
		err = fmt.Errorf("send to %s from %s: %s; rig multicast send names the cause", group, from, sent.Error)
	}
	if err == nil && pause(ctx, limit, all) == nil {
		_ = pause(ctx, echoLinger, nil) // ctx is checked below
	}
	out.stop()
	in.stop()
	e.Sent, e.Received, e.Lost = sent.Count, back.Datagrams, sent.Count-back.Datagrams
	if n := back.Numbered; n != nil {
		e.Duplicates, e.Reordered, e.Jitter, e.MeanRTT = n.Duplicates, n.Reordered, n.Jitter, total/time.Duration(e.Received)
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	return e, err
}

// openEcho opens the socket that sends, and the one that has joined. The caller
// closes both, even after an error.
func openEcho(name string, flow Flow, burst Burst) (out, in *socket, err error) {
	_, link, err := findLink(name, flow)
	switch {
	case err != nil:
		return nil, nil, err
	case link.Index == 0:
		return nil, nil, fmt.Errorf("no route to %s; name an interface", flow.Group.Addr())
	case link.Loopback:
		return nil, nil, fmt.Errorf("%s returns every probe by itself; name the interface that the other host is on", link.Name)
	}
	if out, err = newSendingSocket(flow, link.Index, burst); err != nil {
		return nil, nil, err
	}
	if in, err = newGroupSocket(flow, link.Index); err != nil {
		return out, nil, err
	}
	if err = in.membership(true, link.Index, netip.Addr{}); err != nil {
		err = fmt.Errorf("join: %w", err)
	}
	return out, in, err
}
