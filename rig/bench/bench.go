// Package bench reads the bench file, which says what is plugged in, and holds
// the one table of drivers.
package bench

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"hilrig/devices"
	"hilrig/profiles/yamlfile"
)

// DefaultFile is the bench file that is used when none is named.
const DefaultFile = "bench.yaml"

// Bench is a checked bench file. Loading one touches no device.
type Bench struct {
	// Path is absolute, or "" when there is no file.
	Path string
	// Isolate asks for runs in a network namespace of their own.
	Isolate bool
	Boards  []*Board // in the file's order
	NICs    map[string]*NIC
	Radios  map[string]*Device[devices.Radio]
}

type benchFile struct {
	Isolate bool        `yaml:"isolate"`
	Boards  namedRaw    `yaml:"boards"`
	NICs    namedRaw    `yaml:"nics"`
	Radios  namedRaw    `yaml:"radios"`
	At      yamlfile.At `yaml:"-"`
}

type namedRaw map[string]yamlfile.Raw

// Load reads the bench file at path. With no path it reads DefaultFile, and
// returns an empty bench if there is none.
func Load(path string) (*Bench, error) {
	if path == "" {
		b, err := Load(DefaultFile)
		if errors.Is(err, fs.ErrNotExist) {
			return &Bench{}, nil
		}
		return b, err
	}
	var file benchFile
	if err := yamlfile.Read(path, &file); err != nil {
		return nil, err
	}
	path, err := realPath(path)
	if err != nil {
		return nil, err
	}
	b := &Bench{Path: path, Isolate: file.Isolate, NICs: map[string]*NIC{}, Radios: map[string]*Device[devices.Radio]{}}
	table := allDrivers()
	if err := file.NICs.each("NIC", file.At.Key("nics"), func(name string, raw yamlfile.Raw) (err error) {
		b.NICs[name], err = loadNIC(name, raw, table)
		return err
	}); err != nil {
		return nil, err
	}
	if err := file.Radios.each("radio", file.At.Key("radios"), func(name string, raw yamlfile.Raw) (err error) {
		if b.NICs[name] != nil {
			return raw.Errorf("%s names both a NIC and a radio; rename one", name)
		}
		b.Radios[name], err = device("radio", raw, table.radios, &struct{}{})
		return err
	}); err != nil {
		return nil, err
	}
	if err := file.Boards.each("board", file.At.Key("boards"), func(name string, raw yamlfile.Raw) error {
		board, err := b.loadBoard(name, raw, table)
		b.Boards = append(b.Boards, board)
		return err
	}); err != nil {
		return nil, err
	}
	return b, nil
}

// realPath gives a file one name, as that is part of each board's lock.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// validName is no regular expression, as one with these classes takes milliseconds and megabytes to compile.
func validName(name string) bool {
	foreign := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !strings.ContainsRune("_.-", r)
	}
	return name != "" && name[0] != '.' && name[0] != '-' && utf8.RuneCountInString(name) <= 64 && !strings.ContainsFunc(name, foreign)
}

// each visits the entries in the file's order, and refuses a name that could
// not be a file's or a word of RIG_BOARDS.
func (n namedRaw) each(kind string, at yamlfile.At, visit func(name string, raw yamlfile.Raw) error) error {
	names := slices.Sorted(maps.Keys(n))
	slices.SortStableFunc(names, func(a, b string) int { return n[a].Line() - n[b].Line() })
	for _, name := range names {
		raw := n[name]
		if !raw.Given() {
			return at.Errorf("%s %s has no keys", kind, name)
		}
		if !validName(name) {
			return raw.Errorf("%q cannot name a %s; use up to 64 letters, digits, dots, dashes and underscores", name, kind)
		}
		if err := visit(name, raw); err != nil {
			return err
		}
	}
	return nil
}

// Dir is the folder that the file's relative paths start from.
func (b *Bench) Dir() string { return filepath.Dir(b.Path) }

// Board returns the board of that name: one in the file, or else one that
// starts on demand. The error for an unknown name suggests a known one.
func (b *Bench) Board(name string) (*Board, error) {
	var names []string
	for _, board := range slices.Concat(b.Boards, OnDemand()) {
		if board.Name == name || board.OnDemand && board.Platform == name {
			return board, nil
		}
		names = append(names, board.Name)
	}
	if len(b.Boards) == 0 {
		return nil, errors.New(yamlfile.Unknown("board", name, names) + "; any other needs an entry in bench.yaml")
	}
	return nil, errors.New(yamlfile.Unknown("board", name, names))
}

// NIC returns the NIC of that name.
func (b *Bench) NIC(name string) (*NIC, error) {
	if nic := b.NICs[name]; nic != nil {
		return nic, nil
	}
	return nil, errors.New(yamlfile.Unknown("NIC", name, slices.Sorted(maps.Keys(b.NICs))))
}

// Locks names the machine-wide locks of a NIC or a radio.
func (b *Bench) Locks(name string) ([]string, error) {
	if nic := b.NICs[name]; nic != nil {
		return nic.locks(b.Path), nil
	}
	if radio := b.Radios[name]; radio != nil {
		return lockNames(b.Path, "radio "+name, radio.Keys), nil
	}
	known := slices.Concat(slices.Sorted(maps.Keys(b.NICs)), slices.Sorted(maps.Keys(b.Radios)))
	return nil, errors.New(yamlfile.Unknown("NIC or radio", name, known))
}
