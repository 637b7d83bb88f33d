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
	"hilrig/firmware"
)

// Command flashes with the user's own programs. Its fields are bench keys.
type Command struct {
	// Run writes the firmware. Verify and Start, if given, follow it.
	Run    []string `yaml:"run"`
	Verify []string `yaml:"verify"`
	Start  []string `yaml:"start"`
	// Success is a text that Run must print, and Failure lists texts that none may.
	Success string   `yaml:"success"`
	Failure []string `yaml:"failure"`
	Probe   string   `yaml:"probe"`
	// Dir is the folder that the programs run in.
	Dir string `yaml:"-"`
}

type resettingCommand struct{ Command }

var commandNames = []string{"image", "hex", "bin", "address", "elf", "build", "probe"}

// NewCommand checks the keys. It looks at no file.
func NewCommand(c Command) (Flasher, error) {
	if len(c.Run) == 0 {
		return nil, errors.New("give run, the command that flashes the board, as a list of words")
	}
	if slices.Contains(c.Failure, "") {
		return nil, errors.New("failure has an empty text, which every line would match")
	}
	if _, err := fill(slices.Concat(c.Run, c.Verify), func(name string) (string, error) {
		if !slices.Contains(commandNames, name) {
			return "", fmt.Errorf("there is no ${%s}; use one of %s", name, strings.Join(commandNames, ", "))
		}
		return "", nil
	}); err != nil {
		return nil, err
	}
	if len(c.Start) == 0 {
		return c, nil
	}
	_, err := c.startStep()
	return resettingCommand{c}, err
}

// fill replaces each ${name}. What it puts in is never read again, or split.
func fill(words []string, value func(name string) (string, error)) ([]string, error) {
	var filled []string
	for _, rest := range words {
		var word strings.Builder
		for {
			before, after, opened := strings.Cut(rest, "${")
			name, after, closed := strings.Cut(after, "}")
			if !opened || !closed {
				break
			}
			text, err := value(name)
			if err != nil {
				return nil, err
			}
			word.WriteString(before + text)
			rest = after
		}
		filled = append(filled, word.String()+rest)
	}
	return filled, nil
}

func (c Command) startStep() (step, error) {
	args, err := fill(c.Start, func(name string) (string, error) {
		if name != "probe" {
			return "", fmt.Errorf("start also resets the board, so it can have ${probe} but not ${%s}", name)
		}
		return c.Probe, nil
	})
	return step{stage: "reset", args: args, starts: true}, err
}

func (c resettingCommand) Reset(ctx context.Context) error {
	start, err := c.startStep()
	if err == nil {
		_, err = batch{c.Dir, c.Failure}.run(ctx, Request{}, start)
	}
	return err
}

func (c Command) Flash(ctx context.Context, r Request) (Outcome, error) {
	if _, err := r.parts(); err != nil {
		return Outcome{}, err
	}
	scratch, err := host.TempDir("rig-flash-")
	if err != nil {
		return Outcome{}, err
	}
	defer os.RemoveAll(scratch)
	args, err := fill(slices.Concat(c.Run, c.Verify), func(name string) (string, error) { return c.value(r, scratch, name) })
	if err != nil {
		return Outcome{}, err
	}
	steps := []step{{stage: "write", args: args[:len(c.Run)], needs: c.Success, startsUnseen: len(c.Start) == 0}}
	if len(c.Verify) > 0 {
		steps = append(steps, step{stage: "verify", args: args[len(c.Run):], proof: ByTool})
	}
	if len(c.Start) > 0 {
		start, err := c.startStep()
		if err != nil {
			return Outcome{}, err
		}
		steps = append(steps, start)
	}
	return batch{c.Dir, c.Failure}.run(ctx, r, steps...)
}

// value returns what a name stands for, and makes its file in scratch if need be.
func (c Command) value(r Request, scratch, name string) (string, error) {
	f := r.Firmware
	var path string
	switch name {
	case "probe":
		return c.Probe, nil
	case "elf":
		path = f.ELF
	case "build":
		if path = f.Parts[0].Build; f.Parts[0].Files != nil {
			path = f.Path
		}
	case "image":
		if len(f.Parts) > 1 {
			return "", unfitf("%s has %d images, so ${image} cannot name it; use ${hex} or ${build}", f.Path, len(f.Parts))
		}
		path = f.Parts[0].Image.Path
	default:
		return convert(r, scratch, name)
	}
	if path == "" {
		return "", unfitf("%s has no ${%s}; flash a Zephyr build folder, or use ${image}", f.Path, name)
	}
	return filepath.Abs(path)
}

// convert gives the firmware as a hex file, as a bin file, or as that file's address.
func convert(r Request, scratch, name string) (string, error) {
	path := filepath.Join(scratch, "image."+name)
	if image := r.Firmware.Parts[0].Image; image.Unplaced && name == "bin" {
		return path, os.WriteFile(path, image.Segments[0].Data, 0o600)
	}
	segments, err := r.memory()
	if err != nil {
		return "", err
	}
	var data []byte
	switch name {
	case "address":
		return fmt.Sprintf("%#x", segments[0].Address), nil
	case "hex":
		data, err = firmware.EncodeHex(segments)
	default:
		data, err = flatten(segments)
	}
	return path, cmp.Or(err, os.WriteFile(path, data, 0o600))
}
