package flash

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"hilrig/devices"
	"hilrig/devices/usb"
	"hilrig/firmware"
)

// standIn returns a program that prints its arguments, and any script among them, then runs body.
func standIn(t *testing.T, body string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "tool"), `#!/bin/sh
echo "ran $*"
for word; do case $word in *.jlink) echo "script $(tr '\n' ';' <"$word")";; esac; done
`+body)
}

// plugProbes makes sysfs list one probe for each serial number, from port 1-1 on.
func plugProbes(t *testing.T, serials ...string) {
	old := usb.Root
	usb.Root = t.TempDir()
	t.Cleanup(func() { usb.Root = old })
	for i, serial := range serials {
		for name, text := range map[string]string{"serial": serial, "idVendor": "1366", "idProduct": "1015", "busnum": "1", "devnum": fmt.Sprint(i + 2)} {
			writeFile(t, filepath.Join(usb.Root, fmt.Sprint("1-", i+1), name), text)
		}
	}
}

func twoCoreBuild() *firmware.Firmware {
	f := &firmware.Firmware{Path: "/build"}
	for _, core := range []string{"net", "app"} {
		part := firmwareOf(firmware.Segment{Address: 0x1000, Data: []byte("abcd")}).Parts[0]
		part.Platform, part.Runner, part.Files = "nrf5340dk/nrf5340/cpu"+core, "nrfutil", map[firmware.Format]string{}
		part.Args = map[string][]string{
			"jlink":    {"--dt-flash=y", "--device=chip_" + core, "--speed=4000", "--erase", "--tool-opt=-autoconnect 1"},
			"pyocd":    {"--target", "chip", "--frequency=4000000", "--flash-opt=-O reset_type=hw"},
			"probe-rs": {"--chip=chip", "--connect-under-reset"},
			"esp32":    {"--esp-idf-path=/ci/hal", "--esp-flash-size=4MB"},
			"nrfutil":  {"--ext-mem-config-file=/ci/qspi.json"},
		}
		f.Parts = append(f.Parts, part)
	}
	return f
}

const savesMemory = `for word; do case $word in savemem*) eval "set -- $word"; printf abcd >"$4";; esac; done`

