package flash

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

func westTool() tool {
	return tool{name: "west", programs: []string{"west"}, target: "--runner", failures: append(openOCDTool().failures, "FATAL ERROR", "Failed to add data chunk"), examine: westExamine, flash: westFlash}
}

func westExamine(c ToolConfig) error {
	if c.Target == "esp32" {
		return c.examinePort()
	}
	return c.examineUSB(sameSerial, false) // its runner may need only the serial port
}

// westRunner says how one of Zephyr's runners is told which probe to use.
type westRunner struct {
	probe  string // the argument, with %s for the serial number
	verify string // the argument that makes it verify, if it needs one
	proof  Proof
}

func westRunners() map[string]westRunner {
	return map[string]westRunner{
		"jlink":               {probe: "--dev-id=%s", proof: ByTool},
		"nrfutil":             {probe: "--dev-id=%s", proof: ByTool},
		"nrfjprog":            {probe: "--dev-id=%s", proof: ByTool},
		"pyocd":               {probe: "--dev-id=%s"},
		"probe-rs":            {probe: "--dev-id=%s", verify: "--verify", proof: ByTool},
		"openocd":             {probe: "--cmd-pre-init=adapter serial %s", verify: "--verify", proof: ByTool},
		"esp32":               {probe: "--esp-device=%s", proof: ByTool},
		"linkserver":          {probe: "--probe=%s"},
		"stm32cubeprogrammer": {probe: "--conn-modifiers=sn=%s"},
	}
}

// westProbe returns the probe as a runner wants it spelt.
func westProbe(j *toolJob, runner string) (string, error) {
	matches := sameSerial
	switch runner {
	case "esp32":
		return j.findPort()
	case "probe-rs":
		return probeRSProbe(j)
	case "pyocd":
		matches = containsSerial
	}
	serial, _, err := j.findProbe(matches)
	if runner == "openocd" {
		serial = tclWord(serial)
	}
	return serial, err
}

func westFlash(j *toolJob) ([]step, error) {
	p := j.main()
	if p.Files == nil {
		return nil, errors.New("it flashes build folders, not single files; name the folder, or use another driver")
	}
	name := cmp.Or(j.Target, p.Runner)
	if name == "" {
		return nil, errors.New("the build has no flash runner; give one as target in the bench file")
	}
	serial, err := westProbe(j, name)
	if err != nil {
		return nil, err
	}
	args := []string{j.program, "flash", "--skip-rebuild", "--build-dir", absolute(j.Firmware.Path), "--runner", name}
	runner, known := westRunners()[name]
	if known {
		args = append(args, fmt.Sprintf(runner.probe, serial))
	} else if !slices.ContainsFunc(j.Args, func(arg string) bool { return strings.Contains(arg, "${probe}") }) {
		return nil, fmt.Errorf("rig cannot tell the %s runner which probe to use; add its option to args, with ${probe} for the serial number", name)
	}
	if name == "openocd" {
		settings := append(closePorts(), requireAdapter(adaptersWithSerial+" "+adaptersOffUSB, ignoresSerial))
		args = append(args, "--cmd-pre-init="+strings.Join(settings, "; "))
	}
	if runner.verify != "" {
		args = append(args, runner.verify)
	}
	if j.EraseChip {
		args = append(args, "--erase")
	}
	for _, arg := range j.Args {
		args = append(args, strings.ReplaceAll(arg, "${probe}", serial))
	}
	return []step{{stage: "write", args: args, proof: runner.proof, startsUnseen: true}}, nil
}
