package flash

import (
	"errors"
	"fmt"
	"slices"

	"hilrig/firmware"
)

func esptoolTool() tool {
	return tool{
		name: "esptool", programs: []string{"esptool", "esptool.py"}, runner: "esp32", target: "--chip", serialPort: true,
		options: []string{
			"--chip", "--esp-app-address", "--esp-baud-rate", "--esp-flash-size", "--esp-flash-freq", "--esp-flash-mode", "--esp-no-stub",
		},
		refused:  []string{"--esp-encrypt"},
		failures: []string{"A fatal error occurred", "KeyboardInterrupt"},
		flash:    esptoolFlash,
	}
}

// esptoolFlash writes every image in one run. It spells words with underscores
// and takes short options, which versions 4 and 5 both accept.
func esptoolFlash(j *toolJob) ([]step, error) {
	port, err := j.findPort()
	if err != nil {
		return nil, err
	}
	options := j.main().args
	args := []string{j.program, "--chip", options.last("--chip", "auto"), "--port", port, "--baud", options.last("--esp-baud-rate", "921600")}
	if options.has("--esp-no-stub") {
		args = append(args, "--no-stub")
	}
	args = slices.Concat(args, []string{"write_flash"},
		options.as("--esp-flash-mode", "-fm"), options.as("--esp-flash-freq", "-ff"), options.as("--esp-flash-size", "-fs"))
	if j.EraseChip {
		args = append(args, "--erase-all")
	}
	for _, p := range j.parts {
		pairs, err := esptoolImages(j, p)
		if err != nil {
			return nil, err
		}
		args = append(args, pairs...)
	}
	// The console is closed while the tool has the port, so no old output can be taken for new.
	return []step{
		{stage: "write", args: args, needs: "Hash of data verified", proof: ByTool},
		{stage: "reset", startsUnseen: true},
	}, nil
}

// esptoolImages returns pairs of address and file.
func esptoolImages(j *toolJob, p toolPart) ([]string, error) {
	image, address := p.Image, p.args.last("--esp-app-address", "")
	if image.Format == firmware.ELF {
		return nil, errors.New("an ELF file does not say where in flash it goes; flash the build folder, or the .bin with its address")
	}
	if image.Unplaced && address != "" {
		file, err := j.write(".bin", image.Segments[0].Data)
		return []string{address, file}, err
	}
	segments, err := placed(image)
	var pairs []string
	for _, s := range segments {
		file, err := j.write(".bin", s.Data)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, fmt.Sprintf("%#x", s.Address), file)
	}
	return pairs, err
}
