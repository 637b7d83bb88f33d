package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/action"
)

// console returns the board's console, which is read from the first call on.
func (b *board) console(ctx context.Context) (*console.Stream, error) {
	if b.Console == nil {
		return nil, b.lacks("console", "a console key")
	}
	if s := b.stream.Load(); s != nil {
		return s, nil
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	if s := b.stream.Load(); s != nil {
		return s, nil
	}
	site, err := b.site(ctx)
	var dial console.Dial
	if err == nil {
		dial, err = b.Console.Open(ctx, site)
	}
	if err != nil {
		return nil, b.fault(ctx, rig.Console, "open console: ", err)
	}
	b.stream.Store(console.Follow(dial, b.ConsoleOptions.Options, b.noteGap))
	return b.stream.Load(), nil
}

// witness is console for work that needs none: it is nil if the board has none.
func (b *board) witness(ctx context.Context) (*console.Stream, error) {
	if b.Console == nil {
		return nil, nil
	}
	return b.console(ctx)
}

// neededConsole is console for work that will wait for it, and tells a person why.
func (b *board) neededConsole(ctx context.Context) (*console.Stream, error) {
	s, err := b.console(ctx)
	if r := b.hold.request; err == nil && r.ByHand && r.Waiting != nil {
		if why := s.Away(); why != nil {
			r.Waiting(fmt.Sprintf("%s: %v", b.Name, why))
		}
	}
	return s, err
}

func (b *board) noteGap(gap console.Gap) {
	b.hold.observe(rig.Observation{
		Action: "console", Device: b.Name, Started: gap.From, Seconds: gap.To.Sub(gap.From).Seconds(),
		Summary: gap.String(),
		Values:  map[string]string{"expected": fmt.Sprint(gap.Expected)},
	})
}

// Chunk is one read of a console, with the host's time; or news of a gap.
type Chunk = console.Chunk

// Console reads a board's output in order, and misses none. It is for one goroutine.
type Console struct {
	board  *board
	reader *console.Reader
	heard  bool
	missed *rig.Fault
}

// Console returns a reader of what a board prints from now on.
func (h *Hold) Console(ctx context.Context, role string) (*Console, error) {
	b, err := h.board(role)
	if err != nil {
		return nil, err
	}
	s, err := b.neededConsole(ctx)
	if err != nil {
		return nil, err
	}
	if b.watched.Store(true); h.request.ByHand {
		return &Console{board: b, reader: s.From(console.Position{})}, nil // with what an emulator printed since the last command
	}
	return &Console{board: b, reader: s.From(s.Now())}, nil
}

// Next waits for output. It returns ctx's cause when that ends, and io.EOF
// after Release. Any other error is a Fault: crash if an emulated processor
// locked up, and console if the console is lost, the emulator died, or ctx's
// deadline passed while the console was away.
func (c *Console) Next(ctx context.Context) (Chunk, error) {
	chunk, err := c.reader.Next(ctx)
	// Even a gap that falls within the flash cuts output short, once the new image has spoken.
	if gap := chunk.Gap; gap != nil && c.heard {
		c.missed = rig.Faultf(rig.Console, "%s: %v, and what the board printed then is lost", c.board.Name, gap)
	}
	c.heard = c.heard || len(chunk.Data) > 0
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, context.Cause(ctx)) {
		return chunk, err
	}
	return chunk, c.board.fault(ctx, rig.Console, "", err)
}

// Missed describes a gap in the midst of what Next has returned. It is nil if there was none.
func (c *Console) Missed() *rig.Fault { return c.missed }

// Unpowered is the fault of a board whose switch reads off, or cannot be reached. It is nil otherwise.
func (c *Console) Unpowered(ctx context.Context) error {
	return c.board.unpowered(ctx, "it went off while the suite ran; check the switch, and what else drives it")
}

// Pending returns output that has already arrived, and never waits.
func (c *Console) Pending() (Chunk, bool) { return c.reader.Pending() }

// Await returns once Poll has something to tell, or ctx has ended. It may be
// called beside Poll, and then Next must not be.
func (c *Console) Await(ctx context.Context) { c.reader.Await(ctx) }

// Poll is Pending, but also gives the Fault after which no output will come.
func (c *Console) Poll(ctx context.Context) (Chunk, bool, error) {
	chunk, got, err := c.reader.Poll()
	return chunk, got, c.board.fault(ctx, rig.Console, "", err)
}

// Rejoin waits for a console that has dropped, until it is back or counts as
// lost. It reports whether it had dropped, and may be called beside Next or Poll.
func (c *Console) Rejoin(ctx context.Context) (dropped bool) {
	s := c.board.stream.Load()
	if _, links := s.Link(); links == 0 || s.Away() == nil {
		return false
	}
	_ = s.Connected(ctx, 0) // its readers are told
	return true
}

// Fence hides what the board has printed so far from every later expect.
func (c *Console) Fence() {
	s := c.board.stream.Load()
	s.Restart(s.Now())
}

// Close ends the reading. A reader that is left open and unread can delay a busy console.
func (c *Console) Close() { c.reader.Close() }

func (b *board) doSend(ctx context.Context, a *action.Send, o *rig.Observation) error {
	o.Summary = fmt.Sprintf("send %q", a.Line)
	if a.Expect != "" || a.Never != "" {
		return b.expect(ctx, console.Query{Send: &a.Line, Every: time.Duration(a.Every), Want: a.Expect, Never: a.Never, Within: within(a.Within)}, "", o)
	}
	s, err := b.neededConsole(ctx)
	if err != nil {
		return err
	}
	return b.fault(ctx, rig.Console, "", s.Send(ctx, a.Line))
}

func (b *board) doExpect(ctx context.Context, a *action.Expect, o *rig.Observation) error {
	o.Summary = "expect"
	return b.expect(ctx, console.Query{Want: a.Output, Never: a.Never, Within: within(a.Within)}, a.Time, o)
}

func within(given rig.Duration) time.Duration {
	return time.Duration(cmp.Or(given, action.DefaultWithin))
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
