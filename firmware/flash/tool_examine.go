package flash

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"hilrig/devices/usb"
)

// ExamineTool checks that a tool is installed and that its probe is plugged in. It runs nothing.
func ExamineTool(name string, config ToolConfig) error {
	t := tools()[slices.Index(Tools(), name)]
	if _, err := config.findProgram(t.programs); err != nil {
		return err
	}
	return t.examineProbe(config)
}

// examineProbe checks that a probe on this machine is there, and that this user may use it.
func (t tool) examineProbe(c ToolConfig) error {
	switch {
	case t.examine != nil:
		return t.examine(c)
	case t.serialPort:
		return c.examinePort()
	}
	return c.examineUSB(sameSerial, true)
}

func (c ToolConfig) examinePort() error {
	port, err := c.findPort()
	if err == nil && !exists(port) {
		err = notYet{fmt.Errorf("there is no %s; check the cable or run rig discover", port)}
	}
	return err
}

// examineUSB looks for the probe as findProbe does. With raw, the tool must be able to open the USB device itself.
func (c ToolConfig) examineUSB(matches func(device, probe string) bool, raw bool) error {
	serial, device, err := c.findProbe(matches)
	switch {
	case err != nil || serial == "":
	case device.Serial != "" && raw:
		if denied, is := errors.AsType[*usb.Denied](device.Access(device.Nodes(usb.Raw)[0])); is {
			return denied
		}
	case device.Serial == "" && !strings.ContainsAny(serial, ":./"): // as an address or a path does
		_, err = usb.Selector{Serial: serial}.Find()
	}
	return err
}
