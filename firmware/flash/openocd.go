package flash

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

func openOCDTool() tool {
	return tool{
		name: "openocd", programs: []string{"openocd"}, runner: "openocd", target: "--config", probeOptional: true,
		options: []string{
			"--config", "--openocd-search", "--cmd-pre-init", "--cmd-reset-halt", "--cmd-pre-load",
			"--cmd-erase", "--cmd-load", "--cmd-verify", "--cmd-post-verify",
		},
		failures: []string{"wrote 0 bytes", "no flash bank found", " instead of 0x", "** Programming Failed **"},
		flash:    openOCDFlash,
		reset: func(j *toolJob) (step, error) {
			args, err := openOCDStart(j, j.main())
			return step{stage: "reset", args: append(args, commands("reset run", "shutdown")...)}, err
		},
	}
}

// OpenOCD takes a serial number for any adapter, but only these drivers heed it.
// The others either are not on USB, or open the first probe that they find.
const (
	adaptersWithSerial = "aice arm-jtag-ew cmsis-dap esp_usb_jtag ft232r ftdi hla jlink kitprog opendus openjtag osbdm " +
		"presto rlink st-link usb_blaster usbprog vsllink xds110"
	adaptersOffUSB = "am335xgpio bcm2835gpio buspirate dummy imx_gpio jtag_dpi jtag_vpi linuxgpiod linuxspidev " +
		"remote_bitbang sysfsgpio vdebug xlnx_pcie_xvc"
	ignoresSerial = "cannot choose a probe by serial number"
)

// requireAdapter returns a command that fails unless the adapter is one of names.
func requireAdapter(names, complaint string) string {
	return `if {[adapter name] ni {` + names + `}} {error "Error: the [adapter name] adapter ` + complaint + `"}`
}

func closePorts() []string {
	return []string{"gdb_port disabled", "telnet_port disabled", "tcl_port disabled"}
}

func commands(lines ...string) []string {
	var args []string
	for _, line := range lines {
		args = append(args, "-c", line)
	}
	return args
}

// tclWord quotes text so that Tcl takes it as it is.
func tclWord(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, `[`, `\[`).Replace(text) + `"`
}

// openOCDStart returns the arguments that connect to the probe, with no port open.
func openOCDStart(j *toolJob, p toolPart) ([]string, error) {
	serial, _, err := j.findProbe(sameSerial)
	if err != nil {
		return nil, err
	}
	configs, before := p.args.all("--config"), p.args.all("--cmd-pre-init")
	if usual := p.supportFile("openocd.cfg"); configs == nil && usual != "" {
		configs = []string{usual}
	}
	if configs == nil && before == nil {
		return nil, errors.New("there is no configuration for the board; copy its folder from Zephyr and give it as board_dir, or give a .cfg file as target")
	}
	args := []string{j.program}
	search := slices.Concat([]string{p.supportFile("")}, p.args.all("--openocd-search"), p.Search)
	for _, config := range configs {
		search = append(search, filepath.Dir(config))
	}
	for _, dir := range slices.DeleteFunc(search, func(dir string) bool { return !exists(j.path(dir)) }) {
		args = append(args, "-s", dir)
	}
	guard := requireAdapter(adaptersOffUSB, "would take whichever probe it finds; give probe or usb_port in the bench file")
	// Some boards' files call init themselves, so the settings come both before and after them.
	settings := closePorts()
	if serial != "" {
		settings = append(settings, "adapter serial "+tclWord(serial))
		guard = requireAdapter(adaptersWithSerial, ignoresSerial)
	}
	args = append(args, commands(settings...)...)
	for _, config := range configs {
		args = append(args, "-f", config)
	}
	args = append(args, commands(before...)...)
	for _, setting := range settings {
		args = append(args, commands("catch {"+setting+"}; list")...)
	}
	return append(args, commands(guard, "init")...), nil
}

func openOCDFlash(j *toolJob) ([]step, error) {
	const verified = "rig: verified"
	var steps []step
	for i, p := range j.parts {
		args, err := openOCDStart(j, p)
		if err != nil {
			return nil, err
		}
		file, err := j.hex(p)
		if err != nil {
			return nil, err
		}
		halt := p.args.last("--cmd-reset-halt", "reset init")
		script := append(p.args.all("--cmd-pre-load"), halt)
		load := p.args.last("--cmd-load", "flash write_image erase") + " " + tclWord(file)
		if !j.EraseChip && strings.Contains(fmt.Sprint(script, load), "mass_erase") {
			return nil, errors.New("the runner's commands erase the whole chip; set erase_chip in the bench file to allow that")
		}
		if j.EraseChip && i == 0 {
			script = append(script, p.args.all("--cmd-erase")...)
			if !p.args.has("--cmd-erase") {
				script = append(script, "flash erase_sector 0 0 last")
			}
		}
		script = append(script, load, halt, p.args.last("--cmd-verify", "verify_image")+" "+tclWord(file))
		script = append(append(script, p.args.all("--cmd-post-verify")...), "echo {"+verified+"}")
		s := step{stage: "write", needs: verified, proof: ByTool}
		if i == len(j.parts)-1 {
			script = append(script, "stdin gets; list", "reset run")
			s.starts, s.gate = true, verified
		}
		s.args = append(args, commands(append(script, "shutdown")...)...)
		steps = append(steps, s)
	}
	return steps, nil
}
