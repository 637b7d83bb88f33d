package bench

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/firmware/flash"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// Defaults for the keys that all drivers of a role share.
const (
	DefaultOffTime      = time.Second
	DefaultFlashTimeout = 5 * time.Minute
	// DefaultPulse outlasts the 16 ms for which a USB serial adapter may hold old output.
	DefaultPulse = 25 * time.Millisecond
)

// UnknownPlatform is what a drafted bench file has until the user gives the real one.
const UnknownPlatform = "unknown"

// ResetLine is the name of the line that resets a board.
const ResetLine = "reset"

// Board is one board of a bench. A role that it lacks is nil.
type Board struct {
	Name     string
	Platform string
	Tags     []string
	// Safe is how a run leaves the board: off, on or leave.
	Safe string
	// NIC names the host NIC that the board is cabled to, or is "".
	NIC string
	// OnDemand is true for an emulated board that is in no file. Any number of those can run at once.
	OnDemand bool

	Emulator *Device[Emulator]
	Console  *Device[console.Dial]
	Power    *Device[devices.Switch]
	Flash    *Device[flash.Flasher]
	Meter    *Device[devices.Meter]
	Lines    map[string]*Line
	Scripts  Scripts

	ConsoleOptions ConsoleOptions
	// OffTime is how long a power cycle stays off.
	OffTime      time.Duration
	FlashTimeout time.Duration
	// Locks names the machine-wide locks that a hold on the board takes.
	Locks []string
	At    yamlfile.At
}

// ConsoleOptions are the keys that every console has.
type ConsoleOptions struct {
	console.Options `yaml:",inline"`
	// Drops says whether the console goes away while the board is off. Left out,
	// it does if it is on the USB port that the board's switch feeds.
	Drops *bool `yaml:"drops"`
}

type flashOptions struct {
	Timeout rig.Duration `yaml:"timeout"`
}

type powerOptions struct {
	OffTime rig.Duration `yaml:"off_time"`
}

// Line is one of a board's named lines.
type Line struct {
	*Device[devices.Line]
	Pulse time.Duration `yaml:"pulse"`
}

type boardKeys struct {
	Platform string                 `yaml:"platform"`
	Tags     yamlfile.Items[string] `yaml:"tags"`
	Safe     string                 `yaml:"safe"`
	NIC      string                 `yaml:"nic"`
	QEMU     yamlfile.Raw           `yaml:"qemu"`
	Console  yamlfile.Raw           `yaml:"console"`
	Power    yamlfile.Raw           `yaml:"power"`
	Flash    yamlfile.Raw           `yaml:"flash"`
	Meter    yamlfile.Raw           `yaml:"meter"`
	Lines    namedRaw               `yaml:"lines"`
	Scripts  Scripts                `yaml:"scripts"`
}

func (b *Bench) loadBoard(name string, raw yamlfile.Raw, table drivers) (*Board, error) {
	var k boardKeys
	if err := yamlfile.Into(raw, &k); err != nil {
		return nil, err
	}
	if k.Platform == "" {
		return nil, raw.Errorf("board %s has no platform; give its Zephyr board name, such as nrf52840dk/nrf52840", name)
	}
	board := &Board{Name: name, Platform: k.Platform, Tags: k.Tags, Safe: k.Safe, NIC: k.NIC, Scripts: k.Scripts, At: raw.At}
	if err := board.loadRoles(k, table); err != nil {
		return nil, err
	}
	if err := board.loadEmulator(k.QEMU); err != nil {
		return nil, err
	}
	switch {
	case !slices.Contains([]string{"", "off", "on", "leave"}, k.Safe):
		return nil, raw.Key("safe").Errorf("unknown safe state %q; use off, on or leave", k.Safe)
	case board.Power != nil:
		board.Safe = cmp.Or(k.Safe, "off")
	case k.Safe == "off":
		return nil, raw.Key("safe").Errorf("board %s has no power switch, so it cannot be left off", name)
	default:
		board.Safe = "leave"
	}
	var all []Checked
	for _, part := range board.Parts() {
		all = append(all, part.Keys)
	}
	board.Locks = lockNames(b.Path, "board "+name, all...)
	if k.NIC != "" {
		nic, err := b.NIC(k.NIC)
		if err != nil {
			return nil, raw.Key("nic").Errorf("%v", err)
		}
		board.Locks = append(board.Locks, nic.locks(b.Path)...)
	}
	return board, nil
}

func (b *Board) loadRoles(k boardKeys, table drivers) (err error) {
	if b.Console, err = device("console", k.Console, table.consoles, &b.ConsoleOptions); err != nil {
		return err
	}
	if err := b.ConsoleOptions.Check(); err != nil {
		return k.Console.Errorf("console: %v", err)
	}
	b.ConsoleOptions.Wait = cmp.Or(b.ConsoleOptions.Wait, console.DefaultWait)
	var flashing flashOptions
	if b.Flash, err = device("flash", k.Flash, table.flashers, &flashing); err != nil {
		return err
	}
	b.FlashTimeout = cmp.Or(time.Duration(flashing.Timeout), DefaultFlashTimeout)
	var switching powerOptions
	if b.Power, err = device("power", k.Power, table.switches, &switching); err != nil {
		return err
	}
	if b.OffTime = time.Duration(switching.OffTime); !k.QEMU.Given() {
		b.OffTime = cmp.Or(b.OffTime, DefaultOffTime)
	}
	if err := b.loadMeter(k.Meter, table); err != nil {
		return err
	}
	b.Lines = map[string]*Line{}
	return k.Lines.each("line", b.At.Key("lines"), func(name string, raw yamlfile.Raw) (err error) {
		line := &Line{Pulse: DefaultPulse}
		b.Lines[name] = line
		line.Device, err = device("line", raw, table.lines, line)
		return err
	})
}

// Part is a role that a board has, without its type.
type Part struct {
	Role   string // "console", or "line reset"
	Driver string
	Keys   Checked
	At     yamlfile.At
}

// Parts lists the board's devices.
func (b *Board) Parts() []Part {
	parts := slices.Concat(b.Emulator.part("emulator"), b.Console.part("console"), b.Flash.part("flash"), b.Power.part("power"), b.Meter.part("meter"))
	for _, name := range slices.Sorted(maps.Keys(b.Lines)) {
		parts = append(parts, b.Lines[name].part("line "+name)...)
	}
	return parts
}

func (d *Device[T]) part(role string) []Part {
	if d == nil {
		return nil
	}
	return []Part{{role, d.Driver, d.Keys, d.At}}
}

// Describe returns the board as a run records it.
func (b *Board) Describe() rig.Board {
	described := rig.Board{Name: b.Name, Platform: b.Platform, Kind: rig.Hardware}
	if b.Emulator != nil || strings.HasPrefix(b.Platform, "qemu_") {
		described.Kind = rig.Simulated
	}
	if b.Emulator != nil {
		described.Identity = b.Emulator.Keys.(*qemuBoard).Address(b.Name).String()
	}
	for _, part := range b.Parts() {
		described.Identity = cmp.Or(described.Identity, part.Keys.Identity())
	}
	return described
}

// lockNames returns a lock for an entry of a bench file, and one for each of its devices.
func lockNames(path, entry string, all ...Checked) []string {
	names := []string{fmt.Sprintf("%s of bench %.6x", entry, sha256.Sum256([]byte(path)))}
	for _, keys := range all {
		if identity := keys.Identity(); identity != "" {
			names = append(names, strings.ToLower(identity)) // serial numbers match in either case
		}
	}
	return names
}
