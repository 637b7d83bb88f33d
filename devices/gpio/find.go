package gpio

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"periph.io/x/conn/v3/driver/driverreg"
	"periph.io/x/host/v3/gpioioctl"

	"hilrig/devices/usb"
)

// find returns the line's pin, not yet claimed.
func (c Config) find() (*pin, error) {
	offset, numbered := c.number()
	switch {
	case c.Given():
		d, node, err := c.FindNode(usb.GPIO, usb.FirstInterface)
		if err == nil {
			err = d.Access(node)
		}
		if err != nil {
			return nil, err
		}
		return openPin(node.Path(), offset)
	case numbered:
		path, err := findChip(c.Chip)
		if err != nil {
			return nil, err
		}
		return openPin(path, offset)
	}
	return c.findNamed()
}

// namedChips is periph's list, which it makes once. periph logs each chip that
// it cannot open; chips reports those.
var namedChips = sync.OnceValue(func() []*gpioioctl.GPIOChip {
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	_, _ = driverreg.Init() // Having no chips is no error here.
	return gpioioctl.Chips
})

func (c Config) findNamed() (*pin, error) {
	var path string
	var offset int
	var on []string
	for _, chip := range namedChips() {
		for _, line := range chip.Lines() {
			// periph puts the chip before a name that it has met already.
			if strings.TrimPrefix(line.Name(), chip.Name()+"-") == c.Line && (c.Chip == "" || c.Chip == chip.Name() || c.Chip == chip.Label()) {
				path, offset = chip.Path(), line.Number()
				on = append(on, fmt.Sprintf("line %d of %s", offset, chip.Name()))
			}
		}
	}
	if len(on) > 1 {
		return nil, fmt.Errorf("several lines have that name (%s); give chip, or chip and a number", strings.Join(on, ", "))
	}
	if len(on) == 0 {
		all, denied := chips()
		return nil, notFound("no line has that name; gpioinfo lists them", all, denied)
	}
	p, err := openPin(path, uint32(offset))
	if err == nil && p.Name() != c.Line {
		p.close()
		return nil, errors.New("its chip was replugged; name a line on USB by usb_port and number")
	}
	return p, err
}

type chip struct{ path, label string }

// chips lists the chips that this user can open. If there are others, the error is a *usb.Denied.
func chips() (all []chip, denied error) {
	paths, _ := filepath.Glob("/dev/gpiochip*")
	for _, path := range paths {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if errors.Is(err, fs.ErrPermission) {
			denied = deniedChip(path)
		}
		var info unix.GPIOChipInfo
		if err == nil && ioctl(f, unix.GPIO_GET_CHIPINFO_IOCTL, unsafe.Pointer(&info)) == nil {
			all = append(all, chip{path, unix.ByteSliceToString(info.Label[:])})
		}
		f.Close()
	}
	return all, denied
}

func deniedChip(path string) error {
	return &usb.Denied{Path: path, Rule: `SUBSYSTEM=="gpio", KERNEL=="gpiochip*", ` + usb.Grant}
}

func findChip(name string) (string, error) {
	all, denied := chips()
	var paths []string
	for _, c := range all {
		if c.label == name || filepath.Base(c.path) == name || c.path == name {
			paths = append(paths, c.path)
		}
	}
	switch len(paths) {
	case 0:
		return "", notFound("there is no such chip", all, denied)
	case 1:
		return paths[0], nil
	}
	return "", fmt.Errorf("%s all have that label; give one of those, or usb_port", strings.Join(paths, " and "))
}

// notFound blames a chip that could not be searched, if there was one.
func notFound(text string, all []chip, denied error) error {
	if denied != nil {
		return denied
	}
	var names []string
	for _, c := range all {
		names = append(names, filepath.Base(c.path)+" "+c.label)
	}
	if len(all) == 0 {
		return errors.New("this machine has no GPIO chip")
	}
	return fmt.Errorf("%s (found the chips %s)", text, strings.Join(names, ", "))
}
