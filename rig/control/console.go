package control

import (
	"context"
	"errors"
	"fmt"
	"io"

	"hilrig/devices/console"
	"hilrig/rig"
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
