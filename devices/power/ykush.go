package power

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"hilrig/devices/usb"
)

const ykushLegacy usb.ID = 0x04d8_0042

// YKUSHPorts gives the number of outputs of each model. The fourth of a YKUSH 3 is its 5 V terminal.
func YKUSHPorts() map[usb.ID]int {
	return map[usb.ID]int{ykushLegacy: 3, 0x04d8_f2f7: 3, 0x04d8_f11b: 4, 0x04d8_f0cd: 1}
}

// YKUSH is one port of a Yepkit switchable hub.
type YKUSH struct {
	unheld
	usb.Selector `yaml:",inline"`
	Output       int `yaml:"port"`
}

func (y *YKUSH) String() string { return fmt.Sprintf("port %d of YKUSH %s", y.Output, y.Selector) }

func (y *YKUSH) Validate() error {
	return cmp.Or(y.Selector.Validate(), inRange("port", y.Output, 1, 4))
}

func (y *YKUSH) find() (usbNode, error) {
	n, err := findNode(y.Selector, usb.HIDRaw, slices.Sorted(maps.Keys(YKUSHPorts()))...)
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
	report := make([]byte, 1+64)
	if n.ID == ykushLegacy {
		report = report[:1+6]
	}
	report[1], report[2] = order|byte(y.Output), order|byte(y.Output)
	var reply [64]byte
	err = n.hid(ctx, func(f *os.File) error {
		if _, err := f.Write(report); err != nil {
			return err
		}
		size, err := f.Read(reply[:])
		if err == nil && (size < 2 || reply[0] != 1) {
			return fmt.Errorf("it refused order %02x", report[1])
		}
		return err
	})
	return reply[1], err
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
