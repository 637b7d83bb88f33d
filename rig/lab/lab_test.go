package lab

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	images "hilrig/fixtures/firmware"
	"hilrig/rig"
)

func archiveOf(headers ...tar.Header) []byte {
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	archive := tar.NewWriter(zipped)
	for _, h := range headers {
		_ = archive.WriteHeader(&h) // one that tar refuses is left out
	}
	archive.Close()
	zipped.Close()
	return packed.Bytes()
}

// unpackInside requires that only plain files come out, and only in the folder.
func unpackInside(t rapid.TB, parent string, data []byte) error {
	dir := filepath.Join(parent, "in")
	defer os.RemoveAll(dir)
	err := Unpack(dir, bytes.NewReader(data))
	_ = filepath.WalkDir(parent, func(path string, entry fs.DirEntry, _ error) error {
		if path != parent && !strings.HasPrefix(path+"/", dir+"/") || !entry.IsDir() && !entry.Type().IsRegular() {
			t.Fatalf("the archive made %s", path)
		}
		return nil
	})
	return err
}

func TestUnpackRefuses(t *testing.T) {
	parent := t.TempDir()
	for want, headers := range map[string][]tar.Header{
		`"../out"`:           {{Name: "../out"}},
		`/out"`:              {{Name: parent + "/out"}},
		`"link"`:             {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: parent}, {Name: "link/out"}},
		`"hard"`:             {{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../out"}},
		"file exists":        {{Name: "twice"}, {Name: "twice"}},
		"the limit of 8 GiB": {{Name: "huge", Size: MaxArchive + 1}},
	} {
		if err := unpackInside(t, parent, archiveOf(headers...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %s", headers, err, want)
		}
	}
}

func TestPackedFoldersComeBackWholeOrNotAtAll(t *testing.T) {
	parent, from := t.TempDir(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.SliceOf(rapid.Byte()).Draw(t, "content")
		var packed bytes.Buffer
		if err := os.WriteFile(filepath.Join(from, "log"), content, 0o600); err != nil {
			t.Fatal(err)
		} else if err := Pack(&packed, from); err != nil {
			t.Fatal(err)
		} else if unpackInside(t, parent, packed.Bytes()[:rapid.IntRange(0, packed.Len()-1).Draw(t, "cut")]) == nil {
			t.Fatal("a cut archive was taken")
		}
		to := filepath.Join(parent, "to")
		defer os.RemoveAll(to)
		err := Unpack(to, &packed)
		if got, _ := os.ReadFile(filepath.Join(to, "log")); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add("a/b", "", byte(tar.TypeReg))
	f.Add("../a", "..", byte(tar.TypeSymlink))
	parent := f.TempDir()
	f.Fuzz(func(t *testing.T, name, link string, kind byte) {
		_ = unpackInside(t, parent, archiveOf(tar.Header{Name: name, Linkname: link, Typeflag: kind}, tar.Header{Name: name + "/x"}))
	})
}

func TestParcelCarriesImagesAndNothingOfTheBuild(t *testing.T) {
	raw := filepath.Join(t.TempDir(), "$(my app).bin")
	if err := os.WriteFile(raw, []byte("code"), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := zephyr.Load(raw, zephyr.Options{Address: new(uint64(0x8000))})
	if err != nil {
		t.Fatal(err)
	}
	f.ELF = images.Write(t, "pass.elf")
	part := &f.Parts[0]
	part.Build, part.BoardDir, part.Search, part.Args = "/build", "/board", []string{"/scripts"}, map[string][]string{"openocd": {"--cmd-pre-init=exec true"}}
	part.Files = map[firmware.Format]string{firmware.UF2: f.ELF}
	paths := map[Blob]string{}
	parcel, err := Wrap(f, func(path string) (Blob, error) {
		b, err := BlobOf(path)
		paths[b] = path
		return b, err
	})
	if err != nil {
		t.Fatal(err)
	}
	parcel.Symbols.Name = "../../pass.elf"
	dir := t.TempDir()
	got, err := parcel.Unwrap(dir, false, func(b Blob) (string, error) { return paths[b], nil })
	if err != nil {
		t.Fatal(err)
	}
	p := got.Parts[0]
	if s := p.Image.Segments[0]; s.Address != 0x8000 || string(s.Data) != "code" || p.Build+p.BoardDir != "" || p.Search != nil || p.Args != nil || p.Files != nil {
		t.Errorf("the agent got %+v", p)
	}
	for _, path := range []string{p.Image.Path, got.ELF} {
		if name, inside := strings.CutPrefix(path, dir+"/"); !inside || strings.ContainsAny(name, "$( ") {
			t.Errorf("the agent has a file at %s", path)
		}
	}
}

func TestLabFilesAsPeopleSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.lab")
	want := Pass{Name: "laptop", Role: User, URL: "tls://lab:4290", Secret: "1234", Certificate: "one\ntwo\n"}
	if err := want.Write(path); err != nil {
		t.Fatal(err)
	} else if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("a lab file has mode %v", info.Mode())
	}
	text, _ := os.ReadFile(path)
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadPass(path); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestClocksAddUp(t *testing.T) {
	got := Beside(rig.Clock{Agent: "a", Offset: 5 * time.Second, Uncertainty: 2}, Aged(rig.Clock{Offset: -time.Second, Uncertainty: 3}, 10*time.Second))
	if want := (rig.Clock{Agent: "a", Offset: 6 * time.Second, Uncertainty: time.Millisecond + 5}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
