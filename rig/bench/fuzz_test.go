package bench

import (
	"os"
	"path/filepath"
	"testing"
)

// writeUntilCleanup removes the file again, as ext4 flushes one that is written over.
func writeUntilCleanup(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(path) })
}

func FuzzBench(f *testing.F) {
	f.Add(fullBench)
	f.Add(`boards:
  a: {platform: p, power: {driver: scpi, run: [sh], channel: 2, volts: 3.3}, flash: {driver: command, run: [sh]}}
  b: {platform: p, power: {driver: dcttech, usb_port: "1-1", relay: 1}, meter: {driver: ina226, bus: 1, shunt: 0.1}}
radios: {r: {driver: nrf802154, run: [sh], channel: 15}}`)
	path := filepath.Join(f.TempDir(), "bench.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		writeUntilCleanup(t, path, text)
		b, err := Load(path)
		if err != nil {
			return
		}
		for _, board := range b.Boards {
			if board.Describe(); !validName(board.Name) || len(board.Locks) == 0 {
				t.Errorf("board %q has the locks %q", board.Name, board.Locks)
			}
		}
	})
}

func FuzzHardwareMap(f *testing.F) {
	f.Add(hardwareMap, "")
	f.Add(hardwareMap, "./flash.sh,--fast")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text, flashCommand string) {
		writeUntilCleanup(t, dir+"/map.yaml", text)
		converted, err := ConvertHardwareMap(dir+"/map.yaml", flashCommand)
		if err != nil {
			return
		}
		writeUntilCleanup(t, dir+"/bench.yaml", string(converted))
		if _, err := Load(dir + "/bench.yaml"); err != nil {
			t.Errorf("%v, in the converted map:\n%s", err, converted)
		}
	})
}
