package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hilrig/rig/bench"
)

func TestAnIsolatedRunIsCutOffFromEveryDriverOnTheNetwork(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bench.yaml")
	if err := os.WriteFile(path, []byte(`
isolate: true
boards:
  far:
    platform: p
    console: {driver: tcp, address: "127.0.0.1:1"}
    flash: {driver: gdb, address: "127.0.0.1:2"}
    power: {driver: scpi, address: "127.0.0.1:3"}
  near:
    platform: p
    flash: {driver: gdb, address: ./gdb.sock}
    power: {driver: scpi, usb_serial: A}
  plugged:
    platform: p
    power: {driver: shelly, host: "127.0.0.1:4"}
  relayed:
    platform: p
    power: {driver: lcus, usb_port: 1-2, relay: 1}
radios:
  sniffer: {driver: nrf802154, address: "127.0.0.1:5", channel: 15}
`), 0o600); err != nil {
		t.Fatal(err)
	}
	b, err := bench.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	const want = "reach the console of far, the flash of far, the power of far, the meter of far, the power of plugged, sniffer;"
	if err := cutOff(b); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v", err)
	}
}
