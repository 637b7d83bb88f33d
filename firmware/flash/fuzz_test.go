package flash

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzUF2Drive(f *testing.F) {
	// A FAT16 volume of one-sector tables, whose only file is in its first cluster.
	disk := make([]byte, 4*512)
	copy(disk[11:], "\x00\x02\x01\x01\x00\x01\x10\x00\x00\x20\xf8\x01\x00")
	copy(disk[510:], "\x55\xaa")
	copy(disk[2*512:], "INFO_UF2TXT"+strings.Repeat("\x00", 15)+"\x02\x00\x20\x00\x00\x00")
	copy(disk[3*512:], "UF2 Bootloader\r\nBoard-ID: a\r\n")
	if drive, err := readUF2Drive(bytes.NewReader(disk)); err != nil || drive.field("Board-ID") != "a" {
		f.Fatalf("the seed reads as %+v, %v", drive, err)
	}
	f.Add(disk)
	f.Fuzz(func(t *testing.T, disk []byte) {
		if drive, err := readUF2Drive(bytes.NewReader(disk)); err == nil && strings.Contains(drive.field("Board-ID"), "\n") {
			t.Error("a field runs past its line")
		}
	})
}
