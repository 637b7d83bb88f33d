package flash

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/fixtures/bootloader"
	"hilrig/fixtures/guest"
)

func TestMain(m *testing.M) { guest.Main(m) }

func load(t testing.TB, path string) *firmware.Firmware {
	t.Helper()
	f, err := zephyr.Load(path, zephyr.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func firmwareOf(segments ...firmware.Segment) *firmware.Firmware {
	return &firmware.Firmware{Path: "test.hex", Parts: []firmware.Part{{Image: &firmware.Image{Path: "test.hex", Format: firmware.Hex, Segments: segments}}}}
}

// pattern returns bytes of every value, which do not repeat at a power of two.
func pattern(size int, seed byte) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i+i/251) + seed
	}
	return data
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// mustFlash requires an outcome, and one call of Starting unless the board is left halted.
func mustFlash(t testing.TB, flasher Flasher, r Request, want Outcome) (log string) {
	t.Helper()
	var text strings.Builder
	starts, also := 0, r.Starting
	r.Log, r.Starting = &text, func() {
		if starts++; also != nil {
			also()
		}
	}
	got, err := flasher.Flash(t.Context(), r)
	if err != nil || got != want || starts > 1 || (starts == 0) != want.Halted {
		t.Fatalf("got %+v, %v after %d starts; want %+v\n%s", got, err, starts, want, text.String())
	}
	return text.String()
}

func mustFail(t testing.TB, flasher Flasher, f *firmware.Firmware, text string) {
	t.Helper()
	_, err := flasher.Flash(t.Context(), Request{Firmware: f})
	wantError(t, err, text)
}

// wantHeld requires memory to hold the firmware, and its old bytes in every page that the firmware does not touch.
func wantHeld(t testing.TB, memory *bootloader.Flash, f *firmware.Firmware) {
	t.Helper()
	want := bytes.Repeat([]byte{bootloader.Old}, memory.Size())
	for _, part := range f.Parts {
		for _, s := range firmware.Pad(part.Image.Segments, uint64(memory.PageSize)) {
			copy(want[s.Address-memory.Start:], s.Data)
		}
	}
	if err := compare(memory.Start, memory.Read(memory.Start, memory.Size()), want); err != nil {
		t.Fatal(err)
	}
}

func wantUntouched(t testing.TB, memory *bootloader.Flash) {
	t.Helper()
	wantHeld(t, memory, firmwareOf())
}
