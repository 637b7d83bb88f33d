package flash

import (
	"fmt"
	"slices"
	"strings"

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
