package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"hilrig/profiles"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// profile is a profile file as written.
type profile struct {
	At       yamlfile.At            `yaml:"-"`
	Name     string                 `yaml:"name"`
	Timeout  rig.Duration           `yaml:"timeout"`
	Jobs     int                    `yaml:"jobs"`
	Params   map[string]*string     `yaml:"params"` // nil has no default
	Inputs   yamlfile.Items[string] `yaml:"inputs"`
	Include  yamlfile.Items[string] `yaml:"include"`
	Selftest bool                   `yaml:"selftest"`
	Requires []Requirement          `yaml:"requires"`
	Policy   `yaml:",inline"`
	Suites   []*Suite `yaml:"suites"`

	dir string // that its paths are relative to
}

// Options are what the command line adds to a profile.
type Options struct {
	// Set gives parameters their values.
	Set map[string]string
	// Supply holds parameters that the profile may use without declaring them.
	Supply Vars
	// Twister adds to each twister suite. With a Path and no profile, it is the only one.
	Twister Twister
}

const selftestName = "selftest"

// Load reads a profile, by path or by the name of a shipped one, with all that it includes.
func Load(name string, options Options) (*Plan, error) {
	if name == "" && options.Twister.Path != "" {
		return loadTwister(options)
	}
	l := &loader{seen: map[string]bool{}}
	top, err := l.read(name, ".", nil, Policy{})
	if err != nil {
		return nil, err
	}
	p := &Plan{
		Format: rig.Format, Dir: top.dir, Selection: All, Jobs: max(top.Jobs, 1), Timeout: cmp.Or(top.Timeout, RunTimeout),
		Name: cmp.Or(top.Name, strings.TrimSuffix(filepath.Base(name), filepath.Ext(name))),
	}
	if slices.ContainsFunc(l.files, func(f *profile) bool { return f.Selftest }) && name != selftestName {
		if err := l.selftestFirst(); err != nil {
			return nil, err
		}
	}
	if p.Params, err = l.params(options); err != nil {
		return nil, err
	}
	for _, file := range l.files {
		if err := p.add(file, &options.Twister); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(p.Suites, func(s *Suite) bool { return !s.Selftest }) {
		return nil, &yamlfile.Error{File: name, Text: "the profile has no suites"}
	}
	return p, p.finishTwister(&options.Twister, top.Jobs)
}

// loader gathers profile files, each after those that it includes.
type loader struct {
	files []*profile
	seen  map[string]bool // false while a file's includes are being read
}

// read returns nil for a file that it has read before.
func (l *loader) read(name, dir string, from *yamlfile.At, policy Policy) (*profile, error) {
	file, key, err := open(name, dir)
	if _, placed := errors.AsType[*yamlfile.Error](err); err != nil && from != nil && !placed {
		return nil, from.Errorf("%v", err)
	} else if err != nil {
		return nil, err
	}
	if done, seen := l.seen[key]; done {
		return nil, nil
	} else if seen {
		return nil, from.Errorf("%s includes itself", name)
	}
	l.seen[key] = false
	if err := file.check(file.At); err != nil {
		return nil, err
	}
	if file.Jobs < 0 || file.Jobs > MaxJobs {
		return nil, file.At.Key("jobs").Errorf("jobs must be from 1 to %d", MaxJobs)
	}
	file.Policy = file.or(policy)
	for _, included := range file.Include {
		if _, err := l.read(included, filepath.Dir(file.At.File), new(file.At.Key("include")), file.Policy); err != nil {
			return nil, err
		}
	}
	l.seen[key] = true
	l.files = append(l.files, file)
	return file, nil
}

// open reads one file. A bare word is a shipped profile's name if there is
// one, so that a stray file cannot stand in for it; ./word is the file.
func open(name, dir string) (file *profile, key string, err error) {
	file = &profile{}
	if text, shipped := profiles.Read(name); shipped {
		if file.dir, err = filepath.Abs(dir); err != nil {
			return nil, "", err
		}
		return file, name, yamlfile.Parse(name, text, file)
	}
	path := within(dir, name)
	if err := yamlfile.Read(path, file); errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("there is no profile %s; give a file, or one of %s", path, strings.Join(profiles.Names(), ", "))
	} else if err != nil {
		return nil, "", err
	}
	if key, err = filepath.Abs(path); err != nil {
		return nil, "", err
	}
	file.dir = filepath.Dir(key)
	key, err = filepath.EvalSymlinks(key)
	return file, key, err
}

func (l *loader) selftestFirst() error {
	file, _, err := open(selftestName, ".")
	if err != nil {
		return err
	}
	for _, s := range file.Suites {
		s.Selftest = true
	}
	others := slices.DeleteFunc(l.files, func(f *profile) bool { return f.At.File == selftestName })
	l.files = append([]*profile{file}, others...)
	return nil
}

// params gives each parameter its value: from --set, or else from the file
// nearest to the top.
func (l *loader) params(options Options) (Vars, error) {
	valid := regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	values, declared := Vars{}, map[string]yamlfile.At{}
	for _, file := range l.files {
		for name, value := range file.Params {
			at := file.At.Key("params")
			if declared[name] = at; !valid.MatchString(name) || slices.Contains(runVars, name) {
				return nil, at.Errorf("%q cannot name a parameter; use letters, digits and _, and none of %s", name, strings.Join(runVars, ", "))
			}
			if value != nil {
				values[name] = *value
			}
		}
	}
	names := slices.Sorted(maps.Keys(declared))
	for name, value := range options.Set {
		if values[name] = value; !slices.Contains(names, name) {
			return nil, errors.New("--set: " + yamlfile.Unknown("parameter", name, names))
		}
	}
	maps.Copy(values, options.Supply)
	for _, name := range names {
		if _, given := values[name]; !given {
			return nil, declared[name].Errorf("parameter %s has no value; give --set %s=VALUE", name, name)
		}
	}
	return values, nil
}

// add resolves one file's inputs and suites into the plan.
func (p *Plan) add(file *profile, twister *Twister) error {
	if err := checkNames(file.At.Key("inputs"), p.Params, nil, file.Inputs...); err != nil {
		return err
	}
	for _, input := range file.Inputs {
		path := within(file.dir, p.Params.Fill(input))
		if _, err := os.Stat(path); err != nil {
			return file.At.Key("inputs").Errorf("input %s: %v", input, errors.Unwrap(err))
		}
		p.Inputs = append(p.Inputs, path)
	}
	taken := map[string]*Suite{}
	for _, s := range p.Suites {
		taken[s.Name] = s
	}
	var above *Build
	for _, s := range file.Suites {
		s.Base, s.Policy, s.Requires = file.dir, s.or(file.Policy), slices.Concat(file.Requires, s.Requires)
		if s.Twister != nil {
			if err := p.addTwister(s, twister, taken); err != nil {
				return err
			}
			continue
		}
		if err := s.resolve(p.Params, above); err != nil {
			return err
		}
		if other := taken[s.Name]; other != nil {
			return s.At.Errorf("the suite at %s is named %q too", other.At, s.Name)
		}
		taken[s.Name], above = s, cmp.Or(s.Build, above)
		p.Suites = append(p.Suites, s)
	}
	return nil
}
