//go:build cgo

package usb

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/google/gousb"
)

// CanOpen says why this build cannot open devices for raw requests, or returns nil.
func CanOpen() error { return nil }

// Open opens this enumeration of the device, and no other device.
func (d Device) Open() (Handle, error) {
	if !d.Present() {
		return nil, d.gone()
	}
	if err := d.Access(d.Nodes(Raw)[0]); err != nil {
		return nil, err
	}
	for _, fresh := range []bool{false, true} {
		library, err := useLibrary(fresh)
		if err != nil {
			return nil, err
		}
		// An error that comes with the device is about some other device.
		opened, err := library.OpenDevices(func(desc *gousb.DeviceDesc) bool {
			return desc.Bus == d.Bus && desc.Address == d.Number
		})
		if len(opened) > 0 {
			opened[0].ControlTimeout = RequestTimeout
			return &handle{Device: d, done: sync.OnceFunc(library.users.Done), open: opened[0]}, nil
		}
		library.users.Done()
		if err != nil && d.Present() {
			return nil, fmt.Errorf("open USB device %s: %w", d, err)
		}
	}
	return nil, d.gone()
}

func (d Device) gone() error { return absent(fmt.Sprintf("USB device %s is gone; check the cable", d)) }

type handle struct {
	Device
	done    func() // with the library
	open    *gousb.Device
	config  *gousb.Config
	claimed *gousb.Interface
}

func (h *handle) Control(kind, request uint8, value, index uint16, data []byte) (int, error) {
	n, err := h.open.Control(kind, request, value, index, data)
	return max(n, 0), h.explain(err)
}

func (h *handle) Claim(number, alternate int) error {
	h.release()
	active, err := h.open.ActiveConfigNum()
	if err == nil {
		h.config, err = h.open.Config(max(active, 1))
	}
	if err == nil {
		h.claimed, err = h.config.Interface(number, alternate)
	}
	return h.explain(err)
}

func (h *handle) Transfer(ctx context.Context, endpoint uint8, data []byte) (n int, err error) {
	if number := int(endpoint & 15); endpoint&0x80 != 0 {
		var in *gousb.InEndpoint
		if in, err = h.claimed.InEndpoint(number); err == nil {
			n, err = in.ReadContext(ctx, data)
		}
	} else {
		var out *gousb.OutEndpoint
		if out, err = h.claimed.OutEndpoint(number); err == nil {
			n, err = out.WriteContext(ctx, data)
		}
	}
	if errors.Is(err, gousb.TransferCancelled) {
		err = ctx.Err()
	}
	return n, h.explain(err)
}

func (h *handle) Text(index int) (string, error) {
	text, err := h.open.GetStringDescriptor(index)
	return text, h.explain(err)
}

func (h *handle) Reset() error {
	h.release() // gousb refuses to reset a device that is claimed.
	return h.explain(h.open.Reset())
}

func (h *handle) release() {
	if h.claimed != nil {
		h.claimed.Close()
	}
	if h.config != nil {
		h.config.Close()
	}
	h.claimed, h.config = nil, nil
}

// Close goes from the inside out, as gousb closes nothing that is in use.
func (h *handle) Close() error {
	h.release()
	defer h.done()
	return h.open.Close()
}

func (h *handle) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, gousb.ErrorNoDevice), !h.Present():
		return h.gone()
	case errors.Is(err, gousb.ErrorPipe):
		err = ErrStall
	}
	return fmt.Errorf("USB device %s: %w", h.Device, err)
}
