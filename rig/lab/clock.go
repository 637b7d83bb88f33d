package lab

import (
	"context"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab/wire"
)

// ReadClock says how far this machine's clock is ahead of the server's. The
// uncertainty is half of the quickest of a few round trips.
func ReadClock(ctx context.Context, server wire.Peer) (best rig.Clock, err error) {
	for range 4 {
		sent := time.Now()
		theirs, err := Time.Ask(ctx, server, None{})
		if err != nil {
			return best, err
		}
		if half := time.Since(sent)/2 + 1; best.Uncertainty == 0 || half < best.Uncertainty {
			best = rig.Clock{Offset: sent.Add(half).Sub(theirs), Uncertainty: half}
		}
	}
	return best, nil
}

// Aged widens a reading by what two crystals can drift apart in some time: 100 ppm.
func Aged(c rig.Clock, by time.Duration) rig.Clock {
	c.Uncertainty += by / 10_000
	return c
}

// Beside turns two readings of ReadClock into the agent's clock beside the client's.
func Beside(agent, client rig.Clock) rig.Clock {
	if agent.Uncertainty != 0 {
		agent.Offset, agent.Uncertainty = agent.Offset-client.Offset, agent.Uncertainty+client.Uncertainty
	}
	return agent
}
