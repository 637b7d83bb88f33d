// Package discover drafts a bench file from what is plugged in. It reads sysfs
// alone, so it opens and switches nothing, and needs no permission.
package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// Found is a device, and what it is taken for.
type Found struct {
	usb.Device
	Kind   Kind       `json:"kind"`
	Driver string     `json:"driver,omitempty"`
	Nodes  []usb.Node `json:"nodes,omitempty"`

	model model
	// byPort is true unless a serial number names this device and no other.
	byPort bool
}

// Survey is what is plugged in, and the bench file for it.
type Survey struct {
	Devices []Found `json:"devices"`
	Bench   string  `json:"bench"`
}

// All surveys every USB device but the root hubs.
func All() (Survey, error) {
	found, err := look()
	return Survey{found, draft(found)}, err
}

func look() ([]Found, error) {
	all, err := usb.List()
	all = slices.DeleteFunc(all, usb.Device.IsRootHub)
	serials := map[string]int{}
	for _, d := range all {
		serials[strings.ToLower(d.Serial)]++
	}
	found, known := []Found{}, models()
	for _, d := range all {
		m := known[slices.IndexFunc(known, func(m model) bool { return m.matches(d) })]
		f := Found{Device: d, Kind: m.kind, Driver: m.driver, model: m}
		// A bootloader need not have the serial number that its firmware has.
		f.byPort = d.Serial == "" || serials[strings.ToLower(d.Serial)] > 1 || m.driver == "uf2" || m.driver == "dfu"
		for _, kind := range []usb.Kind{usb.TTY, usb.HIDRaw, usb.Disk, usb.NIC, usb.GPIO, usb.I2C} {
			f.Nodes = append(f.Nodes, d.Nodes(kind)...)
		}
		found = append(found, f)
	}
	return found, err
}

// settle is how long a unit's drivers may take to make its serial port.
const settle = 3 * time.Second

// Fixture calls ask, waits for a unit to be plugged in or replugged, and drafts
// a board that is whichever unit is on that port.
func Fixture(ctx context.Context, ask func()) (Survey, error) {
	before, err := usb.List()
	if err != nil {
		return Survey{}, err
	}
	ask()
	var arrived []Found
	until := func(ctx context.Context, wanted func(Found) bool) error {
		return host.Until(ctx, func() bool {
			arrived, err = look()
			arrived = slices.DeleteFunc(arrived, func(f Found) bool {
				return f.Attribute("bDeviceClass") == "09" || // a hub, perhaps with no ports yet
					slices.ContainsFunc(before, func(d usb.Device) bool { return d.Bus == f.Bus && d.Number == f.Number })
			})
			return err != nil || slices.ContainsFunc(arrived, wanted)
		})
	}
	if cause := until(ctx, func(Found) bool { return true }); cause != nil || err != nil {
		return Survey{}, cmp.Or(err, cause)
	}
	settling, cancel := context.WithTimeout(ctx, settle)
	defer cancel()
	_ = until(settling, func(f Found) bool { return len(f.Device.Nodes(usb.TTY)) > 0 }) // A bootloader has none.
	switch {
	case err != nil:
		return Survey{}, err
	case len(arrived) == 0:
		return Survey{}, errors.New("the unit came and went again; check its cable and its supply")
	}
	units := slices.DeleteFunc(slices.Clone(arrived), func(f Found) bool { return f.Kind != Board })
	if len(units) != 1 {
		return Survey{}, fmt.Errorf("%d of the new devices have a serial port, a probe or a bootloader, not 1 (the first is %s); plug in one unit", len(units), arrived[0])
	}
	units[0].byPort = true
	var text lines
	text.add("boards:")
	text.board("socket-"+units[0].Port, units[0])
	return Survey{units, text.String()}, nil
}
