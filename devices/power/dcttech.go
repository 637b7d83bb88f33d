package power

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"hilrig/devices/usb"
)

// DcttechID is shared with other hobby devices, so the product name counts too.
const DcttechID usb.ID = 0x16c0_05df

// Dcttech is one relay of a dcttech HID relay module, "USBRelay2" and the like.
type Dcttech struct {
	unheld
	usb.Selector   `yaml:",inline"`
	Relay          int  `yaml:"relay"`
	NormallyClosed bool `yaml:"normally_closed"`
}

// DcttechRelays returns how many relays a device has, or 0 if it is no such module.
func DcttechRelays(d usb.Device) int {
	count, ok := strings.CutPrefix(d.Product, "USBRelay")
	if !ok || d.ID != DcttechID {
		return 0
	}
	n, _ := strconv.Atoi(count)
	return n
}

func (r *Dcttech) String() string {
	return fmt.Sprintf("relay %d of dcttech module %s", r.Relay, r.Selector)
}

func (r *Dcttech) Check() error {
	return cmp.Or(r.Validate(), inRange("relay", r.Relay, 1, 8))
}

func (r *Dcttech) find() (usbNode, error) {
	n, err := findNode(r.Selector, usb.HIDRaw, DcttechID)
	if count := DcttechRelays(n.Device); err == nil && r.Relay > count {
		err = fmt.Errorf("USB device %s has %d relays", n.Device, count)
	}
	return n, err
}

func (r *Dcttech) Probe(context.Context) error {
	_, err := r.find()
	return named(r, err)
}

func (r *Dcttech) Set(ctx context.Context, on bool) error {
	report := [9]byte{1: 0xfd, 2: byte(r.Relay)}
	if on != r.NormallyClosed {
		report[1] = 0xff
	}
	n, err := r.find()
	if err == nil {
		err = n.hid(ctx, func(f *os.File) error {
			_, err := f.Write(report[:])
			return err
		})
	}
	return confirm(ctx, r, on, err)
}

func (r *Dcttech) Get(ctx context.Context) (bool, error) {
	var report [9]byte // its id, then 8 bytes of which the last has a bit for each relay
	n, err := r.find()
	if err == nil {
		err = n.hid(ctx, func(f *os.File) error {
			const getFeature = 0xc009_4807 // HIDIOCGFEATURE(9)
			size, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), getFeature, uintptr(unsafe.Pointer(&report)))
			if errno != 0 {
				return fmt.Errorf("read its state: %w", errno)
			} else if int(size) != len(report) {
				return fmt.Errorf("its state report has %d bytes, not 9", size)
			}
			return nil
		})
	}
	return (report[8]>>(r.Relay-1)&1 != 0) != r.NormallyClosed, named(r, err)
}
