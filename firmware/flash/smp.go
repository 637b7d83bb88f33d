package flash

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/firmware/flash/smp"
)

// SMP uploads an MCUboot image over a serial port, to MCUboot's serial recovery
// or to an application's MCUmgr server. Its tagged fields are bench keys.
type SMP struct {
	console.Serial `yaml:",inline"`
	// Image is the number of the image to replace, on a board that has several.
	Image int `yaml:"image"`
	// Buffer is the device's receive buffer in bytes. Left out, the device is asked.
	Buffer int `yaml:"buffer"`
	// Trial has an application's server run the image for one boot only.
	Trial bool `yaml:"trial"`
	// ResetFirst is for a bootloader that listens for a moment after a reset.
	ResetFirst bool `yaml:"reset_first"`
	// Resetter is the board's reset line, or nil.
	Resetter devices.Resetter `yaml:"-"`
}

const smallestBuffer, usualBuffer, largestBuffer = 128, 256, 8192

// Check reports a mistake in the keys.
func (s SMP) Check() error {
	switch {
	case s.Buffer != 0 && (s.Buffer < smallestBuffer || s.Buffer > largestBuffer):
		return fmt.Errorf("buffer must be from %d to %d bytes", smallestBuffer, largestBuffer)
	case s.Image < 0:
		return errors.New("image cannot be negative")
	}
	return s.Serial.Check()
}

// UsesConsole is true, since SMP mostly shares the console's port.
func (SMP) UsesConsole() bool { return true }

// update returns the one image that a bootloader is to take: in a sysbuild, the
// signed application and not the bootloader itself.
func (r Request) update() (firmware.Part, error) {
	parts, err := r.parts()
	if err != nil {
		return firmware.Part{}, err
	}
	if len(parts) > 1 {
		parts = slices.DeleteFunc(slices.Clone(parts), func(p firmware.Part) bool { return len(p.Image.MCUboot) == 0 })
		if len(parts) != 1 {
			return firmware.Part{}, fmt.Errorf("%s has %d signed images, and this flasher writes one; name its file", r.Firmware.Path, len(parts))
		}
		r.logf("only %s is written; the other images stay as they are", parts[0].Domain)
	}
	return parts[0], nil
}

func (s SMP) Flash(ctx context.Context, r Request) (Outcome, error) {
	part, err := r.update()
	if err != nil {
		return Outcome{}, err
	}
	image := part.Image
	if len(image.MCUboot) != 1 || image.MCUboot[0].Address != image.Segments[0].Address {
		return Outcome{}, fmt.Errorf("%s is not one MCUboot image, which is all that SMP takes; flash zephyr.signed.bin or zephyr.signed.hex", image.Path)
	}
	if s.ResetFirst {
		if s.Resetter == nil {
			return Outcome{}, errors.New("reset_first needs a reset line; add one under the board's lines")
		}
		if err := s.Resetter.Reset(ctx); err != nil {
			return Outcome{}, err
		}
	}
	port, err := s.open(ctx)
	if err != nil {
		return Outcome{}, err
	}
	stop := context.AfterFunc(ctx, func() { port.Close() })
	proof, err := s.send(r, smp.NewClient(port), image.MCUboot[0], image.Segments[0].Data)
	stop()
	port.Close()
	if err != nil {
		return Outcome{}, fmt.Errorf("SMP on %s: %w", port.Name(), cmp.Or(context.Cause(ctx), err))
	}
	if !r.CanRestart {
		r.starting()
	}
	return Outcome{Verified: proof, Halted: r.CanRestart}, nil
}

func (s SMP) open(ctx context.Context) (port *console.Port, err error) {
	err = waitUSB(ctx, func() error {
		port, err = s.Open()
		return err
	})
	return port, err
}

// send installs the image, and has the board reset itself unless the caller can.
func (s SMP) send(r Request, client *smp.Client, header firmware.MCUboot, data []byte) (Proof, error) {
	size, err := client.Greet()
	if err != nil {
		return Unverified, fmt.Errorf("%w; check the baud rate, and that it runs MCUmgr or is in MCUboot's serial recovery", err)
	}
	slot, found, err := s.find(client, header)
	if err != nil {
		return Unverified, err
	}
	// A server refuses to swap in the image that it is running.
	if found && slot.Slot == 0 && slot.Hash != nil {
		r.logf("slot 0 already holds version %s with this hash", header.Version)
	} else {
		size = min(max(cmp.Or(s.Buffer, size, usualBuffer), smallestBuffer), largestBuffer)
		r.logf("upload version %s, %d bytes, to a buffer of %d", header.Version, header.Length, size)
		if err := client.Upload(s.Image, data[:header.Length], size, func(done int) { r.progress("write", done, header.Length) }); err != nil {
			return Unverified, fmt.Errorf("upload: %w", err)
		}
		if slot, found, err = s.find(client, header); err != nil {
			return Unverified, err
		} else if !found {
			return Unverified, errors.New("verify: the board does not list the image after the upload; check that it is signed with the bootloader's key")
		}
	}
	proof := Unverified
	switch {
	case slot.Slot != 0:
		// The bootloader checks it only at the next boot, and may yet refuse it.
		r.logf("slot %d holds the image; the bootloader is asked to swap it in", slot.Slot)
		err = client.Choose(smp.Choice{Hash: slot.Hash, Confirm: !s.Trial})
	case slot.Active && !slot.Confirmed && s.Trial:
		err = errors.New("it is already on trial, so a reset would bring the old image back; reset the board and flash again")
	case slot.Active && !slot.Confirmed:
		proof, err = Hash, client.Choose(smp.Choice{Confirm: true})
	case slot.Hash != nil:
		proof = Hash
	}
	if err != nil {
		return Unverified, fmt.Errorf("choose the image: %w", err)
	}
	if r.CanRestart { // which is exact, where the board's own reset comes a while after its answer
		return proof, nil
	}
	if err := client.Reset(); err != nil {
		return Unverified, fmt.Errorf("reset: %w", err)
	}
	return proof, nil
}

// find looks for the image by its hash, or by its version on a bootloader that lists none.
func (s SMP) find(client *smp.Client, header firmware.MCUboot) (smp.Slot, bool, error) {
	slots, err := client.Slots()
	if err != nil {
		return smp.Slot{}, false, fmt.Errorf("list images: %w", err)
	}
	version := strings.Replace(strings.TrimSuffix(header.Version, "+0"), "+", ".", 1)
	for _, slot := range slots {
		if slot.Image == s.Image && (hex.EncodeToString(slot.Hash) == header.Hash || slot.Hash == nil && slot.Version == version) {
			other := slices.ContainsFunc(slots, func(o smp.Slot) bool { return o.Image == s.Image && o.Slot != slot.Slot && o.Pending })
			if other {
				return smp.Slot{}, false, errors.New("another image is pending, and would replace this one; reset the board and flash again")
			}
			return slot, true, nil
		}
	}
	return smp.Slot{}, false, nil
}
