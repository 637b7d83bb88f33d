package power

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"hilrig/devices/usb"
)

// Linux gives these two no hidraw node: its HID driver has their ids on a list to ignore.
const ykushLegacy, ykushFirst usb.ID = 0x04d8_0042, 0x04d8_f2f7

// YKUSHPorts gives the number of outputs of each model. The fourth of a YKUSH 3 is its 5 V terminal.
func YKUSHPorts() map[usb.ID]int {
	return map[usb.ID]int{ykushLegacy: 3, ykushFirst: 3, 0x04d8_f11b: 4, 0x04d8_f0cd: 1}
}

// YKUSH is one port of a Yepkit switchable hub.
type YKUSH struct {
	unheld
	usb.Selector `yaml:",inline"`
	Output       int `yaml:"port"`
}

func (y *YKUSH) String() string { return fmt.Sprintf("port %d of YKUSH %s", y.Output, y.Selector) }

func (y *YKUSH) Check() error {
	return cmp.Or(y.Validate(), inRange("port", y.Output, 1, 4))
}

func (y *YKUSH) find() (usbNode, error) {
	kind := usb.HIDRaw
	if d, _ := y.Find(); d.ID == ykushLegacy || d.ID == ykushFirst {
		if kind = usb.Raw; usb.CanOpen() != nil {
			return usbNode{}, usb.CanOpen()
		}
	}
	n, err := findNode(y.Selector, kind, slices.Sorted(maps.Keys(YKUSHPorts()))...)
	if last := YKUSHPorts()[n.ID]; err == nil && y.Output > last {
		err = fmt.Errorf("USB device %s has no port past %d", n.Device, last)
	}
	return n, err
}

func (y *YKUSH) Probe(context.Context) error {
	_, err := y.find()
	return named(y, err)
}

// ask sends an order for this port, and returns the second byte of the reply.
func (y *YKUSH) ask(ctx context.Context, order byte) (byte, error) {
	n, err := y.find()
	if err != nil {
		return 0, err
	}
	report, reply := make([]byte, 64), make([]byte, 64)
	report[0], report[1] = order|byte(y.Output), order|byte(y.Output)
	if n.ID == ykushLegacy {
		report = report[:6]
	}
	if n.node.Kind == usb.Raw {
		err = n.alone(ctx, func(ctx context.Context) error { return exchangeRaw(ctx, n.Device, report, reply) })
	} else {
		err = n.hid(ctx, func(f *os.File) (err error) {
			if _, err = f.Write(append([]byte{0}, report...)); err == nil {
				_, err = f.Read(reply)
			}
			return err
		})
	}
	if err == nil && reply[0] != 1 {
		err = fmt.Errorf("it refused order %02x", report[0])
	}
	return reply[1], err
}

func exchangeRaw(ctx context.Context, d usb.Device, report, reply []byte) error {
	const out, in = 0x01, 0x81
	handle, err := d.Open()
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := handle.Claim(0, 0); err != nil {
		return err
	}
	// A program that was killed may have left a reply unread. Usually this times out.
	moment, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	_, _ = handle.Transfer(moment, in, make([]byte, len(reply)))
	if _, err = handle.Transfer(ctx, out, report); err == nil {
		_, err = handle.Transfer(ctx, in, reply)
	}
	return err
}

func (y *YKUSH) Set(ctx context.Context, on bool) error {
	order := byte(0x00)
	if on {
		order = 0x10
	}
	_, err := y.ask(ctx, order)
	return confirm(ctx, y, on, err)
}

func (y *YKUSH) Get(ctx context.Context) (bool, error) {
	state, err := y.ask(ctx, 0x20)
	if err == nil && state&^0x10 != byte(y.Output) {
		err = fmt.Errorf("its answer %02x is not this port's state; stop any other program that uses it", state)
	}
	return state&0x10 != 0, named(y, err)
}
