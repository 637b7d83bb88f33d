package bench

import (
	"context"
	"maps"
	"os"
	"reflect"
	"slices"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/meter"
	"hilrig/devices/power"
	"hilrig/firmware/flash"
	"hilrig/profiles/yamlfile"
)

// drivers is the one table of drivers, by role and then by name. A row names
// the struct of a driver's keys, whose methods are in that driver's own file.
type drivers struct {
	consoles map[string]row[console.Dial]
	switches map[string]row[devices.Switch]
	flashers map[string]row[flash.Flasher]
	lines    map[string]row[devices.Line]
	meters   map[string]row[devices.Meter]
	radios   map[string]row[devices.Radio]
}

func allDrivers() drivers {
	return drivers{
		consoles: map[string]row[console.Dial]{
			"serial":  keys[console.Dial, SerialConsole],
			"tcp":     keys[console.Dial, tcpConsole],
			"command": keys[console.Dial, commandConsole],
			"qemu":    keys[console.Dial, qemuConsole],
		},
		switches: map[string]row[devices.Switch]{
			"usbhub":  switchKeys[power.USBHub],
			"dcttech": switchKeys[power.Dcttech],
			"ykush":   switchKeys[power.YKUSH],
			"lcus":    switchKeys[power.LCUS],
			"tasmota": switchKeys[power.Tasmota],
			"shelly":  switchKeys[power.Shelly],
			"scpi":    keys[devices.Switch, scpiPower],
			"gpio":    keys[devices.Switch, gpioPower],
			"command": keys[devices.Switch, commandPower],
			"qemu":    keys[devices.Switch, qemuPower],
		},
		flashers: withVendorTools(map[string]row[flash.Flasher]{
			"qemu":    keys[flash.Flasher, qemuFlash],
			"gdb":     keys[flash.Flasher, gdbFlash],
			"smp":     keys[flash.Flasher, smpFlash],
			"dfu":     keys[flash.Flasher, dfuFlash],
			"uf2":     keys[flash.Flasher, uf2Flash],
			"command": keys[flash.Flasher, commandFlash],
		}),
		lines: map[string]row[devices.Line]{
			"gpio": keys[devices.Line, gpioLine],
		},
		meters: map[string]row[devices.Meter]{
			"ina219": inaRow(meter.INA219),
			"ina226": inaRow(meter.INA226),
			"scpi":   keys[devices.Meter, scpiMeter],
		},
		radios: map[string]row[devices.Radio]{
			"wifi":      keys[devices.Radio, wifiRadio],
			"wpan":      keys[devices.Radio, wpanRadio],
			"hci":       keys[devices.Radio, hciRadio],
			"nrf802154": keys[devices.Radio, nordicRadio],
			"kiss":      keys[devices.Radio, kissRadio],
			"extcap":    keys[devices.Radio, extcapRadio],
		},
	}
}

// Checked is what the keys of every driver can do, whatever its role.
type Checked interface {
	// Check reports a mistake in the keys. It does not look at the machine.
	Check() error
	// Identity names the device on this machine, by what a replug leaves the
	// same. Holds that share an identity exclude each other. It is "" for a
	// device that only its board's own lock guards.
	Identity() string
}

// Keys is a driver's part of a bench file, for a role whose devices are a T.
type Keys[T any] interface {
	Checked
	// Open is called only under the device's lock, and changes no state of the
	// device. Its errors leave the board's name and the role for the caller to add.
	Open(ctx context.Context, site Site) (T, error)
}

// Examiner is keys that can say what stands between this user and their device:
// its absence, a permission or a missing program. Examine switches and resets nothing.
type Examiner interface {
	Examine(ctx context.Context, site Site) error
}

// Unchecked is what Examine returns when it cannot tell, and says why.
type Unchecked string

func (u Unchecked) Error() string { return string(u) }

// Volatile marks the keys of a device that loses its state when it is closed,
// as a GPIO line does. Between commands, the holder process keeps it open.
type Volatile interface{ Volatile() }

// OnNetwork reports whether a driver's keys, or a power.Driver, have a method of this
// name that says that the device is reached over the network. An isolated run has none.
func OnNetwork(keys any) bool {
	k, says := keys.(interface{ OnNetwork() bool })
	return says && k.OnNetwork()
}

// Site is what a driver may need from around it.
type Site struct {
	// Dir is the bench file's folder, which relative paths start from.
	Dir string
	// Board is nil for a NIC or a radio.
	Board *Board
	// ResetLine pulses the board's reset line. It is nil if there is none.
	ResetLine devices.Resetter
	// Emulator is the open emulator of a simulated board.
	Emulator Emulator
	// Cable and Died are for opening an emulator, as in qemu.Wiring.
	Cable *os.File
	Died  func(error)
	// Kept is true in the holder, where a device may stay open for days.
	Kept bool
}

// Device is one role of a board, or a radio, and the driver that fills it.
type Device[T any] struct {
	Driver string
	Keys[T]
	At yamlfile.At
}

// row decodes a driver's keys, and lets pass those that its role shares.
type row[T any] func(raw yamlfile.Raw, shared []string) (Keys[T], error)

func keys[T, K any, P interface {
	*K
	Keys[T]
}](raw yamlfile.Raw, shared []string) (Keys[T], error) {
	k := P(new(K))
	return k, yamlfile.Into(raw, k, shared...)
}

// device reads one role. The keys of options belong to every driver of
// the role, and go there. A role that the file leaves out gives nil.
func device[T, O any](role string, raw yamlfile.Raw, rows map[string]row[T], options *O) (*Device[T], error) {
	if !raw.Given() {
		return nil, nil
	}
	var given map[string]yamlfile.Raw
	if yamlfile.Into(raw, &given) != nil || raw.Text("driver") == "" {
		return nil, raw.Errorf("%s needs keys and a driver, such as {driver: NAME}; the drivers are %v", role, slices.Sorted(maps.Keys(rows)))
	}
	d := &Device[T]{Driver: raw.Text("driver"), At: raw.At}
	decode, known := rows[d.Driver]
	if !known {
		return nil, raw.Key("driver").Errorf("%s", yamlfile.Unknown(role+" driver", d.Driver, slices.Sorted(maps.Keys(rows))))
	}
	var err error
	if d.Keys, err = decode(raw, append(yamlfile.KeysOf(reflect.TypeFor[O]()), "driver")); err != nil {
		return nil, err
	}
	if err := d.Check(); err != nil {
		return nil, raw.Errorf("%s: %v", role, err)
	}
	return d, yamlfile.Into(raw, options, slices.Collect(maps.Keys(given))...)
}
