package flash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/devices/usb"
	"hilrig/firmware"
)

// ToolConfig holds the bench keys of a vendor tool.
type ToolConfig struct {
	// Probe is the debug probe's serial number, or the serial port for a tool such as esptool.
	// The Selector may name the probe in its place.
	Probe        string `yaml:"probe"`
	usb.Selector `yaml:",inline"`
	Program      string `yaml:"program"`
	// Target is the tool's name for the chip, or west's runner.
	Target string `yaml:"target"`
	// Args are runner arguments as west takes them. They follow the build's.
	Args []string `yaml:"args"`
	// BoardDir is this machine's copy of the board's folder in Zephyr.
	BoardDir  string `yaml:"board_dir"`
	EraseChip bool   `yaml:"erase_chip"`
	// Dir is the folder that the tool runs in, and that relative paths start from.
	Dir string `yaml:"-"`
}

// tool is a row of the table of vendor tools.
type tool struct {
	name     string
	programs []string // the first that is installed is used
	runner   string   // its name in runners.yaml
	target   string   // the runner's option that ToolConfig.Target sets
	// options are the runner's options that rig carries out; nil means any.
	options []string
	// refused are options without which the flash would be wrong.
	refused []string
	// failures are texts that mean failure, whatever the exit status.
	failures []string
	// serialPort is true if its probe is the board's serial port, which the console then lends it.
	serialPort bool
	// probeOptional is true if it has adapters that are not on USB.
	probeOptional bool
	// examine looks for the probe, if that is neither a serial port nor a USB device with exactly that serial number.
	examine func(ToolConfig) error
	// flash returns the steps that write and verify the images.
	flash func(*toolJob) ([]step, error)
	// reset returns the step that restarts the board. It is nil for a tool that cannot.
	reset func(*toolJob) (step, error)
}

func tools() []tool {
	return []tool{openOCDTool(), jlinkTool(), nrfutilTool(), pyOCDTool(), probeRSTool(), esptoolTool(), westTool()}
}

// Tools lists the names of the vendor tools.
func Tools() []string {
	var names []string
	for _, t := range tools() {
		names = append(names, t.name)
	}
	return names
}

// Tool flashes through a vendor's program.
type Tool struct {
	tool   tool
	config ToolConfig
	// last is what was flashed last. Its build tells the tool how to reset the chip.
	last []firmware.Part
}

type resettingTool struct{ *Tool }

// NewTool checks the keys of one of Tools. It looks at no device and no file.
func NewTool(name string, config ToolConfig) (Flasher, error) {
	i := slices.Index(Tools(), name)
	if i < 0 {
		return nil, fmt.Errorf("there is no flash tool %q; use one of %s", name, strings.Join(Tools(), ", "))
	}
	t := &Tool{tool: tools()[i], config: config, last: []firmware.Part{{}}}
	switch {
	case config.Given() && config.Probe != "":
		return nil, errors.New("give only one of probe and usb_serial or usb_port")
	case config.Given():
		if err := config.Validate(); err != nil {
			return nil, err
		}
	case config.Probe == "" && !t.tool.probeOptional:
		return nil, fmt.Errorf("%s would take whichever probe it finds; give probe or usb_port, which rig discover shows", name)
	}
	for _, arg := range parseArgs(config.Args) {
		if t.tool.options != nil && !slices.Contains(t.tool.options, arg.name) {
			return nil, fmt.Errorf("the %s driver does not take %q; it takes %s", name, arg.name, strings.Join(t.tool.options, ", "))
		}
	}
	if t.tool.reset != nil {
		return resettingTool{t}, nil
	}
	return t, nil
}

func (c ToolConfig) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return absolute(filepath.Join(c.Dir, name))
}

// absolute keeps a path right for a program that runs in another folder.
func absolute(path string) string {
	full, _ := filepath.Abs(path) // which fails only if the current folder is gone
	return cmp.Or(full, path)
}

// UsesConsole reports whether the tool talks over the board's serial port.
func (t *Tool) UsesConsole() bool { return t.tool.serialPort }

func (t *Tool) Flash(ctx context.Context, r Request) (Outcome, error) {
	parts, err := r.parts()
	if err != nil {
		return Outcome{}, err
	}
	j, err := t.newJob(r, parts)
	if err != nil {
		return Outcome{}, err
	}
	defer os.RemoveAll(j.scratch)
	if r.CanRestart { // The probe may just have been powered on. If it does not come, the steps say why.
		_ = waitUSB(ctx, func() error { return whileUdevActs(t.tool.examineProbe(t.config)) })
	}
	steps, err := t.tool.flash(j)
	if err != nil {
		return Outcome{}, fmt.Errorf("%s: %w", t.tool.name, err)
	}
	t.last = parts
	return batch{j.Dir, t.tool.failures}.run(ctx, r, steps...)
}

func (t resettingTool) Reset(ctx context.Context) error {
	j, err := t.newJob(Request{}, t.last)
	if err != nil {
		return err
	}
	defer os.RemoveAll(j.scratch)
	reset, err := t.tool.reset(j)
	if err != nil {
		return fmt.Errorf("%s: %w", t.tool.name, err)
	}
	_, err = batch{j.Dir, t.tool.failures}.run(ctx, j.Request, reset)
	return err
}
