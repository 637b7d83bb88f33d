// Package console connects to boards' consoles, reads them all the time, and
// waits for text on them.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"hilrig/devices"
)

// DefaultWait is how long a console may be away before it counts as lost.
const DefaultWait = 10 * time.Second

// Conn is a console behind a non-blocking descriptor, as a Port and a TCP connection are.
type Conn interface {
	devices.Console
	syscall.Conn
	SetWriteDeadline(time.Time) error
}

// Dial makes one attempt to connect to a console.
type Dial func(context.Context) (Conn, error)

// Options are the bench file's keys that every kind of console has.
type Options struct {
	// Wait is how long the console may be away; 0 means DefaultWait.
	Wait time.Duration `yaml:"wait"`
	// Pace is a pause after each byte that is sent, for boards that drop input.
	Pace time.Duration `yaml:"pace"`
	// Newline ends each line that is sent: cr (the default), lf or crlf.
	Newline string `yaml:"newline"`
	// Echo is false for a board that does not send its input back.
	Echo *bool `yaml:"echo"`
}

// Check reports a mistake in the keys.
func (o Options) Check() error {
	if o.newline() == "" {
		return fmt.Errorf("unknown newline %q; use cr, lf or crlf", o.Newline)
	}
	if o.Wait < 0 || o.Pace < 0 {
		return errors.New("wait and pace cannot be negative")
	}
	return nil
}

func (o Options) newline() string {
	switch o.Newline {
	case "", "cr":
		return "\r"
	case "lf":
		return "\n"
	case "crlf":
		return "\r\n"
	}
	return ""
}

// Gap is a time for which a console was away. Whatever the board printed then is lost.
type Gap struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Expected is true if the rig had caused it, as by flashing the board.
	Expected bool `json:"expected"`
}

func (g Gap) String() string {
	return fmt.Sprint("the console was away for ", g.To.Sub(g.From).Round(time.Millisecond))
}

// Stream is a console that is read all the time, and reconnected whenever it
// goes away. It is safe for concurrent use.
type Stream struct {
	dial    Dial
	options Options
	onGap   func(Gap)
	stop    func()     // ends the pump; nil while suspended
	turn    sync.Mutex // held to suspend or resume
	writing sync.Mutex

	patterns patterns

	mu      sync.Mutex
	changed chan struct{} // closed at the next change; nil while nobody waits
	history
	conn    Conn // nil while away
	links   int  // connections so far
	away    Gap  // the latest; To is zero while it lasts
	why     error
	excused bool      // the board is off or being flashed
	since   time.Time // when Wait began to count
	lost    bool
	failed  error
	scan    scanner // where the next expect starts
}

// Follow starts reading a console. A console that is there is connected by
// the time it returns. onGap, if not nil, is told of each return.
func Follow(dial Dial, options Options, onGap func(Gap)) *Stream {
	options.Wait = cmp.Or(options.Wait, DefaultWait)
	s := &Stream{dial: dial, options: options, onGap: onGap}
	s.readers = map[*Reader]bool{}
	s.Resume()
	return s
}

// Resume reconnects a suspended stream.
func (s *Stream) Resume() {
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.stop != nil {
		return
	}
	s.update(func() { s.since, s.lost = time.Now(), false })
	ctx, cancel := context.WithCancel(context.Background())
	tried, done := make(chan struct{}), make(chan struct{})
	s.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		s.pump(ctx, sync.OnceFunc(func() { close(tried) }))
	}()
	<-tried
}

