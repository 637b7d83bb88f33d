package nic

import (
	"fmt"

	"hilrig/devices/usb"
)

// Examine checks that the interface is there, and that setting it up as the
// keys say would not disturb the default route. It changes nothing.
func (c Config) Examine() error {
	if c.Virtual {
		return nil
	}
	at, err := c.locate()
	if err != nil || c.setUp().IsZero() {
		return err
	}
	return at.visit(c.mayDisturb)
}

// locate finds the interface where the bench file says it is.
func (c Config) locate() (at place, err error) {
	at.NetNS, at.Name = c.place()
	if c.USB.Given() {
		_, node, err := c.USB.FindNode(usb.NIC, usb.FirstInterface)
		if err != nil {
			return place{}, err
		}
		at.Name = node.Name
	}
	err = at.visit(func(l links) error {
		at.Name, at.MAC = l.self.Attrs().Name, l.mac()
		return nil
	})
	if err != nil {
		return place{}, err
	}
	return at, nil
}

func (c Config) mayDisturb(l links) error {
	if c.AllowDefaultRoute {
		return nil
	}
	if carries, err := l.carriesDefaultRoute(); !carries {
		return err
	}
	return fmt.Errorf("%s carries this machine's default route, so rig leaves it alone; "+
		"to change it anyway, set allow_default_route: true for it in the bench file", l.self.Attrs().Name)
}

// MayDisturb refuses if an interface of this namespace carries the default route, unless the keys allow that.
func (c Config) MayDisturb(name string) error { return place{Name: name}.visit(c.mayDisturb) }
