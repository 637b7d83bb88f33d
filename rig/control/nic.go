package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"hilrig/captures"
	"hilrig/devices"
	"hilrig/devices/nic"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// heldNIC is an open NIC, and its power switch if it has one.
type heldNIC struct {
	*nic.NIC
	power devices.Switch
}

// OwnNIC stands for the NIC of whichever board a hold has, unless the bench has a NIC of that name.
const OwnNIC = "nic"

// Device resolves OwnNIC, to "" if there is not exactly one. Any other name stays.
func (h *Hold) Device(name string) string {
	if name != OwnNIC || h.controller.bench.NICs[name] != nil {
		return name
	}
	var nics []string
	for _, b := range h.boards {
		if b.NIC != "" && !slices.Contains(nics, b.NIC) {
			nics = append(nics, b.NIC)
		}
	}
	if len(nics) != 1 {
		return ""
	}
	return nics[0]
}

// holds reports whether the hold has the locks of a NIC or a radio.
func (h *Hold) holds(device string) bool {
	return slices.Contains(h.request.Devices, device) || slices.ContainsFunc(h.boards, func(b *board) bool { return b.NIC == device })
}

// nic returns a held NIC. Except by hand, it is set up as the bench file says.
func (h *Hold) nic(ctx context.Context, name string) (*nic.NIC, error) {
	entry, err := h.controller.bench.NIC(name)
	if err != nil {
		return nil, err
	}
	if !h.holds(name) {
		return nil, fmt.Errorf("NIC %s is not held here", name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nics[name] == nil {
		err = h.openNIC(ctx, entry)
	}
	if err == nil && !h.request.ByHand {
		err = h.nics[name].Prepare(ctx)
	}
	if err != nil {
		return nil, blame(ctx, rig.Prepare, fmt.Errorf("%s: %w", name, err))
	}
	return h.nics[name].NIC, nil
}

func (h *Hold) openNIC(ctx context.Context, entry *bench.NIC) (err error) {
	held := &heldNIC{}
	if entry.Power != nil {
		if held.power, err = entry.Power.Open(ctx, h.site()); err != nil {
			return fmt.Errorf("open the power switch: %w", err)
		}
	}
	if held.NIC, err = nic.Open(ctx, entry.Name, entry.Config, held.power); err != nil {
		if held.power != nil {
			held.power.Close()
		}
		return err
	}
	h.nics[entry.Name] = held
	return nil
}

func (h *Hold) closeNICs() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	for name, held := range h.nics {
		var err error
		if h.request.ByHand {
			err = held.Keep()
		}
		if err = errors.Join(err, held.Close()); held.power != nil {
			err = errors.Join(err, held.power.Close())
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: restore: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// hasCable reports whether an emulated board is to be cabled to a virtual NIC.
func (b *board) hasCable() bool {
	return b.NIC != "" && b.hold.controller.bench.NICs[b.NIC].Virtual && !b.hold.request.ByHand
}

// cable returns the far end of a board's virtual NIC, if it has one. Where that
// cannot be made the board runs unplugged, and only work on the NIC is blocked.
func (b *board) cable(ctx context.Context) (*os.File, error) {
	if !b.hasCable() {
		return nil, nil
	}
	n, err := b.hold.nic(ctx, b.NIC)
	if fault, known := errors.AsType[*rig.Fault](err); known && fault.Reason == rig.MissingPrerequisite {
		_, err = b.hold.record("link", b.NIC, func(o *rig.Observation) error {
			o.Summary = b.Name + " runs with no cable: " + fault.Detail
			return nil
		})
	}
	if n == nil {
		return nil, err
	}
	return n.Cable(), nil
}

// Interface returns a held NIC's interface as "[NETNS:]IF".
func (h *Hold) Interface(ctx context.Context, name string) (string, error) {
	n, err := h.nic(ctx, name)
	if err != nil {
		return "", err
	}
	if n.NetNS() != "" {
		return n.NetNS() + ":" + n.Interface(), nil
	}
	return n.Interface(), nil
}

// Tap starts capturing a held NIC or radio. The caller closes the tap before
// Release. An error is a *rig.Fault.
func (h *Hold) Tap(ctx context.Context, name string) (tap devices.Tap, err error) {
	if h.controller.bench.Radios[name] != nil {
		tap, err = h.tapRadio(ctx, name)
	} else {
		var spec string
		if spec, err = h.Interface(ctx, name); err == nil {
			tap, err = captures.OpenTap(spec, captures.TapOptions{})
		}
	}
	if err != nil {
		err = blame(ctx, rig.Capture, fmt.Errorf("%s: capture: %w", name, err))
	}
	return h.listen(name, tap, err)
}
