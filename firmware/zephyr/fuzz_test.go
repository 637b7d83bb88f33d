package zephyr

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzCoverage(f *testing.F) {
	f.Add(CoverageStart + "\n*/a/b.gcda<61646367\n" + CoverageEnd)
	f.Fuzz(func(t *testing.T, console string) {
		err := ReadCoverage(strings.NewReader(console), func(_ string, data []byte) error {
			if len(data) == 0 || len(data)%4 != 0 {
				t.Errorf("saved %x", data)
			}
			return nil
		})
		if err == nil && !strings.Contains(console, CoverageEnd) {
			t.Error("a dump with no end was accepted")
		}
	})
}

func FuzzPatternsAndSymbols(f *testing.F) {
	f.Add(`(?P<n>\d{,3})\Z`, "12\n_ZL28z_ztest_unit_test__a__test_b")
	f.Fuzz(func(t *testing.T, python, text string) {
		_, refused := GoPattern(python)
		if _, err := (&Record{Regex: []string{python}, AsJSON: []string{"n"}, Merge: true}).Extract(strings.NewReader(text)); (err == nil) != (refused == nil) {
			t.Errorf("%v, but the pattern gave %v", err, refused)
		}
		if name, ok := caseOfSymbol(text[strings.IndexByte(text, '\n')+1:]); ok && !strings.Contains(name, ".") {
			t.Errorf("the case %q has no suite", name)
		}
	})
}

// fill writes files below dir until the test ends.
func fill(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		succeed(t, os.MkdirAll(filepath.Dir(path), 0o755))
		succeed(t, os.WriteFile(path, []byte(text), 0o644))
		t.Cleanup(func() { os.Remove(path) }) // ext4 flushes a file that is written over
	}
}

func FuzzBuildFolder(f *testing.F) {
	f.Add("{default: a, build_dir: 'C:\\b', domains: [{name: a, build_dir: 'C:\\b\\a'}], flash_order: [a]}",
		"{flash-runner: esp32, args: {esp32: [--esp-app-address=0x10]}, config: {bin_file: /b/signed.bin}}",
		"cmake: {board: {name: dk, qualifiers: soc/cpu, revision: 1.0}}",
		"CONFIG_BOARD=\"dk\"\nCONFIG_FLASH_BASE_ADDRESS=0x8000\nCONFIG_FLASH_LOAD_OFFSET=0x10\n")
	dir := f.TempDir()
	succeed(f, os.MkdirAll(dir+"/a/zephyr", 0o755))
	succeed(f, os.WriteFile(dir+"/a/zephyr/signed.bin", []byte("image"), 0o644))
	f.Fuzz(func(t *testing.T, domains, runners, info, config string) {
		runners = strings.ReplaceAll(runners, "..", "__") // so that no output lies outside the folder
		fill(t, dir, map[string]string{"domains.yaml": domains, "a/zephyr/runners.yaml": runners, "a/build_info.yml": info, "a/zephyr/.config": config})
		loaded, err := Load(dir, Options{})
		if err != nil {
			return
		}
		for _, part := range loaded.Parts {
			if !strings.HasPrefix(part.Image.Path, dir+"/") || part.Image.Unplaced {
				t.Errorf("got %+v", part.Image)
			}
		}
	})
}

func FuzzQuarantine(f *testing.F) {
	f.Add(`[{scenarios: ['kernel\..*'], platforms: all, expires: 2030-01-31}, {cases: [a|b], simulations: [qemu], comment: slow}]`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		fill(t, dir, map[string]string{"q.yaml": text})
		entries, _ := ReadQuarantine([]string{dir + "/q.yaml"})
		for _, e := range entries {
			e.Covers(&Scenario{Instance: Instance{Name: "kernel.a", Platform: "dk"}, Traits: &Traits{Simulation: "qemu"}})
			if e.Whole() && !e.CoversCase("a") || e.String() == "" {
				t.Errorf("got %+v", e)
			}
		}
	})
}
