package gpio

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"periph.io/x/conn/v3/gpio"
)

// Line is a devices.Line. It is claimed at its first use and held until Close,
// when most chips let it go back to being an input. A USB chip that was
// replugged is found again.
type Line struct {
	config Config
	// resting is the level from before the first edge.
	resting atomic.Pointer[gpio.Level]

	mu     sync.Mutex
	pin    *pin
	closed bool
}

// Open returns the line. It touches nothing yet.
func (c Config) Open() *Line { return &Line{config: c} }

// use calls work on the pin, and names the line in any error.
func (l *Line) use(verb string, work func(*pin) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.acquire()
	if err == nil {
		// Some drivers report no failed write, so look for the chip either way.
		if err = work(l.pin); l.pin.gone() {
			l.release()
			err = errors.New("its chip is gone; check the cable")
		}
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, l.config, err)
	}
	return nil
}

func (l *Line) acquire() (err error) {
	if l.closed {
		return os.ErrClosed
	}
	if l.pin == nil {
		if l.pin, err = l.config.find(); err == nil {
			l.pin.pull, _ = l.config.pull()
			l.pin.openDrain = l.config.Drive == "open-drain"
		}
	}
	return err
}

func (l *Line) release() {
	if l.pin != nil {
		l.pin.close()
		l.pin = nil
	}
}

// invert turns active into high, and high into active.
func (l *Line) invert(value bool) bool { return value != (l.config.Active == "low") }

func (l *Line) Set(active bool) error {
	return l.use("set", func(p *pin) error {
		if l.config.Input {
			return errors.New("the bench file marks it as an input")
		}
		return p.Out(gpio.Level(l.invert(active)))
	})
}

func (l *Line) Get() (active bool, err error) {
	err = l.use("read", func(p *pin) error {
		level, err := p.level()
		active = l.invert(bool(level))
		return err
	})
	return active, err
}

// Driven reports whether the line is an output, by this Line's doing or another's.
func (l *Line) Driven() (driven bool, err error) {
	err = l.use("read", func(p *pin) error {
		driven = p.flags&flagOutput != 0 || p.Function() == string(gpio.OUT)
		return nil
	})
	return driven, err
}

// watch has the kernel queue the line's edges, up to 1024.
func (l *Line) watch() (claim *os.File, err error) {
	err = l.use("watch", func(p *pin) error {
		if p.flags&flagOutput != 0 {
			return errors.New("rig is driving it, so it has no edges to wait for")
		}
		var err error
		if p.flags&flagBothEdges == 0 {
			var level gpio.Level
			if level, err = p.level(); err == nil {
				l.resting.Store(&level)
				err = p.watch()
			}
		}
		claim = p.claim
		return err
	})
	return claim, err
}

// Edge returns the oldest edge since its first call that it has not yet
// returned. Only one goroutine may be in it at a time.
func (l *Line) Edge(ctx context.Context) (active bool, at time.Time, err error) {
	claim, err := l.watch()
	if err != nil {
		return false, at, err
	}
	level, at, err := nextEdge(ctx, claim)
	if resting := l.resting.Swap(nil); err != nil {
		l.resting.Store(resting)
	} else if resting != nil && *resting == level {
		return l.Edge(ctx) // A driver that polls takes the first level it sees for an edge.
	}
	if err != nil {
		// An unplugged chip is silent too, and that is no fault of the board.
		return false, time.Time{}, l.use("watch", func(*pin) error { return err })
	}
	return l.invert(bool(level)), at, nil
}

func (l *Line) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.release()
	return nil
}
