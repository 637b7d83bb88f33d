package flash

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

func pyOCDTool() tool {
	return tool{
		name: "pyocd", programs: []string{"pyocd"}, runner: "pyocd", target: "--target",
		options: []string{"--target", "--frequency", "--daparg", "--flash-opt", "--tool-opt"},
		// It logs a warning and goes on when data lies outside the flash.
		failures: []string{"Failed to add data chunk", "No connected debug probe", "No target device", "Invalid reset method", "Error: "},
		examine:  func(c ToolConfig) error { return c.examineUSB(containsSerial, true) },
		flash:    pyOCDFlash,
		reset:    pyOCDReset,
	}
}

// pyOCDArgs never waits for a probe, and never unlocks a chip by erasing it.
func pyOCDArgs(j *toolJob, p toolPart, command string) ([]string, error) {
	target, err := p.chip("--target")
	if err != nil {
		return nil, err
	}
	serial, _, err := j.findProbe(containsSerial)
	args := []string{j.program, command, "--no-wait", "--uid", serial, "--target", target}
	if config := p.supportFile("pyocd.yaml"); config != "" {
		args = append(args, "--config", config)
	}
	return slices.Concat(args, p.args.as("--frequency", "--frequency"), p.args.as("--daparg", "-da"), p.args.words("--tool-opt"),
		[]string{"-O", fmt.Sprint("auto_unlock=", j.EraseChip)}), err
}

func pyOCDFlash(j *toolJob) ([]step, error) {
	stayHalted := []string{"-O", "resume_on_disconnect=false"}
	var steps []step
	for i, p := range j.parts {
		load, err := pyOCDArgs(j, p, "load")
		if err != nil {
			return nil, err
		}
		file, err := j.hex(p)
		if err != nil {
			return nil, err
		}
		erase := "sector"
		if j.EraseChip && i == 0 {
			erase = "chip"
		}
		read, err := pyOCDArgs(j, p, "commander")
		if err != nil {
			return nil, err
		}
		// pyOCD does not verify, so have it save each range for rig to compare.
		var saved []string
		for _, s := range p.Image.Segments {
			saved = append(saved, j.newFile(".bin"))
			read = append(read, "--command", fmt.Sprintf("savemem %#x %d '%s'", s.Address, len(s.Data), saved[len(saved)-1]))
		}
		steps = append(steps,
			step{stage: "write", args: slices.Concat(load, p.args.words("--flash-opt"), stayHalted, []string{"--erase", erase, "--no-reset", file})},
			step{stage: "verify", args: slices.Concat(read, sessionOptions(p), stayHalted), proof: ReadBack, check: func(context.Context) error {
				for i, s := range p.Image.Segments {
					got, _ := os.ReadFile(saved[i]) // a missing file compares as empty
					if err := compare(s.Address, got, s.Data); err != nil {
						return err
					}
				}
				return nil
			}})
	}
	reset, err := pyOCDReset(j)
	return append(steps, reset), err
}

func pyOCDReset(j *toolJob) (step, error) {
	args, err := pyOCDArgs(j, j.main(), "reset")
	return step{stage: "reset", args: append(args, sessionOptions(j.main())...), starts: true}, err
}

// sessionOptions are the flash options that every command needs, such as the
// kind of reset or a probe's packet limit.
func sessionOptions(p toolPart) (args []string) {
	for _, option := range p.args.all("--flash-opt") {
		if strings.HasPrefix(option, "-O") {
			args = append(args, strings.Fields(option)...)
		}
	}
	return args
}
