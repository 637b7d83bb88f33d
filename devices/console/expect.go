package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
)

// settle is how long an unfinished line must stay as it is before a pattern
// with an open end, such as `\d+` or `$`, may match it.
const settle = 250 * time.Millisecond

// lineLag is the longest pause within a line. A USB adapter holds bytes back for 16 ms.
const lineLag = 40 * time.Millisecond

// Query is one wait on a console. Patterns apply to a line at a time, without
// its colours and line end.
type Query struct {
	// Send is a line to send first. The patterns then see only what follows its echo.
	Send *string
	// Every sends the line again at that interval.
	Every time.Duration
	// Want ends the wait. With none, the wait lasts all of Within.
	Want string
	// Never fails the wait.
	Never  string
	Within time.Duration
	// WholeLine lets a line that is still arriving end before it matches, for a caller that shows it.
	WholeLine bool
}

// Match is the line that met a query.
type Match struct {
	Line   string
	Groups map[string]string // the named ones
	Time   time.Time         // when the line was read
	// Gap is the last one that the wait came across, unless the rig caused it. An Unmet has it too.
	Gap *Gap
}

// Unmet says that the console worked, and the board did not do as a query asked.
type Unmet struct {
	Forbidden bool // it printed what Never forbids; otherwise the time ran out
	Text      string
}

func (u *Unmet) Error() string { return u.Text }

// Send sends a line. No expect will match its echo.
func (s *Stream) Send(ctx context.Context, line string) error {
	if s.echoes(line) {
		s.update(func() { s.drain(); s.add(Chunk{Time: time.Now(), sent: line}) })
	}
	return s.Write(ctx, []byte(line+s.options.newline()))
}

func (s *Stream) echoes(line string) bool {
	return line != "" && (s.options.Echo == nil || *s.options.Echo)
}

// Expect waits on output that no earlier query has matched, back to the last
// Restart. A match uses up the output as far as its own end.
func (s *Stream) Expect(ctx context.Context, q Query) (Match, error) {
	w := &wait{Query: q, stream: s}
	var err error
	if w.want, err = s.patterns.get(q.Want); err != nil {
		return Match{}, err
	}
	if w.never, err = s.patterns.get(q.Never); err != nil {
		return Match{}, err
	}
	if err := w.begin(ctx); err != nil {
		return Match{}, err
	}
	defer w.reader.Close()
	if err := w.run(ctx); err != nil {
		return Match{Gap: w.match.Gap}, err
	}
	if w.forbidden && w.want != nil {
		return w.match, &Unmet{true, fmt.Sprintf("`%s` came before `%s`; %s", q.Never, q.Want, w.saw())}
	} else if w.forbidden {
		return w.match, &Unmet{true, fmt.Sprintf("wanted never to see `%s`; saw %q", q.Never, shorten(w.match.Line))}
	}
	s.update(func() {
		if w.want != nil && !w.scan.at.before(s.scan.at) {
			s.scan = w.scan
		}
	})
	return w.match, nil
}

// wait is one Expect in progress.
type wait struct {
	Query
	stream      *Stream
	want, never *pattern
	reader      *Reader
	scan        scanner
	start       Position
	match       Match
	forbidden   bool
}

