package console

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

const (
	// udevLag is how long a new device node may lack its permissions.
	udevLag = time.Second
	// A silent connection that ends sooner than steady is a failed attempt.
	steady    = time.Second
	dialLimit = 3 * time.Second
)

// pump connects and reads until ctx ends. It calls tried after each attempt to connect.
func (s *Stream) pump(ctx context.Context, tried func()) {
	defer tried()
	var refused time.Time // when a missing prerequisite was first seen
	for pause := time.Duration(0); ctx.Err() == nil; Pause(ctx, pause) {
		attempt, cancel := context.WithTimeout(ctx, dialLimit)
		conn, err := s.dial(attempt)
		cancel()
		// A USB console prints as soon as it is back, so look for it often.
		pause = min(2*pause+time.Millisecond, 10*time.Millisecond)
		if err == nil {
			s.connect(conn)
			tried()
			if err = s.read(ctx, conn); ctx.Err() == nil && s.flapping() {
				pause = 200 * time.Millisecond
			}
		}
		if !errors.Is(err, devices.ErrPrerequisite) {
			refused = time.Time{}
		} else if refused.IsZero() {
			refused = time.Now()
		}
		if ctx.Err() == nil {
			s.update(func() {
				s.why = err
				s.lost = !s.excused && (time.Since(s.since) > s.options.Wait || !refused.IsZero() && time.Since(refused) > udevLag)
			})
		}
		tried()
	}
}

// flapping reports whether the connection that just ended left the clock running.
func (s *Stream) flapping() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.since.Before(s.away.From)
}

func (s *Stream) connect(conn Conn) {
	var gap Gap
	s.update(func() {
		s.conn, s.lost = conn, false
		s.links++
		s.away.To = time.Now()
		s.away.Expected = s.away.Expected || s.excused
		if gap = s.away; s.links > 1 {
			s.add(Chunk{Time: gap.To, Gap: &gap})
		}
	})
	if s.onGap != nil && !gap.From.IsZero() {
		s.onGap(gap)
	}
}

// read takes in one connection's output, closes it, and says why it ended.
func (s *Stream) read(ctx context.Context, conn Conn) (err error) {
	began, heard := time.Now(), false
	closed := make(chan error, 1)
	closing := context.AfterFunc(ctx, func() { closed <- conn.Close() })
	raw, err := conn.SyscallConn()
	for err == nil {
		s.makeRoom(ctx)
		var failed error
		err = cmp.Or(raw.Read(func(fd uintptr) bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			failed = s.take(fd)
			return !errors.Is(failed, unix.EAGAIN)
		}), failed)
		heard = heard || err == nil
	}
	s.update(func() {
		s.conn, s.why = nil, errHungUp
		s.away = Gap{From: time.Now(), Expected: s.excused}
		if heard || time.Since(began) > steady {
			s.since = s.away.From
		}
	})
	if closing() {
		closed <- conn.Close()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, unix.EIO) {
		err = errHungUp
	}
	return cmp.Or(<-closed, err)
}

var errHungUp = errors.New("the other end hung up")

// take reads once, without blocking. Reading under the lock is what lets drain
// draw an exact line between old output and new.
func (s *Stream) take(fd uintptr) error {
	room := s.room()
	n, err := unix.Read(int(fd), room)
	switch {
	case errors.Is(err, unix.EINTR):
		return nil
	case err != nil:
		return err
	case n == 0:
		return io.EOF
	}
	s.addRead(n)
	s.wake()
	return nil
}

// drain takes in what the kernel holds. It gives up on a board that never pauses.
func (s *Stream) drain() {
	if s.conn == nil {
		return
	}
	// The pump meets the same errors, and handles them.
	if raw, err := s.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			for reads := 0; reads < 64 && s.take(fd) == nil; reads++ {
			}
		})
	}
}

// makeRoom forgets old output. It first gives a slow reader time to catch up.
func (s *Stream) makeRoom(ctx context.Context) {
	s.mu.Lock()
	fits := s.forget(false)
	s.mu.Unlock()
	if fits {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, readerPatience)
	defer cancel()
	if s.await(ctx, func() bool { return s.forget(false) }) != nil {
		s.update(func() { s.forget(true) })
	}
}
