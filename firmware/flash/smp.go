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
			return firmware.Part{}, unfitf("%s has %d signed images, and this flasher writes one; name its file", r.Firmware.Path, len(parts))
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
		return Outcome{}, unfitf("%s is not one MCUboot image, which is all that SMP takes; flash zephyr.signed.bin or zephyr.signed.hex", image.Path)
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
	outcome, err := s.send(r, smp.NewClient(port), image.MCUboot[0], image.Segments[0].Data)
	stop()
	port.Close()
	if err != nil {
		return Outcome{}, fmt.Errorf("SMP on %s: %w", port.Name(), cmp.Or(context.Cause(ctx), err))
	}
	if !outcome.Halted {
		r.starting()
	}
	return outcome, nil
}

func (s SMP) open(ctx context.Context) (port *console.Port, err error) {
	err = waitUSB(ctx, func() error {
		port, err = s.Open()
		return err
	})
	return port, err
}

// send installs the image, and has the board reset itself unless the caller can.
func (s SMP) send(r Request, client *smp.Client, header firmware.MCUboot, data []byte) (Outcome, error) {
	size, err := client.Greet()
	if err != nil {
		return Outcome{}, fmt.Errorf("%w; check the baud rate, and that it runs MCUmgr or is in MCUboot's serial recovery", err)
	}
	slots, err := s.slots(client)
	if err != nil {
		return Outcome{}, err
	}
	// An image on trial keeps the other slot for going back.
	if slices.ContainsFunc(slots, func(slot smp.Slot) bool { return slot.Active && !slot.Confirmed }) {
		if s.Trial {
			return Outcome{}, errors.New("the running image is on trial, so no slot is free; reset the board, or set reset_first")
		}
		r.logf("confirm the running image")
		if err := client.Choose(smp.Choice{Confirm: true}); err != nil {
			return Outcome{}, fmt.Errorf("confirm the running image: %w", err)
		}
	}
	// A server refuses to swap in the image that it is running.
	if i := holder(slots, header); i >= 0 && slots[i].Slot == 0 && slots[i].Hash != nil {
		r.logf("slot 0 already holds version %s with this hash", header.Version)
	} else {
		size = min(max(cmp.Or(s.Buffer, size, usualBuffer), smallestBuffer), largestBuffer)
		r.logf("upload version %s, %d bytes, to a buffer of %d", header.Version, header.Length, size)
		if err := client.Upload(s.Image, data[:header.Length], size, func(done int) { r.progress("write", done, header.Length) }); err != nil {
			return Outcome{}, fmt.Errorf("upload: %w", err)
		}
		if slots, err = s.slots(client); err != nil {
			return Outcome{}, err
		}
	}
	outcome, err := s.choose(r, client, slots, header)
	if err != nil {
		return Outcome{}, err
	}
	// The caller's reset is exact, where the board's own comes a while after its answer.
	if outcome.Halted = r.CanRestart; !outcome.Halted {
		if err := client.Reset(); err != nil {
			return Outcome{}, fmt.Errorf("reset: %w", err)
		}
	}
	return outcome, nil
}

// choose makes the image the one that boots next.
func (s SMP) choose(r Request, client *smp.Client, slots []smp.Slot, header firmware.MCUboot) (outcome Outcome, err error) {
	i := holder(slots, header)
	if i < 0 {
		return outcome, errors.New("verify: the board does not list the image after the upload; check that it is signed with the bootloader's key")
	}
	slot := slots[i]
	switch {
	case slices.ContainsFunc(slots, func(other smp.Slot) bool { return other.Slot != slot.Slot && other.Pending }):
		return outcome, errors.New("another image is pending, and would replace this one; reset the board and flash again")
	case slot.Slot == 0 && slot.Hash != nil:
		return Outcome{Verified: Hash}, nil
	case slot.Slot == 0:
		return outcome, nil
	}
	// The bootloader checks it only at the next boot, and may yet refuse it.
	r.logf("slot %d holds the image; the bootloader is asked to swap it in", slot.Slot)
	err = client.Choose(smp.Choice{Hash: slot.Hash, Confirm: !s.Trial})
	if errors.Is(err, smp.ErrUntried) {
		outcome.Note = "the board takes new images only on trial, so its next reset brings the old one back unless the firmware confirms itself"
		err = client.Choose(smp.Choice{Hash: slot.Hash})
	}
	if err != nil {
		return outcome, fmt.Errorf("choose the image: %w", err)
	}
	return outcome, nil
}

// slots lists the slots of the image that is being replaced.
func (s SMP) slots(client *smp.Client) ([]smp.Slot, error) {
	slots, err := client.Slots()
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	return slices.DeleteFunc(slots, func(slot smp.Slot) bool { return slot.Image != s.Image }), nil
}

// holder finds the image by its hash, or by its version on a bootloader that lists none.
func holder(slots []smp.Slot, header firmware.MCUboot) int {
	version := strings.Replace(strings.TrimSuffix(header.Version, "+0"), "+", ".", 1)
	return slices.IndexFunc(slots, func(slot smp.Slot) bool {
		return hex.EncodeToString(slot.Hash) == header.Hash || slot.Hash == nil && slot.Version == version
	})
}
