package flash

import (
	"context"
	"fmt"
	"slices"

	"hilrig/firmware"
	"hilrig/firmware/flash/dfu"
)

// dfuSeWrite is what goes to one memory of a DfuSe device.
type dfuSeWrite struct {
	setting  int
	segments []firmware.Segment
	erase    []uint64
	readable bool
}

func (s *dfuSession) writeDfuSe(ctx context.Context, alt string) (Outcome, error) {
	writes, err := s.planDfuSe(alt)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Verified: ReadBack}
	for _, w := range writes {
		if err := s.use(ctx, w.setting); err != nil {
			return Outcome{}, err
		}
		if err := s.carryOut(ctx, w); err != nil {
			return Outcome{}, err
		}
		if !w.readable {
			outcome.Verified = Unverified
		}
	}
	// The bootloader starts the image itself, even where a reset would only bring it back.
	if len(writes) > 1 {
		if err := s.use(ctx, writes[0].setting); err != nil {
			return Outcome{}, err
		}
	}
	layout, _ := dfu.ParseLayout(s.names[writes[0].setting])
	start := writes[0].segments[0].Address
	if len(s.Firmware.Parts[0].Image.MCUboot) > 0 { // which only MCUboot can start
		start = layout[0].Start
	}
	s.starting()
	if err := s.Leave(ctx, start); err != nil {
		return Outcome{}, err
	}
	return outcome, s.waitStarted(ctx)
}

func (s *dfuSession) carryOut(ctx context.Context, w dfuSeWrite) error {
	for _, address := range w.erase {
		s.logf("erase the sector at %#08x", address)
		s.progress("erase", 0, 0)
		if err := s.Erase(ctx, address); err != nil {
			return err
		}
	}
	size := (&firmware.Image{Segments: w.segments}).Size()
	wrote, checked := s.meter("write", size), s.meter("verify", size)
	for _, segment := range w.segments {
		s.logf("write %#08x to %#08x", segment.Address, segment.End())
		if err := s.WriteAt(ctx, segment.Address, segment.Data, wrote); err != nil {
			return err
		}
	}
	if !w.readable {
		return nil
	}
	for _, segment := range w.segments {
		got, err := s.ReadAt(ctx, segment.Address, len(segment.Data), checked)
		if err != nil {
			return fmt.Errorf("verify: %w", err)
		}
		if err := compare(segment.Address, got, segment.Data); err != nil {
			return err
		}
	}
	return nil
}

// planDfuSe divides the images among the device's memories. A DfuSe file names
// them itself. Any other image goes to alt, or to the first, which is the main
// flash: option bytes and write-once memory are never written unasked.
func (s *dfuSession) planDfuSe(alt string) ([]dfuSeWrite, error) {
	part := s.Firmware.Parts[0]
	if part.Image.Format == firmware.DfuSe {
		var writes []dfuSeWrite
		for _, bank := range part.Image.Banks() {
			segments := slices.DeleteFunc(slices.Clone(part.Image.Segments), func(s firmware.Segment) bool { return s.Bank != bank })
			w, err := s.planMemory(fmt.Sprint(bank), segments)
			if err != nil {
				return nil, err
			}
			writes = append(writes, w)
		}
		return writes, nil
	}
	segments, err := s.memory()
	if err != nil {
		return nil, err
	}
	if alt == "" {
		alt = parseArgs(part.Args["dfu-util"]).last("--alt", fmt.Sprint(s.Settings[0].Alternate))
	}
	w, err := s.planMemory(alt, segments)
	return []dfuSeWrite{w}, err
}

func (s *dfuSession) planMemory(alt string, segments []firmware.Segment) (dfuSeWrite, error) {
	setting, err := s.setting(alt)
	if err != nil {
		return dfuSeWrite{}, err
	}
	layout, err := dfu.ParseLayout(s.names[setting])
	if err != nil {
		return dfuSeWrite{}, err
	}
	w := dfuSeWrite{setting: setting, segments: segments, readable: s.CanUpload}
	allErased := true
	for _, segment := range segments {
		for at := segment.Address; at < segment.End(); {
			i := slices.IndexFunc(layout, func(run dfu.Sectors) bool { return run.Start <= at && at < run.End && run.Writable })
			if i < 0 {
				return w, unfitf("the image has bytes at %#x, which %q cannot write; check that it is for this board", at, s.names[setting])
			}
			run := layout[i]
			at -= (at - run.Start) % run.Size
			if run.Erasable {
				w.erase = append(w.erase, at)
			}
			w.readable, allErased = w.readable && run.Readable, allErased && run.Erasable
			at += run.Size
		}
	}
	w.erase = slices.Compact(w.erase)
	if allErased {
		const widestWord = 32 // flash with error correction is written once, in whole words
		w.segments = firmware.Pad(segments, widestWord)
	}
	return w, nil
}
