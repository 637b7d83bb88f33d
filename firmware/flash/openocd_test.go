package flash

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/firmware"
	"hilrig/fixtures/bootloader"
)

// startSTM32 returns an emulated chip, and the file with which the stock OpenOCD reaches it.
func startSTM32(t *testing.T) (*bootloader.STM32, string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "rig") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("unix", filepath.Join(dir, "jtag"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close(); os.RemoveAll(dir) })
	chip := bootloader.NewSTM32()
	go chip.Serve(listener)
	return chip, writeFile(t, filepath.Join(dir, "support", "openocd.cfg"), bootloader.OpenOCDConfig(listener.Addr().String()))
}

func newTool(t *testing.T, name string, config ToolConfig) Flasher {
	t.Helper()
	flasher, err := NewTool(name, config)
	if err != nil {
		t.Fatal(err)
	}
	return flasher
}

func wantRunning(t *testing.T, chip *bootloader.STM32, want bool) (resets int) {
	t.Helper()
	running, resets := chip.State()
	if running != want {
		t.Errorf("the chip's running is %v, want %v", running, want)
	}
	return resets
}

// bothWays runs a test with OpenOCD as a vendor tool, and as a GDB server.
func bothWays(t *testing.T, test func(t *testing.T, chip *bootloader.STM32, flasher Flasher, proof Proof)) {
	t.Parallel()
	t.Run("tool", func(t *testing.T) {
		chip, config := startSTM32(t)
		test(t, chip, newTool(t, "openocd", ToolConfig{Target: config}), ByTool)
	})
	t.Run("vFlash", func(t *testing.T) {
		chip, config := startSTM32(t)
		test(t, chip, startGDBServer(t, config), CRC)
	})
}

func startGDBServer(t *testing.T, config string) GDB {
	t.Helper()
	lease, port, err := host.LeasePorts(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	server, err := host.Start(host.Command{Args: append([]string{"openocd", "-f", config},
		commands(fmt.Sprint("gdb_port ", port), "telnet_port disabled", "tcl_port disabled")...)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Kill(); lease.Release() })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := host.Until(ctx, func() bool { return len(server.Listening()) > 0 }); err != nil {
		t.Fatal(err)
	}
	return GDB{Dial: func(context.Context) (io.ReadWriteCloser, error) {
		return net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	}}
}

func TestOpenOCDWritesOnlyWhatItMust(t *testing.T) {
	bothWays(t, func(t *testing.T, chip *bootloader.STM32, flasher Flasher, proof Proof) {
		f := firmwareOf(firmware.Segment{Address: 0x08000400, Data: pattern(600, 0)}, firmware.Segment{Address: 0x08002004, Data: pattern(20, 9)})
		mustFlash(t, flasher, Request{Firmware: f, Starting: func() {
			wantHeld(t, chip.Flash, f)
			wantRunning(t, chip, false)
		}}, Outcome{Verified: proof})
		before := wantRunning(t, chip, true)
		if err := flasher.(devices.Resetter).Reset(t.Context()); err != nil || wantRunning(t, chip, true) <= before {
			t.Fatalf("no reset: %v", err)
		}
		if locator, ok := flasher.(Locator); ok {
			if at, err := locator.Locate(t.Context()); err != nil || at != (firmware.Registers{PC: bootloader.STM32PC, LR: bootloader.STM32LR}) {
				t.Fatalf("the chip is at %+v, %v", at, err)
			}
			wantRunning(t, chip, true)
		}
	})
}

func TestOpenOCDCatchesAWrongByte(t *testing.T) {
	bothWays(t, func(t *testing.T, chip *bootloader.STM32, flasher Flasher, _ Proof) {
		chip.Flash.Break(0x08000011)
		mustFail(t, flasher, firmwareOf(firmware.Segment{Address: 0x08000000, Data: pattern(64, 0)}), "8000011")
	})
}

func TestOpenOCDRefusesAnImageOutsideTheFlash(t *testing.T) {
	bothWays(t, func(t *testing.T, chip *bootloader.STM32, flasher Flasher, _ Proof) {
		mustFail(t, flasher, firmwareOf(firmware.Segment{Address: 0x26000, Data: pattern(64, 1)}), "26000")
		wantUntouched(t, chip.Flash)
	})
}

func TestOpenOCDTakesTheBuildsSettings(t *testing.T) {
	t.Parallel()
	chip, config := startSTM32(t)
	f := firmwareOf(firmware.Segment{Address: 0x08000000, Data: pattern(16, 0)})
	f.Parts[0].BoardDir = "/ci/zephyr/boards/st/board"
	f.Parts[0].Args = map[string][]string{"openocd": {"--cmd-post-verify", "echo {from the build}", "--config=/ci/zephyr/boards/st/board/support/openocd.cfg", "--no-halt"}}
	board := ToolConfig{BoardDir: filepath.Dir(filepath.Dir(config)), EraseChip: true}
	if log := mustFlash(t, newTool(t, "openocd", board), Request{Firmware: f}, Outcome{Verified: ByTool}); !strings.Contains(log, "\nfrom the build\n") {
		t.Errorf("the build's command did not run:\n%s", log)
	}
	if !bytes.Equal(chip.Flash.Read(0x0800fffe, 2), []byte{0xff, 0xff}) {
		t.Error("erase_chip left the last page")
	}
}

func TestOpenOCDNeverTakesJustAnyProbe(t *testing.T) {
	t.Parallel()
	chip, config := startSTM32(t)
	f := load(t, "../testdata/stm32.elf")
	mustFail(t, newTool(t, "openocd", ToolConfig{Target: config, Probe: `a"[exit]$b`}), f, "remote_bitbang adapter cannot choose a probe")
	mustFail(t, newTool(t, "openocd", ToolConfig{Target: "interface/jlink.cfg"}), f, "would take whichever probe it finds")
	mustFail(t, newTool(t, "openocd", ToolConfig{Target: config, Args: []string{"--cmd-pre-load=stm32f1x mass_erase 0"}}), f, "erase_chip")
	mustFail(t, newTool(t, "openocd", ToolConfig{}), f, "board_dir")
	wantUntouched(t, chip.Flash)
}
