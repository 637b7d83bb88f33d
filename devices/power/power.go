// Package power holds the drivers that switch a board's supply. Each driver's
// struct is both its keys in the bench file and the switch.
//
// A switch finds its device again for every request, and holds it for that
// request alone. So it outlives a replug, and boards in different processes
// can share one relay module.
package power

import (
	"context"
	"fmt"
	"time"

	"hilrig/devices"
)

// Driver is a devices.Switch whose Set reads the state back where it can.
type Driver interface {
	devices.Switch
	// Check reports a mistake in the keys, without looking at the machine.
	Check() error
	// Probe reports whether the device is there and this user may use it. It switches nothing.
	Probe(ctx context.Context) error
	// String names the output. It holds no secret.
	fmt.Stringer
}

// patience bounds one request to a device, the wait for its lock included.
const patience = 10 * time.Second

// unheld is the Close of a driver that keeps nothing open.
type unheld struct{}

func (unheld) Close() error { return nil }

func word(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// named puts a driver's name before its error.
func named(d Driver, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}

// confirm ends a Set whose request gave err, by reading the state back.
func confirm(ctx context.Context, d Driver, want bool, err error) error {
	if err != nil {
		return fmt.Errorf("%s: switch %s: %w", d, word(want), err)
	}
	got, err := d.Get(ctx)
	if err == nil && got != want {
		return fmt.Errorf("%s is still %s after it was switched %s; check the device and its settings", d, word(got), word(want))
	}
	return err
}

func inRange(key string, value, low, high int) error {
	if value < low || value > high {
		return fmt.Errorf("give %s as a number from %d to %d", key, low, high)
	}
	return nil
}
