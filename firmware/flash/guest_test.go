//go:build cgo

package flash

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices/usb"
	"hilrig/firmware"
	"hilrig/fixtures/bootloader"
	"hilrig/fixtures/guest"
	"hilrig/fixtures/usbip"
)

func TestInGuest(t *testing.T) {
	modules := []string{"vhci-hcd", "cdc-acm", "usb-storage delay_use=0", "sd_mod", "vfat", "nls_cp437", "nls_ascii", "nls_utf8"}
	guest.Run(t, guest.Machine{Modules: modules, Programs: []string{"hilrig/cmd/rig"}}, func(t *testing.T) {
		usbPatience = time.Minute
		t.Run("DfuSe", testDfuSe)
		t.Run("DFU", testPlainDFU)
		t.Run("UF2", testTwoUF2Boards)
		t.Run("rig", testThroughRig)
		t.Run("UF2 refusals", testUF2Refusals)
	})
}

// replug puts a device on the port, and waits for the kernel to have it.
func replug(t *testing.T, port *usbip.Port, d *usbip.Device) {
	t.Helper()
	if err := port.Plug(d); err != nil {
		t.Fatal(err)
	}
	waitFor(t, port, d.ID)
}

func waitFor(t *testing.T, port *usbip.Port, id usb.ID) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := port.Selector().Wait(ctx, usb.Device{}, id); err != nil {
		t.Fatal(err)
	}
}

func wantDFUUtilReads(t *testing.T, want []byte, args ...string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "back.bin")
	guest.Tool(t, append([]string{"dfu-util", "-d", bootloader.DFUBootloaderID.String(), "-U", path}, args...)...)
	got, _ := os.ReadFile(path)
	if err := compare(0, got[:min(len(got), len(want))], want); err != nil {
		t.Fatal("dfu-util: ", err)
	}
}

func testDfuSe(t *testing.T) {
	board := bootloader.DFU{Port: usbip.NewPort(t), Flash: bootloader.NewFlash(0x08000000, 32<<10, 2<<10), DfuSe: true}
	flasher := DFU{Selector: board.Port.Selector()}
	replug(t, board.Port, board.Bootloader())
	mustFail(t, flasher, load(t, "../testdata/low.elf"), "bytes at 0x0, which")
	mustFail(t, flasher, firmwareOf(firmware.Segment{Address: 0x1ffff800, Data: []byte{1, 2}}), "cannot write")
	other := load(t, "../testdata/stm32-dfuse.dfu")
	other.Parts[0].Image.USB.Product = 0x1234
	mustFail(t, flasher, other, "is for USB device 0483:1234")
	wantUntouched(t, board.Flash)

	f := load(t, "../testdata/stm32-dfuse.dfu")
	mustFlash(t, flasher, Request{Firmware: f}, Outcome{Verified: ReadBack})
	wantHeld(t, board.Flash, f)

	waitFor(t, board.Port, bootloader.DFUApplicationID) // so the next one must detach it
	data := pattern(9001, 3)
	mustFlash(t, flasher, Request{Firmware: firmwareOf(firmware.Segment{Address: 0x08002004, Data: data})}, Outcome{Verified: ReadBack})
	waitFor(t, board.Port, bootloader.DFUApplicationID)
	replug(t, board.Port, board.Bootloader())
	wantDFUUtilReads(t, data, "-a", "0", "-s", fmt.Sprint("0x08002004:", len(data)))

	board.Flash.Break(0x08000005)
	mustFail(t, flasher, f, "verify: 0x8000005 reads ff")
}