func (w *wait) begin(ctx context.Context) error {
	s := w.stream
	if w.Send != nil {
		if _, err := s.writable(ctx); err != nil {
			return err
		}
		w.scan = scanner{at: s.Now(), deaf: s.echoes(*w.Send)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.Send == nil {
		w.scan = s.scan.clone()
	}
	if w.scan.at.chunk < s.first {
		if w.never != nil {
			return ErrOverrun
		}
		w.scan = scanner{at: Position{chunk: s.first}}
	}
	w.start, w.reader = w.scan.at, &Reader{s, w.scan.at}
	s.readers[w.reader] = true
	return nil
}

// run returns nil at a hit, or when a wait with no Want has lasted its time.
func (w *wait) run(ctx context.Context) error {
	var resend time.Time
	send := func() error {
		err := w.stream.Send(ctx, *w.Send)
		resend = time.Now().Add(w.Every)
		return err
	}
	if w.Send != nil {
		if err := send(); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(w.Within)
	for {
		until := deadline
		if w.Every > 0 && resend.Before(until) {
			until = resend
		}
		hit, err := w.watch(ctx, until)
		switch {
		case hit || err != nil:
			return err
		case until.Equal(deadline):
			return w.expired()
		}
		if err := send(); err != nil {
			return err
		}
	}
}

// watch scans until a hit, or until it has seen all that came before a time.
func (w *wait) watch(ctx context.Context, until time.Time) (hit bool, err error) {
	for ctx.Err() == nil {
		w.stream.mu.Lock()
		c, got, err := w.reader.poll()
		w.stream.mu.Unlock()
		if !got && err == nil {
			quiet := time.Since(w.match.Time)
			arriving := w.WholeLine && quiet < lineLag
			if !arriving && w.scan.partial(quiet >= settle, w.test) {
				return true, nil
			}
			limit := time.Until(until)
			if limit <= 0 {
				return false, nil
			}
			if len(w.scan.line) > 0 && arriving {
				limit = min(limit, lineLag-quiet)
			} else if len(w.scan.line) > 0 && quiet < settle {
				limit = min(limit, settle-quiet)
			}
			if c, got, err = w.await(ctx, limit); !got && err == nil {
				continue
			}
		}
		if err != nil {
			return false, err
		}
		if w.match.Time = c.Time; c.Gap != nil && !c.Gap.Expected {
			w.match.Gap = c.Gap
		}
		if hit = w.scan.feed(c, w.test); hit || c.Time.After(until) {
			return hit, nil
		}
	}
	return false, w.stream.explain(context.Cause(ctx))
}

var errLimit = errors.New("nothing came in time")

func (w *wait) await(ctx context.Context, limit time.Duration) (Chunk, bool, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errLimit)
	defer cancel()
	c, err := w.reader.next(ctx)
	if errors.Is(err, errLimit) {
		return c, false, nil
	}
	return c, err == nil, err
}

func (w *wait) test(text []byte, whole bool) int {
	if found := w.never.findSettled(text, whole); found != nil {
		w.forbidden, w.match.Line = true, string(text)
		return found[1]
	}
	found := w.want.findSettled(text, whole)
	if found == nil {
		return -1
	}
	w.match.Line = string(text)
	for i, name := range w.want.SubexpNames() {
		if name != "" && found[2*i] >= 0 {
			if w.match.Groups == nil {
				w.match.Groups = map[string]string{}
			}
			w.match.Groups[name] = string(text[found[2*i]:found[2*i+1]])
		}
	}
	return found[1]
}

// expired gives the outcome of a wait whose time has run out.
func (w *wait) expired() error {
	if w.scan.partial(true, w.test) {
		return nil
	}
	if err := w.stream.Away(); err != nil {
		return err
	}
	switch {
	case w.scan.deaf:
		return &Unmet{Text: fmt.Sprintf("%q was not echoed within %v; %s (a board that never echoes needs echo: false on its console)", *w.Send, w.Within, w.saw())}
	case w.want != nil:
		return &Unmet{Text: fmt.Sprintf("wanted `%s` within %v; %s", w.Want, w.Within, w.saw())}
	}
	return nil
}

// saw quotes the end of the output that the wait looked at.
func (w *wait) saw() string {
	from := w.reader.Back(400)
	if from.before(w.start) {
		from = w.start
	}
	r := w.stream.From(from)
	defer r.Close()
	var text []byte
	for c, got := r.Pending(); got; c, got = r.Pending() {
		if text = append(text, c.Data...); !r.at.before(w.reader.at) {
			break
		}
	}
	if text = bytes.TrimSpace(bytes.ReplaceAll(plain(text), []byte("\r"), nil)); len(text) == 0 {
		return "the board printed nothing"
	}
	return fmt.Sprintf("saw %q", shorten(string(text)))
}

func shorten(text string) string {
	const limit = 200
	if len(text) > limit {
		return "..." + text[len(text)-limit:]
	}
	return text
}
