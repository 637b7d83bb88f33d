package zephyr

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"hilrig/firmware"
	"hilrig/profiles/yamlfile"
)

// Traits is what a board's own files tell Twister.
type Traits struct {
	Multiplier float64 `json:"timeout_multiplier"`
	// Simulation is the board's first simulator, such as "qemu", or "na".
	Simulation string `json:"simulation"`
	// Dir is the board's folder.
	Dir string `json:"-"`
}

// sourceFinder finds the sources that a build used, which may have moved since.
type sourceFinder struct {
	root  string   // the output folder
	given []string // by the user
	// Where the output folder and Zephyr were on the machine that built.
	builtRoot, builtBase string
	files                sync.Map // by path, func() (*definitionFile, error)
}

func newSourceFinder(root string, given []string, builtRoot string) (*sourceFinder, error) {
	f := &sourceFinder{root: root, builtRoot: builtRoot}
	for _, dir := range given {
		dir, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("the source folder %s is not there", dir)
		}
		f.given = append(f.given, dir)
	}
	return f, nil
}

// places lists where a folder may now be, best first, given its path from Zephyr's own folder.
func (f *sourceFinder) places(rel string) []string {
	var places []string
	// A folder that the user names may be a workspace, Zephyr, or any folder on the way to the application.
	for _, dir := range f.given {
		places = append(places, filepath.Join(dir, rel), filepath.Join(dir, "zephyr", rel))
		for rest, more := belowParents(rel), true; more; {
			places = append(places, filepath.Join(dir, rest))
			_, rest, more = strings.Cut(rest, "/")
		}
		places = append(places, dir)
	}
	if f.builtBase != "" {
		// The output folder may have moved together with its workspace.
		if way, err := filepath.Rel(f.builtRoot, f.builtBase); err == nil {
			places = append(places, filepath.Join(f.root, way, rel))
		}
		places = append(places, filepath.Join(f.builtBase, rel))
	}
	if base := os.Getenv("ZEPHYR_BASE"); filepath.IsAbs(base) {
		places = append(places, filepath.Join(base, rel))
	}
	return places
}

// zephyrBase returns Zephyr's own folder, or "".
func (f *sourceFinder) zephyrBase() string {
	for _, dir := range f.places(".") {
		if pathExists(filepath.Join(dir, "Kconfig.zephyr")) {
			return dir
		}
	}
	return ""
}

// definition returns a scenario's definition from the first place that defines it.
func (f *sourceFinder) definition(i *Instance, base string) (*Definition, error) {
	lacking := ""
	for _, dir := range f.places(i.Path) {
		for _, name := range definitionNames {
			name = filepath.Join(dir, name)
			file, err := f.read(name)
			if err != nil {
				return nil, err
			}
			if file == nil {
				continue
			}
			if own, ok := file.Tests[i.ID()]; ok {
				return file.merge(own, dir, base)
			}
			lacking = cmp.Or(lacking, name)
		}
	}
	if lacking != "" {
		return nil, fmt.Errorf("%s does not define %s; give the sources that were built with --source DIR", lacking, i.ID())
	}
	return nil, fmt.Errorf("found no testcase.yaml or sample.yaml for %s, so its harness is unknown; give --source DIR, or run rig pack where the sources are", i.Path)
}

// read parses a definition file once. It returns nil if there is none.
func (f *sourceFinder) read(name string) (*definitionFile, error) {
	load, _ := f.files.LoadOrStore(name, sync.OnceValues(func() (*definitionFile, error) {
		if !pathExists(name) {
			return nil, nil
		}
		file := &definitionFile{}
		return file, yamlfile.ReadKnown(name, file)
	}))
	return load.(func() (*definitionFile, error))()
}

// builtFrom is the part of build_info.yml that says where the sources were.
type builtFrom struct {
	CMake struct {
		Board struct {
			Path yamlfile.Items[string] `yaml:"path"`
		} `yaml:"board"`
		Zephyr struct {
			Base string `yaml:"zephyr-base"`
		} `yaml:"zephyr"`
	} `yaml:"cmake"`
}

// traits reads the files of the board that one build names, and notes where
// that build had Zephyr. It returns nil if they cannot be found.
func (f *sourceFinder) traits(buildDir, platform string) *Traits {
	var from builtFrom
	b, err := openBuild(buildDir)
	if err != nil || yamlfile.ReadKnown(filepath.Join(b.main, "build_info.yml"), &from) != nil || from.CMake.Zephyr.Base == "" {
		return nil
	}
	f.builtBase = from.CMake.Zephyr.Base
	for _, boardDir := range from.CMake.Board.Path {
		rel, _ := filepath.Rel(f.builtBase, boardDir)
		for _, place := range f.places(rel) {
			if traits := readTraits(place, platform); traits != nil {
				traits.Dir = place
				return traits
			}
		}
	}
	return nil
}

// boardFile is either a twister.yaml, which covers every variant of a board,
// or a file for the one platform that Identifier names.
type boardFile struct {
	Identifier string                    `yaml:"identifier"`
	Simulation yamlfile.Items[simulator] `yaml:"simulation"`
	Testing    struct {
		Multiplier float64 `yaml:"timeout_multiplier"`
	} `yaml:"testing"`
	Variants map[string]boardFile `yaml:"variants"`
}

type simulator struct {
	Name string `yaml:"name"`
}

func (simulator) ShortKey() string { return "name" }

// readTraits returns the traits of a platform from a board's folder, or nil.
func readTraits(dir, platform string) *Traits {
	files, _ := os.ReadDir(dir)
	byName := map[string]*Traits{}
	for _, entry := range files {
		var file boardFile
		if filepath.Ext(entry.Name()) != ".yaml" || yamlfile.ReadKnown(filepath.Join(dir, entry.Name()), &file) != nil {
			continue
		}
		if file.Identifier != "" || entry.Name() == "twister.yaml" {
			byName[file.Identifier] = file.over(&Traits{Multiplier: 1, Simulation: "na"})
		}
		for name, variant := range file.Variants {
			byName[name] = variant.over(file.over(&Traits{Multiplier: 1, Simulation: "na"}))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name != "" && firmware.SamePlatform(name, platform) {
			return cmp.Or(byName[platform], byName[name])
		}
	}
	return byName[""]
}

// over writes what the file gives over t.
func (b *boardFile) over(t *Traits) *Traits {
	t.Multiplier = cmp.Or(b.Testing.Multiplier, t.Multiplier)
	if len(b.Simulation) > 0 {
		t.Simulation = b.Simulation[0].Name
	}
	return t
}
