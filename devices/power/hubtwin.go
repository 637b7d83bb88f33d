package power

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"hilrig/devices/usb"
)

// twin opens this port on the hub's other half, or returns nil if it has none.
// A USB 3 hub is two devices, and a port has power while either gives it.
func (p *hubPort) twin(given string) (*hubPort, error) {
	switch {
	case given == "none":
		return nil, nil
	case given != "":
		hub, err := usb.Selector{Port: given}.Find()
		if err != nil {
			return nil, fmt.Errorf("its twin: %w", err)
		}
		return openPort(hub, p.number)
	case p.hub.IsRootHub():
		if hub, number, ok := peer(p.hub, p.number); ok {
			return openPort(hub, number)
		}
		return nil, nil
	}
	hubs, err := p.lookalikes()
	switch {
	case err != nil:
		return nil, err
	case len(hubs) == 1:
		return openPort(hubs[0], p.number)
	case len(hubs) > 1 || isSuperSpeed(p.hub):
		return nil, errors.New("cannot tell which device is the other half of this USB 3 hub; give its port path as twin")
	}
	return nil, nil
}

// peer returns the port that the kernel takes for the same socket. It goes by
// the machine's firmware tables, which can be wrong.
func peer(hub usb.Device, number int) (usb.Device, int, bool) {
	link, _ := os.Readlink(filepath.Join(portDir(hub, number), "peer"))
	name, digits, _ := strings.Cut(filepath.Base(link), "-port")
	number, _ = strconv.Atoi(digits)
	hub, ok := usb.At(name)
	return hub, number, ok
}

// lookalikes returns the hubs that could be the other half. Halves share a
// container id, but so do all the hubs of some makes, so places count too.
func (p *hubPort) lookalikes() (hubs []usb.Device, err error) {
	id, err := containerID(p.hub, p.Handle)
	if id == nil {
		return nil, err
	}
	all, err := usb.List()
	if err != nil {
		return nil, err
	}
	for _, other := range all {
		if other.IsRootHub() || other.Ports != p.hub.Ports || other.ID.Vendor() != p.hub.ID.Vendor() || isSuperSpeed(other) == isSuperSpeed(p.hub) {
			continue
		}
		partner, _, paired := peer(other, p.number)
		if paired && partner.Port != p.hub.Port && partner.ID == p.hub.ID || // It belongs to another hub of this model.
			other.Serial != "" && p.hub.Serial != "" && other.Serial != p.hub.Serial {
			continue
		}
		otherID, err := containerOf(other)
		if err != nil && !errors.Is(err, usb.ErrAbsent) {
			return nil, err
		}
		if bytes.Equal(id, otherID) {
			if paired && partner.Port == p.hub.Port {
				return []usb.Device{other}, nil
			}
			hubs = append(hubs, other)
		}
	}
	if level := slices.DeleteFunc(slices.Clone(hubs), func(d usb.Device) bool { return !slices.Equal(d.Chain(), p.hub.Chain()) }); len(level) > 0 {
		return level, nil
	}
	return hubs, nil
}

func containerOf(hub usb.Device) ([]byte, error) {
	handle, err := openHub(hub)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return containerID(hub, handle)
}

// containerID returns nil for a hub that has none.
func containerID(hub usb.Device, handle usb.Handle) ([]byte, error) {
	if hub.Attribute("version") <= "2.00" {
		return nil, nil
	}
	const bos, containerCapability = 0x0f00, "\x14\x10\x04"
	data := make([]byte, 256)
	n, err := handle.Control(fromDevice, getDescriptor, bos, 0, data)
	if err != nil && !errors.Is(err, usb.ErrStall) {
		return nil, err
	}
	for data = data[:n]; len(data) >= 20 && data[0] > 0; data = data[min(int(data[0]), len(data)):] {
		if bytes.HasPrefix(data, []byte(containerCapability)) {
			return data[4:20], nil
		}
	}
	return nil, nil
}
