package zephyr

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"hilrig/firmware"
)

// A pack is a tar file under Zstandard. Its index comes first, so that it can
// be listed without being unpacked. Build folders follow under PackBuilds, and
// the sources that pytest needs under packSources, each by its absolute path.
const (
	packIndex   = "rig-pack.json"
	packFormat  = 1
	PackBuilds  = "builds"
	packSources = "sources"
	// packWindow spans several images, which share most of their bytes.
	packWindow = 8 << 20
)

type packHeader struct {
	Format int `json:"format"`
	Twister
}

// Zephyr's pytest plugin, and the helpers that it imports, from Zephyr's own folder.
const (
	PytestPlugin  = "scripts/pylib/pytest-twister-harness/src"
	pytestHelpers = "scripts/pylib/build_helpers"
)

// WritePack bundles the images and definitions of an output folder. Every
// image is checked on the way. Scenarios that did not build are kept, with why.
func (t *Twister) WritePack(ctx context.Context, w io.Writer) error {
	compressor, err := zstd.NewWriter(w, zstd.WithWindowSize(packWindow), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return err
	}
	defer compressor.Close()
	p := packer{archive: tar.NewWriter(compressor), added: map[string]bool{}}
	index, err := json.Marshal(t.packHeader())
	if err != nil {
		return err
	}
	if err := p.add(packIndex, 0o644, index); err != nil {
		return err
	}
	// Images of one platform are alike, so side by side they compress best.
	scenarios := slices.Clone(t.Scenarios)
	slices.SortStableFunc(scenarios, func(a, b Scenario) int { return cmp.Compare(a.Platform, b.Platform) })
	for _, s := range scenarios {
		if err := cmp.Or(ctx.Err(), p.addScenario(t, &s)); err != nil {
			return fmt.Errorf("%s on %s: %w", s.Name, s.Platform, err)
		}
	}
	return cmp.Or(p.archive.Close(), compressor.Close())
}

func (t *Twister) packHeader() packHeader {
	header := packHeader{packFormat, *t}
	if header.Root = ""; t.Base != "" {
		header.Base = filepath.Join(packSources, t.Base)
	}
	header.Scenarios = slices.Clone(t.Scenarios)
	for i := range header.Scenarios {
		if s := &header.Scenarios[i]; s.Definition != nil {
			s.Definition = new(*s.Definition)
			s.Definition.Dir = filepath.Join(packSources, s.Definition.Dir)
		}
	}
	return header
}

type packer struct {
	archive *tar.Writer
	added   map[string]bool
}

func (p *packer) addScenario(t *Twister, s *Scenario) error {
	dir := filepath.Join(t.Root, s.Dir)
	if log := filepath.Join(dir, "build.log"); s.Outcome == BuildFailed && pathExists(log) {
		return p.addFile(filepath.Join(PackBuilds, s.Dir, "build.log"), log)
	}
	if s.Outcome != Built {
		return nil
	}
	f, err := Load(dir, Options{})
	if err != nil {
		return err
	}
	b, err := openBuild(dir)
	if err != nil {
		return err
	}
	if err := p.add(filepath.Join(PackBuilds, s.Dir, "run_id.txt"), 0o644, []byte(f.RunID)); err != nil {
		return err
	}
	pytest := s.Definition != nil && s.Definition.Harness == "pytest"
	files := append(slices.Sorted(maps.Keys(f.Hashes)), f.ELF, filepath.Join(dir, "domains.yaml"))
	for _, part := range f.Parts {
		files = append(files, slices.Sorted(maps.Values(part.Files))...)
		if err := p.addSupport(t, s, &part); err != nil {
			return err
		}
	}
	for _, d := range append(b.domains, domain{Dir: b.main}) {
		names := []string{"build_info.yml", "zephyr/runners.yaml", "zephyr/.config"}
		if pytest { // what Zephyr's own tests read
			names = append(names, "zephyr/zephyr.dts", "zephyr/edt.pickle", "zephyr/log_dictionary.json")
		}
		for _, name := range names {
			files = append(files, filepath.Join(d.Dir, name))
		}
	}
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return !pathExists(file) }) {
		below, err := filepath.Rel(dir, file)
		if err != nil || !filepath.IsLocal(below) {
			return fmt.Errorf("%s lies outside the build folder, so it cannot be packed", file)
		}
		if err := p.addFile(filepath.Join(PackBuilds, s.Dir, below), file); err != nil {
			return err
		}
	}
	if pytest {
		return p.addPytest(t.Base, s.Definition)
	}
	return nil
}

// addSupport adds the board's files for OpenOCD and pyOCD, where flashers look for a copy.
func (p *packer) addSupport(t *Twister, s *Scenario, part *firmware.Part) error {
	if part.BoardDir == "" {
		return nil
	}
	dirs := []string{filepath.Join(part.BoardDir, "support")}
	if s.Traits != nil {
		dirs = append(dirs, filepath.Join(s.Traits.Dir, "support"))
	}
	below, err := filepath.Rel(t.Root, part.Build)
	if support := existing(dirs...); support != "" && err == nil {
		return p.addTree(filepath.Join(PackBuilds, below, "board", "support"), support)
	}
	return err
}

// addPytest adds the folders of a scenario's tests, and Zephyr's plugin.
func (p *packer) addPytest(base string, d *Definition) error {
	if base == "" {
		return fmt.Errorf("found no Zephyr tree, which has the pytest plugin; name it with --source DIR")
	}
	if conftest := filepath.Join(d.Dir, "conftest.py"); pathExists(conftest) {
		if err := p.addFile(filepath.Join(packSources, conftest), conftest); err != nil {
			return err
		}
	}
	dirs := []string{filepath.Join(base, PytestPlugin), filepath.Join(base, pytestHelpers)}
	for _, root := range d.Config.PytestRoot {
		root, _, _ = strings.Cut(filepath.Join(d.Dir, root), "::")
		if filepath.Ext(root) == ".py" {
			root = filepath.Dir(root)
		}
		dirs = append(dirs, root)
	}
	for _, dir := range dirs {
		if err := p.addTree(filepath.Join(packSources, dir), dir); err != nil {
			return err
		}
	}
	return nil
}

// addTree adds a source folder, without hidden files, caches and builds.
func (p *packer) addTree(name, dir string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(below string, entry fs.DirEntry, err error) error {
		file := filepath.Join(dir, below)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", dir, err)
		case below == ".":
			return nil
		case entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "__pycache__" ||
			existing(filepath.Join(file, "CMakeCache.txt"), filepath.Join(file, planName), filepath.Join(file, "pyvenv.cfg")) != ""):
			return fs.SkipDir
		}
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || entry.Name()[0] == '.' {
			return nil
		}
		return p.addFile(filepath.Join(name, below), file)
	})
}

func (p *packer) addFile(name, file string) error {
	if p.added[name] {
		return nil
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	if info.Size() > maxPackedFile {
		return fmt.Errorf("%s is over a pack's limit of %d MiB a file", file, maxPackedFile>>20)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return p.add(name, info.Mode(), data)
}

func (p *packer) add(name string, mode fs.FileMode, data []byte) error {
	p.added[name] = true
	if err := p.archive.WriteHeader(&tar.Header{Name: name, Mode: int64(mode.Perm()), Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := p.archive.Write(data)
	return err
}
