package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"hilrig/captures/multicast"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab"
)

// CheckMulticast is multicast.Check from one NIC to another, each named
// AGENT/NIC. It holds both while it runs, and tells waiting what keeps it from them.
func (c *Client) CheckMulticast(ctx context.Context, from, to string, p multicast.Path, waiting func(string)) (e multicast.Evidence, err error) {
	nics := map[string][]string{}
	for _, name := range slices.Compact([]string{from, to}) {
		agent, own, _ := strings.Cut(name, "/")
		if agent == "" || own == "" {
			return e, fmt.Errorf("%q is not a NIC of a lab; write AGENT/NIC, with the name that the agent's bench file gives it", name)
		}
		nics[agent] = append(nics[agent], name)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel(nil)
	ends := map[string]*Lease{}
	// In one order for all, so that two checks cannot each hold what the other waits for.
	for _, agent := range slices.Sorted(maps.Keys(nics)) {
		l, failure := c.ByHand(ctx, control.Request{Devices: nics[agent], Waiting: waiting}, 0)
		if failure != nil {
			return e, failure
		}
		defer func() { err = cmp.Or(err, l.Release()) }()
		defer context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })()
		for _, name := range nics[agent] {
			ends[name] = l
		}
	}
	defer cancel(nil) // before the leases go
	sender, senderClock, err := ends[from].openPathEnd(ctx, from, &reading)
	if err != nil {
		return e, err
	}
	receiver, receiverClock, err := ends[to].openPathEnd(ctx, to, &reading)
	if err != nil {
		return e, err
	}
	clock := lab.Beside(receiverClock, senderClock)
	p.Apart = &multicast.Apart{Sender: ends[from].Agent, Receiver: ends[to].Agent, Offset: clock.Offset, Uncertainty: clock.Uncertainty}
	return multicast.CheckBetween(ctx, p, sender, receiver)
}

// openPathEnd opens an end that lasts as long as ctx.
func (l *Lease) openPathEnd(ctx context.Context, nic string, reading *sync.WaitGroup) (multicast.Stepper, rig.Clock, error) {
	id := rand.Text()
	var open lab.PathEndOpen
	r, err := lab.OpenPathEnd.Stream(ctx, l.Peer, lab.Leased[lab.PathEnd]{Ticket: l.Ticket, Request: lab.PathEnd{ID: id, NIC: l.Own(nic)}})
	if err != nil {
		return nil, open.Clock, err
	} else if err := json.NewDecoder(r).Decode(&open); err != nil {
		r.Close()
		return nil, open.Clock, fmt.Errorf("%s: %w", nic, err)
	}
	reading.Go(func() {
		defer r.Close()
		_, _ = io.Copy(io.Discard, r) // if the end is lost, its next step says so
	})
	return func(ctx context.Context, s multicast.Step) (multicast.Outcome, error) {
		o, err := lab.StepPathEnd.Ask(ctx, l.Peer, lab.Leased[lab.PathStep]{Ticket: l.Ticket, Request: lab.PathStep{ID: id, Step: s}})
		if err != nil {
			return o, fmt.Errorf("%s: %w", nic, err)
		}
		return o, nil
	}, open.Clock, nil
}
