package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"hilrig/devices/console"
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
	return k.Selector.String()
}

func (k *SerialConsole) Open(_ context.Context, site Site) (console.Dial, error) {
	serial := k.Serial
	if serial.Path != "" && !filepath.IsAbs(serial.Path) {
		serial.Path = filepath.Join(site.Dir, serial.Path)
	}
	return func(context.Context) (console.Conn, error) { return serial.Open() }, nil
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

func (k *tcpConsole) Open(context.Context, Site) (console.Dial, error) {
	return func(ctx context.Context) (console.Conn, error) { return console.OpenTCP(ctx, k.Address) }, nil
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

func (*commandConsole) Identity() string { return "" }

func (k *commandConsole) Open(_ context.Context, site Site) (console.Dial, error) {
	return func(context.Context) (console.Conn, error) { return console.OpenCommand(k.Run, site.Dir) }, nil
}
