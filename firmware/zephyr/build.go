// Package zephyr reads what Zephyr's tools write: build folders, and Twister's
// output and input files.
package zephyr

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/firmware"
)

// Options say what an image file cannot.
type Options struct {
	// Platform is the board that the firmware is for. A build for another is refused.
	Platform string
	// Address places a raw image.
	Address *uint64
}

// Identify is the cheap part of Load: it reads no image.
func Identify(path string, options Options) (firmware.Identity, error) {
	f, _, err := identify(path, options)
	if err != nil {
		return firmware.Identity{}, err
	}
	return f.Identity, nil
}

// Load reads and checks firmware: an image file, a native program, or a Zephyr
// build folder, which may be a sysbuild and may come from another machine.
func Load(path string, options Options) (*firmware.Firmware, error) {
	f, b, err := identify(path, options)
	if err != nil {
		return nil, err
	}
	f.Hashes = map[string]string{}
	if f.Native != "" {
		f.ELF = f.Native
		b.dropUnprintedRunID(f)
		return f, nil
	}
	if b != nil {
		f.ELF = existing(filepath.Join(b.main, "zephyr", "zephyr.elf"))
		b.dropUnprintedRunID(f)
	}
	if b != nil && b.dir == path {
		if options.Address != nil {
			return nil, fmt.Errorf("%s: a build folder holds its own addresses; leave the address out", path)
		}
		f.Parts, err = b.parts()
	} else {
		f.Parts, err = loadFile(path, options.Address, b)
	}
	if err != nil {
		return nil, err
	}
	for _, part := range f.Parts {
		f.Hashes[part.Image.Path] = part.Image.SHA256
	}
	if image := f.Parts[0].Image; image.Path == path && image.Format == firmware.ELF {
		f.ELF = path
	}
	return f, nil
}

// dropUnprintedRunID clears a RunID that the firmware has no code to print.
// Twister gives every build one, but it may not reach a unit test or the
// images of a sysbuild.
func (b *build) dropUnprintedRunID(f *firmware.Firmware) {
	if f.RunID == "" || b.main == b.dir && filepath.Base(f.Native) != "testbinary" {
		return
	}
	data, err := os.ReadFile(f.ELF)
	if err == nil && bytes.HasPrefix(data, []byte(elf.ELFMAG)) && !bytes.Contains(data, []byte("RunID: ")) {
		f.RunID = ""
	}
}

// loadFile loads one image, with the settings of the build b that it lies in, if any.
func loadFile(path string, address *uint64, b *build) ([]firmware.Part, error) {
	var part firmware.Part
	var err error
	if b != nil {
		if part, err = readRunners(b.main); err != nil {
			return nil, err
		}
		part.Files = nil // only the named file may be flashed
	}
	part.Image, err = firmware.ReadImage(path, address)
	return []firmware.Part{part}, err
}

// identify also returns the build that path is, or is an output of, or nil.
func identify(path string, options Options) (*firmware.Firmware, *build, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	f := &firmware.Firmware{Path: path}
	var b *build
	if dir := filepath.Join(path, "..", ".."); info.IsDir() {
		b, err = openBuild(path)
	} else if isOutputOf(dir, path) {
		b, err = openBuild(dir)
	}
	if err == nil && b != nil {
		f.Identity, err = b.identity()
	}
	if err != nil {
		return nil, nil, err
	}
	if !info.IsDir() {
		f.Native = ""
		if info.Mode().IsRegular() && isHostProgram(path) {
			f.Native = path
		}
	}
	if err := f.Fits(options.Platform); err != nil {
		return nil, nil, err
	}
	f.Platform = cmp.Or(f.Platform, options.Platform)
	if f.Native != "" {
		f.Platform = cmp.Or(f.Platform, "native_sim")
		f.Native, err = filepath.Abs(f.Native)
	}
	return f, b, err
}

func isOutputOf(dir, file string) bool {
	return strings.HasPrefix(filepath.Base(file), "zephyr.") && filepath.Base(filepath.Dir(file)) == "zephyr" &&
		existing(filepath.Join(dir, "build_info.yml"), filepath.Join(dir, "zephyr", ".config")) != ""
}

// isHostProgram reports whether a file is linked to run under an operating system.
func isHostProgram(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Section(".note.ABI-tag") != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// existing returns the first path that exists, or "".
func existing(paths ...string) string {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}