func TestVendorTools(t *testing.T) {
	plugProbes(t, "000683123456", "000683999999")
	for _, c := range []struct {
		tool, probe, body string
		outcome           Outcome
		want              []string
	}{
		{"jlink", "683123456", "echo Downloading file", Outcome{Verified: ByTool}, []string{
			"ran -USB 683123456 -nogui 1 -ExitOnError 1 -if swd -speed 4000 -device chip_net -CommanderScript FILE -autoconnect 1",
			`script ExitOnError 1;r;h;exec SetRestartOnClose = 0;loadfile "FILE";q;`, "-device chip_app", "START", "script ExitOnError 1;r;g;",
		}},
		{"nrfutil", "000683123456", "", Outcome{Verified: ByTool}, []string{
			"ran device program --firmware FILE --serial-number 683123456 --options chip_erase_mode=ERASE_RANGES_TOUCHED_BY_FIRMWARE,verify=VERIFY_READ,reset=RESET_NONE --core network",
			"ran device program", "START", "ran device reset --serial-number 683123456 --reset-kind RESET_PIN",
		}},
		{"pyocd", "683123456", savesMemory, Outcome{Verified: ReadBack}, []string{
			"ran load --no-wait --uid 683123456 --target chip --frequency 4000000 -O auto_unlock=false -O reset_type=hw",
			"--erase sector --no-reset FILE", "savemem 0x1000 4 'FILE' -O reset_type=hw", "START", "ran reset --no-wait --uid 683123456",
		}},
		{"probe-rs", "683123456", "", Outcome{Verified: ByTool}, []string{
			"ran download --chip chip --probe 1366:1015:000683123456 --connect-under-reset --verify --binary-format hex FILE", "START", "ran reset --chip chip --probe 1366:1015:000683123456",
		}},
		{"esptool", "/dev/ttyUSB7", "echo Hash of data verified.", Outcome{Verified: ByTool, Unfenced: true}, []string{
			"ran --chip auto --port /dev/ttyUSB7 --baud 921600 write_flash -fs 4MB 0x1000 FILE", "START",
		}},
		{"west", "683123456", "", Outcome{Verified: ByTool, Unfenced: true}, []string{
			"START", "ran flash --skip-rebuild --build-dir /build --runner nrfutil --dev-id=683123456",
		}},
	} {
		var log strings.Builder
		flasher := newTool(t, c.tool, ToolConfig{Probe: c.probe, Program: standIn(t, c.body)})
		got, err := flasher.Flash(t.Context(), Request{Firmware: twoCoreBuild(), Log: &log, Starting: func() { log.WriteString("START\n") }})
		if err != nil || got != c.outcome {
			t.Fatalf("%s: got %+v, %v", c.tool, got, err)
		}
		rest := regexp.MustCompile(`/[^ "']*rig-flash-\d+/\d+\.\w+`).ReplaceAllString(log.String(), "FILE")
		for _, want := range c.want {
			var found bool
			if _, rest, found = strings.Cut(rest, want); !found {
				t.Fatalf("%s: %q is missing or out of order in\n%s", c.tool, want, log.String())
			}
		}
		erasesChip := regexp.MustCompile(`(?m)^(ran|script) .*(;erase;|ERASE_ALL|--erase chip|--chip-erase|--erase-all|--erase$)`)
		asked := mustFlash(t, newTool(t, c.tool, ToolConfig{Probe: c.probe, Program: standIn(t, c.body), EraseChip: true}), Request{Firmware: twoCoreBuild()}, c.outcome)
		if erasesChip.MatchString(log.String()) || !erasesChip.MatchString(asked) {
			t.Errorf("%s must erase the chip when asked, and only then", c.tool)
		}
	}
}

func TestToolsThatExitZeroOnFailure(t *testing.T) {
	plugProbes(t, "1")
	for _, c := range []struct{ tool, body, want string }{
		{"jlink", "echo Downloading file; echo Cannot connect to target.", "exited 0, but failed: Cannot connect to target."},
		{"jlink", "", `without printing "Downloading file"`},
		{"pyocd", "echo '0000412 W Failed to add data chunk' >&2", "Failed to add data chunk"},
		{"pyocd", "", "0 bytes came back"},
		{"pyocd", strings.Replace(savesMemory, "abcd", "abxd", 1), "0x1002 reads 78, not 63"},
		{"jlink", "echo Downloading file; echo Writing target memory failed.", "Writing target memory failed"},
		{"pyocd", `printf "\033[31mNo connected debug probe matches unique ID '1'\033[0m\n"; exit 1`, "(exit status 1): No connected debug probe"},
		{"nrfutil", "echo Error: no device; echo bye; exit 3", "failed (exit status 3): Error: no device"},
		{"probe-rs", "echo Verification failed", "Verification failed"},
	} {
		started := false
		_, err := newTool(t, c.tool, ToolConfig{Probe: "1", Program: standIn(t, c.body)}).
			Flash(t.Context(), Request{Firmware: twoCoreBuild(), Starting: func() { started = true }})
		if wantError(t, err, c.want); started {
			t.Errorf("%s started the board after a failure", c.tool)
		}
	}
}

