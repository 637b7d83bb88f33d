package flash

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/devices/host"
	"hilrig/firmware"
)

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
