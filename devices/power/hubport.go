package power

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// Hub requests, from chapter 11 of the USB 2.0 specification.
const (
	fromDevice, fromHub, fromPort, toPort              = 0x80, 0xa0, 0xa3, 0x23
	getStatus, clearFeature, setFeature, getDescriptor = 0, 1, 3, 6
	portPower                                          = 8
)

// hubLag is how long a port may take to show its new state. USB 3 hubs take up to 150 ms to go off.
const hubLag = 500 * time.Millisecond

// hubPort is a port of one open hub device.
type hubPort struct {
	usb.Handle
	hub    usb.Device
	number int
}

func isSuperSpeed(d usb.Device) bool {
	speed, _ := strconv.Atoi(d.Attribute("speed"))
	return speed >= 5000
}

// deniedHub gives one rule for all that a hub needs: its node, its ports'
// switches, and those of its other half, which has another product id.
func deniedHub(hub usb.Device, path string) error {
	const switches = "%S%p/*/*-port*/disable"
	return &usb.Denied{Path: path, Rule: fmt.Sprintf(
		`SUBSYSTEM=="usb", ATTR{bDeviceClass}=="09", ATTR{idVendor}=="%04x", %s, RUN+="/bin/sh -c 'chgrp -f plugdev %s; chmod -f g+w %[3]s; true'"`,
		hub.ID.Vendor(), usb.Grant, switches)}
}

func openHub(hub usb.Device) (usb.Handle, error) {
	handle, err := hub.Open()
	if denied, ok := errors.AsType[*usb.Denied](err); ok {
		return nil, deniedHub(hub, denied.Path)
	}
	return handle, err
}

// openPort refuses a port that has no switch of its own. sysfs does not tell:
// its switch would disconnect the device and leave it powered.
func openPort(hub usb.Device, number int) (*hubPort, error) {
	if hub.Ports == 0 {
		return nil, fmt.Errorf("USB device %s is not a hub; run rig discover", hub)
	} else if number > hub.Ports {
		return nil, fmt.Errorf("hub %s has ports 1 to %d", hub, hub.Ports)
	}
	handle, err := openHub(hub)
	if err != nil {
		return nil, err
	}
	kind := uint16(0x2900)
	if isSuperSpeed(hub) {
		kind = 0x2a00
	}
	descriptor := make([]byte, 71)
	_, err = handle.Control(fromHub, getDescriptor, kind, 0, descriptor)
	const instead = "; use a hub that switches each port, or a relay"
	switch switching := descriptor[3] & 3; {
	case err != nil:
	case switching == 0 && hub.Ports > 1:
		err = fmt.Errorf("hub %s is ganged: it switches its %d ports only together"+instead, hub, hub.Ports)
	case switching > 1:
		err = fmt.Errorf("hub %s has no power switches"+instead, hub)
	}
	if err != nil {
		handle.Close()
		return nil, err
	}
	return &hubPort{handle, hub, number}, nil
}

// portDir is a hub port's folder in sysfs.
func portDir(hub usb.Device, number int) string {
	name := hub.Port
	if hub.IsRootHub() {
		name = hub.Below(0)
	}
	return filepath.Join(hub.Dir(), fmt.Sprintf("%s:%s.0/%s-port%d", name, hub.Attribute("bConfigurationValue"), hub.Port, number))
}

// kernelSwitch is the file through which Linux 6.0 and later switch the port.
// It is better than a request, after which the kernel still lists the dead device.
func (p *hubPort) kernelSwitch() string { return filepath.Join(portDir(p.hub, p.number), "disable") }

func (p *hubPort) maySwitch() error {
	err := unix.Access(p.kernelSwitch(), unix.W_OK)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return deniedHub(p.hub, p.kernelSwitch())
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w", p.kernelSwitch(), err)
	}
	return nil
}

func (p *hubPort) set(on bool) error {
	request, disable := uint8(clearFeature), "1"
	if on {
		request, disable = setFeature, "0"
	}
	if powered, overloaded, err := p.status(); err != nil || on && powered && !overloaded {
		return err // The kernel's switch takes 200 ms even to change nothing.
	}
	_, err := os.Stat(p.kernelSwitch())
	if err == nil {
		err = os.WriteFile(p.kernelSwitch(), []byte(disable), 0)
	} else {
		_, err = p.Control(toPort, request, portPower, uint16(p.number), nil)
	}
	if err != nil {
		return fmt.Errorf("switch %s: %w", word(on), err)
	}
	var powered, overloaded bool
	ctx, cancel := context.WithTimeout(context.Background(), hubLag)
	defer cancel()
	_ = host.Until(ctx, func() bool { // The last status decides.
		powered, overloaded, err = p.status()
		return err != nil || powered == on
	})
	switch {
	case err != nil:
	case on && overloaded:
		err = errors.New("the hub reports over-current; look for a short, or give the hub its own supply")
	case powered != on:
		err = fmt.Errorf("hub %s still has the port %s after it was switched %s", p.hub, word(powered), word(on))
	}
	return err
}

// status asks the hub, because reading the kernel's switch hides a failed request.
func (p *hubPort) status() (powered, overloaded bool, err error) {
	var reply [4]byte
	if n, err := p.Control(fromPort, getStatus, 0, uint16(p.number), reply[:]); err != nil {
		return false, false, err
	} else if n != len(reply) {
		return false, false, fmt.Errorf("hub %s gave a port status of %d bytes, not 4", p.hub, n)
	}
	bits, power := binary.LittleEndian.Uint16(reply[:]), uint16(0x0100)
	if isSuperSpeed(p.hub) {
		power = 0x0200
	}
	return bits&power != 0, bits&0x0008 != 0, nil
}
