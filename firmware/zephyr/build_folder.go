package zephyr

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/firmware"
	"hilrig/profiles/yamlfile"
)

// build is a build folder. Without sysbuild it is its own only domain.
type build struct {
	dir     string
	main    string   // the default domain's folder
	domains []domain // in flash order
}

type domain struct {
	Name string `yaml:"name"`
	Dir  string `yaml:"build_dir"`
}

func openBuild(dir string) (*build, error) {
	var file struct {
		At      yamlfile.At `yaml:"-"`
		Default string      `yaml:"default"`
		Dir     string      `yaml:"build_dir"`
		Domains []domain    `yaml:"domains"`
		Order   []string    `yaml:"flash_order"`
	}
	name := filepath.Join(dir, "domains.yaml")
	if err := yamlfile.ReadKnown(name, &file); errors.Is(err, fs.ErrNotExist) {
		if existing(filepath.Join(dir, "zephyr"), filepath.Join(dir, "testbinary")) == "" {
			return nil, fmt.Errorf("%s: not a Zephyr build folder, as it holds neither zephyr/ nor domains.yaml; name the folder that west build made, or an image file", dir)
		}
		return &build{dir, dir, []domain{{Dir: dir}}}, nil
	} else if err != nil {
		return nil, err
	}
	if file.Order == nil {
		for _, d := range file.Domains {
			file.Order = append(file.Order, d.Name)
		}
	}
	b := &build{dir: dir}
	for i, wanted := range append([]string{file.Default}, file.Order...) {
		at := slices.IndexFunc(file.Domains, func(d domain) bool { return d.Name == wanted })
		if at < 0 {
			return nil, fmt.Errorf("%s: no domain is named %q; build it again", name, wanted)
		}
		// The file's paths are the build machine's. Never follow them, since
		// they may lead to another build.
		below, ok := strings.CutPrefix(slashed(file.Domains[at].Dir), slashed(file.Dir)+"/")
		if !ok {
			below = wanted
		}
		if !filepath.IsLocal(below) {
			return nil, fmt.Errorf("%s: domain %q lies outside the build folder", name, wanted)
		}
		if i == 0 {
			b.main = filepath.Join(dir, below)
		} else {
			b.domains = append(b.domains, domain{wanted, filepath.Join(dir, below)})
		}
	}
	if len(b.domains) == 0 {
		return nil, fmt.Errorf("%s: flash_order is empty, so there is nothing to flash", name)
	}
	return b, nil
}

// slashed cleans a path that may have been written on Windows.
func slashed(name string) string { return path.Clean(strings.ReplaceAll(name, `\`, "/")) }

func (b *build) identity() (firmware.Identity, error) {
	platform, err := platformOf(b.main)
	// The cache is what the compiler saw; Twister's own file may be older.
	runID := readSettings(filepath.Join(b.dir, "CMakeCache.txt")).get("TC_RUNID")
	if runID == "" {
		text, _ := os.ReadFile(filepath.Join(b.dir, "run_id.txt"))
		runID = strings.TrimSpace(string(text))
	}
	native := existing(filepath.Join(b.main, "zephyr", "zephyr.exe"), filepath.Join(b.main, "testbinary"))
	return firmware.Identity{Platform: platform, RunID: runID, Native: native}, err
}

// platformOf returns the board target of one domain, or "" if no file gives it.
func platformOf(dir string) (string, error) {
	var info struct {
		CMake struct {
			Board struct {
				Name       string `yaml:"name"`
				Qualifiers string `yaml:"qualifiers"`
				Revision   string `yaml:"revision"`
			} `yaml:"board"`
		} `yaml:"cmake"`
	}
	if err := yamlfile.ReadKnown(filepath.Join(dir, "build_info.yml"), &info); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	board := info.CMake.Board
	if board.Name == "" { // before Zephyr 4.0
		config := readConfig(dir)
		return cmp.Or(config.get("CONFIG_BOARD_TARGET"), config.get("CONFIG_BOARD")), nil
	}
	name := strings.TrimSuffix(board.Name+"@"+board.Revision, "@")
	return path.Join(name, board.Qualifiers), nil
}

// settings is a file of NAME=VALUE or NAME:TYPE=VALUE lines.
type settings []byte

// readSettings gives no settings for a file that was not kept.
func readSettings(path string) settings {
	text, _ := os.ReadFile(path)
	return text
}

func readConfig(dir string) settings { return readSettings(filepath.Join(dir, "zephyr", ".config")) }

func (s settings) get(name string) string {
	for line := range bytes.Lines(s) {
		if rest, ok := bytes.CutPrefix(line, []byte(name)); ok && len(rest) > 0 && (rest[0] == '=' || rest[0] == ':') {
			_, value, _ := bytes.Cut(rest, []byte("="))
			return string(bytes.Trim(value, "\" \r\n"))
		}
	}
	return ""
}
