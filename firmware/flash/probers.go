package flash

import (
	"fmt"
	"slices"
	"strings"
)

func probeRSTool() tool {
	return tool{
		name: "probe-rs", programs: []string{"probe-rs"}, runner: "probe-rs", target: "--chip",
		options:  []string{"--chip", "--protocol", "--speed", "--connect-under-reset", "--tool-opt"},
		failures: []string{"Error: ", "Verification failed"},
		flash:    probeRSFlash,
		reset:    probeRSReset,
	}
}

func probeRSProbe(j *toolJob) (string, error) {
	probe, device, err := j.findProbe(sameSerial)
	switch {
	case err != nil:
		return "", err
	case device.Serial != "":
		return device.ID.String() + ":" + device.Serial, nil
	case strings.Count(probe, ":") < 2: // VID:PID alone is a model, not a unit
		return "", fmt.Errorf("no USB probe has the serial number %s; check the cable, or give probe as VID:PID:SERIAL", probe)
	}
	return probe, nil
}

func probeRSArgs(j *toolJob, p toolPart, command string) ([]string, error) {
	chip, err := p.chip("--chip")
	if err != nil {
		return nil, err
	}
	probe, err := probeRSProbe(j)
	if err != nil {
		return nil, err
	}
	args := slices.Concat([]string{j.program, command, "--chip", chip, "--probe", probe},
		p.args.as("--protocol", "--protocol"), p.args.as("--speed", "--speed"), p.args.words("--tool-opt"))
	if p.args.has("--connect-under-reset") {
		args = append(args, "--connect-under-reset")
	}
	return args, nil
}

func probeRSFlash(j *toolJob) ([]step, error) {
	var steps []step
	for i, p := range j.parts {
		args, err := probeRSArgs(j, p, "download")
		if err != nil {
			return nil, err
		}
		file, err := j.hex(p)
		if err != nil {
			return nil, err
		}
		if j.EraseChip && i == 0 {
			args = append(args, "--chip-erase")
		}
		// Some versions of its verify command exit 0 on a mismatch; this option does not.
		steps = append(steps, step{stage: "write", args: append(args, "--verify", "--binary-format", "hex", file), proof: ByTool})
	}
	reset, err := probeRSReset(j)
	return append(steps, reset), err
}

func probeRSReset(j *toolJob) (step, error) {
	args, err := probeRSArgs(j, j.main(), "reset")
	return step{stage: "reset", args: args, starts: true}, err
}