// Suspend lets go of the device, so that a flasher can open it.
func (s *Stream) Suspend() {
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Close ends the stream. Its readers get io.EOF after what it had read.
func (s *Stream) Close() {
	s.update(func() { s.failed = cmp.Or(s.failed, io.EOF) })
	s.Suspend()
}

// Excuse says whether the console has reason to be away. Its time to return
// counts from the end of the excuse.
func (s *Stream) Excuse(excused bool) {
	s.update(func() { s.excused, s.since, s.lost = excused, time.Now(), false })
}

// Fail gives err to every reader, after what the board has printed. It holds
// until the next Restart.
func (s *Stream) Fail(err error) {
	s.update(func() { s.drain(); s.failed = cmp.Or(s.failed, err) })
}

// Now returns the position after all that has reached this machine.
func (s *Stream) Now() (at Position) {
	s.update(func() { s.drain(); at = s.end() })
	return at
}

// Restart says that a new boot's output starts at a position. No later expect
// sees what came before it.
func (s *Stream) Restart(at Position) {
	s.update(func() {
		s.scan = scanner{at: at}
		if !errors.Is(s.failed, io.EOF) {
			s.failed = nil
		}
	})
}

// Link returns the connection, which is nil while the console is away, and
// how many there have been.
func (s *Stream) Link() (Conn, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn, s.links
}

// Connected waits for a connection that is not among the first old ones.
func (s *Stream) Connected(ctx context.Context, old int) error {
	var trouble error
	err := s.await(ctx, func() bool {
		trouble = s.trouble()
		return trouble != nil || s.conn != nil && s.links > old
	})
	if err != nil {
		return s.explain(err)
	}
	return trouble
}

// Gone waits until the console has no connection from among the first old ones.
func (s *Stream) Gone(ctx context.Context, old int) error {
	return s.await(ctx, func() bool { return s.conn == nil || s.links > old })
}

// Write sends bytes as they are, at the console's pace.
func (s *Stream) Write(ctx context.Context, data []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	conn, err := s.writable(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	step := len(data)
	if s.options.Pace > 0 {
		step = 1
	}
	for ; len(data) > 0 && ctx.Err() == nil; data = data[step:] {
		_ = conn.SetWriteDeadline(time.Now().Add(s.options.Wait)) // the write reports a closed console
		if _, err := conn.Write(data[:step]); err != nil && ctx.Err() == nil {
			return fmt.Errorf("the console takes no input: %w", err)
		}
		Pause(ctx, s.options.Pace)
	}
	return context.Cause(ctx)
}

// writable waits for a connection, but no longer than Wait even if the console is excused.
func (s *Stream) writable(ctx context.Context) (conn Conn, err error) {
	limited, cancel := context.WithTimeoutCause(ctx, s.options.Wait, errLimit)
	defer cancel()
	for ; conn == nil && err == nil; conn, _ = s.Link() {
		err = s.Connected(limited, 0)
	}
	if errors.Is(err, errLimit) {
		err = cmp.Or(s.Away(), errors.New("the console is away while the board is off or being flashed"))
	}
	return conn, err
}

// Pause lets a time pass that the hardware needs, or less if ctx ends.
func Pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
}

// update changes the stream and wakes those who wait on it.
func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.wake()
}

func (s *Stream) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await waits for a condition, which is called with the lock held. One that
// already holds wins over an ended ctx.
func (s *Stream) await(ctx context.Context, holds func() bool) error {
	for {
		s.mu.Lock()
		if holds() {
			s.mu.Unlock()
			return nil
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// trouble says why no more output will come, if that is so.
func (s *Stream) trouble() error {
	if s.failed == nil && s.lost {
		return s.absence()
	}
	return s.failed
}

func (s *Stream) absence() error {
	if s.links == 0 {
		return fmt.Errorf("open console: %w", s.why)
	}
	return fmt.Errorf("the console went away and has not come back: %w", s.why)
}

// explain blames a deadline on the console if that is away, so that the
// board's silence is never taken for a hang.
func (s *Stream) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return cmp.Or(s.Away(), err)
	}
	return err
}

// Away says why the console is not there, or returns nil if it is, or is excused.
func (s *Stream) Away() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil || s.excused || s.why == nil {
		return nil
	}
	return s.absence()
}
