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

	"hilrig/devices/host"
	"hilrig/devices/usb"
	"hilrig/firmware"
)

// ToolConfig holds the bench keys of a vendor tool.
type ToolConfig struct {
	// Probe is the debug probe's serial number, or the serial port for esptool.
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
	case config.Probe == "" && name != "openocd": // which also has adapters that are not on USB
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

// ExamineTool checks that a tool is installed and that its probe is plugged in. It runs nothing.
func ExamineTool(name string, config ToolConfig) error {
	if _, err := config.findProgram(tools()[slices.Index(Tools(), name)].programs); err != nil {
		return err
	}
	return config.examineProbe(name)
}

// examineProbe checks that a probe on this machine is there, and that this user may use it.
func (c ToolConfig) examineProbe(tool string) error {
	if tool == "esptool" || tool == "west" && c.Target == "esp32" {
		port, err := esptoolPort(&toolJob{ToolConfig: c})
		if err == nil && !exists(port) {
			err = notYet{fmt.Errorf("there is no %s; check the cable or run rig discover", port)}
		}
		return err
	}
	matches := sameSerial
	if tool == "pyocd" {
		matches = containsSerial
	}
	serial, device, err := c.findProbe(matches)
	switch {
	case err != nil || serial == "":
	case device.Serial != "" && tool != "west": // whose runner may need only the serial port
		if denied, is := errors.AsType[*usb.Denied](device.Access(device.Nodes(usb.Raw)[0])); is {
			return denied
		}
	case device.Serial == "" && !strings.ContainsAny(serial, ":./"): // as an address or a path does
		_, err = usb.Selector{Serial: serial}.Find()
	}
	return err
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
func (t *Tool) UsesConsole() bool { return t.tool.name == "esptool" }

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
		_ = waitUSB(ctx, func() error { return whileUdevActs(t.config.examineProbe(t.tool.name)) })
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

// toolJob is what a row needs to make its steps.
type toolJob struct {
	Request
	ToolConfig
	parts   []toolPart
	program string
	scratch string // a folder that lasts as long as the job
	files   int    // in scratch
}

// toolPart is an image, with the build's and the bench's arguments merged.
type toolPart struct {
	firmware.Part
	args     runnerArgs
	boardDir string // on this machine, or ""
}

// main is the part whose processor starts the board: the last to be flashed.
func (j *toolJob) main() toolPart { return j.parts[len(j.parts)-1] }

func (t *Tool) newJob(r Request, parts []firmware.Part) (*toolJob, error) {
	j := &toolJob{Request: r, ToolConfig: t.config}
	for _, part := range parts {
		p, err := t.merge(r, part)
		if err != nil {
			return nil, err
		}
		j.parts = append(j.parts, p)
	}
	var err error
	if j.program, err = t.config.findProgram(t.tool.programs); err != nil {
		return nil, err
	}
	j.scratch, err = host.TempDir("rig-flash-")
	return j, err
}

func (t *Tool) merge(r Request, part firmware.Part) (toolPart, error) {
	p := toolPart{Part: part, boardDir: findBoardDir(t.config.path(t.config.BoardDir), part)}
	for _, arg := range parseArgs(part.Args[t.tool.runner]) {
		switch {
		case slices.Contains(t.tool.refused, arg.name):
			return p, unfitf("%s: the build asks for %s, which this driver cannot carry out; use the west driver", t.tool.name, arg.name)
		case !slices.Contains(t.tool.options, arg.name):
			r.logf("passing over the build's %s", arg.name)
		case part.BoardDir != "" && p.boardDir != "":
			arg.value = strings.ReplaceAll(arg.value, part.BoardDir, p.boardDir)
			fallthrough
		default:
			p.args = append(p.args, arg)
		}
	}
	p.args = append(p.args, parseArgs(t.config.Args)...)
	if t.config.Target != "" {
		p.args = append(p.args, runnerArg{t.tool.target, t.config.Target})
	}
	return p, nil
}

// findBoardDir looks for the board's folder, which holds scripts for some tools.
func findBoardDir(given string, part firmware.Part) string {
	var places []string
	if part.Build != "" {
		places = append(places, filepath.Join(part.Build, "board"), part.BoardDir)
	}
	if _, below, ok := strings.Cut(part.BoardDir, "/boards/"); ok && os.Getenv("ZEPHYR_BASE") != "" {
		places = append(places, filepath.Join(os.Getenv("ZEPHYR_BASE"), "boards", below))
	}
	if i := slices.IndexFunc(places, exists); i >= 0 {
		return cmp.Or(given, absolute(places[i]))
	}
	return given
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// supportFile returns the path of a file in the board's support folder, or "".
func (p toolPart) supportFile(name string) string {
	if path := filepath.Join(p.boardDir, "support", name); p.boardDir != "" && exists(path) {
		return path
	}
	return ""
}

// chip returns the value of the option that names the chip.
func (p toolPart) chip(option string) (string, error) {
	if name := p.args.last(option, ""); name != "" {
		return name, nil
	}
	return "", fmt.Errorf("no runners.yaml gives %s; add the chip's name as target in the bench file", option)
}

// newFile returns an unused path in the job's folder.
func (j *toolJob) newFile(extension string) string {
	j.files++
	return filepath.Join(j.scratch, fmt.Sprint(j.files, extension))
}

func (j *toolJob) write(extension string, data []byte) (string, error) {
	path := j.newFile(extension)
	return path, os.WriteFile(path, data, 0o600)
}

// hex writes a part as Intel HEX. So every tool takes every format, and gets
// exactly the bytes that were checked and hashed.
func (j *toolJob) hex(p toolPart) (string, error) {
	segments, err := placed(p.Image)
	if err != nil {
		return "", err
	}
	data, err := firmware.EncodeHex(segments)
	if err != nil {
		return "", err
	}
	return j.write(".hex", data)
}
