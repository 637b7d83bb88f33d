package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/rig"
)

func loadText(t *testing.T, text string) (*Bench, error) {
	path := filepath.Join(t.TempDir(), "bench.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

const fullBench = `boards:
  dk1:
    platform: nrf52840dk/nrf52840
    tags: [ble, gpio_loopback]
    console: {driver: serial, usb_serial: 000683123456, baud: 115200, pace: 2ms}
    power: {driver: usbhub, hub: "1-2", port: 3, off_time: 3s}
    flash: {driver: jlink, probe: "683123456"}
    lines:
      reset: {driver: gpio, line: GPIO17, active: low, pulse: 100ms}
    nic: dut0
    safe: off
  socket1:
    platform: rak4631
    console: {driver: serial, usb_port: "1-1.2"}
    flash: {driver: uf2, usb_port: "1-1.2", enter: [touch1200]}
  a_sim:
    platform: qemu_cortex_m3
    qemu: {machine: lm3s6965evb}
nics:
  dut0: {interface: enx00e04c680001}
`

func TestLoad(t *testing.T) {
	for name, text := range map[string]string{"clean": fullBench, "from Windows": "\uFEFF" + strings.ReplaceAll(fullBench, "\n", "\r\n")} {
		b, err := loadText(t, text)
		if err != nil {
			t.Fatal(name, err)
		}
		dk1, socket, sim := b.Boards[0], b.Boards[1], b.Boards[2]
		if !strings.Contains(dk1.Describe().Identity, "000683123456") || dk1.OffTime != 3*time.Second ||
			dk1.ConsoleOptions.Pace != 2*time.Millisecond || dk1.Lines[ResetLine].Pulse != 100*time.Millisecond {
			t.Errorf("%s: dk1 is %+v", name, dk1)
		}
		if socket.Safe != "leave" || sim.Safe != "off" || sim.Describe().Kind != rig.Simulated || sim.Flash == nil || dk1.Describe().Kind != rig.Hardware {
			t.Errorf("%s: got %+v and %+v", name, socket, sim)
		}
	}
}

func TestTwoFilesThatNameOneDeviceShareALock(t *testing.T) {
	locks := func(console string) []string {
		b, err := loadText(t, "boards: {a: {platform: p, console: {driver: serial, "+console+"}}}")
		if err != nil {
			t.Fatal(err)
		}
		return b.Boards[0].Locks
	}
	for _, c := range []struct {
		a, b   string
		shared bool
	}{
		{"usb_serial: AB12", "usb_serial: ab12, baud: 9600", true},
		{"usb_serial: AB12", "usb_serial: AB13", false},
		{"usb_serial: AB12, interface: 0", "usb_serial: AB12, interface: 1", false},
		{"path: /dev/ttyUSB0", "path: /dev//ttyUSB0", true},
	} {
		other := locks(c.b)
		if shared := slices.ContainsFunc(locks(c.a), func(name string) bool { return slices.Contains(other, name) }); shared != c.shared {
			t.Errorf("%s and %s: shared is %v", c.a, c.b, shared)
		}
	}
}

func TestMistakesHaveTheirLine(t *testing.T) {
	const board = "boards:\n  a:\n    platform: p\n    "
	for text, want := range map[string]string{
		"bords: {}":                 `:1: unknown key "bords"; did you mean "boards"`,
		"boards:\n  a:\n":           `:1: board a has no keys`,
		"boards:\n  a b: {tags: x}": `:2: "a b" cannot name a board`,
		"boards:\n  a: {tags: x}":   `:2: board a has no platform`,

		board + "console: /dev/ttyUSB0":                           `:4: console needs keys and a driver`,
		board + "console: {driver: seriel}":                       `:4: unknown console driver "seriel"; did you mean "serial"`,
		board + "console: {driver: serial}":                       `:4: console: name the port`,
		board + "console: {driver: serial, path: x, bawd: 1}":     `:4: unknown key "bawd"; did you mean "baud"`,
		board + "console: {driver: serial, path: x, pase: 1ms}":   `:4: unknown key "pase"; did you mean "pace"`,
		board + "console: {driver: serial, path: x, wait: 5}":     `:4: wait must be a duration`,
		board + "console: {driver: serial, path: x, newline: nl}": `:4: console: unknown newline`,
		board + "console: {driver: tcp, address: 4001}":           `:4: console: address must be HOST:PORT`,
		board + "console: {driver: qemu}":                         `:4: the qemu driver needs`,
		board + "safe: off":                                       `:4: board a has no power switch`,
		board + "safe: maybe":                                     `:4: unknown safe state`,
		board + "nic: dut0":                                       `:4: unknown NIC "dut0"`,
		board + "qemu: {}":                                        `:4: qemu: unknown QEMU machine`,
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), "bench.yaml"+want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}

func TestOnlyTheDefaultFileMayBeAbsent(t *testing.T) {
	t.Chdir(t.TempDir())
	b, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	if board, err := b.Board("mps2/an385"); err != nil || !board.OnDemand {
		t.Errorf("got %+v, %v", board, err)
	}
	if _, err := Load(DefaultFile); err == nil {
		t.Error("a named file that is absent gave no error")
	}
}
