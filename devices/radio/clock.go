package radio

import "time"

// Clock maps a sniffer's stamps to the host's time. It keeps the sniffer's
// spacing of frames, and anchors that to the frames that arrived soonest. So a
// frame is dated no earlier than it was heard, and no later than it arrived.
type Clock struct {
	// Wrap is the period of the sniffer's counter, or 0 if it has none.
	Wrap time.Duration

	stamp  time.Duration
	mapped time.Time
}

const (
	// A sniffer's clock may run slow by one part in drift.
	drift = 5000
	// maxLag is how long a frame can be on its way. More means that the clock jumped.
	maxLag = 2 * time.Second
)

// Map takes the frames in the order of their arrival.
func (c *Clock) Map(stamp time.Duration, arrived time.Time) time.Time {
	step := stamp - c.stamp
	// The host's clock counts the wraps, of which a silence may hide several.
	if c.Wrap > 0 && !c.mapped.IsZero() {
		step += (arrived.Sub(c.mapped) - step).Round(c.Wrap)
	}
	at := c.mapped.Add(step + step/drift)
	if lag := arrived.Sub(at); step < 0 || lag < 0 || lag > maxLag {
		at = arrived
	}
	c.stamp, c.mapped = stamp, at
	return at
}
