// Package usb finds USB devices through sysfs, which opens and disturbs
// nothing, and opens them for raw requests where a driver needs that.
package usb

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Root is the folder in which the kernel lists USB devices. Only tests change it.
var Root = "/sys/bus/usb/devices"

// ID is a vendor id in the high half and a product id in the low: 0x16c0_05df.
type ID uint32

func (id ID) Vendor() uint16 { return uint16(id >> 16) }

func (id ID) Product() uint16 { return uint16(id) }

func (id ID) String() string { return fmt.Sprintf("%04x:%04x", id.Vendor(), id.Product()) }

func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads an id as lsusb prints it.
func (id *ID) UnmarshalText(text []byte) error {
	vendor, product, _ := strings.Cut(string(text), ":")
	v, badVendor := strconv.ParseUint(vendor, 16, 16)
	p, badProduct := strconv.ParseUint(product, 16, 16)
	if badVendor != nil || badProduct != nil {
		return fmt.Errorf("%q is not a USB id such as 16c0:05df", text)
	}
	*id = ID(v<<16 | p)
	return nil
}

// Device is one enumeration of a USB device. After a replug or a power cycle
// the same hardware is a new Device, with a new Number.
type Device struct {
	Port         string `json:"usb_port"` // "1-1.2", or "usb1" for a root hub
	ID           ID     `json:"id"`
	Serial       string `json:"usb_serial,omitempty"`
	Manufacturer string `json:"manufacturer,omitempty"`
	Product      string `json:"product,omitempty"`
	Bus          int    `json:"bus"`
	Number       int    `json:"devnum"`
	Ports        int    `json:"ports,omitempty"` // of a hub
}

// List returns every device, root hubs included, in the order of their ports.
// A machine without USB has none.
func List() ([]Device, error) { return list(func(string) bool { return true }) }

func list(keep func(port string) bool) ([]Device, error) {
	entries, err := os.ReadDir(Root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list USB devices: %w", err)
	}
	var all []Device
	for _, entry := range entries {
		if port := entry.Name(); !strings.Contains(port, ":") && keep(port) {
			if d, ok := At(port); ok {
				all = append(all, d)
			}
		}
	}
	slices.SortFunc(all, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Bus, b.Bus), slices.Compare(a.Chain(), b.Chain()))
	})
	return all, nil
}

// At returns the device on a port, if there is one.
func At(port string) (Device, bool) {
	d := Device{Port: port}
	d.Number = d.number("devnum")
	if d.Number == 0 || d.ID.UnmarshalText([]byte(d.Attribute("idVendor")+":"+d.Attribute("idProduct"))) != nil {
		return Device{}, false
	}
	d.Bus, d.Ports = d.number("busnum"), d.number("maxchild")
	d.Serial, d.Manufacturer, d.Product = d.Attribute("serial"), d.Attribute("manufacturer"), d.Attribute("product")
	return d, d.Present() // It may have gone while it was being read.
}

// Present reports whether this enumeration of the device is still there.
func (d Device) Present() bool { return d.Number != 0 && d.number("devnum") == d.Number }

// Dir is the device's folder in sysfs.
func (d Device) Dir() string { return filepath.Join(Root, d.Port) }

// Attribute returns a text file of the device's folder, or "" if it has none.
func (d Device) Attribute(name string) string {
	text, _ := os.ReadFile(filepath.Join(d.Dir(), name))
	return strings.TrimSpace(string(text))
}

func (d Device) number(name string) int {
	n, _ := strconv.Atoi(d.Attribute(name))
	return n
}

// Descriptors returns the device descriptor and then each configuration's, as
// the device sent them.
func (d Device) Descriptors() ([]byte, error) {
	return os.ReadFile(filepath.Join(d.Dir(), "descriptors"))
}

// IsRootHub reports whether the device stands for a host controller.
func (d Device) IsRootHub() bool { return strings.HasPrefix(d.Port, "usb") }

// Chain returns the port numbers that lead from the root hub to the device.
func (d Device) Chain() []int {
	_, path, _ := strings.Cut(d.Port, "-")
	var chain []int
	for part := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		n, _ := strconv.Atoi(part)
		chain = append(chain, n)
	}
	return chain
}

// Below returns the port path of a hub's port.
func (d Device) Below(port int) string {
	if d.IsRootHub() {
		return fmt.Sprintf("%d-%d", d.Bus, port)
	}
	return fmt.Sprintf("%s.%d", d.Port, port)
}

// Above returns the port path of the hub that the device is plugged into, and
// the port of that hub. A root hub has none.
func (d Device) Above() (hub string, port int) {
	chain := d.Chain()
	switch len(chain) {
	case 0:
		return "", 0
	case 1:
		return "usb" + strconv.Itoa(d.Bus), chain[0]
	}
	return d.Port[:strings.LastIndexByte(d.Port, '.')], chain[len(chain)-1]
}

// String names the device for a message.
func (d Device) String() string {
	words := slices.DeleteFunc([]string{d.ID.String(), d.Product, d.Serial}, func(s string) bool { return s == "" })
	return strings.Join(words, " ") + " on port " + d.Port
}