func testPlainDFU(t *testing.T) {
	board := bootloader.DFU{Port: usbip.NewPort(t), Flash: bootloader.NewFlash(0, 8<<10, 1<<10)}
	replug(t, board.Port, board.Bootloader())
	data := pattern(5000, 7)
	f := firmwareOf(firmware.Segment{Data: data})
	flasher := DFU{Selector: board.Port.Selector()}
	mustFail(t, flasher, f, `0 "image-0", 1 "image-1"`)

	flasher.Alt = "image-1"
	mustFlash(t, flasher, Request{Firmware: f, CanRestart: true}, Outcome{Verified: ReadBack, Halted: true})
	wantHeld(t, board.Flash, f)
	wantDFUUtilReads(t, data, "-a", "1")
	mustFail(t, flasher, firmwareOf(firmware.Segment{Data: pattern(9000, 0)}), "offset 8192: the device reports DFU status 8")
	mustFlash(t, flasher, Request{Firmware: f, CanRestart: true}, Outcome{Verified: ReadBack, Halted: true})

	board.Intolerant = true
	replug(t, board.Port, board.Bootloader())
	mustFlash(t, flasher, Request{Firmware: load(t, "../testdata/stm32-suffix.dfu")}, Outcome{})
	if err := compare(0, board.Flash.Read(752, 16), []byte(strings.Repeat("\xff", 16))); err != nil {
		t.Error("the suffix was sent: ", err)
	}
}

func newUF2Board(t *testing.T) *bootloader.UF2 {
	return &bootloader.UF2{Port: usbip.NewPort(t), Flash: bootloader.NewFlash(0x26000, 256<<10, 4<<10), Family: 0xada52840}
}

func testTwoUF2Boards(t *testing.T) {
	t.Run("touch", func(t *testing.T) {
		t.Parallel()
		board := newUF2Board(t)
		replug(t, board.Port, board.Application())
		f := load(t, "../testdata/nrf52840-gap.uf2")
		mustFlash(t, UF2{Selector: board.Port.Selector(), BoardID: bootloader.UF2BoardID}, Request{Firmware: f}, Outcome{})
		wantHeld(t, board.Flash, f)
	})
	t.Run("double reset", func(t *testing.T) {
		t.Parallel()
		board := newUF2Board(t)
		board.Hung = true
		replug(t, board.Port, board.Application())
		f := firmwareOf(firmware.Segment{Address: 0x27010, Data: pattern(100_000, 1)})
		flasher := UF2{Selector: board.Port.Selector(), Enter: []string{doubleReset}, Family: "nRF52840", Resetter: board}
		mustFlash(t, flasher, Request{Firmware: f}, Outcome{})
		wantHeld(t, board.Flash, f)
	})
}

func ztestOutput(result string) []byte {
	final := map[string]string{"PASS": "SUCCESSFUL", "FAIL": "FAILED"}[result]
	return fmt.Appendf(nil, "*** Booting Zephyr OS build v4 ***\nRunning TESTSUITE s\nSTART - test_a\n %s - test_a in 0.001 seconds\n"+
		"TESTSUITE s succeeded\nPROJECT EXECUTION %s\n", result, final)
}

// smpBoard prints a passing suite when its port is opened after an upload.
func smpBoard(t *testing.T) *usbip.Port {
	server, serial := &bootloader.SMP{Recovery: true, SlotSize: 4096}, &usbip.ACM{}
	requests, sink := io.Pipe()
	t.Cleanup(func() { sink.Close() })
	go server.Serve(struct {
		io.Reader
		io.Writer
	}{requests, serial})
	booted := false
	serial.Receive = func(data []byte) { _, _ = sink.Write(data) }
	serial.Changed = func(line usbip.LineState) {
		if image, _ := server.Running(); image != nil && line.DTR && !booted {
			booted = true
			_, _ = serial.Write(ztestOutput("PASS"))
		}
	}
	port, _ := usbip.Plug(t, &usbip.Device{ID: 0x2fe3_0100, Class: 2, Interfaces: serial.Interfaces(0)}, usb.TTY)
	return port
}

