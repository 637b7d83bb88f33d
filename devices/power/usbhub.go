package power

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"hilrig/devices/usb"
)

// USBHub is one port of a hub that has a power switch for each.
type USBHub struct {
	unheld
	Hub  string `yaml:"hub"` // its port path
	Port int    `yaml:"port"`
	// Twin is the other half of a USB 3 hub, or "none". It is usually found unaided.
	Twin string `yaml:"twin"`
}

func (h *USBHub) String() string { return fmt.Sprintf("port %d of USB hub %s", h.Port, h.Hub) }

func (h *USBHub) Check() error {
	if h.Hub == "" {
		return errors.New("give hub, the hub's port path such as 1-2; rig discover shows it")
	}
	if h.Twin != "" && h.Twin != "none" {
		if err := (usb.Selector{Port: h.Twin}).Validate(); err != nil {
			return fmt.Errorf("twin: %w", err)
		}
	}
	return cmp.Or(usb.Selector{Port: h.Hub}.Validate(), inRange("port", h.Port, 1, 255))
}

// USBPort is the port path of what the port feeds, on whichever half of the
// hub has a device.
func (h *USBHub) USBPort() string {
	ports, _ := h.open()
	defer closeAll(ports)
	for _, p := range ports {
		if child, ok := usb.At(p.hub.Below(p.number)); ok {
			return child.Port
		}
	}
	hub, _ := usb.At(h.Hub)
	hub.Port = h.Hub
	return hub.Below(h.Port)
}

// open returns the port on each half of the hub, USB 2 first.
func (h *USBHub) open() ([]*hubPort, error) {
	hub, err := usb.Selector{Port: h.Hub}.Find()
	if err = cmp.Or(usb.CanOpen(), err); err != nil {
		return nil, err
	}
	first, err := openPort(hub, h.Port)
	if err != nil {
		return nil, err
	}
	second, err := first.twin(h.Twin)
	switch {
	case err != nil:
		first.Close()
		return nil, err
	case second == nil:
		return []*hubPort{first}, nil
	case isSuperSpeed(hub):
		return []*hubPort{second, first}, nil
	}
	return []*hubPort{first, second}, nil
}

func closeAll(ports []*hubPort) {
	for _, p := range ports {
		p.Close()
	}
}

// each calls work on every port in turn, and stops at an error.
func each(ports []*hubPort, work func(*hubPort) error) error {
	for _, p := range ports {
		if err := work(p); err != nil {
			return err
		}
	}
	return nil
}

func (h *USBHub) Probe(context.Context) error {
	ports, err := h.open()
	defer closeAll(ports)
	return named(h, cmp.Or(err, each(ports, (*hubPort).maySwitch)))
}

func (h *USBHub) Set(_ context.Context, on bool) error {
	ports, err := h.open()
	defer closeAll(ports)
	if on { // USB 3 goes on first and off last, so that no device falls back to USB 2.
		slices.Reverse(ports)
	}
	if err == nil {
		err = each(ports, (*hubPort).maySwitch)
	}
	if err == nil {
		err = each(ports, func(p *hubPort) error { return p.set(on) })
	}
	return named(h, err)
}

// Get reports power while either half gives it.
func (h *USBHub) Get(context.Context) (on bool, err error) {
	ports, err := h.open()
	defer closeAll(ports)
	err = cmp.Or(err, each(ports, func(p *hubPort) error {
		powered, _, err := p.status()
		on = on || powered
		return err
	}))
	return on, named(h, err)
}
