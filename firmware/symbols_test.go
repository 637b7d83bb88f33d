package firmware

import (
	"debug/elf"
	"path/filepath"
	"testing"
)

func TestDescribe(t *testing.T) {
	const full = "inner (places.c:6) inlined in outer (places.c:11), called from _start (places.c:23)"
	for debug, want := range map[string]string{"-gdwarf-4": full, "-gdwarf-5": full, "-g0": "outer, called from _start"} {
		path := filepath.Join(t.TempDir(), "a.elf")
		run(t, "gcc", "-nostdlib", "-static", "-O1", debug, "-ffunction-sections", "-Wl,--build-id=none,--gc-sections,-Ttext=0x40", "-o", path, "testdata/places.c")
		f, err := elf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		table, _ := f.Symbols()
		f.Close()
		labels := map[string]uint64{}
		for _, symbol := range table {
			labels[symbol.Name] = symbol.Value
		}
		symbols, err := ReadSymbols(path)
		if err != nil {
			t.Fatal(err)
		}
		if got := symbols.Describe(Registers{PC: labels["here"], LR: labels["back"]}); got != want {
			t.Errorf("%s: got %q, want %q", debug, got, want)
		}
		if got := symbols.Describe(Registers{PC: 0x300, LR: 0xfffffffd}); got != "0x00000300" {
			t.Errorf("%s: an address in no function is %q", debug, got)
		}
	}
	if got := (*Symbols)(nil).Describe(Registers{PC: 0x1234, LR: 0x55}); got != "0x00001234" {
		t.Errorf("with no symbols, got %q", got)
	}
}
