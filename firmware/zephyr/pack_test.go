package zephyr

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func savePack(t testing.TB, data []byte) string {
	name := filepath.Join(t.TempDir(), "x.pack")
	succeed(t, os.WriteFile(name, data, 0o644))
	return name
}

func packOf(t *testing.T, out string) []byte {
	folder, err := OpenTwister(out, nil)
	succeed(t, err)
	var pack bytes.Buffer
	succeed(t, folder.WritePack(t.Context(), &pack))
	return pack.Bytes()
}

func TestPackStandsAlone(t *testing.T) {
	dir := workspace(t)
	before := openScenarios(t, dir+"/out")
	pack := savePack(t, packOf(t, dir+"/out"))
	succeed(t, os.RemoveAll(dir))

	after := openScenarios(t, pack)
	for _, s := range before {
		s.Traits.Dir = ""
		if s.Definition != nil {
			s.Definition.Dir = packSources + s.Definition.Dir
		}
	}
	equal(t, after, before)

	into := t.TempDir()
	succeed(t, Unpack(t.Context(), pack, into, []string{after["app.unit@native_sim"].Dir, after["app.unit@slow"].Dir}))
	var files []string
	succeed(t, fs.WalkDir(os.DirFS(into), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files = append(files, strings.Replace(name, dir, "", 1))
		}
		return err
	}))
	equal(t, files, []string{
		"builds/native_sim_native/host/app/tests/unit/app.unit/build_info.yml",
		"builds/native_sim_native/host/app/tests/unit/app.unit/run_id.txt",
		"builds/native_sim_native/host/app/tests/unit/app.unit/zephyr/zephyr.exe",
		"builds/slow_soc/gcc_x/app.unit/board/support/openocd.cfg",
		"builds/slow_soc/gcc_x/app.unit/build_info.yml",
		"builds/slow_soc/gcc_x/app.unit/run_id.txt",
		"builds/slow_soc/gcc_x/app.unit/zephyr/runners.yaml",
		"builds/slow_soc/gcc_x/app.unit/zephyr/zephyr.hex",
		"sources/zephyr/scripts/pylib/build_helpers/domains.py",
		"sources/zephyr/scripts/pylib/pytest-twister-harness/src/twister_harness/plugin.py",
		"sources/zephyr/tests/py/test_a.py",
	})
	id, err := Identify(filepath.Join(into, PackBuilds, after["app.unit@native_sim"].Dir), Options{})
	succeed(t, err)
	equal(t, id.RunID, "0123")
}

func TestEveryDamagedPackIsRefused(t *testing.T) {
	good := packOf(t, workspace(t)+"/out")
	name, into := savePack(t, nil), t.TempDir()
	plain, err := zstd.DecodeTo(nil, good)
	succeed(t, err)
	for at := 16; at < len(good); at += 37 {
		flipped := bytes.Clone(good)
		flipped[at] ^= 0x10
		for _, bad := range [][]byte{flipped, good[:at], good[:len(good)-1]} {
			if same, err := zstd.DecodeTo(nil, bad); err == nil && bytes.Equal(same, plain) {
				continue // a bit that carries nothing
			}
			succeed(t, os.WriteFile(name, bad, 0o644))
			succeed(t, os.RemoveAll(filepath.Join(into, packSources)))
			if Unpack(t.Context(), name, into, nil) == nil {
				t.Fatalf("damage at byte %d of %d went unseen", at, len(good))
			}
		}
	}
}

func craftPack(t testing.TB, index string, header *tar.Header) []byte {
	var plain bytes.Buffer
	p := packer{archive: tar.NewWriter(&plain), added: map[string]bool{}}
	succeed(t, p.add(packIndex, 0o644, []byte(index)))
	succeed(t, p.archive.WriteHeader(header))
	_ = p.archive.Close() // it may be short on purpose
	return compressor().EncodeAll(plain.Bytes(), nil)
}

// compressor is kept, since zstd.EncodeTo makes a new one after each garbage collection.
var compressor = sync.OnceValue(func() *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return encoder
})

func TestPackStaysInItsFolder(t *testing.T) {
	const index = `{"format": 1}`
	for _, c := range []struct {
		index  string
		header tar.Header
		want   string
	}{
		{index, tar.Header{Name: "sources/../../x"}, "not a plain file"},
		{index, tar.Header{Name: "/sources/x"}, "not a plain file"},
		{index, tar.Header{Name: "sources/x", Typeflag: tar.TypeSymlink, Linkname: ".."}, "not a plain file"},
		{index, tar.Header{Name: "sources/x", Size: maxPackedFile + 1}, "over the limits"},
		{`{"format": 1, "scenarios": [{"dir": "../x"}]}`, tar.Header{Name: "x"}, "leads out"},
		{`{"format": 1, "base": "/x"}`, tar.Header{Name: "x"}, "leads out"},
		{`{"format": 2}`, tar.Header{Name: "x"}, "format 2"},
	} {
		refused(t, Unpack(t.Context(), savePack(t, craftPack(t, c.index, &c.header)), t.TempDir(), nil), c.want)
	}
	_, err := OpenTwister(savePack(t, []byte("text")), nil)
	refused(t, err, "not a file from rig pack")
}

func FuzzUnpack(f *testing.F) {
	f.Add(`{"format": 1}`, "sources/a/b", byte(tar.TypeReg))
	top, pack := f.TempDir(), filepath.Join(f.TempDir(), "x.pack")
	f.Fuzz(func(t *testing.T, index, name string, kind byte) {
		header := &tar.Header{Name: name, Typeflag: kind}
		if tar.NewWriter(&bytes.Buffer{}).WriteHeader(header) != nil {
			return
		}
		succeed(t, os.Mkdir(top+"/in", 0o755))
		defer os.RemoveAll(top + "/in")
		succeed(t, os.WriteFile(pack, craftPack(t, index, header), 0o644))
		defer os.Remove(pack)
		_ = Unpack(t.Context(), pack, top+"/in", nil)
		if beside, _ := os.ReadDir(top); len(beside) != 1 {
			t.Errorf("%q was written outside the folder", name)
		}
	})
}
