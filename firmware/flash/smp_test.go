package flash

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/creack/pty"

	"hilrig/devices/console"
	"hilrig/fixtures/bootloader"
)

const signedImage = "../testdata/mcuboot-p256.signed.bin"

func serveSMP(t *testing.T, board *bootloader.SMP) SMP {
	t.Helper()
	far, near, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	go board.Serve(far)
	return SMP{Serial: console.Serial{Path: near.Name()}}
}

func wantSMPImage(t *testing.T, board *bootloader.SMP, path string, wantTrial bool) {
	t.Helper()
	image := load(t, path).Parts[0].Image
	if got, onTrial := board.Running(); !bytes.Equal(got, image.Segments[0].Data[:image.MCUboot[0].Length]) || onTrial != wantTrial {
		t.Fatalf("the board runs %d bytes, on trial %v; want %s", len(got), onTrial, path)
	}
}

func TestSMPToAnApplication(t *testing.T) {
	const padded = "../testdata/mcuboot-p256-protected-confirmed.bin"
	board := &bootloader.SMP{SlotSize: 4096}
	flasher := serveSMP(t, board)
	mustFlash(t, flasher, Request{Firmware: load(t, signedImage)}, Outcome{})
	wantSMPImage(t, board, signedImage, false)

	before := board.Uploaded()
	mustFlash(t, flasher, Request{Firmware: load(t, signedImage)}, Outcome{Verified: Hash})
	if board.Uploaded() != before {
		t.Error("the running image was uploaded again")
	}

	flasher.Trial = true
	mustFlash(t, flasher, Request{Firmware: load(t, padded)}, Outcome{})
	wantSMPImage(t, board, padded, true)
	mustFail(t, flasher, load(t, padded), "is on trial")
	flasher.Trial = false
	mustFlash(t, flasher, Request{Firmware: load(t, padded)}, Outcome{Verified: Hash})
	wantSMPImage(t, board, padded, false)
}

func TestSMPSaysWhenItGetsOnlyATrial(t *testing.T) {
	board := &bootloader.SMP{SlotSize: 4096, TrialOnly: true}
	flasher := serveSMP(t, board)
	for _, path := range []string{signedImage, "../testdata/mcuboot-p256-protected-confirmed.bin"} {
		if outcome, err := flasher.Flash(t.Context(), Request{Firmware: load(t, path)}); err != nil || !strings.Contains(outcome.Note, "on trial") {
			t.Fatalf("got %+v, %v", outcome, err)
		}
		wantSMPImage(t, board, path, true)
	}
}

func TestSMPToSerialRecoveryOverALossyLine(t *testing.T) {
	t.Parallel()
	board := &bootloader.SMP{Recovery: true, SlotSize: 4096, Lose: func(n int) bool { return n == 1 || n == 6 }}
	mustFlash(t, serveSMP(t, board), Request{Firmware: load(t, signedImage), CanRestart: true}, Outcome{Verified: Hash, Halted: true})
	wantSMPImage(t, board, signedImage, false)
}

func TestSMPToAServerThatBuffersTwoLines(t *testing.T) {
	t.Parallel()
	board := &bootloader.SMP{SlotSize: 4096, MaxLines: 2}
	mustFlash(t, serveSMP(t, board), Request{Firmware: load(t, signedImage)}, Outcome{})
	wantSMPImage(t, board, signedImage, false)
}

func TestSMPFailures(t *testing.T) {
	f := load(t, signedImage)
	mustFail(t, serveSMP(t, &bootloader.SMP{SlotSize: 1024}), f, "too large for its slot")
	mustFail(t, serveSMP(t, &bootloader.SMP{SlotSize: 4096, Corrupt: true}), f, "does not list the image")
	mustFail(t, serveSMP(t, &bootloader.SMP{}), load(t, "../testdata/stm32.elf"), "not one MCUboot image")

	ctx, cancel := context.WithCancel(t.Context())
	silent := serveSMP(t, &bootloader.SMP{Lose: func(int) bool { cancel(); return true }})
	if _, err := silent.Flash(ctx, Request{Firmware: f}); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled flash gave %v", err)
	}
}
