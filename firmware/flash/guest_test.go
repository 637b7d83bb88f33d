//go:build cgo

package flash

import (
	"context"
	"fmt"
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
	t.Parallel()
	modules := []string{"vhci-hcd", "cdc-acm", "usb-storage delay_use=0", "sd_mod", "vfat", "nls_cp437", "nls_ascii", "nls_utf8"}
	guest.Run(t, guest.Machine{Modules: modules}, func(t *testing.T) {
		usbPatience = time.Minute
		t.Run("DfuSe", testDfuSe)
		t.Run("DFU", testPlainDFU)
		t.Run("UF2", testTwoUF2Boards)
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
