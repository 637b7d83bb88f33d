package power

import (
	"context"
	"errors"
	"fmt"
	"os"

	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// usbNode is the node through which a USB switch is driven.
type usbNode struct {
	usb.Device
	node usb.Node
}

func findNode(s usb.Selector, kind usb.Kind, ids ...usb.ID) (usbNode, error) {
	d, node, err := s.FindNode(kind, usb.FirstInterface, ids...)
	if err == nil {
		err = d.Access(node)
	}
	return usbNode{d, node}, err
}

// alone calls work while no other rig talks to the device.
func (n usbNode) alone(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lease, err := host.Lock(ctx, "requests to USB port "+n.Port)
	if err != nil {
		return err
	}
	defer lease.Release()
	switch err = work(ctx); {
	case err != nil && !n.Present():
		return fmt.Errorf("USB device %s was unplugged", n.Device)
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("USB device %s gave no answer; replug it", n.Device)
	}
	return err
}

// hid is alone with the hidraw node open. Each report written to it starts with a 0 for its id.
func (n usbNode) hid(ctx context.Context, work func(*os.File) error) error {
	return n.alone(ctx, func(ctx context.Context) error {
		f, err := os.OpenFile(n.node.Path(), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		deadline, _ := ctx.Deadline()
		if err := f.SetDeadline(deadline); err != nil {
			return err
		}
		return work(f)
	})
}
