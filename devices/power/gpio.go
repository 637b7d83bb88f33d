package power

import (
	"context"
	"errors"
	"sync"

	"hilrig/devices"
	"hilrig/devices/gpio"
)

// GPIO is a relay or load switch on a GPIO line. Unlike the other drivers it
// holds its device, because the kernel may let go of a line's level at Close.
type GPIO struct {
	gpio.Config `yaml:",inline"`

	mu   sync.Mutex
	line *gpio.Line
}

func (g *GPIO) Check() error {
	if g.Input {
		return errors.New("an input cannot switch power")
	}
	return g.Config.Check()
}

func (g *GPIO) held() *gpio.Line {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.line == nil {
		g.line = g.Open()
	}
	return g.line
}

func (g *GPIO) Set(ctx context.Context, on bool) error {
	if err := g.held().Set(on); err != nil {
		return err
	}
	return confirm(ctx, g, on, nil)
}

// Get cannot tell the state from a line that nothing drives, as it may float.
func (g *GPIO) Get(context.Context) (bool, error) {
	if driven, err := g.held().Driven(); err != nil {
		return false, err
	} else if !driven {
		return false, devices.ErrUnreadable
	}
	return g.held().Get()
}

func (g *GPIO) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	line := g.line
	if g.line = nil; line == nil {
		return nil
	}
	return line.Close()
}
