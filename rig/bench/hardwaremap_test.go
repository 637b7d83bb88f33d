package bench

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const hardwareMap = `
- {connected: true, id: "000683", platform: nrf52840dk/nrf52840, product: J-Link, runner: jlink, serial: /dev/ttyACM0, baud: 9600,
   fixtures: ["hci:hci0", loopback], runner_params: [--speed=1000], flash_timeout: 90, pre_script: ./on.sh, script_param: {pre_script_timeout: 5}}
- {connected: true, id: "a/b:c", probe_id: P1, platform: "x/y x/y/ns", runner: linkserver, serial: null, serial_pty: "rtt.py,--id 7"}
- {connected: false, id: old, platform: unknown, runner: unknown, serial: /dev/ttyACM1}
- {connected: true, id: dumb, platform: x/y, runner: jlink, serial: null}
`

func inFolderWithMap(t *testing.T, text string) string {
	dir := t.TempDir()
	t.Chdir(dir)
	if err := os.WriteFile("map.yaml", []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestConvertHardwareMap(t *testing.T) {
	dir := inFolderWithMap(t, hardwareMap)
	got, err := ConvertHardwareMap("map.yaml", "")
	if err != nil {
		t.Fatal(err)
	}
	const pty = `    console: {driver: command, run: [rtt.py, --id, "7"]}
    flash: {driver: west, probe: P1, target: linkserver}
`
	want := `boards:
  "000683":
    platform: nrf52840dk/nrf52840
    tags: [hci, 'hci:hci0', loopback]
    console: {driver: serial, path: /dev/ttyACM0, baud: 9600}
    flash: {driver: jlink, probe: "000683", args: [--speed=1000], timeout: 1m30s}
    scripts: {pre: {run: [` + dir + `/on.sh], timeout: 5s}}
  b_c:
    platform: x/y
` + pty + `  b_c-2:
    platform: x/y/ns
` + pty
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if err := os.WriteFile(DefaultFile, got, 0o644); err != nil {
		t.Fatal(err)
	}
	if b, err := Load(""); err != nil || len(b.Boards) != 3 {
		t.Errorf("the converted file gave %v, %v", b, err)
	}
}

func TestEntriesWithOneIDShareALock(t *testing.T) {
	inFolderWithMap(t, hardwareMap)
	b, err := LoadHardwareMap("map.yaml", `flash.sh,"a,b"`)
	if err != nil {
		t.Fatal(err)
	}
	share := func(x, y *Board) bool {
		return slices.ContainsFunc(x.Locks, func(lock string) bool { return slices.Contains(y.Locks, lock) })
	}
	if !share(b.Boards[1], b.Boards[2]) || share(b.Boards[0], b.Boards[1]) {
		t.Errorf("locks: %q, %q, %q", b.Boards[0].Locks, b.Boards[1].Locks, b.Boards[2].Locks)
	}
	text, _ := ConvertHardwareMap("map.yaml", `flash.sh,"a,b"`)
	if want := `[flash.sh, --build-dir, '${build}', --board-id, '${probe}', 'a,b']`; !strings.Contains(string(text), want) {
		t.Errorf("no %s in\n%s", want, text)
	}
}

func TestHardwareMapMistakes(t *testing.T) {
	const board = "\n- {connected: true, id: a, platform: p, runner: jlink, serial: /dev/x"
	for text, want := range map[string]string{
		board + ", pre_scrypt: x}":     `map.yaml:2: unknown key "pre_scrypt"; did you mean "pre_script"`,
		board + ", baud: -1}":          "map.yaml:2: console:",
		"- {id: a, platform: p}":       "map.yaml:1: a board needs connected",
		"- {connected: false, id: a}":  "no board is connected",
		"boards: {dk1: {platform: p}}": "must be a list",
	} {
		inFolderWithMap(t, text)
		if _, err := LoadHardwareMap("map.yaml", ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