// testThroughRig has each console on the port that its flasher uses. The UF2
// board starts with firmware that fails, which must not count.
func testThroughRig(t *testing.T) {
	signed, _ := filepath.Abs(signedImage)
	dfuFile, _ := filepath.Abs("../testdata/stm32-dfuse.dfu")
	drive := newUF2Board(t)
	stm32 := bootloader.DFU{Port: usbip.NewPort(t), Flash: bootloader.NewFlash(0x08000000, 32<<10, 2<<10), DfuSe: true}
	replug(t, drive.Port, drive.Bootloader())
	replug(t, stm32.Port, stm32.Application())
	t.Chdir(t.TempDir())
	t.Setenv("RIG_STATE", t.TempDir())
	writeFile(t, "bench.yaml", fmt.Sprintf(`boards:
  drive: {platform: a, console: {driver: serial, usb_port: %[1]s, wait: 1m}, flash: {driver: uf2, usb_port: %[1]s, family: nrf52840}}
  smp: {platform: b, console: {driver: serial, usb_port: %[2]s}, flash: {driver: smp, usb_port: %[2]s}}
  stm32: {platform: c, flash: {driver: dfu, usb_port: %[3]s}}
`, drive.Port.Path, smpBoard(t).Path, stm32.Port.Path))
	writeFile(t, "fail.bin", string(ztestOutput("FAIL")))
	pass, _ := firmware.EncodeHex([]firmware.Segment{{Address: drive.Flash.Start, Data: ztestOutput("PASS")}})
	writeFile(t, "pass.hex", string(pass))
	writeFile(t, "profile.yaml", `suites:
  - {name: uf2, firmware: pass.hex, platform: a, format: ztest}
  - {name: smp, firmware: `+signed+`, platform: b, format: ztest}
`)
	for _, c := range [][]string{
		{"verified by read-back", "rig", "flash", "stm32", dfuFile},
		{"not verified", "rig", "flash", "drive", "fail.bin", "--address", "0x26000"},
		{"2 passed", "rig", "run", "profile.yaml"},
	} {
		if out := guest.Tool(t, c[1:]...); !strings.Contains(out, c[0]) {
			t.Errorf("%v printed no %q:\n%s", c[1:], c[0], out)
		}
	}
	wantHeld(t, stm32.Flash, load(t, dfuFile))
}

func testUF2Refusals(t *testing.T) {
	board := newUF2Board(t)
	board.Family = 0xe48bff56
	replug(t, board.Port, board.Bootloader())
	flasher := UF2{Selector: board.Port.Selector()}
	disk, err := waitUF2Disk(t.Context(), flasher.Selector)
	if err != nil {
		t.Fatal(err)
	}
	disk.Close()
	dir := t.TempDir()
	if err := unix.Mount(disk.Name(), dir, "vfat", unix.MS_RDONLY, ""); err != nil {
		t.Fatal(err)
	}
	info, _ := os.ReadFile(filepath.Join(dir, "INFO_UF2.TXT"))
	if err := unix.Unmount(dir, 0); err != nil || string(info) != disk.info {
		t.Fatalf("the kernel reads %q, and rig %q; %v", info, disk.info, err)
	}

	var written atomic.Int32
	stick, _ := usbip.Plug(t, bootloader.Stick(&written), usb.Disk)
	usbPatience = 2 * time.Second
	f := load(t, "../testdata/nrf52840-gap.uf2")
	mustFail(t, UF2{Selector: flasher.Selector, Family: "rp2040"}, f, "is for the family nrf52840, not rp2040")
	mustFail(t, UF2{Selector: flasher.Selector, BoardID: "other"}, f, `not "other"`)
	mustFail(t, flasher, load(t, "../testdata/stm32.elf"), "add family")
	mustFail(t, flasher, f, "did not take the image")
	wantUntouched(t, board.Flash)
	mustFail(t, UF2{Selector: stick.Selector(), Enter: []string{}}, f, "not a UF2 bootloader")
	if written.Load() != 0 {
		t.Error("an ordinary drive was written to")
	}
}
