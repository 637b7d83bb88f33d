package nic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"hilrig/devices/host"
)

// enumeration is how long a USB NIC may take to appear or to go.
const enumeration = 20 * time.Second

// SetPower switches a USB NIC, and waits until its interface has gone or is
// back. One that was prepared is set up again.
func (n *NIC) SetPower(ctx context.Context, on bool) error {
	if n.power == nil {
		return errors.New("it has no power switch; give it a `power` key in the bench file")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !on {
		return n.powerOff(ctx)
	}
	if n.at.present() {
		return n.power.Set(ctx, true)
	}
	if err := n.wake(ctx); err != nil || !n.prepared {
		return err
	}
	return n.setUp(ctx)
}

// wake is powerOn with the way back on record.
func (n *NIC) wake(ctx context.Context) error {
	if err := n.note(func(r *record) { r.PowerOff = n.foundOff }); err != nil {
		return err
	}
	if err := n.powerOn(ctx); err != nil {
		return err
	}
	// It may have come back with another name or address.
	return n.note(func(r *record) { r.Home = n.at })
}

func (n *NIC) powerOff(ctx context.Context) error {
	err := n.at.visit(func(l links) error {
		n.hadCarrier = l.carrier()
		return n.beforeChange(l, func(r *record) { r.willLoseAll(l) })
	})
	if err != nil && !errors.Is(err, errAbsent) {
		return err
	}
	if err := n.power.Set(ctx, false); err != nil {
		return fmt.Errorf("power off: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, enumeration)
	defer cancel()
	if cause := host.Until(ctx, func() bool { return !n.at.present() }); cause != nil {
		return fmt.Errorf("%s is still there with its power off; check that the switch feeds this NIC: %w", n.at, cause)
	}
	return nil
}

// powerOn leaves n.at where the interface appeared.
func (n *NIC) powerOn(ctx context.Context) error {
	if err := n.power.Set(ctx, true); err != nil {
		return fmt.Errorf("power on: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, enumeration)
	defer cancel()
	var at place
	var err error
	if host.Until(ctx, func() bool { at, err = n.config.locate(); return err == nil }) != nil {
		return fmt.Errorf("after power on: %w", err)
	}
	n.at = n.config.renamed(ctx, at)
	return nil
}

// renamed waits for udev, where that runs: it renames an interface a moment
// after the kernel has made it, as from eth1 to enx00e04c680001.
func (c Config) renamed(ctx context.Context, at place) place {
	if _, err := os.Stat("/run/udev/control"); err != nil || !c.USB.Given() {
		return at
	}
	ctx, cancel := context.WithTimeout(ctx, enumeration/2)
	defer cancel()
	_ = host.Until(ctx, func() (done bool) { // If udev is stuck, the kernel's name stays.
		now, err := c.locate()
		if err != nil {
			return false
		}
		at = now
		_ = at.visit(func(l links) error {
			record, err := os.ReadFile(fmt.Sprint("/run/udev/data/n", l.self.Attrs().Index))
			done = err == nil && !bytes.Contains(record, []byte("ID_RENAMING=1"))
			return nil
		})
		return done && at.present() // It may have been renamed since it was located.
	})
	return at
}
