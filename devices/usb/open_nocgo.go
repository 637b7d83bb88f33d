//go:build !cgo

package usb

import "hilrig/devices"

// CanOpen says why this build cannot open devices for raw requests, or returns nil.
func CanOpen() error {
	return devices.Missing("this rig was built without cgo, so it lacks libusb and the drivers that need it " +
		"(usbhub power, the first YKUSH model, dfu flashing); install libusb-1.0-0-dev and build with CGO_ENABLED=1")
}

// Open needs libusb, which this build lacks.
func (Device) Open() (Handle, error) { return nil, CanOpen() }
