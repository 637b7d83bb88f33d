package nic

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"hilrig/devices/usb"
)

// Config is one entry under `nics` in a bench file. It names an interface in
// one of three ways, and says how a run sets it up.
type Config struct {
	// Interface is a name, or NETNS:NAME for one in a named network namespace.
	Interface string       `yaml:"interface"`
	USB       usb.Selector `yaml:",inline"`
	// Virtual makes an interface, to be cabled to a QEMU board.
	Virtual bool `yaml:"virtual"`

	// Namespace moves the interface into a network namespace of its own.
	Namespace bool `yaml:"namespace"`
	// VLAN makes a run work on that VLAN: it gets the addresses and the traffic.
	VLAN         int      `yaml:"vlan"`
	Addresses    []string `yaml:"addresses"`
	MTU          int      `yaml:"mtu"`
	Multicast    *bool    `yaml:"multicast"`
	AllMulticast *bool    `yaml:"all_multicast"`
	Promiscuous  *bool    `yaml:"promiscuous"`

	// AllowDefaultRoute permits changes that may cut the machine off.
	AllowDefaultRoute bool `yaml:"allow_default_route"`
}

// virtualAddress is the host's in Zephyr's network samples, where the board is 192.0.2.1.
const virtualAddress = "192.0.2.2/24"

// Check reports a mistake in the keys, without looking at the machine.
func (c Config) Check() error {
	ways := 0
	for _, given := range []bool{c.Interface != "", c.USB.Given(), c.Virtual} {
		if given {
			ways++
		}
	}
	_, name := c.place()
	switch {
	case ways != 1:
		return errors.New("give one of interface, usb_serial or usb_port, and virtual: true")
	case c.Interface != "" && !validName(name):
		return fmt.Errorf("%q is not an interface's name; ip link lists them", name)
	case c.Virtual && (c.Namespace || c.VLAN != 0):
		return errors.New("a virtual NIC takes neither namespace nor vlan")
	case c.USB.Given():
		if err := c.USB.Validate(); err != nil {
			return err
		}
	}
	return c.setUp().Check()
}

// Identity names the NIC with this name in the bench file, for machine-wide locks.
func (c Config) Identity(name string) string {
	netns, iface := c.place()
	switch {
	case c.USB.Given():
		return "nic/usb/" + c.USB.String()
	case c.Virtual:
		iface = name
	}
	if netns == "" {
		netns = currentNetNS()
	}
	return "nic/" + netns + "/" + iface
}

func (c Config) place() (netns, name string) {
	if netns, name, ok := strings.Cut(c.Interface, ":"); ok {
		return netns, name
	}
	return "", c.Interface
}

// setUp is the change that a run starts with. An interface that is given any
// setting is raised too.
func (c Config) setUp() Change {
	change := Change{
		Addresses: c.Addresses, MTU: c.MTU, VLAN: c.VLAN,
		Multicast: c.Multicast, AllMulticast: c.AllMulticast, Promiscuous: c.Promiscuous,
	}
	if c.Virtual && c.Addresses == nil {
		change.Addresses = []string{virtualAddress}
	}
	if c.Virtual || c.Namespace || !change.IsZero() {
		change.Up = new(true)
	}
	return change
}

// Change is what to alter. A field that is left out stays as it is.
type Change struct {
	Up           *bool `json:"up,omitempty"`
	MTU          int   `json:"mtu,omitempty"`
	Multicast    *bool `json:"multicast,omitempty"`
	AllMulticast *bool `json:"all_multicast,omitempty"`
	Promiscuous  *bool `json:"promiscuous,omitempty"`
	// Addresses are added, each with its prefix length.
	Addresses       []string `json:"addresses,omitempty"`
	RemoveAddresses []string `json:"remove_addresses,omitempty"`
	// VLAN adds a VLAN interface. RemoveVLAN removes one that rig added.
	VLAN       int `json:"vlan,omitempty"`
	RemoveVLAN int `json:"remove_vlan,omitempty"`
}

// IsZero reports whether the change asks for nothing.
func (c Change) IsZero() bool {
	return c.Up == nil && c.Multicast == nil && c.AllMulticast == nil && c.Promiscuous == nil &&
		c.MTU == 0 && c.VLAN == 0 && c.RemoveVLAN == 0 && len(c.Addresses)+len(c.RemoveAddresses) == 0
}

// Check reports a value that no interface would take.
func (c Change) Check() error {
	if c.MTU != 0 && (c.MTU < 68 || c.MTU > 65535) {
		return fmt.Errorf("mtu %d is not between 68 and 65535", c.MTU)
	}
	for _, id := range []int{c.VLAN, c.RemoveVLAN} {
		if id < 0 || id > 4094 {
			return fmt.Errorf("vlan %d is not between 1 and 4094", id)
		}
	}
	for _, list := range [][]string{c.Addresses, c.RemoveAddresses} {
		for _, text := range list {
			if p, err := netip.ParsePrefix(text); err != nil || p.Addr().IsMulticast() || p.Addr().IsUnspecified() || p.Addr().Is4In6() {
				return fmt.Errorf("%q is not a host's address with its prefix length, such as %s", text, virtualAddress)
			}
		}
	}
	return nil
}

// maxName is the kernel's limit on an interface's name.
const maxName = 15

func validName(name string) bool {
	return name != "" && len(name) <= maxName && name != "." && name != ".." && !strings.ContainsAny(name, "/:% \t\r\n")
}

// currentNetNS tells this process's network namespace from the others.
func currentNetNS() string {
	id, _ := os.Readlink("/proc/thread-self/ns/net") // without /proc, all count as one
	return id
}
