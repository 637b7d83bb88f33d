package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/devices/usb"
	"hilrig/firmware/flash"
)

// withVendorTools adds a row for each tool in package flash's own table.
func withVendorTools(rows map[string]row[flash.Flasher]) map[string]row[flash.Flasher] {
	for _, name := range flash.Tools() {
		rows[name] = keys[flash.Flasher, toolFlash]
	}
	return rows
}

type toolFlash struct {
	Driver           string `yaml:"driver"`
	flash.ToolConfig `yaml:",inline"`
}

func (k *toolFlash) Check() error {
	_, err := flash.NewTool(k.Driver, k.ToolConfig)
	return err
}

func (k *toolFlash) Identity() string {
	if filepath.IsAbs(k.Probe) {
		return (&SerialConsole{console.Serial{Path: k.Probe}}).Identity()
	}
	return cmp.Or(k.Probe, k.String())
}

func (k *toolFlash) in(site Site) flash.ToolConfig {
	config := k.ToolConfig
	config.Dir = site.Dir
	return config
}

func (k *toolFlash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	return flash.NewTool(k.Driver, k.in(site))
}

func (k *toolFlash) Examine(_ context.Context, site Site) error {
	return flash.ExamineTool(k.Driver, k.in(site))
}

type commandFlash struct {
	flash.Command `yaml:",inline"`
}

func (k *commandFlash) Check() error {
	_, err := flash.NewCommand(k.Command)
	return err
}

func (k *commandFlash) Identity() string { return k.Probe }

func (k *commandFlash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	command := k.Command
	command.Dir = site.Dir
	return flash.NewCommand(command)
}

func (k *commandFlash) Examine(_ context.Context, site Site) error {
	return host.CanRun(k.Run[0], site.Dir)
}

type gdbFlash struct {
	// Address is HOST:PORT, or the path of a Unix socket.
	Address string `yaml:"address"`
	// The Selector names a Black Magic probe, which serves on its first serial port.
	usb.Selector `yaml:",inline"`
	Server       flash.Server `yaml:"server"`
}

func (k *gdbFlash) Check() error {
	switch {
	case !slices.Contains([]flash.Server{flash.AnyServer, flash.OpenOCD, flash.PyOCD, flash.BlackMagic, flash.QEMU}, k.Server):
		return fmt.Errorf("unknown server %q; use openocd, pyocd, blackmagic or qemu", k.Server)
	case k.Given() == (k.Address != ""):
		return errors.New("give either the server's address, or usb_serial or usb_port for a Black Magic probe")
	case k.Given():
		return k.Validate()
	case !k.onSocket() && (&tcpConsole{k.Address}).Check() != nil:
		return fmt.Errorf("address must be HOST:PORT, or a socket's path such as ./gdb.sock, not %q", k.Address)
	}
	return nil
}

func (k *gdbFlash) onSocket() bool { return strings.Contains(k.Address, "/") }

func (k *gdbFlash) OnNetwork() bool { return !k.Given() && !k.onSocket() }

func (k *gdbFlash) Identity() string {
	switch {
	case k.Given():
		return k.String()
	case !k.onSocket():
		return (&tcpConsole{k.Address}).Identity()
	case filepath.IsAbs(k.Address):
		return "socket " + filepath.Clean(k.Address)
	}
	return ""
}

func (k *gdbFlash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	if k.Given() {
		port := console.Serial{Selector: k.Selector}
		dial := func(context.Context) (io.ReadWriteCloser, error) { return port.Open() }
		return flash.GDB{Dial: dial, Server: cmp.Or(k.Server, flash.BlackMagic)}, nil
	}
	network, address := "tcp", k.Address
	if k.onSocket() {
		network, address = "unix", site.path(address)
	}
	dial := func(ctx context.Context) (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return flash.GDB{Dial: dial, Server: k.Server}, nil
}

func (k *gdbFlash) Examine(ctx context.Context, site Site) error {
	switch {
	case k.Given():
		return (&SerialConsole{console.Serial{Selector: k.Selector}}).Examine(ctx, site)
	case k.onSocket():
		_, err := os.Stat(site.path(k.Address))
		return err
	}
	return nil // connecting would halt the board
}

// path resolves a path that the bench file gives. An empty one stays empty.
func (s Site) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.Dir, name)
}

type smpFlash struct {
	flash.SMP `yaml:",inline"`
}

func (k *smpFlash) Identity() string { return (&SerialConsole{k.Serial}).Identity() }

func (k *smpFlash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	flasher := k.SMP
	flasher.Path, flasher.Resetter = site.path(k.Path), site.ResetLine
	return flasher, nil
}

func (k *smpFlash) Examine(ctx context.Context, site Site) error {
	return (&SerialConsole{k.Serial}).Examine(ctx, site)
}

type dfuFlash struct {
	flash.DFU `yaml:",inline"`
}

func (k *dfuFlash) Identity() string { return k.String() }

func (k *dfuFlash) Open(context.Context, Site) (flash.Flasher, error) { return k.DFU, nil }

func (k *dfuFlash) Examine(context.Context, Site) error {
	device, err := k.Find()
	if err = cmp.Or(usb.CanOpen(), err); err != nil {
		return err
	}
	return device.Access(device.Nodes(usb.Raw)[0])
}

type uf2Flash struct {
	flash.UF2 `yaml:",inline"`
}

func (k *uf2Flash) Identity() string { return k.String() }

func (k *uf2Flash) Open(_ context.Context, site Site) (flash.Flasher, error) {
	flasher := k.UF2
	flasher.Resetter = site.ResetLine
	return flasher, nil
}

func (k *uf2Flash) Examine(context.Context, Site) error {
	device, err := k.Find()
	for _, disk := range device.Nodes(usb.Disk) {
		err = cmp.Or(err, device.Access(disk))
	}
	return err
}
