package firmware

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// checkAnyImage holds a file that is taken to what Image promises, and to a round trip through HEX.
func checkAnyImage(t *testing.T, name string, file []byte) {
	image, err := ParseImage(name, file, nil)
	if err != nil {
		return
	}
	if again, err := Join(image.Segments); err != nil || len(again) == 0 || len(again) != len(image.Segments) {
		t.Fatalf("the segments are not joined: %v", err)
	}
	if !slices.Equal(image.Banks(), []uint32{0}) {
		return
	}
	if hex, err := EncodeHex(image.Segments); err == nil && !slices.Equal(rowsOf(mustParse(t, "a.hex", hex)), rowsOf(image)) {
		t.Fatal(cmp.Diff(image.Segments, mustParse(t, "a.hex", hex).Segments))
	}
}

func FuzzParseImage(f *testing.F) {
	for name := range samples(f) {
		f.Add(filepath.Ext(name), sample(f, name))
	}
	f.Fuzz(func(t *testing.T, extension string, file []byte) { checkAnyImage(t, "a"+extension, file) })
}

// FuzzBehindChecksums adds the lengths and checksums, which a changed file almost never keeps.
// A record is its type and its fields, and a newline parts two.
func FuzzBehindChecksums(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x10\x00\n\x00\xff\xfeabcd\n\x04\x00\x00\x08\x00\n\x00\x00\x10ef\n\x01\x00\x00"))
	f.Add([]byte("\x00\x00\x00HDR\n\x01\x00\x10ab\n\x03\x08\x00\x00\x00cd\n\x05\x00\x02\n\x07\x00\x00\x00\x00"))
	dfuSe := sample(f, "stm32-dfuse.dfu")
	f.Add(dfuSe[:len(dfuSe)-4])
	f.Fuzz(func(t *testing.T, content []byte) {
		var hex, srec []byte
		for record := range bytes.SplitSeq(content, []byte("\n")) {
			if len(record) >= 3 {
				srec = append(srec, sRecord(int(record[0]%10), record[1:]...)...)
				record = append([]byte{byte(len(record) - 3), record[1], record[2], record[0]}, record[3:]...)
				hex = fmt.Appendf(hex, ":%X%02X\n", record, -byteSum(record))
			}
		}
		checkAnyImage(t, "a.hex", hex)
		checkAnyImage(t, "a.srec", srec)
		checkAnyImage(t, "a.dfu", binary.LittleEndian.AppendUint32(slices.Clip(content), ^crc32.ChecksumIEEE(content)))
	})
}

func FuzzSymbols(f *testing.F) {
	path := filepath.Join(f.TempDir(), "a.elf")
	for _, debug := range []string{"-gdwarf-4", "-gdwarf-5"} {
		run(f, "gcc", "-nostdlib", "-static", "-O1", debug, "-Wl,-n,--build-id=none,-Ttext=0x40", "-o", path, "testdata/places.c")
		file, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		defer os.Remove(path) // ext4 flushes a file that is written over
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		symbols, _ := ReadSymbols(path)
		for pc := uint64(0x40); pc < 0x80; pc += 8 {
			if symbols.Describe(Registers{PC: pc, LR: pc + 5}) == "" {
				t.Fatalf("%#x has no description", pc)
			}
		}
	})
}

func FuzzPlatform(f *testing.F) {
	f.Add("nrf9160dk@0.14.0/nrf9160/ns", "nrf9160dk_nrf9160_ns")
	f.Add("native_sim//64", "native_sim/native/64")
	f.Fuzz(func(t *testing.T, a, b string) {
		if !SamePlatform(a, a) || SamePlatform(a, b) != SamePlatform(b, a) {
			t.Error("being the same platform is not reflexive and symmetric")
		}
	})
}
