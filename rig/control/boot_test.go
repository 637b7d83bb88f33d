package control

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"hilrig/firmware"
	"hilrig/firmware/flash"
	"hilrig/firmware/zephyr"
	images "hilrig/fixtures/firmware"
	"hilrig/rig"
	"hilrig/rig/bench"
)

func image(t testing.TB, name string) *firmware.Firmware {
	t.Helper()
	f, err := zephyr.Load(images.Write(t, name), zephyr.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func holdOne(t testing.TB, c *Controller, want Want) *Hold {
	t.Helper()
	h, err := c.Hold(t.Context(), Request{Boards: map[string]Want{"": want}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Release() })
	return h
}

// readUntil returns a console's output as far as some text, or as far as an error.
func readUntil(t testing.TB, c *Console, text string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var all strings.Builder
	for !strings.Contains(all.String(), text) {
		chunk, err := c.Next(ctx)
		if err != nil {
			return all.String(), err
		}
		all.Write(chunk.Data)
	}
	return all.String(), nil
}

func wantFault(t *testing.T, err error, reason rig.Reason, text string) {
	t.Helper()
	if fault, ok := errors.AsType[*rig.Fault](err); !ok || fault.Reason != reason || !strings.Contains(fault.Detail, text) {
		t.Fatalf("got %#v, want a %s fault that says %q", err, reason, text)
	}
}

func do(t testing.TB, h Session, a Action) rig.Observation {
	t.Helper()
	o, err := h.Do(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestBootShowsOnlyTheNewImage(t *testing.T) {
	h := holdOne(t, New(&bench.Bench{}), Want{Platform: "qemu_cortex_m3"})
	for _, c := range []struct{ image, end string }{{"fail.elf", "Booting"}, {"pass.elf", "PROJECT EXECUTION SUCCESSFUL"}} {
		boot, err := h.Boot(t.Context(), "", image(t, c.image), nil)
		if err != nil {
			t.Fatal(err)
		}
		output, err := readUntil(t, boot.Console, c.end)
		boot.Console.Close()
		if err != nil || !strings.HasPrefix(strings.TrimSpace(output), "*** Booting") || strings.Count(output, "Booting") != 1 || boot.Verified != flash.ReadBack {
			t.Fatalf("%s: verified by %q, %v:\n%s", c.image, boot.Verified, err, output)
		}
	}
	do(t, h, Action{Expect: &Expect{Output: "^ready$"}})
	do(t, h, Action{Send: &Send{Line: "store 41", Expect: "stored"}})
	do(t, h, Action{Power: &Power{State: "cycle"}})
	do(t, h, Action{Expect: &Expect{Output: "ready"}})
	if o := do(t, h, Action{Send: &Send{Line: "load", Expect: `value (?P<n>\d+)`}}); o.Values["n"] != "41" {
		t.Fatalf("after a power cycle: %+v", o)
	}
}

func TestALockupIsACrashAndAHangHasAPlace(t *testing.T) {
	h := holdOne(t, New(&bench.Bench{}), Want{Name: "qemu_cortex_m3"})
	boot, err := h.Boot(t.Context(), "", image(t, "lockup.elf"), nil)
	if err != nil {
		t.Fatal(err)
	}
	output, err := readUntil(t, boot.Console, "PROJECT")
	wantFault(t, err, rig.Crash, "locked up")
	if !strings.Contains(output, "START - test_crc") {
		t.Fatalf("output before the lockup is missing:\n%s", output)
	}
	if boot, err = h.Boot(t.Context(), "", image(t, "hang.elf"), nil); err != nil {
		t.Fatal(err)
	}
	if _, err := readUntil(t, boot.Console, "START - test_crc"); err != nil {
		t.Fatal(err)
	}
	if at, known, err := h.Locate(t.Context(), ""); !known || at.PC == 0 {
		t.Fatalf("got %+v, %v", at, err)
	}
}

func TestBootRefusesAnImageForAnotherBoard(t *testing.T) {
	f := image(t, "pass.elf")
	f.Platform = "nrf52840dk/nrf52840"
	_, err := holdOne(t, New(&bench.Bench{}), Want{Platform: "qemu_cortex_m3"}).Boot(t.Context(), "", f, nil)
	wantFault(t, err, rig.WrongFirmware, "nrf52840dk")
}
