package power

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/usb"
)

// The two kinds of LCUS module. The serial one has the id of any CH340 adapter.
const (
	LCUSSerialID usb.ID = 0x1a86_7523
	LCUSHIDID    usb.ID = 0x5131_2007
)

// LCUS is one relay of an LCUS module. Modules disagree on how to be asked
// their state, so it is never read.
type LCUS struct {
	unheld
	usb.Selector   `yaml:",inline"`
	Relay          int  `yaml:"relay"`
	NormallyClosed bool `yaml:"normally_closed"`
}

func (r *LCUS) String() string { return fmt.Sprintf("relay %d of LCUS module %s", r.Relay, r.Selector) }

func (r *LCUS) Check() error { return cmp.Or(r.Validate(), inRange("relay", r.Relay, 1, 16)) }

func (r *LCUS) find() (usbNode, error) {
	if d, _ := r.Find(); d.ID == LCUSHIDID {
		return findNode(r.Selector, usb.HIDRaw, LCUSHIDID)
	}
	return findNode(r.Selector, usb.TTY, LCUSSerialID, LCUSHIDID)
}

func (r *LCUS) Probe(context.Context) error {
	_, err := r.find()
	return named(r, err)
}

func (r *LCUS) Set(ctx context.Context, on bool) error {
	order := []byte{0xa0, byte(r.Relay), 0, 0}
	if on != r.NormallyClosed {
		order[2] = 1
	}
	order[3] = order[0] + order[1] + order[2]
	n, err := r.find()
	switch {
	case err != nil:
	case n.ID == LCUSHIDID:
		err = n.hid(ctx, func(f *os.File) error {
			_, err := f.Write(append([]byte{0}, order...))
			return err
		})
	default:
		err = n.alone(ctx, func(context.Context) error { return sendSerial(n, order) })
	}
	return named(r, err)
}

func sendSerial(n usbNode, order []byte) error {
	port, err := console.OpenSerial(n.node.Path(), 9600)
	if err != nil {
		return err
	}
	defer port.Close()
	if _, err := port.Write(order); err != nil {
		return err
	}
	// The module sends no answer to wait for. This lets the bytes leave the
	// adapter before the port closes, and keeps two orders apart.
	<-time.After(50 * time.Millisecond)
	if !n.Present() {
		return usb.ErrAbsent
	}
	return nil
}

func (*LCUS) Get(context.Context) (bool, error) { return false, devices.ErrUnreadable }
