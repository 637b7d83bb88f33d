package discover

import (
	"slices"
	"strings"

	"hilrig/devices/power"
	"hilrig/devices/usb"
)

// Kind is what a device is to a bench.
type Kind string

const (
	Board Kind = "board" // or a probe or serial adapter, which stands for one
	Relay Kind = "relay"
	Hub   Kind = "hub"
	Radio Kind = "radio"
	Meter Kind = "meter"
	NIC   Kind = "nic"
	GPIO  Kind = "gpio"
	Other Kind = "other"
)

// model is a row of the table of known devices.
type model struct {
	matches func(usb.Device) bool
	kind    Kind
	driver  string // a board's flasher, or the device's own driver
	keys    string // beside those that select the device
	note    string
}

func id(ids ...usb.ID) func(usb.Device) bool {
	return func(d usb.Device) bool { return slices.Contains(ids, d.ID) }
}

func vendor(v uint16) func(usb.Device) bool {
	return func(d usb.Device) bool { return d.ID.Vendor() == v }
}

func has(kind usb.Kind) func(usb.Device) bool {
	return func(d usb.Device) bool { return len(d.Nodes(kind)) > 0 }
}

func inDFUMode(d usb.Device) bool {
	class := func(name string) string { return d.Attribute(d.Port + ":1.0/bInterface" + name) }
	return class("Class") == "fe" && class("SubClass") == "01" && class("Protocol") == "02"
}

// models is tried in order.
func models() []model {
	return []model{
		{matches: func(d usb.Device) bool { return d.Ports > 0 }, kind: Hub},

		{matches: func(d usb.Device) bool { return power.DcttechRelays(d) > 0 }, kind: Relay, driver: "dcttech", keys: "relay: 1"},
		{matches: func(d usb.Device) bool { return power.YKUSHPorts()[d.ID] > 0 }, kind: Relay, driver: "ykush", keys: "port: 1"},
		{matches: id(power.LCUSHIDID), kind: Relay, driver: "lcus", keys: "relay: 1"},

		{matches: id(0x1915_154b), kind: Radio, driver: "nrf802154", keys: "channel: 11"},
		{matches: id(0x1915_522a), kind: Radio, driver: "extcap", keys: `run: [nrf_sniffer_ble.sh], interface: "${port}-None"`},
		{matches: has(usb.WiFi), kind: Radio, driver: "wifi"},
		{matches: has(usb.WPAN), kind: Radio, driver: "wpan"},
		{matches: has(usb.Bluetooth), kind: Radio, driver: "hci"},
		{matches: func(d usb.Device) bool { return d.ID.Vendor() == 0x1915 && d.Product == "PPK2" }, kind: Meter},

		{matches: vendor(0x1366), kind: Board, driver: "jlink"},
		{matches: id(0x0483_3744, 0x0483_3748, 0x0483_374a, 0x0483_374b, 0x0483_374d, 0x0483_374e, 0x0483_374f,
			0x0483_3752, 0x0483_3753, 0x0483_3754, 0x0483_3755, 0x0483_3757), kind: Board, driver: "openocd"}, // ST-LINK
		{matches: id(0x2e8a_000c, 0x0451_bef3, 0x0451_bef4, 0x1cbe_02a5), kind: Board, driver: "openocd"}, // Raspberry Pi Debug Probe, TI XDS110
		{matches: func(d usb.Device) bool { return d.ID == 0x0d28_0204 || strings.Contains(d.Product, "CMSIS-DAP") }, kind: Board, driver: "pyocd"},
		{matches: id(0x303a_1001, 0x303a_1002), kind: Board, driver: "esptool"},
		{matches: vendor(0x239a), kind: Board, driver: "uf2", keys: "enter: [touch1200]"}, // Adafruit's bootloader
		{matches: id(0x2e8a_0003, 0x2e8a_000f), kind: Board, driver: "uf2"},               // RP2040 and RP2350 boot ROMs
		{matches: inDFUMode, kind: Board, driver: "dfu"},
		{matches: id(power.LCUSSerialID), kind: Board,
			note: "An LCUS relay module looks the same. If this is one, drop this board and give another power: {driver: lcus, %s, relay: 1}"},

		{matches: has(usb.TTY), kind: Board},
		{matches: has(usb.NIC), kind: NIC},
		{matches: has(usb.GPIO), kind: GPIO, driver: "gpio", keys: "line: 0, active: low"},
		{matches: func(usb.Device) bool { return true }, kind: Other},
	}
}
