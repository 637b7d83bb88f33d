package usb

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

// Kind is what a kernel driver makes of an interface. Its value is udev's
// name for the subsystem.
type Kind string

const (
	TTY    Kind = "tty"
	HIDRaw Kind = "hidraw"
	Disk   Kind = "block"
	NIC    Kind = "net"
	GPIO   Kind = "gpio"
	I2C    Kind = "i2c-dev"
	Raw    Kind = "usb" // the device itself, which Open uses

	WiFi      Kind = "ieee80211"
	WPAN      Kind = "ieee802154"
	Bluetooth Kind = "bluetooth"
)

// patterns says where each kind lies below an interface's folder.
func (k Kind) patterns() []string {
	switch k {
	case TTY:
		return []string{"tty/*", "ttyUSB*/tty/*"}
	case HIDRaw:
		return []string{"*:*/hidraw/*"}
	case Disk:
		return []string{"host*/target*/*/block/*"}
	case NIC, WiFi, Bluetooth:
		return []string{string(k) + "/*"}
	case WPAN:
		return []string{"ieee802154/*/net/*"}
	case GPIO:
		return []string{"gpiochip*", "*:*/gpiochip*", "ttyUSB*/gpiochip*"}
	case I2C:
		return []string{"i2c-*", "*:*/i2c-*"}
	}
	return nil
}

// Node is a tty, disk or the like that belongs to a device.
type Node struct {
	Kind      Kind   `json:"kind"`
	Name      string `json:"name"` // "ttyACM0", "sda", "enx00e04c680001"
	Interface int    `json:"interface"`
}

// Path is the node's file. A NIC has none.
func (n Node) Path() string { return "/dev/" + n.Name }

// Nodes returns the device's nodes of one kind, by interface number. Drivers
// make them a moment after the device appears.
func (d Device) Nodes(kind Kind) []Node {
	if kind == Raw {
		return []Node{{Kind: Raw, Name: fmt.Sprintf("bus/usb/%03d/%03d", d.Bus, d.Number)}}
	}
	var nodes []Node
	interfaces, _ := filepath.Glob(filepath.Join(d.Dir(), d.Port+":*"))
	for _, dir := range interfaces {
		number, _ := strconv.Atoi(dir[strings.LastIndexByte(dir, '.')+1:])
		for _, pattern := range kind.patterns() {
			found, _ := filepath.Glob(filepath.Join(dir, pattern))
			for _, path := range found {
				nodes = append(nodes, Node{kind, filepath.Base(path), number})
			}
		}
	}
	slices.SortStableFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Interface, b.Interface) })
	return nodes
}

// Rule returns the udev rule that lets the group plugdev use a device's nodes of one kind.
func (d Device) Rule(kind Kind) string {
	attribute, extra := "ATTRS", ""
	switch kind {
	case Raw:
		attribute = "ATTR" // ATTRS would match whatever is plugged into a hub, too.
	case TTY:
		extra = `, ENV{ID_MM_DEVICE_IGNORE}="1"` // or ModemManager types at the board
	}
	return fmt.Sprintf(`SUBSYSTEM=="%s", %s{idVendor}=="%04x", %[2]s{idProduct}=="%04[4]x", %s%s`,
		kind, attribute, d.ID.Vendor(), d.ID.Product(), Grant, extra)
}

// Grant is the end of a udev rule that gives a node to the group plugdev.
const Grant = `GROUP="plugdev", MODE="0660"`

// RulesFile is where rig's messages tell users to put udev rules.
const RulesFile = "/etc/udev/rules.d/70-rig.rules"

// Denied is a missing permission that a udev rule would give. It is a
// devices.ErrPrerequisite.
type Denied struct {
	Path string
	Rule string
}

func (e *Denied) Error() string {
	return fmt.Sprintf("no permission to use %s; join the group plugdev and add to %s: %s", e.Path, RulesFile, e.Rule)
}

func (*Denied) Is(target error) bool { return target == devices.ErrPrerequisite }

// Explain turns a refusal to open one of the device's nodes into a *Denied.
// It returns any other error, and nil, as it is.
func (d Device) Explain(n Node, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return &Denied{n.Path(), d.Rule(n.Kind)}
	}
	return err
}

// Access reports whether this user could open a node, without opening it.
func (d Device) Access(n Node) error {
	if err := unix.Access(n.Path(), unix.R_OK|unix.W_OK); err != nil {
		return d.Explain(n, fmt.Errorf("%s: %w", n.Path(), err))
	}
	return nil
}
