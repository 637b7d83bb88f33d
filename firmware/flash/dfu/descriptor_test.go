package dfu

import (
	"slices"
	"testing"
)

const twoBanks = "@Internal Flash  /0x08000000/04*016Kg,01*064Ka/0x1FFFC000/01*016 e"

func TestParseLayout(t *testing.T) {
	got, err := ParseLayout(twoBanks)
	if err != nil || !slices.Equal(got, []Sectors{
		{0x08000000, 0x08010000, 16 << 10, true, true, true},
		{0x08010000, 0x08020000, 64 << 10, true, false, false},
		{0x1fffc000, 0x1fffc010, 16, true, false, true},
	}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzDescriptors(f *testing.F) {
	f.Add(twoBanks, []byte("\x09\x04\x00\x00\x00\xfe\x01\x02\x04\x09\x21\x0b\xff\x00\x00\x08\x1a\x01"))
	f.Fuzz(func(t *testing.T, name string, descriptors []byte) {
		layout, _ := ParseLayout(name)
		if slices.ContainsFunc(layout, func(s Sectors) bool { return s.Size == 0 }) {
			t.Fatal("a sector has no size")
		}
		if function, err := Describe(descriptors); err == nil && (function.TransferSize == 0 || len(function.Settings) == 0) {
			t.Fatalf("got %+v", function)
		}
	})
}
