package zephyr

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"hilrig/firmware"
	"hilrig/profiles/yamlfile"
)

// parts reads every domain's image, in flash order.
func (b *build) parts() ([]firmware.Part, error) {
	var parts []firmware.Part
	for _, d := range b.domains {
		part, err := readRunners(d.Dir)
		if err != nil {
			return nil, err
		}
		part.Domain = d.Name
		if part.Image, err = readOutput(part); err != nil {
			return nil, err
		}
		for _, earlier := range parts {
			if earlier.Platform != part.Platform { // another core may have its own address space
				continue
			}
			if _, err := firmware.Join(slices.Concat(earlier.Image.Segments, part.Image.Segments)); err != nil {
				return nil, fmt.Errorf("%s: images %s and %s: %w", b.dir, earlier.Domain, part.Domain, err)
			}
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// readRunners reads all of a part but its image. A build for an emulator has
// no runners.yaml, and only an ELF file.
func readRunners(dir string) (firmware.Part, error) {
	var file struct {
		Runner string              `yaml:"flash-runner"`
		Args   map[string][]string `yaml:"args"`
		Config struct {
			BoardDir string   `yaml:"board_dir"`
			ELF      string   `yaml:"elf_file"`
			Hex      string   `yaml:"hex_file"`
			Bin      string   `yaml:"bin_file"`
			UF2      string   `yaml:"uf2_file"`
			Search   []string `yaml:"openocd_search"`
		} `yaml:"config"`
	}
	if err := yamlfile.ReadKnown(filepath.Join(dir, "zephyr", "runners.yaml"), &file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return firmware.Part{}, err
	}
	config := file.Config
	part := firmware.Part{
		Build: dir, Files: map[firmware.Format]string{},
		Runner: file.Runner, Args: file.Args, BoardDir: config.BoardDir, Search: config.Search,
	}
	for format, name := range map[firmware.Format]string{
		firmware.ELF: cmp.Or(config.ELF, "zephyr.elf"), firmware.Hex: config.Hex, firmware.Raw: config.Bin, firmware.UF2: config.UF2,
	} {
		// A missing output stays in the list unless it only repeats the ELF
		// file: an unsigned image must never stand in for a signed one.
		if output := localOutput(dir, name); name != "" && (existing(output) != "" || !isPlainOutput(output)) {
			part.Files[format] = output
		}
	}
	var err error
	part.Platform, err = platformOf(dir)
	return part, err
}

// localOutput finds an output that runners.yaml names, in this copy of the build.
func localOutput(dir, name string) string {
	name = slashed(name)
	if !path.IsAbs(name) && !strings.Contains(name, ":/") {
		return filepath.Join(dir, "zephyr", name)
	}
	base := path.Base(name)
	usual := filepath.Join(dir, "zephyr", base)
	return cmp.Or(existing(usual, filepath.Join(dir, base)), usual)
}

// isPlainOutput reports whether a file is the linker's output, neither signed nor merged.
func isPlainOutput(file string) bool {
	return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) == "zephyr"
}

// readOutput reads the output that is to be flashed.
func readOutput(part firmware.Part) (*firmware.Image, error) {
	hex, raw, elf := part.Files[firmware.Hex], part.Files[firmware.Raw], part.Files[firmware.ELF]
	rawIsSigned := raw != "" && !isPlainOutput(raw)
	// An Espressif chip boots only the raw image, which has a header that the ELF file lacks.
	for _, arg := range part.Args["esp32"] {
		text, found := strings.CutPrefix(arg, "--esp-app-address=")
		if address, err := strconv.ParseUint(text, 0, 64); found && err == nil {
			return firmware.ReadImage(cmp.Or(raw, localOutput(part.Build, "zephyr.bin")), &address)
		}
	}
	switch {
	case hex != "" && (!isPlainOutput(hex) || !rawIsSigned):
		return firmware.ReadImage(hex, nil)
	case rawIsSigned, raw != "" && elf == "":
		address, err := flashAddress(part.Build)
		if err != nil {
			return nil, err
		}
		return firmware.ReadImage(raw, &address)
	case elf != "" || part.Files[firmware.UF2] != "":
		return firmware.ReadImage(cmp.Or(elf, part.Files[firmware.UF2]), nil)
	}
	return nil, fmt.Errorf("%s: there is no image in zephyr/; finish the build, or copy its zephyr.elf too", part.Build)
}

// flashAddress is where a build's raw image goes.
func flashAddress(dir string) (uint64, error) {
	config := readConfig(dir)
	base, err := strconv.ParseUint(config.get("CONFIG_FLASH_BASE_ADDRESS"), 0, 64)
	offset, offsetErr := strconv.ParseUint(cmp.Or(config.get("CONFIG_FLASH_LOAD_OFFSET"), "0"), 0, 64)
	if err != nil || offsetErr != nil {
		return 0, fmt.Errorf("%s: zephyr/.config does not give the raw image's address; copy that file too, or build with CONFIG_BUILD_OUTPUT_HEX=y", dir)
	}
	return base + offset, nil
}