func TestTheProbeMustBeExact(t *testing.T) {
	plugProbes(t, "A100", "A1001", "CLONE", "CLONE", "")
	program := standIn(t, "echo Downloading file")
	flash := func(tool string, config ToolConfig, want string) {
		config.Program = program
		mustFail(t, newTool(t, tool, config), twoCoreBuild(), want)
	}
	flash("pyocd", ToolConfig{Probe: "A100"}, "could be 1366:1015 A100 on port 1-1 or 1366:1015 A1001")
	flash("jlink", ToolConfig{Selector: usb.Selector{Port: "1-3"}}, "probe CLONE could be")
	flash("jlink", ToolConfig{Selector: usb.Selector{Port: "1-5"}}, "has no serial number")
	flash("probe-rs", ToolConfig{Probe: "1366:1015"}, "VID:PID:SERIAL")
	flash("west", ToolConfig{Probe: "A100", Target: "bossac"}, "cannot tell the bossac runner which probe")
	byPort := newTool(t, "jlink", ToolConfig{Selector: usb.Selector{Port: "1-2"}, Program: program})
	if log := mustFlash(t, byPort, Request{Firmware: twoCoreBuild()}, Outcome{Verified: ByTool}); !strings.Contains(log, "ran -USB A1001 ") {
		t.Errorf("the port's probe was not chosen:\n%s", log)
	}
	_, err := NewTool("jlink", ToolConfig{})
	wantError(t, err, "whichever probe")
	_, err = NewTool("jlink", ToolConfig{Probe: "1", Args: []string{"--sped=1"}})
	wantError(t, err, `does not take "--sped"`)
	_, err = newTool(t, "jlink", ToolConfig{Probe: "1", Program: "no-such-tool"}).Flash(t.Context(), Request{Firmware: twoCoreBuild()})
	if !errors.Is(err, devices.ErrPrerequisite) {
		t.Errorf("a missing tool gave %v", err)
	}
}

func TestCommand(t *testing.T) {
	dir, f := t.TempDir(), load(t, "../testdata/stm32.srec")
	command := func(c Command) Flasher {
		c.Dir = dir
		flasher, err := NewCommand(c)
		if err != nil {
			t.Fatal(err)
		}
		return flasher
	}
	copyOut := []string{"cp", "${bin}", "at ${address} ${probe}"}
	mustFlash(t, command(Command{Run: copyOut, Probe: "$(x) ${hex}"}), Request{Firmware: f}, Outcome{Unfenced: true})
	got, _ := os.ReadFile(filepath.Join(dir, "at 0x8000000 $(x) ${hex}"))
	if err := compare(0, got, load(t, "../testdata/stm32-fill-ff.bin").Parts[0].Image.Segments[0].Data); err != nil {
		t.Error(err)
	}
	mustFlash(t, command(Command{Run: copyOut}), Request{Firmware: f, CanRestart: true}, Outcome{Halted: true})

	var seen []Progress
	full := Command{Run: []string{"printf", `write 25 %%\rwrite 50.0%%\rdone`}, Verify: []string{"true"}, Start: []string{"true"}, Success: "done"}
	mustFlash(t, command(full), Request{Firmware: f, Progress: func(p Progress) { seen = append(seen, p) }}, Outcome{Verified: ByTool})
	if fmt.Sprint(seen) != "[{write 0 0} {write 193 772} {write 386 772} {verify 0 0} {reset 0 0}]" {
		t.Errorf("got the progress %v", seen)
	}
	mustFail(t, command(Command{Run: []string{"echo", "NAK"}, Failure: []string{"NAK"}}), f, "exited 0, but failed: NAK")
	mustFail(t, command(Command{Run: []string{"true"}, Verify: []string{"false"}}), f, "false failed")
	mustFail(t, command(Command{Run: []string{"echo", "${elf}"}}), f, "has no ${elf}")
	_, err := NewCommand(Command{Run: []string{"${imag}"}})
	wantError(t, err, "there is no ${imag}")

	ctx, cancel := context.WithCancel(t.Context())
	hang := command(Command{Run: []string{"sh", "-c", "echo 1%; exec sleep 600"}})
	if _, err := hang.Flash(ctx, Request{Firmware: f, Progress: func(p Progress) {
		if p.Total > 0 {
			cancel()
		}
	}}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled flash gave %v", err)
	}
}
