package usb

import (
	"context"
	"errors"
	"io"
	"time"
)

// ErrStall is a device's refusal of a request.
var ErrStall = errors.New("the device refused the request")

// RequestTimeout bounds each control request.
const RequestTimeout = 5 * time.Second

// Handle is a device that is open for raw requests. Once the device is gone,
// its methods return an ErrAbsent.
type Handle interface {
	// Control makes one control request. Bit 7 of kind says that data is read.
	Control(kind, request uint8, value, index uint16, data []byte) (int, error)
	// Claim takes an interface in one of its alternate settings, until Close or the next Claim.
	Claim(number, alternate int) error
	// Transfer makes one bulk or interrupt transfer on the claimed interface.
	// Bit 7 of endpoint says that data is read.
	Transfer(ctx context.Context, endpoint uint8, data []byte) (int, error)
	// Text reads a string descriptor.
	Text(index int) (string, error)
	// Reset resets the device's port.
	Reset() error
	io.Closer
}
