package flash

import (
	"errors"
	"slices"
	"strings"

	"hilrig/firmware"
)

func nrfutilTool() tool {
	return tool{
		name: "nrfutil", programs: []string{"nrfutil"}, runner: "nrfutil", target: "--nrf-family",
		options: []string{"--nrf-family", "--ext-mem-config-file", "--softreset", "--pinreset"},
		flash:   nrfutilFlash,
		reset:   nrfutilReset,
	}
}

// isNRF reports whether a part is for a family of chips, such as "nrf52".
func isNRF(p toolPart, family string) bool {
	_, soc, _ := strings.Cut(p.Platform, "/")
	return strings.HasPrefix(strings.ToLower(p.args.last("--nrf-family", soc)), family)
}

func nrfutilSerial(j *toolJob) (string, error) {
	serial, _, err := j.findProbe(sameSerial)
	if strings.Contains(serial, ",") {
		return "", errors.New("probe lists several serial numbers; give one")
	}
	return strings.TrimLeft(serial, "0"), err
}

func nrfutilFlash(j *toolJob) ([]step, error) {
	serial, err := nrfutilSerial(j)
	if err != nil {
		return nil, err
	}
	var steps []step
	erased := map[string]bool{}
	for _, p := range j.parts {
		if isNRF(p, "nrf54h") || isNRF(p, "nrf92") {
			return nil, errors.New("this chip needs steps that only Zephyr's runner knows; use the west driver")
		}
		file, err := j.hex(p)
		if err != nil {
			return nil, err
		}
		// The tool's own defaults erase everything and verify nothing.
		erase := "ERASE_RANGES_TOUCHED_BY_FIRMWARE"
		if j.EraseChip && !erased[p.Platform] {
			erase, erased[p.Platform] = "ERASE_ALL", true
		} else if isNRF(p, "nrf54l") { // whose memory needs no erasing
			erase = "ERASE_NONE"
		}
		args, options := []string{j.program, "device"}, "chip_erase_mode="+erase+",verify=VERIFY_READ,reset=RESET_NONE"
		if usesExternalFlash(p) {
			args = append(args, p.args.as("--ext-mem-config-file", "--x-ext-mem-config-file")...)
			options += ",ext_mem_erase_mode=ERASE_RANGES_TOUCHED_BY_FIRMWARE"
		}
		args = append(args, "program", "--firmware", file, "--serial-number", serial, "--options", options)
		if strings.Contains(p.Platform, "/cpunet") {
			args = append(args, "--core", "network")
		}
		steps = append(steps, step{stage: "write", args: args, proof: ByTool})
	}
	if p := j.main(); isNRF(p, "nrf52") && p.args.has("--pinreset") { // whose pin resets only once its UICR says so
		steps = append(steps, step{stage: "write", args: []string{j.program, "device", "pinreset-enable", "--serial-number", serial}})
	}
	reset, err := nrfutilReset(j)
	return append(steps, reset), err
}

func usesExternalFlash(p toolPart) bool {
	window := span{0x12000000, 0x1a000000}
	if isNRF(p, "nrf53") {
		window = span{0x10000000, 0x20000000}
	}
	return slices.ContainsFunc(p.Image.Segments, func(s firmware.Segment) bool { return s.Address < window.end && s.End() > window.start })
}

func nrfutilReset(j *toolJob) (step, error) {
	// Only the pin resets every core, but an nRF52 may have no reset pin.
	p, kind := j.main(), "RESET_SYSTEM"
	if p.args.has("--pinreset") || isNRF(p, "nrf") && !isNRF(p, "nrf52") && !p.args.has("--softreset") {
		kind = "RESET_PIN"
	}
	serial, err := nrfutilSerial(j)
	return step{stage: "reset", args: []string{j.program, "device", "reset", "--serial-number", serial, "--reset-kind", kind}, starts: true}, err
}
