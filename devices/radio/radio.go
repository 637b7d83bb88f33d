// Package radio holds the drivers of radios and sniffers. Each is a
// devices.Radio, whose methods are called one at a time, beside a running tap.
package radio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"hilrig/devices"
)

// The pcap link types that these drivers give, beside the kernel's own.
const (
	linkHCIMonitor = 254
	linkLoRaTap    = 270
	linkWPANTap    = 283
)

var (
	le = binary.LittleEndian
	be = binary.BigEndian
)

// Cannot is something that a radio is unable to do. It is an errors.ErrUnsupported.
type Cannot string

func (c Cannot) Error() string { return string(c) }

func (Cannot) Is(target error) bool { return target == errors.ErrUnsupported }

// Only refuses a change to any setting but those named, as a step spells them.
func Only(change devices.Tuning, keys ...string) error {
	for i, given := range []bool{change.On != nil, change.Monitor != nil, change.Channel != nil, change.MHz != 0, change.DBm != nil} {
		if key := []string{"state", "monitor", "channel", "frequency", "tx_power"}[i]; given && !slices.Contains(keys, key) {
			return Cannot("this radio has no " + key + " to set")
		}
	}
	return nil
}

// taken checks a state against the change that led to it, since radios
// round or ignore what they cannot do. Power comes in whole steps.
func taken(change, state devices.Tuning) error {
	switch {
	case change.Channel != nil && state.Channel != nil && *change.Channel != *state.Channel:
		return fmt.Errorf("it is on channel %d after it was set to %d", *state.Channel, *change.Channel)
	case change.MHz != 0 && state.MHz != 0 && math.Abs(change.MHz-state.MHz) > 0.001:
		return fmt.Errorf("it is on %g MHz after it was set to %g", state.MHz, change.MHz)
	case change.DBm != nil && state.DBm != nil && math.Abs(*change.DBm-*state.DBm) >= 1:
		return fmt.Errorf("its power is %g dBm after it was set to %g; the radio or the regulatory domain limits it", *state.DBm, *change.DBm)
	}
	return nil
}

func is(setting *bool) bool { return setting != nil && *setting }

func isNot(setting *bool) bool { return setting != nil && !*setting }

// or returns a setting, or what it is now if it is not given.
func or(setting *bool, now bool) bool { return is(setting) || setting == nil && now }

const errCapturing = Cannot("it is being captured, which needs monitor on")

// The types of an IEEE 802.15.4 TAP header's fields.
const (
	tapChecksum = 0
	tapSignal   = 1
	tapChannel  = 3
	tapQuality  = 10
)

// appendWPANTap appends a TAP header. Each field is a type, a size and a value.
func appendWPANTap(b []byte, fields ...[3]uint32) []byte {
	b = le.AppendUint16(append(b, 0, 0), uint16(4+8*len(fields)))
	for _, f := range fields {
		b = le.AppendUint32(le.AppendUint32(b, f[0]|f[1]<<16), f[2])
	}
	return b
}
