package flash

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/devices"
	"hilrig/devices/usb"
)

// sameSerial allows for J-Link, whose tools leave out the leading zeros.
func sameSerial(device, probe string) bool {
	return strings.EqualFold(strings.TrimLeft(device, "0"), strings.TrimLeft(probe, "0"))
}

// containsSerial is how pyOCD matches a probe.
func containsSerial(device, probe string) bool {
	return strings.Contains(strings.ToLower(device), strings.ToLower(probe))
}

// findProbe returns the serial number by which a tool is to choose the probe,
// and refuses one that the tool's own rule would match to several devices. The
// Device is zero for a probe that is not on this machine's USB.
func (c ToolConfig) findProbe(matches func(device, probe string) bool) (string, usb.Device, error) {
	serial := c.Probe
	if c.Given() {
		device, err := c.Find()
		if err != nil {
			return "", usb.Device{}, err
		}
		if serial = device.Serial; serial == "" {
			return "", usb.Device{}, fmt.Errorf("probe %s has no serial number, so the tool cannot be told to use it", device)
		}
	}
	all, err := usb.List()
	if err != nil {
		return "", usb.Device{}, err
	}
	all = slices.DeleteFunc(all, func(d usb.Device) bool { return d.IsRootHub() || d.Serial == "" || !matches(d.Serial, serial) })
	switch {
	case serial == "" || len(all) == 0:
		return serial, usb.Device{}, nil
	case len(all) > 1:
		return "", usb.Device{}, fmt.Errorf("probe %s could be %s or %s; give the whole serial number, or unplug one", serial, all[0], all[1])
	}
	return serial, all[0], nil
}

// findPort returns the serial port of a tool whose probe is one.
func (c ToolConfig) findPort() (string, error) {
	selector := c.Selector
	if filepath.IsAbs(c.Probe) {
		return c.Probe, nil
	} else if c.Probe != "" {
		selector = usb.Selector{Serial: c.Probe}
	}
	device, node, err := selector.FindNode(usb.TTY, usb.FirstInterface)
	if err != nil {
		return "", err
	}
	return node.Path(), device.Access(node)
}

// usbPatience is how long a USB device may take to come or go. Only tests change it.
var usbPatience = 10 * time.Second

// waitUSB calls try for as long as it returns usb.ErrAbsent, within usbPatience.
func waitUSB(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, usbPatience)
	defer cancel()
	return usb.Until(ctx, try)
}

// waitGone waits for a bootloader to leave the bus.
func waitGone(ctx context.Context, device usb.Device) error {
	ctx, cancel := context.WithTimeout(ctx, usbPatience)
	defer cancel()
	return device.WaitGone(ctx)
}

// findUSB waits for a device, which may just have been powered on.
func findUSB(ctx context.Context, selector usb.Selector) (device usb.Device, err error) {
	err = waitUSB(ctx, func() error {
		device, err = selector.Find()
		return err
	})
	return device, err
}

// whileUdevActs has waitUSB try again after a refusal, because a node that has
// just appeared belongs to root until udev has applied its rules.
func whileUdevActs(err error) error {
	if errors.Is(err, devices.ErrPrerequisite) || errors.Is(err, fs.ErrNotExist) {
		return notYet{err}
	}
	return err
}

type notYet struct{ error }

func (n notYet) Unwrap() []error { return []error{n.error, usb.ErrAbsent} }
