package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"go.bug.st/serial"
	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// DefaultBaud is the rate of a serial console that names none.
const DefaultBaud = 115200

// Port is an open serial port in raw mode, 8N1. Reads and writes take
// deadlines, Close releases both, and child processes do not inherit it.
type Port struct {
	*os.File
	// USB is the device that the port belongs to, when it was found as one.
	USB usb.Device
}

// OpenSerial opens the port at path and keeps other programs off it. Like any
// open, it raises DTR and RTS.
func OpenSerial(path string, baud int) (*Port, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%w; close the program that has it open", err)
	} else if err != nil {
		return nil, err
	}
	p := &Port{File: file}
	if err := configure(path, baud); err != nil {
		file.Close()
		return nil, fmt.Errorf("set %s to %d baud: %w", path, baud, err)
	}
	// A pseudo-terminal would stay exclusive after a kill -9, for as long as its other end is open.
	if !p.isPseudo() {
		_ = p.ioctl(func(fd int) error { return unix.IoctlSetInt(fd, unix.TIOCEXCL, 0) }) // fails only if unplugged, which Read reports
	}
	return p, nil
}

// configure lets the serial library set up a port that is already open. The
// library's own descriptors are kept no longer than that: children inherit
// them, its Read panics past descriptor 1023, and its Write cannot be released.
func configure(path string, baud int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	port, err := serial.Open(path, &serial.Mode{BaudRate: baud})
	if err != nil {
		return err
	}
	return port.Close()
}

func (p *Port) isPseudo() bool {
	const firstMajor, lastMajor = 136, 143
	var info unix.Stat_t
	err := p.ioctl(func(fd int) error { return unix.Fstat(fd, &info) })
	return err == nil && unix.Major(info.Rdev) >= firstMajor && unix.Major(info.Rdev) <= lastMajor
}

// ioctl lends the descriptor. File.Fd would switch off deadlines.
func (p *Port) ioctl(call func(fd int) error) error {
	raw, err := p.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	return cmp.Or(raw.Control(func(fd uintptr) { failed = call(int(fd)) }), failed)
}

// SetDTR raises or drops DTR. A pseudo-terminal has none.
func (p *Port) SetDTR(on bool) error { return p.setModemBit("DTR", unix.TIOCM_DTR, on) }

// SetRTS raises or drops RTS. A pseudo-terminal has none.
func (p *Port) SetRTS(on bool) error { return p.setModemBit("RTS", unix.TIOCM_RTS, on) }

func (p *Port) setModemBit(name string, bit int, on bool) error {
	request := uint(unix.TIOCMBIC)
	if on {
		request = unix.TIOCMBIS
	}
	if err := p.ioctl(func(fd int) error { return unix.IoctlSetPointerInt(fd, request, bit) }); err != nil {
		return fmt.Errorf("set %s of %s: %w", name, p.Name(), err)
	}
	return nil
}

// Close gives unsent bytes a second to leave. The kernel would wait 30 s for a
// hung USB device to take them.
func (p *Port) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = p.ioctl(func(fd int) error { // an unplugged port refuses these, and needs none of them
		if host.Until(ctx, func() bool { n, _ := unix.IoctlGetInt(fd, unix.TIOCOUTQ); return n == 0 }) != nil {
			_ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCOFLUSH)
		}
		return unix.IoctlSetInt(fd, unix.TIOCNXCL, 0)
	})
	return p.File.Close()
}

// Serial names a serial port by its path, or by its USB device.
type Serial struct {
	Path         string `yaml:"path"`
	usb.Selector `yaml:",inline"`
	// Interface picks among a USB device's ports. Left out, it is the lowest.
	Interface *int `yaml:"interface"`
	Baud      int  `yaml:"baud"`
	// DTR and RTS are set after each open, when given.
	DTR *bool `yaml:"dtr"`
	RTS *bool `yaml:"rts"`
}

// Check reports a mistake in the keys.
func (s *Serial) Check() error {
	switch {
	case s.Baud < 0:
		return errors.New("baud must be positive")
	case s.Path == "" && !s.Given():
		return errors.New("name the port with usb_serial, usb_port or path")
	case s.Path != "" && (s.Given() || s.Interface != nil):
		return errors.New("give path, or the USB keys, but not both")
	case s.Interface != nil && *s.Interface < 0:
		return errors.New("interface cannot be negative")
	case s.Path != "":
		return nil
	}
	return s.Validate()
}

// Find returns the port's path as it is now, and its USB device if the keys name one.
func (s *Serial) Find() (string, usb.Device, error) {
	if s.Path != "" {
		return s.Path, usb.Device{}, nil
	}
	number := usb.FirstInterface
	if s.Interface != nil {
		number = *s.Interface
	}
	device, node, err := s.FindNode(usb.TTY, number)
	return node.Path(), device, err
}

// Open finds the port afresh, and opens it.
func (s *Serial) Open() (*Port, error) {
	path, device, err := s.Find()
	if err != nil {
		return nil, err
	}
	port, err := OpenSerial(path, cmp.Or(s.Baud, DefaultBaud))
	switch {
	case err != nil && s.Path == "":
		return nil, device.Explain(usb.Node{Kind: usb.TTY, Name: path[len("/dev/"):]}, err)
	case errors.Is(err, fs.ErrPermission):
		return nil, devices.Missing(err.Error() + "; join the group that owns it, usually with: sudo usermod -aG dialout $USER")
	case err != nil:
		return nil, err
	}
	port.USB = device
	if s.DTR != nil {
		err = port.SetDTR(*s.DTR)
	}
	if s.RTS != nil && err == nil {
		err = port.SetRTS(*s.RTS)
	}
	if err != nil {
		port.Close()
		return nil, err
	}
	return port, nil
}
