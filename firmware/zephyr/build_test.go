package zephyr_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
)

// buildFolder makes a folder of files. A text that starts with @ names an image to copy.
func buildFolder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		data := []byte(text)
		var err error
		if image, ok := strings.CutPrefix(text, "@"); ok {
			data, err = os.ReadFile(filepath.Join("../testdata", image))
		}
		path := filepath.Join(dir, name)
		if err != nil || os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, data, 0o644) != nil {
			t.Fatal("cannot make ", path, err)
		}
	}
	return dir
}

func TestLoadACopiedSysbuild(t *testing.T) {
	dir := buildFolder(t, map[string]string{
		"hello_world/zephyr/zephyr.hex": "@low-linear-lf.hex", "hello_world/zephyr/zephyr.elf": "@low.elf",
		"remote/zephyr/zephyr.elf": "@low.elf", "run_id.txt": "stale", "CMakeCache.txt": "TC_RUNID_X=1\r\nTC_RUNID:UNINITIALIZED=abc\r\n",
	})
	if err := os.CopyFS(dir, os.DirFS("testdata/builds/nrf5340dk-2images")); err != nil {
		t.Fatal(err)
	}
	f, err := zephyr.Load(dir, zephyr.Options{Platform: "nrf5340dk//cpuapp"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, p := range f.Parts {
		got = append(got, p.Domain, p.Platform, strings.TrimPrefix(p.Image.Path, dir), p.Runner, p.Args["jlink"][1])
	}
	if !slices.Equal(got, []string{
		"remote", "nrf5340dk/nrf5340/cpunet", "/remote/zephyr/zephyr.elf", "nrfutil", "--device=nrf5340_xxaa_net",
		"hello_world", "nrf5340dk/nrf5340/cpuapp", "/hello_world/zephyr/zephyr.hex", "nrfutil", "--device=nrf5340_xxaa_app",
	}) {
		t.Errorf("got the parts %q", got)
	}
	if cheap, _ := zephyr.Identify(dir, zephyr.Options{}); cheap.RunID != "abc" {
		t.Errorf("got the RunID %q", cheap.RunID)
	}
	// Load also sees that this image has no code to print it.
	if f.Identity != (firmware.Identity{Platform: "nrf5340dk/nrf5340/cpuapp"}) || f.ELF != dir+"/hello_world/zephyr/zephyr.elf" || len(f.Hashes) != 2 {
		t.Errorf("got %+v", f)
	}
	for _, path := range []string{dir, f.ELF} {
		if _, err := zephyr.Identify(path, zephyr.Options{Platform: "nrf52840dk/nrf52840"}); err == nil || !strings.Contains(err.Error(), "was built for nrf5340dk") {
			t.Errorf("%s for another board: %v", path, err)
		}
	}
}

func TestLoadChoosesTheOutput(t *testing.T) {
	const config = "CONFIG_BOARD=\"old_board\"\nCONFIG_FLASH_BASE_ADDRESS=0x8000000\nCONFIG_FLASH_LOAD_OFFSET=0xc000\n"
	for runners, want := range map[string]string{
		"hex_file: zephyr.hex, bin_file: zephyr.bin":                      "zephyr.hex",
		"bin_file: zephyr.bin}\nargs: {esp32: [--esp-app-address=0x1000]": "zephyr.bin",
		"bin_file: zephyr.bin":                                            "zephyr.elf",
		"hex_file: zephyr.hex, bin_file: zephyr.signed.bin":               "zephyr.signed.bin",
		"hex_file: /ci/build/merged.hex":                                  "merged.hex",
		`hex_file: 'C:\ci\build\zephyr\zephyr.hex'`:                       "zephyr.hex",
		"hex_file: zephyr.signed.hex, bin_file: zephyr.lost.bin":          "", // never the unsigned one instead
	} {
		dir := buildFolder(t, map[string]string{
			"zephyr/runners.yaml": "config: {" + runners + "}", "zephyr/.config": config, "zephyr/zephyr.elf": "@stm32.elf",
			"zephyr/zephyr.hex": "@stm32-linear-crlf.hex", "merged.hex": "@stm32-linear-crlf.hex",
			"zephyr/zephyr.bin": "@stm32-fill-ff.bin", "zephyr/zephyr.signed.bin": "@mcuboot-hash-only.bin",
		})
		f, err := zephyr.Load(dir, zephyr.Options{})
		if (err != nil) != (want == "") {
			t.Fatalf("%s: %v", runners, err)
		} else if err != nil {
			continue
		}
		image := f.Parts[0].Image
		if filepath.Base(image.Path) != want || f.Platform != "old_board" || image.MCUboot != nil && image.Segments[0].Address != 0x800c000 {
			t.Errorf("%s: got %s at %#x for %s", runners, image.Path, image.Segments[0].Address, f.Platform)
		}
	}
}

func TestLoadRefusals(t *testing.T) {
	const two = "default: b\nbuild_dir: /ci\ndomains: [{name: a, build_dir: /ci/a}, {name: b, build_dir: /ci/b}]\n"
	for want, files := range map[string]map[string]string{
		"not a Zephyr build folder":          {"prj.conf": ""},
		"finish the build":                   {"zephyr/.config": ""},
		"images a and b: two ranges overlap": {"domains.yaml": two, "a/zephyr/zephyr.elf": "@low.elf", "b/zephyr/zephyr.elf": "@low.elf"},
		`no domain is named "c"`:             {"domains.yaml": two + "flash_order: [c]"},
		"outside the build folder":           {"domains.yaml": "default: ../x\ndomains: [{name: ../x}]"},
		"runners.yaml:1":                     {"zephyr/runners.yaml": "args: 3"},
	} {
		if _, err := zephyr.Load(buildFolder(t, files), zephyr.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLoadNative(t *testing.T) {
	dir := buildFolder(t, map[string]string{"zephyr/zephyr.exe": "program", "run_id.txt": "abc\n", "zephyr/.config": `CONFIG_BOARD_TARGET="native_sim/native/64"`})
	for path, want := range map[string]firmware.Identity{
		dir:       {Platform: "native_sim/native/64", RunID: "abc", Native: dir + "/zephyr/zephyr.exe"},
		"/bin/sh": {Platform: "native_sim", Native: "/bin/sh"},
	} {
		if f, err := zephyr.Load(path, zephyr.Options{}); err != nil || f.Identity != want || f.Parts != nil {
			t.Errorf("%s: got %+v, %v", path, f, err)
		}
	}
}
