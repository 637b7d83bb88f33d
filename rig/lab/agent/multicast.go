package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"hilrig/captures/multicast"
	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// maxPathEnds bounds the ends of multicast checks that are open at once, as each holds kernel memory.
const maxPathEnds = 64

// pathEnds is the agent's part in multicast checks.
type pathEnds struct {
	*Agent
	openMu sync.Mutex
	open   map[pathKey]*pathEnd
}

type pathKey struct{ ticket, id string }

type pathEnd struct {
	multicast.End
	// ctx ends with the call that opened it.
	ctx context.Context
}

func (a *Agent) answerMulticast(e *wire.Endpoint) {
	ends := &pathEnds{Agent: a, open: map[pathKey]*pathEnd{}}
	lab.OpenPathEnd.Serve(e, ends.hold)
	lab.StepPathEnd.Answer(e, ends.step)
}

// hold keeps an end open until its caller or the lease goes.
func (p *pathEnds) hold(ctx context.Context, from wire.Address, asked lab.Leased[lab.PathEnd], answer *wire.Answer) error {
	return p.under(ctx, from.Party, asked.Ticket, func(ctx context.Context, l *lease) error {
		name, err := l.hold.Interface(ctx, asked.Request.NIC)
		if err != nil {
			return err
		}
		end, key := &pathEnd{ctx: ctx}, pathKey{asked.Ticket, asked.Request.ID}
		if end.At, err = multicast.ParseEndpoint(name); err != nil {
			return err
		}
		end.Confined = true
		clock, err := p.Clock(ctx, time.Now())
		if err != nil {
			return err
		} else if err := p.add(key, end); err != nil {
			return err
		}
		defer p.remove(key, end)
		l.work.noteDeed(lab.OpenPathEnd.Name, asked.Request.NIC, "check")
		if err := json.NewEncoder(answer).Encode(lab.PathEndOpen{Clock: clock}); err != nil {
			return err
		}
		answer.Flush()
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

func (p *pathEnds) add(key pathKey, end *pathEnd) error {
	p.openMu.Lock()
	defer p.openMu.Unlock()
	if p.open[key] != nil {
		return errors.New("that end of the check is open already")
	} else if len(p.open) >= maxPathEnds {
		return fmt.Errorf("agent %s is in %d multicast checks, which is its limit", p.endpoint.Name, maxPathEnds)
	}
	p.open[key] = end
	return nil
}

func (p *pathEnds) remove(key pathKey, end *pathEnd) {
	end.Close()
	p.openMu.Lock()
	defer p.openMu.Unlock()
	delete(p.open, key)
}

func (p *pathEnds) step(ctx context.Context, from wire.Address, asked lab.Leased[lab.PathStep]) (o multicast.Outcome, err error) {
	err = p.under(ctx, from.Party, asked.Ticket, func(context.Context, *lease) (err error) {
		p.openMu.Lock()
		end := p.open[pathKey{asked.Ticket, asked.Request.ID}]
		if p.openMu.Unlock(); end == nil {
			return rig.Faultf(rig.Interrupted, "agent %s has lost touch with this check; run it again", p.endpoint.Name)
		}
		o, err = end.Do(end.ctx, asked.Request.Step)
		return err
	})
	return o, err
}
