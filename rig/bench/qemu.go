package bench

import (
	"cmp"
	"context"
	"io"
	"net"
	"strings"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/qemu"
	"hilrig/firmware/flash"
	"hilrig/profiles/yamlfile"
)

// Emulator is a simulated board, as qemu.Board is. It fills the console, power
// and flash roles that its entry leaves out.
type Emulator interface {
	devices.Switch
	devices.Resetter
	Halt(ctx context.Context) error
	ConsolePath() string
	GDBSocket() string
}

// OnDemand lists the emulated boards that need no bench file.
func OnDemand() []*Board {
	var boards []*Board
	for _, platform := range qemu.Platforms() {
		b := &Board{Name: strings.ReplaceAll(platform, "/", "_"), Platform: platform, Safe: "off", OnDemand: true, FlashTimeout: DefaultFlashTimeout}
		b.ConsoleOptions.Wait = console.DefaultWait
		machine, _ := qemu.MachineFor(platform)
		b.emulate(&qemuBoard{qemu.Config{Machine: machine}}, yamlfile.At{})
		boards = append(boards, b)
	}
	return boards
}

func (b *Board) loadEmulator(raw yamlfile.Raw) error {
	if !raw.Given() {
		for _, part := range b.Parts() {
			if part.Driver == "qemu" {
				return part.At.Errorf("the qemu driver needs the board to have a qemu key")
			}
		}
		return nil
	}
	keys := &qemuBoard{}
	if err := yamlfile.Into(raw, keys); err != nil {
		return err
	}
	usual, _ := qemu.MachineFor(b.Platform)
	keys.Machine = cmp.Or(keys.Machine, usual)
	if err := keys.Check(); err != nil {
		return raw.Errorf("qemu: %v", err)
	}
	b.emulate(keys, raw.At)
	return nil
}

func (b *Board) emulate(keys *qemuBoard, at yamlfile.At) {
	b.Emulator = &Device[Emulator]{"qemu", keys, at}
	b.Console = cmp.Or(b.Console, &Device[console.Dial]{"qemu", qemuConsole{}, at})
	b.Power = cmp.Or(b.Power, &Device[devices.Switch]{"qemu", qemuPower{}, at})
	b.Flash = cmp.Or(b.Flash, &Device[flash.Flasher]{"qemu", qemuFlash{}, at})
}

type qemuBoard struct {
	qemu.Config `yaml:",inline"`
}

func (*qemuBoard) Identity() string { return "" }

func (*qemuBoard) Examine(context.Context, Site) error { return qemu.Find() }

func (*qemuBoard) Volatile() {}

func (k *qemuBoard) Open(_ context.Context, site Site) (Emulator, error) {
	config := k.Config
	if site.Kept {
		config.Clock = cmp.Or(config.Clock, "paced") // a fast clock keeps a CPU busy even when the board is idle
	}
	return qemu.Open(site.Board.Name, config, qemu.Wiring{Cable: site.Cable, Died: site.Died})
}

// qemuRole has no keys of its own.
type qemuRole struct{}

func (qemuRole) Check() error { return nil }

func (qemuRole) Identity() string { return "" }

func (qemuRole) Examine(context.Context, Site) error { return nil }

type qemuConsole struct{ qemuRole }

func (qemuConsole) Open(ctx context.Context, site Site) (console.Dial, error) {
	return (&SerialConsole{console.Serial{Path: site.Emulator.ConsolePath()}}).Open(ctx, site)
}

type qemuPower struct{ qemuRole }

func (qemuPower) Open(_ context.Context, site Site) (devices.Switch, error) {
	return borrowedSwitch{site.Emulator}, nil
}

// borrowedSwitch leaves closing to the emulator's owner.
type borrowedSwitch struct{ devices.Switch }

func (borrowedSwitch) Close() error { return nil }

type qemuFlash struct{ qemuRole }

func (qemuFlash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	dial := func(ctx context.Context) (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "unix", site.Emulator.GDBSocket())
	}
	return flash.GDB{Dial: dial, Server: flash.QEMU, StayHalted: true}, nil
}
