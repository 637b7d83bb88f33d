package radio

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

const wrap = 1 << 32 * time.Microsecond

// Whatever the drift, the delays and the wraps, a frame is dated between being
// heard and arriving, and is no later than the last one was but for drift.
func TestClockFollowsASniffer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := func(name string, most time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(0, int64(most)).Draw(t, name))
		}
		clock, start := Clock{Wrap: wrap}, time.Unix(1e9, 0)
		booted, rate := span("booted", wrap), 1+rapid.Float64Range(-100e-6, 100e-6).Draw(t, "drift")
		var since, late time.Duration
		var arrived time.Time
		for i := range 50 {
			gap := span("gap", rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 3 * wrap}).Draw(t, "scale"))
			since += gap
			heard := start.Add(since)
			if at := heard.Add(span("delay", time.Second)); at.After(arrived) {
				arrived = at
			}
			got := clock.Map((booted+time.Duration(float64(since)*rate))%wrap, arrived)
			if got.After(arrived) || got.Before(heard.Add(-time.Microsecond)) || i > 0 && got.Sub(heard) > late+gap/3000+time.Microsecond {
				t.Fatalf("frame %d is dated %v after it was heard, and arrived after %v; the last was %v late", i, got.Sub(heard), arrived.Sub(heard), late)
			}
			late = got.Sub(heard)
		}
	})
}

func TestClockStartsAgainAfterAJump(t *testing.T) {
	for _, jumped := range []time.Duration{time.Millisecond, 10*time.Minute + time.Second, 30 * time.Minute} {
		clock, now := Clock{Wrap: wrap}, time.Unix(1e9, 0)
		clock.Map(10*time.Minute, now)
		if now = now.Add(time.Minute); !clock.Map(jumped, now).Equal(now) {
			t.Errorf("a jump to %v was believed", jumped)
		}
	}
}
