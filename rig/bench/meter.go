package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"periph.io/x/host/v3/sysfs"

	"hilrig/devices"
	"hilrig/devices/meter"
	"hilrig/devices/usb"
	"hilrig/profiles/yamlfile"
)

// loadMeter reads a board's meter. A supply that feeds it is one, unless it has another.
func (b *Board) loadMeter(raw yamlfile.Raw, table drivers) (err error) {
	if b.Meter, err = device("meter", raw, table.meters, &struct{}{}); b.Meter == nil && b.Power != nil {
		if supply, measures := b.Power.Keys.(*scpiPower); measures {
			b.Meter = &Device[devices.Meter]{b.Power.Driver, &scpiMeter{supply.scpiKeys}, b.Power.At}
		}
	}
	return err
}

type inaKeys struct {
	Bus          *int `yaml:"bus"`
	usb.Selector `yaml:",inline"`
	Address      uint16  `yaml:"address"`
	Shunt        float64 `yaml:"shunt"`

	chip meter.Chip
}

func inaRow(chip meter.Chip) row[devices.Meter] {
	return func(raw yamlfile.Raw, shared []string) (Keys[devices.Meter], error) {
		k := &inaKeys{}
		err := yamlfile.Into(raw, k, shared...)
		k.chip, k.Address = chip, cmp.Or(k.Address, 0x40)
		return k, err
	}
}

func (k *inaKeys) Check() error {
	switch {
	case (k.Bus != nil) == k.Given():
		return errors.New("give bus, the N of /dev/i2c-N, or else the usb_serial or usb_port of an I2C adapter")
	case k.Address < 0x40 || k.Address > 0x4f:
		return errors.New("address must be from 0x40 to 0x4f")
	case !(k.Shunt > 0 && k.Shunt <= 1e6):
		return errors.New("give shunt, its resistance in ohms, such as 0.1 for one marked R100")
	case k.Given():
		return k.Validate()
	}
	return nil
}

func (k *inaKeys) Identity() string {
	if k.Bus != nil {
		return fmt.Sprintf("chip %#x on i2c-%d", k.Address, *k.Bus)
	}
	return fmt.Sprintf("chip %#x on %s", k.Address, k.Selector)
}

// bus returns the number of a bus that this user may use.
func (k *inaKeys) bus() (int, error) {
	const module = "load the module with: sudo modprobe i2c-dev"
	if k.Bus == nil {
		adapter, node, err := k.FindNode(usb.I2C, usb.FirstInterface)
		if _, absent := k.Find(); err != nil && absent == nil {
			return 0, devices.Missing(fmt.Sprintf("%s has no I2C bus; %s", k.Selector, module))
		} else if err != nil {
			return 0, err
		}
		number, err := strconv.Atoi(strings.TrimPrefix(node.Name, "i2c-"))
		return number, cmp.Or(err, adapter.Access(node))
	}
	path := fmt.Sprint("/dev/i2c-", *k.Bus)
	err := unix.Access(path, unix.R_OK|unix.W_OK)
	if errors.Is(err, fs.ErrPermission) {
		err = devices.Missing("no permission to use " + path + "; join the group that owns it, usually with: sudo usermod -aG i2c $USER")
	} else if err != nil {
		err = devices.Missing("there is no " + path + "; check the number, and " + module)
	}
	return *k.Bus, err
}

func (k *inaKeys) open() (*meter.INA, error) {
	number, err := k.bus()
	if err != nil {
		return nil, err
	}
	bus, err := sysfs.NewI2C(number)
	return &meter.INA{Chip: k.chip, Bus: bus, Address: k.Address, Ohms: k.Shunt}, err
}

func (k *inaKeys) Open(context.Context, Site) (devices.Meter, error) { return k.open() }

func (k *inaKeys) Examine(context.Context, Site) error {
	chip, err := k.open()
	if err != nil {
		return err
	}
	defer chip.Close()
	return chip.Probe()
}

// scpiKeys are a supply's keys, in either of its roles.
type scpiKeys struct {
	Wire         wire `yaml:",inline"`
	meter.Output `yaml:",inline"`
}

func (k *scpiKeys) Check() error { return cmp.Or(k.Wire.check(), k.Output.Check()) }

func (k *scpiKeys) in(site Site) *meter.SCPI {
	return &meter.SCPI{Output: k.Output, Supply: k.Wire.label(), Dial: k.Wire.dial(site)}
}

func (k *scpiKeys) Identity() string {
	if k.Wire.Identity() == "" {
		return ""
	}
	return k.in(Site{}).String()
}

func (k *scpiKeys) OnNetwork() bool { return OnNetwork(k.Wire.chosen()) }

func (k *scpiKeys) Examine(ctx context.Context, site Site) error { return k.in(site).Probe(ctx) }

type scpiPower struct {
	scpiKeys `yaml:",inline"`
}

func (k *scpiPower) Open(_ context.Context, site Site) (devices.Switch, error) {
	return k.in(site), nil
}

type scpiMeter struct {
	scpiKeys `yaml:",inline"`
}

func (k *scpiMeter) Check() error {
	if k.Volts != 0 || k.Amps != 0 {
		return errors.New("a meter sets nothing; give volts and amps under power")
	}
	return k.scpiKeys.Check()
}

func (k *scpiMeter) Open(_ context.Context, site Site) (devices.Meter, error) { return k.in(site), nil }
