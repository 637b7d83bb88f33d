package firmware

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

// sRecord writes one line, with its length and checksum.
func sRecord(kind int, fields ...byte) string {
	record := append([]byte{byte(len(fields) + 1)}, fields...)
	return fmt.Sprintf("S%d%X%02X\n", kind, record, ^byteSum(record))
}

func TestSRecordsAsToolchainsWriteThem(t *testing.T) {
	one := sRecord(1, 0, 0, 0xaa)
	var many strings.Builder
	for at := range 0x10001 {
		many.WriteString(sRecord(2, byte(at>>16), byte(at>>8), byte(at), 0xaa))
	}
	for name, c := range map[string]struct {
		file string
		size int
	}{
		"a header with no address": {sRecord(0) + one + sRecord(9, 0, 0), 1},
		"a count and no end":       {one + sRecord(5, 0, 1), 1},
		"an S5 of 3 bytes":         {one + sRecord(5, 0, 0, 1), 1},
		"an S5 of 4 bytes":         {one + sRecord(5, 0, 0, 0, 1) + sRecord(7, 0, 0, 0, 0), 1},
		"an S6 of 4 bytes":         {one + sRecord(6, 0, 0, 0, 1), 1},
		"an empty record, counted": {one + sRecord(1, 0, 9) + sRecord(5, 0, 2), 1},
		"an S5 that wrapped":       {many.String() + sRecord(5, 0, 1), 0x10001},
		"an S6":                    {many.String() + sRecord(6, 1, 0, 1), 0x10001},
	} {
		image, err := ParseImage("a.srec", []byte(c.file), nil)
		if err != nil || len(image.Segments) != 1 || !bytes.Equal(image.Segments[0].Data, bytes.Repeat([]byte{0xaa}, c.size)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDamagedSRecords(t *testing.T) {
	one := sRecord(1, 0, 0, 0xaa)
	for file, want := range map[string]string{
		one + sRecord(5, 0, 1, 0, 0):                 "counts 65536 data records",
		one + sRecord(5, 0, 0, 0, 0, 1):              "length is wrong",
		one + sRecord(5, 1):                          "length is wrong",
		one + sRecord(4, 0, 0):                       "not a record type",
		sRecord(3, 0, 0, 0) + sRecord(7, 0, 0, 0, 0): "length is wrong",
		one + sRecord(5, 0, 1) + sRecord(1, 0, 1, 0): "cut short",
		one + sRecord(9, 0, 0) + sRecord(1, 0, 1, 0): "after the end record",
	} {
		if _, err := ParseImage("a.srec", []byte(file), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error with %q", file, err, want)
		}
	}
}
