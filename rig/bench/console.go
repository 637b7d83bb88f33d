package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// SerialConsole is the keys of the serial console driver.
type SerialConsole struct {
	console.Serial `yaml:",inline"`
}

func (k *SerialConsole) Identity() string {
	switch {
	case filepath.IsAbs(k.Path):
		return "port " + filepath.Clean(k.Path)
	case k.Path != "":
		return ""
	case k.Interface != nil:
		return fmt.Sprintf("%s interface %d", k.Selector, *k.Interface)
	}
	return k.String()
}

func (k *SerialConsole) in(site Site) *console.Serial {
	serial := k.Serial
	serial.Path = site.path(serial.Path)
	return &serial
}

func (k *SerialConsole) Open(_ context.Context, site Site) (console.Dial, error) {
	return func(context.Context) (console.Conn, error) { return k.in(site).Open() }, nil
}

func (k *SerialConsole) Examine(_ context.Context, site Site) error {
	path, device, err := k.in(site).Find()
	switch {
	case err != nil:
		return err
	case k.Path == "":
		return device.Access(usb.Node{Kind: usb.TTY, Name: filepath.Base(path)})
	}
	if err = unix.Access(path, unix.R_OK|unix.W_OK); errors.Is(err, fs.ErrPermission) {
		return devices.Missing("no permission to use " + path + "; join the group that owns it, usually with: sudo usermod -aG dialout $USER")
	} else if err != nil {
		return fmt.Errorf("%s: %w; check the cable or run rig discover", path, err)
	}
	return nil
}

type tcpConsole struct {
	Address string `yaml:"address"`
}

func (k *tcpConsole) Check() error {
	if name, port, err := net.SplitHostPort(k.Address); err != nil || name == "" || port == "" {
		return fmt.Errorf("address must be HOST:PORT, not %q", k.Address)
	}
	return nil
}

func (k *tcpConsole) Identity() string { return "tcp " + strings.ToLower(k.Address) }

func (*tcpConsole) OnNetwork() bool { return true }

func (k *tcpConsole) Open(context.Context, Site) (console.Dial, error) {
	return func(ctx context.Context) (console.Conn, error) { return console.OpenTCP(ctx, k.Address) }, nil
}

// Examine does not connect: some servers take one client, and would drop a run's.
func (k *tcpConsole) Examine(ctx context.Context, _ Site) error {
	name, _, _ := net.SplitHostPort(k.Address)
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return cmp.Or[error](err, Unchecked("connecting could cut off another client; try rig console"))
}

type commandConsole struct {
	Run []string `yaml:"run"`
}

func (k *commandConsole) Check() error {
	if len(k.Run) == 0 {
		return errors.New("run is missing; give the program and its arguments, such as [./rtt.sh, dk1]")
	}
	return nil
}

func (k *commandConsole) Examine(_ context.Context, site Site) error {
	return host.CanRun(k.Run[0], site.Dir)
}

func (*commandConsole) Identity() string { return "" }

func (k *commandConsole) Open(_ context.Context, site Site) (console.Dial, error) {
	return func(context.Context) (console.Conn, error) { return console.OpenCommand(k.Run, site.Dir) }, nil
}
