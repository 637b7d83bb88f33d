package bench

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"hilrig/firmware/flash"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// mapEntry is one board of Twister's hardware map.
type mapEntry struct {
	At           yamlfile.At            `yaml:"-"`
	Connected    *bool                  `yaml:"connected"`
	ID           string                 `yaml:"id"`
	ProbeID      string                 `yaml:"probe_id"`
	Platforms    yamlfile.Items[string] `yaml:"platform"`
	Fixtures     yamlfile.Items[string] `yaml:"fixtures"`
	Runner       string                 `yaml:"runner"`
	RunnerParams []string               `yaml:"runner_params"`
	FlashSeconds int                    `yaml:"flash_timeout"`
	Serial       string                 `yaml:"serial"`
	SerialPTY    string                 `yaml:"serial_pty"`
	Baud         int                    `yaml:"baud"`
	SerialBaud   int                    `yaml:"serial_baud"`
	Pre          string                 `yaml:"pre_script"`
	PostFlash    string                 `yaml:"post_flash_script"`
	Post         string                 `yaml:"post_script"`
	Seconds      struct {
		Pre       int `yaml:"pre_script_timeout"`
		PostFlash int `yaml:"post_flash_timeout"`
		Post      int `yaml:"post_script_timeout"`
	} `yaml:"script_param"`
	WithTest bool `yaml:"flash_with_test"`
}

// mapKeys are those of mapEntry, and then those that rig has no need of. It
// opens a console again whenever that drops, which is what flash_before is for.
var mapKeys = []string{
	"connected", "id", "probe_id", "platform", "fixtures", "runner", "runner_params", "flash_timeout", "serial", "serial_pty",
	"baud", "serial_baud", "pre_script", "post_flash_script", "post_script", "script_param", "flash_with_test",
	"available", "product", "notes", "flash_before", "<<",
}

// mapBoard is an entry of a bench file, as the conversion writes it.
type mapBoard struct {
	Platform string             `yaml:"platform"`
	Tags     []string           `yaml:"tags,omitempty,flow"`
	Console  mapRole            `yaml:"console,flow"`
	Flash    mapRole            `yaml:"flash,flow"`
	Scripts  map[string]mapRole `yaml:"scripts,omitempty,flow"`

	name  string
	entry *mapEntry
}

type mapRole struct {
	Driver    string       `yaml:"driver,omitempty"`
	Path      string       `yaml:"path,omitempty"`
	Baud      int          `yaml:"baud,omitempty"`
	Run       []string     `yaml:"run,omitempty"`
	Probe     string       `yaml:"probe,omitempty"`
	USBSerial string       `yaml:"usb_serial,omitempty"`
	Target    string       `yaml:"target,omitempty"`
	Args      []string     `yaml:"args,omitempty"`
	Timeout   rig.Duration `yaml:"timeout,omitempty"`
}

// LoadHardwareMap reads Twister's hardware map as a bench. flashCommand is
// Twister's --flash-command, or "" to flash by each entry's runner.
func LoadHardwareMap(path, flashCommand string) (*Bench, error) {
	boards, err := readHardwareMap(path, flashCommand)
	if err != nil {
		return nil, err
	}
	b := &Bench{}
	if b.Path, err = realPath(path); err != nil {
		return nil, err
	}
	for _, written := range boards {
		text, err := yaml.Marshal(written)
		if err != nil {
			return nil, err
		}
		var raw yamlfile.Raw
		if err := yamlfile.Parse(path, text, &raw); err != nil {
			return nil, err
		}
		board, err := b.loadBoard(written.name, raw, allDrivers())
		if mistake, placed := errors.AsType[*yamlfile.Error](err); placed {
			return nil, written.entry.At.Errorf("%s", mistake.Text)
		} else if err != nil {
			return nil, err
		}
		// Entries with one id are one piece of hardware.
		board.At, board.Locks = written.entry.At, append(board.Locks, lockNames(b.Path, "id "+written.entry.ID)...)
		b.Boards = append(b.Boards, board)
	}
	return b, nil
}

