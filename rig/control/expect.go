package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"hilrig/devices/console"
	"hilrig/rig"
)

// Send types a line on a board's console. Its patterns see only what follows the line's echo.
type Send struct {
	Board  string `json:"board,omitempty" yaml:"board" is:"board"`
	Line   string `json:"line" yaml:"line"`
	Expect string `json:"expect,omitempty" yaml:"expect" is:"pattern"`
	Never  string `json:"never,omitempty" yaml:"never" is:"pattern"`
	// Every sends the line again at that interval, until Expect matches.
	Every  rig.Duration `json:"every,omitempty" yaml:"every"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
	// WholeLine is as in Expect.
	WholeLine bool `json:"whole_line,omitempty" yaml:"-"`
}

func (Send) ShortKey() string { return "line" }

func (s Send) Checks() bool { return s.Expect != "" || s.Never != "" }

func (s Send) lasts() rig.Duration {
	if s.Expect == "" {
		return s.Within
	}
	return 0
}

func (s Send) Check() error {
	if strings.ContainsAny(s.Line, "\r\n") {
		return errors.New("the line holds a line break; send one line at a time")
	}
	if s.Expect == "" && s.Never == "" && (s.Every != 0 || s.Within != 0) {
		return errors.New("every and within need expect or never")
	}
	return nil
}

func (s Send) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, s.Board, &s, o, (*board).doSend)
}

func (b *board) doSend(ctx context.Context, a *Send, o *rig.Observation) error {
	o.Summary = fmt.Sprintf("send %q", a.Line)
	if a.Expect != "" || a.Never != "" {
		return b.expect(ctx, console.Query{Send: &a.Line, Every: time.Duration(a.Every), Want: a.Expect, Never: a.Never, Within: within(a.Within), WholeLine: a.WholeLine}, "", o)
	}
	s, err := b.neededConsole(ctx)
	if err != nil {
		return err
	}
	return b.fault(ctx, rig.Console, "", s.Send(ctx, a.Line))
}

// Expect waits for a line on a board's console.
type Expect struct {
	Board  string `json:"board,omitempty" yaml:"board" is:"board"`
	Output string `json:"output,omitempty" yaml:"output" is:"pattern"`
	// Never must not appear before Output does or, with no Output, for all of Within.
	Never  string       `json:"never,omitempty" yaml:"never" is:"pattern"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
	// Time names a measurement: the seconds from the last power-on or reset to Output.
	Time string `json:"time,omitempty" yaml:"time"`
	// WholeLine waits for the rest of the line that matches, or for a pause, as after a prompt.
	WholeLine bool `json:"whole_line,omitempty" yaml:"-"`
}

func (Expect) ShortKey() string { return "output" }

func (Expect) Checks() bool { return true }

func (Expect) onlyWatches() {}

func (e Expect) lasts() rig.Duration {
	if e.Output == "" {
		return e.Within
	}
	return 0
}

func (e Expect) Check() error {
	if e.Output == "" && e.Never == "" {
		return errors.New("give output, never, or both")
	} else if e.Output == "" && e.Time != "" {
		return errors.New("time needs output")
	}
	return nil
}

func (e Expect) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, e.Board, &e, o, (*board).doExpect)
}

func (b *board) doExpect(ctx context.Context, a *Expect, o *rig.Observation) error {
	o.Summary = "expect"
	return b.expect(ctx, console.Query{Want: a.Output, Never: a.Never, Within: within(a.Within), WholeLine: a.WholeLine}, a.Time, o)
}

func within(given rig.Duration) time.Duration {
	return time.Duration(cmp.Or(given, DefaultWithin))
}

// MatchedLine is the key, among an observation's values, of the line that met a
// pattern. No named group can have it.
const MatchedLine = "(line)"

// unheard is the key of a gap in a wait whose outcome rests on what was not printed.
const unheard = "(gap)"

// unexplained is false for no gap, and for one that the kernel noticed just after a restart.
func (b *board) unexplained(gap *console.Gap) bool {
	since := b.restarted.Load()
	return gap != nil && (since == nil || gap.From.Sub(*since) > dropLimit)
}

// expect waits on the console. timing, if not empty, names the time from the last restart to the match.
func (b *board) expect(ctx context.Context, q console.Query, timing string, o *rig.Observation) error {
	s, err := b.neededConsole(ctx)
	if err != nil {
		return err
	}
	if q.Want != "" {
		b.awaited.Store(true)
	}
	match, err := s.Expect(ctx, q)
	unmet, isUnmet := errors.AsType[*console.Unmet](err)
	if b.unexplained(match.Gap) && (isUnmet && !unmet.Forbidden || err == nil && q.Want == "") {
		o.Values = map[string]string{unheard: match.Gap.String()}
	}
	switch {
	case isUnmet && unmet.Forbidden:
		return rig.Faultf(rig.Assertion, "%s: %v", b.Name, err)
	case isUnmet:
		return cmp.Or[error](b.unpowered(ctx, err.Error()), rig.Faultf(rig.Timeout, "%s: %v", b.Name, err))
	case errors.Is(err, console.ErrPattern):
		return err
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		return blame(ctx, rig.Timeout, fmt.Errorf("%s: stopped waiting for `%s`: %w", b.Name, cmp.Or(q.Want, q.Never), err))
	case err != nil:
		return b.fault(ctx, rig.Console, "", err)
	case q.Want == "":
		o.Summary += fmt.Sprintf(": no `%s` for %v", q.Never, q.Within)
		return b.unpowered(ctx, "its silence proves nothing")
	}
	o.Summary += fmt.Sprintf(": saw %q", match.Line)
	if o.Values = match.Groups; o.Values == nil {
		o.Values = map[string]string{}
	}
	o.Values[MatchedLine] = match.Line
	if timing != "" {
		since := b.restarted.Load()
		if since == nil {
			return rig.Faultf(rig.Prepare, "%s: %s is timed from a power-on or a reset, and there was none; add one before this step", b.Name, timing)
		}
		o.Measurements = append(o.Measurements, rig.Measurement{Name: timing, Value: max(0, match.Time.Sub(*since)).Seconds(), Unit: "s"})
	}
	return nil
}

// unpowered is the fault of a wait that ran its time on a board without power,
// which earns neither blame nor credit. It is nil if the board may have power.
func (b *board) unpowered(ctx context.Context, outcome string) error {
	if b.Power == nil || !b.turn.TryLock() {
		return nil
	}
	defer b.turn.Unlock()
	state, err := b.powerState(ctx)
	if err == nil && (state == "off" || b.off != nil) {
		return rig.Faultf(rig.Power, "%s: its power is off: %s", b.Name, outcome)
	}
	return err
}
