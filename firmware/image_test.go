package firmware

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func sample(t testing.TB, name string) []byte {
	t.Helper()
	file, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// samples maps each file to its rows of the index: start, length and SHA-256.
func samples(t testing.TB) map[string][]string {
	rows := map[string][]string{}
	for _, line := range strings.Split(strings.TrimSpace(string(sample(t, "index.tsv"))), "\n")[1:] {
		fields := strings.Split(line, "\t")
		rows[fields[0]] = append(rows[fields[0]], strings.Join(fields[1:4], " "))
	}
	return rows
}

func rowsOf(image *Image) (rows []string) {
	for _, s := range image.Segments {
		rows = append(rows, fmt.Sprintf("%#08x %d %s", s.Address, len(s.Data), Digest(s.Data)))
	}
	return rows
}

func mustParse(t rapid.TB, name string, file []byte) *Image {
	t.Helper()
	image, err := ParseImage(name, file, nil)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func run(t testing.TB, args ...string) string {
	t.Helper()
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestSamples(t *testing.T) {
	for name, want := range samples(t) {
		var address *uint64
		if mustParse(t, name, sample(t, name)).Unplaced {
			start, _ := strconv.ParseUint(strings.Fields(want[0])[0], 0, 64)
			address = &start
		}
		image, err := ReadImage(filepath.Join("testdata", name), address)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, rowsOf(image)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
	got := mustParse(t, "a.bin", sample(t, "mcuboot-p256.signed.bin")).MCUboot
	if len(got) != 1 || got[0].Version != "1.2.3+4" || got[0].Signature != "ECDSA" || got[0].Length != 1415 {
		t.Errorf("the MCUboot header reads as %+v", got)
	}
}

func TestTextAsPeopleSaveIt(t *testing.T) {
	for _, name := range []string{"low-linear-lf.hex", "stm32.srec"} {
		clean := strings.ReplaceAll(string(sample(t, name)), "\r", "")
		for how, text := range map[string]string{
			"BOM": "\ufeff" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
			"lower case": strings.ToLower(clean), "blank lines": "\n" + strings.ReplaceAll(clean, "\n", " \n\n\t"),
			"no last newline": strings.TrimSpace(clean), "padding": clean + "\x1a\x00\x00",
		} {
			if got := rowsOf(mustParse(t, "no-extension", []byte(text))); !slices.Equal(got, samples(t)[name]) {
				t.Errorf("%s with %s: %v", name, how, got)
			}
		}
	}
}

func TestNoCutFileIsTaken(t *testing.T) {
	for name, want := range samples(t) {
		file := sample(t, name)
		if name == "stm32-fill-ff.bin" { // a raw image cannot show it
			continue
		}
		whole := mustParse(t, name, file)
		for size := 4; size < min(len(file), 2500); size++ { // the rest is padding
			image, err := ParseImage(name, file[:size], nil)
			// Only a last newline or a slot's padding may go unnoticed.
			if err == nil && !slices.Equal(rowsOf(image), want) && (whole.MCUboot == nil || size < whole.MCUboot[0].Length) {
				t.Fatalf("%s is taken when cut to %d bytes", name, size)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	flip := func(name string, at int) []byte {
		file := sample(t, name)
		file[at] ^= 1
		return file
	}
	hex, uf2 := sample(t, "low-linear-lf.hex"), sample(t, "nrf52840-gap.uf2")
	overlap, _ := EncodeHex([]Segment{{Address: 0x100, Data: make([]byte, 64)}, {Address: 0x130, Data: make([]byte, 64)}})
	badInHex, _ := EncodeHex([]Segment{{Address: 0xc000, Data: flip("mcuboot-hash-only.bin", 600)}})
	var crumbs []Segment
	for i := range uint64(MaxSegments + 1) {
		crumbs = append(crumbs, Segment{Address: 2 * i, Data: []byte{1}})
	}
	scattered, _ := EncodeHex(crumbs)
	for _, c := range []struct {
		name string
		file []byte
		want string
	}{
		{"a.hex", flip("low-linear-lf.hex", 26), "line 2: the record's checksum is wrong"},
		{"a.hex", slices.Concat(hex, hex), "after the end record"},
		{"a.hex", overlap, "overlap from 0x130 to 0x140"},
		{"a.hex", scattered, "over the limit of 4096"},
		{"a.hex", []byte(":00000001FF\n"), "loads nothing"},
		{"a.hex", []byte("\xff\xfe:\x000\x00"), "UTF-16"},
		{"A.HEX", []byte("<html>Not found</html>"), `a record starts with ":"`},
		{"a.srec", []byte("S1040000AA51\nS5030002FA\n"), "counts 2 data records"},
		{"a.uf2", slices.Concat(uf2[:512], uf2[1024:]), "block 1 of 4 is missing"},
		{"a.uf2", slices.Concat(uf2, uf2), "overlap"},
		{"a.uf2", flip("nrf52840-gap.uf2", 1023), "block 1 has the wrong magic"},
		{"a.dfu", flip("stm32-dfuse.dfu", 400), "CRC is wrong"},
		{"a.bin", flip("stm32-suffix.dfu", 400), "CRC is wrong"},
		{"a.bin", flip("mcuboot-p256-protected-confirmed.bin", 0x200+752+8), "hash does not match"},
		{"a.hex", badInHex, "MCUboot image at 0xc000: its hash does not match"},
		{"a.elf", flip("low.elf", 0), "damaged elf image"},
		{"a.bin", nil, "empty"},
		{"a.bin", []byte("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
		{"a.zip", []byte("PK\x03\x04"), "not an ELF"},
	} {
		if _, err := ParseImage(c.name, c.file, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
	if _, err := ParseImage("a.hex", hex, new(uint64(0))); err == nil {
		t.Error("a HEX file took an address")
	}
}

func TestUF2WithSeveralFamilies(t *testing.T) {
	segments := []Segment{{Address: 0x10000000, Data: make([]byte, 512)}}
	a, _ := EncodeUF2(segments, 0xe48bff56)
	b, _ := EncodeUF2(segments, 0xe48bff59)
	lone, _ := EncodeUF2([]Segment{{Address: 0x10ffff00, Data: []byte{1}}}, UF2Absolute)
	binary.LittleEndian.PutUint32(lone[24:], 2)
	if banks := mustParse(t, "a.uf2", slices.Concat(lone, a, b)).Banks(); len(banks) != 3 {
		t.Errorf("got the families %x", banks)
	}
}

// A page-aligned program header starts below the image, where a bootloader lives.
func TestELFLoadsNoHeader(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.elf")
	run(t, "gcc", "-nostdlib", "-static", "-O1", "-Wl,--build-id=none,-z,noseparate-code,-Ttext=0x26400", "-o", path, "testdata/places.c")
	image, err := ReadImage(path, nil)
	if err != nil || image.Segments[0].Address != 0x26400 {
		t.Fatalf("got %v, %v", rowsOf(image), err)
	}
}

func TestEncodersAgreeWithTheParsers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var segments []Segment
		at := rapid.SampledFrom([]uint64{0, 0xfff0, 0x0800fe00}).Draw(t, "start")
		for range rapid.IntRange(1, 4).Draw(t, "count") {
			data := append([]byte{1}, rapid.SliceOfN(rapid.Byte(), 0, 600).Draw(t, "data")...)
			segments = append(segments, Segment{Address: at, Data: data})
			at += uint64(len(data)) + rapid.Uint64Range(1, 0x20000).Draw(t, "gap")
		}
		hex, _ := EncodeHex(rapid.Permutation(segments).Draw(t, "order"))
		if diff := cmp.Diff(segments, mustParse(t, "a.hex", hex).Segments); diff != "" {
			t.Fatal(diff)
		}
		uf2, _ := EncodeUF2(segments, 0)
		if diff := cmp.Diff(Pad(segments, 256), mustParse(t, "a.uf2", uf2).Segments); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestObjcopyReadsOurHex(t *testing.T) {
	dir, data := t.TempDir(), bytes.Repeat([]byte("0123456"), 20_000)
	hex, _ := EncodeHex([]Segment{{Address: 0x0800fff3, Data: data}})
	if err := os.WriteFile(dir+"/a.hex", hex, 0o644); err != nil {
		t.Fatal(err)
	}
	run(t, "objcopy", "-I", "ihex", "-O", "srec", dir+"/a.hex", dir+"/a.srec")
	image, err := ReadImage(dir+"/a.srec", nil)
	if err != nil || !cmp.Equal(image.Segments, []Segment{{Address: 0x0800fff3, Data: data}}) {
		t.Fatalf("the bytes came back changed: %v", err)
	}
}

func TestSamePlatform(t *testing.T) {
	for pair, want := range map[string]bool{
		"qemu_cortex_m3 qemu_cortex_m3/ti_lm3s6965": true, "qemu_cortex_m3 qemu_cortex_m0": false,
		"native_sim native_sim/native": true, "native_sim native_sim/native/64": false,
		"native_sim//64 native_sim/native/64": true, "native_sim_64 native_sim/native/64": true,
		"mps2/an385 mps2_an385": true, "mps2/an385 mps2/an386": false,
		"nrf9160dk@0.14.0/nrf9160 nrf9160dk/nrf9160": true, "nrf9160dk@0.14.0/nrf9160 nrf9160dk@0.7.0/nrf9160": false,
		"board@1 board@1.0.0": true, "board@10 board@1": false, "board@A board@a": true,
		"nrf5340dk/nrf5340/cpuapp nrf5340dk/nrf5340/cpunet": false, "nrf5340dk/nrf5340/cpuapp nrf5340dk/nrf5340/cpuapp/ns": false,
	} {
		a, b, _ := strings.Cut(pair, " ")
		if SamePlatform(a, b) != want || SamePlatform(b, a) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}
