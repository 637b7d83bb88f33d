package gpio

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"periph.io/x/conn/v3/gpio"
)

// Line is a devices.Line. It is claimed at its first use and held until Close,
// when most chips let it go back to being an input. A USB chip that was
// replugged is found again.
type Line struct {
	config Config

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

// Edge returns the oldest edge since its first call that it has not yet
// returned. Only one goroutine may be in it at a time.
func (l *Line) Edge(ctx context.Context) (active bool, at time.Time, err error) {
	var next edges
	if err = l.use("watch", func(p *pin) (err error) {
		if p.flags&flagOutput != 0 {
			return errors.New("rig is driving it, so it has no edges to wait for")
		} else if p.edges == nil {
			p.edges, err = p.watch()
		}
		next = p.edges
		return err
	}); err != nil {
		return false, at, err
	}
	e, err := next(ctx)
	if err != nil {
		// An unplugged chip is silent too, and that is no fault of the board.
		return false, at, l.use("watch", func(p *pin) error {
			if !errors.Is(err, ctx.Err()) {
				p.edges = nil // The next call starts anew.
			}
			return err
		})
	}
	return l.invert(bool(e.level)), e.at, nil
}

func (l *Line) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.release()
	return nil
}
