package discover_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"hilrig/devices/usb"
	"hilrig/fixtures/sysfs"
	"hilrig/rig/bench"
	"hilrig/rig/bench/discover"
)

func load(t *testing.T, text string) (*bench.Bench, error) {
	path := filepath.Join(t.TempDir(), "bench.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		return nil, err
	}
	return bench.Load(path)
}

func TestDraft(t *testing.T) {
	sysfs.Use(t)
	const acm = "1.0/tty/ttyACM"
	sysfs.Plug(t, usb.Device{Port: "usb1", ID: 0x1d6b_0002, Ports: 16})
	sysfs.Plug(t, usb.Device{Port: "1-1", ID: 0x2109_2817, Product: "USB2.0 Hub", Ports: 4})
	sysfs.Plug(t, usb.Device{Port: "1-1.1", ID: 0x1366_1051, Product: "J-Link", Serial: "000683123456"}, acm+"0", "1.2/tty/ttyACM1")
	sysfs.Plug(t, usb.Device{Port: "1-1.2", ID: 0x239a_8029, Product: "RAK4631", Serial: "E1"}, acm+"2")
	sysfs.Plug(t, usb.Device{Port: "1-2", ID: 0x0483_374b, Product: "STM32 STLink", Serial: "066D"}, "1.2/tty/ttyACM3")
	sysfs.Plug(t, usb.Device{Port: "1-3", ID: 0x0d28_0204, Product: "DAPLink CMSIS-DAP", Serial: "9904"}, "1.1/tty/ttyACM4")
	sysfs.Plug(t, usb.Device{Port: "1-4", ID: 0x303a_1001, Product: "USB JTAG/serial debug unit", Serial: "F4:12:FA"}, acm+"5")
	sysfs.Plug(t, usb.Device{Port: "1-5", ID: 0x0483_df11, Product: "STM32 BOOTLOADER", Serial: "2085"},
		"1.0/bInterfaceClass=fe", "1.0/bInterfaceSubClass=01", "1.0/bInterfaceProtocol=02")
	sysfs.Plug(t, usb.Device{Port: "1-6", ID: 0x10c4_ea60, Product: "CP2102", Serial: "0001"}, "1.0/ttyUSB0/tty/ttyUSB0")
	sysfs.Plug(t, usb.Device{Port: "1-7", ID: 0x10c4_ea60, Product: "CP2102", Serial: "0001"}, "1.0/ttyUSB1/tty/ttyUSB1")
	sysfs.Plug(t, usb.Device{Port: "1-8", ID: 0x1a86_7523, Product: "USB Serial"}, "1.0/ttyUSB2/tty/ttyUSB2")
	sysfs.Plug(t, usb.Device{Port: "1-9", ID: 0x16c0_05df, Product: "USBRelay2"})
	sysfs.Plug(t, usb.Device{Port: "1-10", ID: 0x04d8_f11b, Product: "YKUSH3", Serial: "YK1"})
	sysfs.Plug(t, usb.Device{Port: "1-11", ID: 0x10c4_ea90, Product: "CP2112", Serial: "CP1"}, "1.0/0003:10C4:EA90.0001/gpiochip1")
	sysfs.Plug(t, usb.Device{Port: "1-12", ID: 0x0bda_8153, Product: "LAN", Serial: "000001"}, "1.0/net/enx00e04c680001")
	sysfs.Plug(t, usb.Device{Port: "1-13", ID: 0x1915_154b, Product: "nRF 802154 Sniffer", Serial: "E1A2B3"}, acm+"6")
	sysfs.Plug(t, usb.Device{Port: "1-14", ID: 0x1915_522a, Product: "nRF Sniffer for Bluetooth LE", Serial: "C4D5"}, acm+"7")
	sysfs.Plug(t, usb.Device{Port: "1-15", ID: 0x1915_c00a, Product: "PPK2", Serial: "F00D"}, acm+"8")
	sysfs.Plug(t, usb.Device{Port: "1-16", ID: 0x16c0_05df, Product: "DigiUSB"})
	survey, err := discover.All()
	if err != nil {
		t.Fatal(err)
	}
	want, _ := os.ReadFile("testdata/bench.yaml")
	if diff := cmp.Diff(string(want), survey.Bench); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if _, err := load(t, survey.Bench); err != nil {
		t.Error(err)
	}
	// So does each line that it offers to copy.
	for line := range strings.Lines(survey.Bench) {
		if offer, ok := strings.CutPrefix(strings.TrimSpace(line), "#"); ok && strings.Contains(offer, ": {driver") && !strings.Contains(offer, "LCUS") {
			if _, err := load(t, "boards:\n  b:\n    platform: p\n    "+strings.TrimSpace(offer)); err != nil {
				t.Errorf("%s: %v", offer, err)
			}
		}
	}
}

// A device's texts are its own to choose. They must not change the file's meaning.
func TestAnyTextsLoad(t *testing.T) {
	sysfs.Use(t)
	rapid.Check(t, func(r *rapid.T) {
		text := rapid.OneOf(rapid.StringN(1, 40, -1), rapid.StringMatching(`[\n\r\x{85}\x{2028}"'#:{},%\\ a0]{1,20}`))
		serial := "s" + text.Draw(r, "serial") + "s"
		sysfs.Plug(t, usb.Device{Port: "1-1", ID: 0x2fe3_0004, Serial: serial, Product: text.Draw(r, "product")}, "1.0/tty/ttyACM0")
		survey, _ := discover.All()
		b, err := load(t, survey.Bench)
		if err != nil || len(b.Boards) != 1 || b.Boards[0].Console.Keys.(*bench.SerialConsole).Selector.Serial != serial {
			r.Fatalf("%v\n%s", err, survey.Bench)
		}
	})
}

func TestFixture(t *testing.T) {
	sysfs.Use(t)
	unit := usb.Device{Port: "1-1.2", ID: 0x239a_8029, Serial: "E1"}
	sysfs.Plug(t, unit, "1.0/tty/ttyACM0")
	sysfs.Plug(t, usb.Device{Port: "1-3", ID: 0x2fe3_0004}, "1.0/tty/ttyACM1")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := discover.Fixture(ctx, func() {}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with no replug: %v", err)
	}
	survey, err := discover.Fixture(t.Context(), func() { sysfs.Plug(t, unit) })
	if err != nil {
		t.Fatal(err)
	}
	b, err := load(t, survey.Bench)
	if err != nil || len(b.Boards) != 1 || strings.Contains(survey.Bench, "usb_serial") || strings.Count(survey.Bench, `usb_port: "1-1.2"`) != 2 {
		t.Errorf("%v\n%s", err, survey.Bench)
	}
}
