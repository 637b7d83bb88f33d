package nic

import (
	"fmt"

	"golang.org/x/sys/unix"

	"hilrig/devices/usb"
)

// Examine checks that the interface is there, and that this process may set
// it up as the keys say. It changes nothing.
func (c Config) Examine() error {
	if c.Virtual {
		return nil
	}
	at, err := c.locate()
	if err != nil || c.setUp().IsZero() {
		return err
	}
	if err := at.visit(c.mayDisturb); err != nil {
		return err
	}
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		return explain("set "+at.Name+" up", unix.EPERM)
	}
	return nil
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