// ConvertHardwareMap returns the bench file that says what a hardware map does.
func ConvertHardwareMap(path, flashCommand string) ([]byte, error) {
	if _, err := LoadHardwareMap(path, flashCommand); err != nil {
		return nil, err
	}
	boards, err := readHardwareMap(path, flashCommand)
	if err != nil {
		return nil, err
	}
	byName := map[string]mapBoard{}
	for _, board := range boards {
		byName[board.name] = board
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err = encoder.Encode(map[string]map[string]mapBoard{"boards": byName})
	return []byte(text.String()), err
}

func readHardwareMap(path, flashCommand string) ([]mapBoard, error) {
	var entries []mapEntry
	if err := yamlfile.ReadKnown(path, &entries); err != nil { // Twister writes nulls, which a strict read refuses
		return nil, err
	}
	var command []string
	if flashCommand != "" {
		var err error
		if command, err = csv.NewReader(strings.NewReader(flashCommand)).Read(); err != nil {
			return nil, fmt.Errorf("--flash-command takes words with commas between them: %w", err)
		}
	}
	var boards []mapBoard
	taken, unfit := map[string]bool{}, regexp.MustCompile(`^[.-]|[^\w.-]`)
	for i := range entries {
		e := &entries[i]
		if err := e.check(); err != nil {
			return nil, err
		}
		if e.Connected == nil || !*e.Connected || e.Serial == "" && e.SerialPTY == "" {
			continue
		}
		for platform := range strings.FieldsSeq(strings.Join(e.Platforms, " ")) {
			stem := fmt.Sprintf("%.56s", unfit.ReplaceAllString(filepath.Base(e.ID), "_"))
			name := stem
			for n := 2; taken[name]; n++ {
				name = fmt.Sprintf("%s-%d", stem, n)
			}
			taken[name] = true
			boards = append(boards, e.board(name, platform, command))
		}
	}
	if len(boards) == 0 {
		return nil, &yamlfile.Error{File: path, Text: "no board is connected and has a serial or serial_pty"}
	}
	return boards, nil
}

func (e *mapEntry) check() error {
	for _, key := range e.At.Keys() {
		if !slices.Contains(mapKeys, key) {
			return e.At.Key(key).Errorf("%s", yamlfile.Unknown("key", key, mapKeys[:len(mapKeys)-1]))
		}
	}
	if e.At.Line() > 0 && (e.Connected == nil || *e.Connected && (e.ID == "" || strings.TrimSpace(strings.Join(e.Platforms, "")) == "")) {
		return e.At.Errorf("a board needs connected, id and platform")
	}
	return nil
}

func (e *mapEntry) board(name, platform string, command []string) mapBoard {
	b := mapBoard{name: name, entry: e, Platform: platform, Flash: e.flasher(command), Scripts: map[string]mapRole{}}
	for _, fixture := range e.Fixtures {
		// Scenarios ask for the name, and pytest is given its parameters too.
		plain, _, _ := strings.Cut(fixture, ":")
		b.Tags = append(b.Tags, slices.Compact([]string{plain, fixture})...)
	}
	if words := strings.FieldsFunc(e.SerialPTY, func(r rune) bool { return r == ',' || r == ' ' }); len(words) > 0 {
		b.Console = mapRole{Driver: "command", Run: fromHere(words...)}
	} else {
		b.Console = mapRole{Driver: "serial", Baud: cmp.Or(e.SerialBaud, e.Baud)}
		b.Console.Path, _ = filepath.Abs(e.Serial)
	}
	if b.Flash.Timeout = seconds(e.FlashSeconds); e.WithTest {
		b.Flash.Timeout += rig.Duration(DefaultFlashTimeout)
	}
	for key, script := range map[string]mapRole{
		"pre":        {Run: []string{e.Pre}, Timeout: seconds(e.Seconds.Pre)},
		"post_flash": {Run: []string{e.PostFlash}, Timeout: seconds(e.Seconds.PostFlash)},
		"post":       {Run: []string{e.Post}, Timeout: seconds(e.Seconds.Post)},
	} {
		if script.Run[0] != "" {
			script.Run = fromHere(script.Run...)
			b.Scripts[key] = script
		}
	}
	return b
}

// flasher prefers a driver of rig's own, which needs no Zephyr workspace.
// West takes the other runners, and any options that such a driver does not.
func (e *mapEntry) flasher(command []string) mapRole {
	probe := cmp.Or(e.ProbeID, e.ID)
	if len(command) > 0 {
		return mapRole{Driver: "command", Probe: probe, Run: slices.Concat(fromHere(command[0]), []string{"--build-dir", "${build}", "--board-id", "${probe}"}, command[1:])}
	}
	if driver := map[string]string{"uf2": "uf2", "dfu-util": "dfu"}[e.Runner]; driver != "" && len(e.RunnerParams) == 0 {
		return mapRole{Driver: driver, USBSerial: probe}
	}
	tool := cmp.Or(map[string]string{"esp32": "esptool"}[e.Runner], e.Runner)
	if _, err := flash.NewTool(tool, flash.ToolConfig{Probe: probe, Args: e.RunnerParams}); err == nil {
		return mapRole{Driver: tool, Probe: probe, Args: e.RunnerParams}
	}
	return mapRole{Driver: "west", Probe: probe, Target: e.Runner, Args: e.RunnerParams}
}

func seconds(n int) rig.Duration { return rig.Duration(time.Duration(n) * time.Second) }

// fromHere resolves a command's program from the current folder, as Twister
// does. A bench file's would be from that file's folder.
func fromHere(words ...string) []string {
	if program, err := filepath.Abs(words[0]); err == nil && strings.Contains(words[0], "/") {
		return append([]string{program}, words[1:]...)
	}
	return words
}
