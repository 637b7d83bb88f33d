package usb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"hilrig/devices/host"
)

// ErrAbsent marks a device or node that is not there now, and may come.
var ErrAbsent = errors.New("no such USB device")

type absent string

func (a absent) Error() string { return string(a) }

func (absent) Is(target error) bool { return target == ErrAbsent }

// Selector names one device by what a replug leaves the same. A device must
// match every field that is set. Drivers embed it in their keys.
type Selector struct {
	Serial string `yaml:"usb_serial" json:"usb_serial,omitempty"`
	Port   string `yaml:"usb_port" json:"usb_port,omitempty"`
}

var portPath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(usb[1-9]\d*|[1-9]\d*-[1-9]\d*(\.[1-9]\d*)*)$`)
})

// Given reports whether the selector names anything.
func (s Selector) Given() bool { return s != Selector{} }

// Validate checks the selector's form, without looking at the machine.
func (s Selector) Validate() error {
	if !s.Given() {
		return errors.New("give usb_serial or usb_port; rig discover shows both")
	}
	if s.Port != "" && !portPath().MatchString(s.Port) {
		return fmt.Errorf("%q is not a USB port path such as 1-1.2; rig discover shows them", s.Port)
	}
	return nil
}

// String is the selector as a message or a lock's name has it.
func (s Selector) String() string {
	if s.Port == "" {
		return s.Serial
	}
	return strings.TrimSpace(s.Serial + " on port " + s.Port)
}

// Find returns the one device that matches. With ids, it must have one of them.
func (s Selector) Find(ids ...ID) (Device, error) {
	matches, err := s.matches(ids)
	if err != nil {
		return Device{}, err
	}
	return s.only(matches, ids)
}

func (s Selector) matches(ids []ID) ([]Device, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	found, err := list(func(port string) bool {
		return (s.Port == "" || s.Port == port) &&
			(s.Serial == "" || strings.EqualFold(s.Serial, Device{Port: port}.Attribute("serial")))
	})
	return slices.DeleteFunc(found, func(d Device) bool { return !d.hasID(ids) }), err
}

func (d Device) hasID(ids []ID) bool { return len(ids) == 0 || slices.Contains(ids, d.ID) }

func (s Selector) only(matches []Device, ids []ID) (Device, error) {
	switch len(matches) {
	case 0:
		return Device{}, s.absent("USB device", func(d Device) bool { return d.Port == s.Port || d.hasID(ids) }, ids...)
	case 1:
		return matches[0], nil
	}
	return Device{}, fmt.Errorf("%d USB devices have the serial number %s (%s); add usb_port to choose one",
		len(matches), s.Serial, join(matches, func(d Device) string { return "port " + d.Port }))
}

// unlisted is an ErrAbsent that is worded when it is first read. That takes a
// look at every device, which a caller that polls should not pay for.
type unlisted struct{ text func() string }

func (u *unlisted) Error() string { return u.text() }

func (*unlisted) Is(target error) bool { return target == ErrAbsent }

// absent says that nothing matches, and lists the devices that might have been meant.
func (s Selector) absent(noun string, likely func(Device) bool, ids ...ID) error {
	return &unlisted{sync.OnceValue(func() string { return s.describeAbsence(noun, likely, ids) })}
}

func (s Selector) describeAbsence(noun string, likely func(Device) bool, ids []ID) string {
	all, _ := List()
	all = slices.DeleteFunc(all, func(d Device) bool { return d.IsRootHub() || !likely(d) })
	found := "none"
	if len(all) > 0 {
		found = join(all, Device.String)
	}
	with := ""
	if len(ids) > 0 {
		with = " with id " + strings.ReplaceAll(join(ids, ID.String), ", ", " or ")
	}
	return fmt.Sprintf("no %s %s%s (found %s); check the cable or run rig discover", noun, s, with, found)
}

func join[T any](items []T, name func(T) string) string {
	const most = 8
	var names []string
	for _, item := range items[:min(most, len(items))] {
		names = append(names, name(item))
	}
	if len(items) > most {
		names = append(names, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(names, ", ")
}

// FirstInterface asks FindNode for the node with the lowest interface number.
const FirstInterface = -1

// FindNode returns the one device that matches, and its node of a kind on an interface.
func (s Selector) FindNode(kind Kind, number int, ids ...ID) (Device, Node, error) {
	matches, err := s.matches(ids)
	if err != nil {
		return Device{}, Node{}, err
	}
	if len(matches) == 0 && kind == TTY {
		return Device{}, Node{}, s.absent("USB serial device", func(d Device) bool { return len(d.Nodes(TTY)) > 0 }, ids...)
	}
	d, err := s.only(matches, ids)
	if err != nil {
		return Device{}, Node{}, err
	}
	nodes := d.Nodes(kind)
	for _, n := range nodes {
		if number == FirstInterface || n.Interface == number {
			return d, n, nil
		}
	}
	if len(nodes) == 0 {
		return d, Node{}, absent(fmt.Sprintf("USB device %s has no %s node; check that its kernel driver is loaded", d, kind))
	}
	return d, Node{}, absent(fmt.Sprintf("USB device %s has no %s node on interface %d (found %s)", d, kind, number,
		join(nodes, func(n Node) string { return fmt.Sprintf("%s on interface %d", n.Name, n.Interface) })))
}

// Wait is Find for a device that may be on its way. It passes over old, an
// earlier enumeration that the kernel may still list; old may be the zero Device.
func (s Selector) Wait(ctx context.Context, old Device, ids ...ID) (d Device, err error) {
	err = Until(ctx, func() error {
		d, err = s.Find(ids...)
		if err == nil && d.Bus == old.Bus && d.Number == old.Number {
			return absent(fmt.Sprintf("USB device %s never disconnected", d))
		}
		return err
	})
	return d, err
}

// WaitNode is FindNode for a node that may be on its way.
func (s Selector) WaitNode(ctx context.Context, kind Kind, number int, ids ...ID) (d Device, n Node, err error) {
	err = Until(ctx, func() error {
		d, n, err = s.FindNode(kind, number, ids...)
		return err
	})
	return d, n, err
}

// WaitGone waits until this enumeration of the device has ended.
func (d Device) WaitGone(ctx context.Context) error {
	return Until(ctx, func() error {
		if d.Present() {
			return absent(fmt.Sprintf("USB device %s is still connected", d))
		}
		return nil
	})
}

// Until calls try until it returns anything but an ErrAbsent. At ctx's deadline
// it returns the last error, which says more than "deadline exceeded" does.
//
// It polls, because sysfs has no change events and the kernel's uevents do not
// reach a user namespace.
func Until(ctx context.Context, try func() error) (err error) {
	cause := host.Until(ctx, func() bool {
		err = try()
		return !errors.Is(err, ErrAbsent)
	})
	if cause != nil && errors.Is(ctx.Err(), context.Canceled) {
		return cause
	}
	return err
}
