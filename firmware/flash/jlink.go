package flash

import (
	"net/netip"
	"slices"
	"strings"
)

func jlinkTool() tool {
	return tool{
		name: "jlink", programs: []string{"JLinkExe"}, runner: "jlink", target: "--device",
		options: []string{"--device", "--iface", "--speed", "--loader", "--tool-opt"},
		refused: []string{"--flash-sram", "--flash-script", "--file"},
		failures: []string{
			"Cannot connect to", "Could not connect", "...FAILED", "* Error: ", "ERROR: ",
			"Verify failed", "Failed to open file", "Writing target memory failed",
		},
		flash: jlinkFlash,
		reset: jlinkReset,
	}
}

func jlinkFlash(j *toolJob) ([]step, error) {
	var steps []step
	for i, p := range j.parts {
		file, err := j.hex(p)
		if err != nil {
			return nil, err
		}
		script := []string{"r", "h", "exec SetRestartOnClose = 0"}
		if j.EraseChip && i == 0 {
			script = append(script, "erase")
		}
		args, err := jlinkArgs(j, p, append(script, `loadfile "`+file+`"`)...)
		if err != nil {
			return nil, err
		}
		// loadfile verifies what it programs.
		steps = append(steps, step{stage: "write", args: args, needs: "Downloading file", proof: ByTool})
	}
	reset, err := jlinkReset(j)
	return append(steps, reset), err
}

func jlinkReset(j *toolJob) (step, error) {
	// The last two power the debug port down, so that the chip can sleep.
	args, err := jlinkArgs(j, j.main(), "r", "g", "writeDP 1 0", "readDP 1")
	return step{stage: "reset", args: args, starts: true}, err
}

func jlinkArgs(j *toolJob, p toolPart, script ...string) ([]string, error) {
	device, err := p.chip("--device")
	if err != nil {
		return nil, err
	}
	if loader := p.args.last("--loader", ""); loader != "" {
		device += "?" + loader
	}
	serial, _, err := j.findProbe(sameSerial)
	if err != nil {
		return nil, err
	}
	link := "-USB"
	if _, err := netip.ParseAddr(serial); err == nil || strings.Contains(serial, ":") {
		link = "-IP"
	}
	// Without ExitOnError it exits 0 even with no probe.
	file, err := j.write(".jlink", []byte("ExitOnError 1\n"+strings.Join(script, "\n")+"\nq\n"))
	return slices.Concat([]string{
		j.program, link, serial, "-nogui", "1", "-ExitOnError", "1", "-if", p.args.last("--iface", "swd"),
		"-speed", p.args.last("--speed", "auto"), "-device", device, "-CommanderScript", file,
	}, p.args.words("--tool-opt")), err
}
