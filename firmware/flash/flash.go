// Package flash writes firmware to boards.
package flash

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"hilrig/firmware"
)

// Flasher writes firmware to one board. It checks all that it can before it
// erases anything, and holds nothing open between calls. After an error or a
// cancellation the board may hold part of an image.
//
// A flasher that can restart its board is also a devices.Resetter.
type Flasher interface {
	Flash(ctx context.Context, r Request) (Outcome, error)
}

// Locator is a Flasher that can also tell where a running board is. It halts
// the processor, reads it, and lets it run on.
type Locator interface {
	Locate(ctx context.Context) (firmware.Registers, error)
}

// Unfit is the refusal of one firmware before anything was erased. It says nothing against the board.
type Unfit string

func (u Unfit) Error() string { return string(u) }

func unfitf(format string, args ...any) error { return Unfit(fmt.Sprintf(format, args...)) }

// Request is one flash. Only Firmware is required.
type Request struct {
	Firmware *firmware.Firmware
	// Log gets the commands that were run and what they printed.
	Log io.Writer
	// Progress is called on the goroutine that called Flash.
	Progress func(Progress)
	// Starting is called once, at the last moment that is surely before the new
	// firmware starts. Console output from before it is the old firmware's. It is
	// not called if the board is left halted.
	Starting func()
	// CanRestart says that the caller has a reset line or a power switch. A
	// flasher that cannot tell when the firmware starts then leaves it to the caller.
	CanRestart bool
}

// Progress is how far one stage of a flash has come.
type Progress struct {
	Stage string // such as "erase", "write" or "verify"
	// Done and Total count bytes. Total is 0 when a tool does not say.
	Done, Total int
}

// Outcome is how a flash that succeeded left the board.
type Outcome struct {
	Verified Proof
	// Halted means that the caller must now reset the board.
	Halted bool
	// Unfenced means that a program both wrote and started the firmware, so
	// Starting was not called at the exact moment between the two.
	Unfenced bool
	// Note is something that the user must be told, or "".
	Note string
}

// Proof is how a flasher knows that the board holds the image.
type Proof string

const (
	Unverified Proof = ""
	ReadBack   Proof = "read-back" // every byte was read and compared
	CRC        Proof = "CRC"       // the debug server summed the board's memory
	Hash       Proof = "hash"      // the board lists the image's hash
	ByTool     Proof = "tool"      // a vendor tool's own verify step passed
)

func (r Request) logf(format string, args ...any) {
	if r.Log != nil {
		fmt.Fprintf(r.Log, format+"\n", args...)
	}
}

func (r Request) progress(stage string, done, total int) {
	if r.Progress != nil {
		r.Progress(Progress{stage, done, total})
	}
}

// meter returns a function that adds bytes to a stage's progress.
func (r Request) meter(stage string, total int) func(bytes int) {
	done := 0
	return func(bytes int) {
		done += bytes
		r.progress(stage, done, total)
	}
}

func (r Request) starting() {
	if r.Starting != nil {
		r.Starting()
	}
}

// parts returns the images, and refuses firmware that has none.
func (r Request) parts() ([]firmware.Part, error) {
	if len(r.Firmware.Parts) == 0 {
		return nil, unfitf("%s is a program for the host, and cannot be flashed; build it for the board", r.Firmware.Path)
	}
	return r.Firmware.Parts, nil
}

// memory returns all the images as ranges of one processor's address space.
func (r Request) memory() ([]firmware.Segment, error) {
	parts, err := r.parts()
	if err != nil {
		return nil, err
	}
	var all []firmware.Segment
	for _, part := range parts {
		if part.Platform != "" && parts[0].Platform != "" && part.Platform != parts[0].Platform {
			return nil, unfitf("%s has images for %s and %s, and this flasher reaches one processor; use a vendor tool",
				r.Firmware.Path, parts[0].Platform, part.Platform)
		}
		segments, err := placed(part.Image)
		if err != nil {
			return nil, err
		}
		all = append(all, segments...)
	}
	return firmware.Join(all)
}

// placed returns an image's ranges, for a flasher that writes by address.
func placed(image *firmware.Image) ([]firmware.Segment, error) {
	if image.Unplaced {
		return nil, unfitf("%s holds no address; give one, or flash an ELF or HEX file", image.Path)
	}
	if image.Format == firmware.UF2 && len(image.Banks()) > 1 {
		return nil, unfitf("%s holds several UF2 families; flash it with the uf2 driver, or use an ELF or HEX file", image.Path)
	}
	segments := make([]firmware.Segment, len(image.Segments))
	for i, s := range image.Segments {
		segments[i] = firmware.Segment{Address: s.Address, Data: s.Data}
	}
	return firmware.Join(segments)
}

// flatten makes one raw image of sorted segments, with its gaps filled as erased flash is.
func flatten(segments []firmware.Segment) ([]byte, error) {
	const widestGap = 1 << 20
	var flat []byte
	for _, s := range segments {
		gap := s.Address - segments[0].Address - uint64(len(flat))
		if gap > widestGap {
			return nil, unfitf("the image has a gap of %d bytes before %#x, too wide for one raw image; use a flasher that writes by address", gap, s.Address)
		}
		flat = append(append(flat, bytes.Repeat([]byte{0xff}, int(gap))...), s.Data...)
	}
	return flat, nil
}

// compare checks bytes that were read back from an address.
func compare(address uint64, got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("verify: %#x reads %02x, not %02x; check that the image is for this board and that its flash is not protected",
				address+uint64(i), got[i], want[i])
		}
	}
	return fmt.Errorf("verify: %d bytes came back from %#x, not %d", len(got), address, len(want))
}
