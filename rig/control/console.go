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

func (b *board) noteGap(gap console.Gap) {
	away := gap.To.Sub(gap.From)
	b.hold.observe(rig.Observation{
		Action: "console", Device: b.Name, Started: gap.From, Seconds: away.Seconds(),
		Summary: fmt.Sprintf("the console was away for %v", away.Round(time.Millisecond)),
		Values:  map[string]string{"expected": fmt.Sprint(gap.Expected)},
	})
}

// Chunk is one read of a console, with the host's time; or news of a gap.
type Chunk = console.Chunk

// Console reads a board's output in order, and misses none. It is for one goroutine.
type Console struct {
	board  *board
	reader *console.Reader
}

// Console returns a reader of what a board prints from now on.
func (h *Hold) Console(ctx context.Context, role string) (*Console, error) {
	b, err := h.board(role)
	if err != nil {
		return nil, err
	}
	s, err := b.console(ctx)
	if err != nil {
		return nil, err
	}
	if h.request.ByHand {
		return &Console{b, s.From(console.Position{})}, nil // with what an emulator printed since the last command
	}
	return &Console{b, s.From(s.Now())}, nil
}

// Next waits for output. It returns ctx's cause when that ends, and io.EOF
// after Release. Any other error is a Fault: crash if an emulated processor
// locked up, and console if the console is lost, the emulator died, or ctx's
// deadline passed while the console was away.
func (c *Console) Next(ctx context.Context) (Chunk, error) {
	chunk, err := c.reader.Next(ctx)
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, context.Cause(ctx)) {
		return chunk, err
	}
	return chunk, c.board.fault(ctx, rig.Console, "", err)
}

// Pending returns output that has already arrived, and never waits.
func (c *Console) Pending() (Chunk, bool) { return c.reader.Pending() }

// Close ends the reading. A reader that is left open and unread can delay a busy console.
func (c *Console) Close() { c.reader.Close() }

func (b *board) doSend(ctx context.Context, a *action.Send, o *rig.Observation) error {
	o.Summary = fmt.Sprintf("send %q", a.Line)
	if a.Expect != "" || a.Never != "" {
		return b.expect(ctx, console.Query{Send: &a.Line, Every: time.Duration(a.Every), Want: a.Expect, Never: a.Never, Within: within(a.Within)}, o)
	}
	s, err := b.console(ctx)
	if err != nil {
		return err
	}
	return b.fault(ctx, rig.Console, "", s.Send(ctx, a.Line))
}

func (b *board) doExpect(ctx context.Context, a *action.Expect, o *rig.Observation) error {
	o.Summary = "expect"
	return b.expect(ctx, console.Query{Want: a.Output, Never: a.Never, Within: within(a.Within)}, o)
}

func within(given rig.Duration) time.Duration {
	return time.Duration(cmp.Or(given, action.DefaultWithin))
}

// MatchedLine is the key, among an observation's values, of the line that met a
// pattern. No named group can have it.
const MatchedLine = "(line)"

func (b *board) expect(ctx context.Context, q console.Query, o *rig.Observation) error {
	s, err := b.console(ctx)
	if err != nil {
		return err
	}
	match, err := s.Expect(ctx, q)
	unmet, isUnmet := errors.AsType[*console.Unmet](err)
	switch {
	case isUnmet && unmet.Forbidden:
		return rig.Faultf(rig.Assertion, "%s: %v", b.Name, err)
	case isUnmet:
		return rig.Faultf(rig.Timeout, "%s: %v", b.Name, err)
	case errors.Is(err, console.ErrPattern):
		return err
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		return blame(ctx, rig.Timeout, fmt.Errorf("%s: stopped waiting for `%s`: %w", b.Name, cmp.Or(q.Want, q.Never), err))
	case err != nil:
		return b.fault(ctx, rig.Console, "", err)
	case q.Want == "":
		o.Summary += fmt.Sprintf(": no `%s` for %v", q.Never, q.Within)
		return nil
	}
	o.Summary += fmt.Sprintf(": saw %q", match.Line)
	if o.Values = match.Groups; o.Values == nil {
		o.Values = map[string]string{}
	}
	o.Values[MatchedLine] = match.Line
	return nil
}
