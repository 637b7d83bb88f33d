package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"time"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// Twister says which of Twister's builds to run, and how. A profile may give the path alone.
type Twister struct {
	// Path is an output folder, a test plan inside one, or a pack.
	Path       string                 `yaml:"path"`
	Sources    yamlfile.Items[string] `yaml:"source"`
	Quarantine yamlfile.Items[string] `yaml:"quarantine_list"`
	// Fixtures are there for every board and for the host, as NAME or NAME:PARAMETERS.
	Fixtures   yamlfile.Items[string] `yaml:"fixture"`
	PytestArgs yamlfile.Items[string] `yaml:"pytest_args"`

	// Scenarios that these globs match are left out, where they might be blocked.
	ExcludeHarnesses yamlfile.Items[string] `yaml:"exclude_harness"`
	ExcludePlatforms yamlfile.Items[string] `yaml:"exclude_platform"`
	ExcludeFixtures  yamlfile.Items[string] `yaml:"exclude_fixture"`

	Multiplier float64 `yaml:"timeout_multiplier"`
	Slow       bool    `yaml:"enable_slow"`
	Coverage   bool    `yaml:"coverage"`
	// Watch is from the command line. A profile has it as a key of the suite.
	Watch *rig.Duration `yaml:"-"`
}

func (Twister) ShortKey() string { return "path" }

// maxMultiplier is far above that of Zephyr's slowest simulator.
const maxMultiplier = 1000

// twisterKeys are the keys that a twister suite hands to each of its scenarios.
var twisterKeys = []string{"twister", "requires", "env", "tags", "capture", "watch", "flaky", "skips", "not_covered", "max_log_mib", "<<"}

// loadTwister plans a run that has no profile.
func loadTwister(options Options) (*Plan, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	if len(options.Set) > 0 {
		return nil, errors.New("--set needs a profile, which has the parameters")
	}
	p := &Plan{Format: rig.Format, Name: "twister", Dir: dir, Selection: All, Timeout: RunTimeout}
	if err := p.addTwister(&Suite{Base: dir, Twister: &Twister{}}, &options.Twister, map[string]*Suite{}); err != nil {
		return nil, err
	}
	return p, p.finishTwister(&options.Twister, 0)
}

// finishTwister refuses flags that nothing used. Unless the profile says how
// many jobs to run, scenarios use every CPU and every board, as under Twister.
func (p *Plan) finishTwister(flags *Twister, jobs int) error {
	used := slices.ContainsFunc(p.Suites, func(s *Suite) bool { return s.Scenario != nil || s.Twister != nil })
	if !used && !reflect.ValueOf(*flags).IsZero() {
		return fmt.Errorf("profile %s has no twister suite, so the flags for Twister's builds have no meaning", p.Name)
	}
	if p.Spread = used && jobs == 0; p.Spread {
		p.Jobs = runtime.NumCPU()
	}
	return nil
}

// with returns the suite's settings, filled in, with those of the command line added.
func (s *Suite) with(flags *Twister, params Vars) (*Twister, error) {
	t := *s.Twister
	for _, key := range s.At.Keys() {
		if !slices.Contains(twisterKeys, key) {
			return nil, s.At.Key(key).Errorf("%s has no meaning in a suite with twister", key)
		}
	}
	texts := slices.Concat(t.Sources, t.Quarantine, t.Fixtures, t.PytestArgs, []string{t.Path})
	if err := cmp.Or(s.check(s.At), s.resolveRequires(), checkNames(s.At, params, nil, texts...),
		checkNames(s.At, params, []string{WorkVar}, s.texts()...)); err != nil {
		return nil, err
	}
	// An empty path is a parameter that was left empty.
	paths := func(written ...string) (paths []string) {
		for _, text := range params.FillAll(written) {
			if text != "" {
				paths = append(paths, within(s.Base, text))
			}
		}
		return paths
	}
	if t.Path = cmp.Or(append([]string{flags.Path}, paths(t.Path)...)...); t.Path == "" {
		return nil, s.At.Key("twister").Errorf("twister needs the path of an output folder, a test plan or a pack")
	}
	t.Sources, t.Quarantine = slices.Concat(flags.Sources, paths(t.Sources...)), slices.Concat(flags.Quarantine, paths(t.Quarantine...))
	t.Fixtures, t.PytestArgs = append(params.FillAll(t.Fixtures), flags.Fixtures...), append(params.FillAll(t.PytestArgs), flags.PytestArgs...)
	t.ExcludeHarnesses = slices.Concat(t.ExcludeHarnesses, flags.ExcludeHarnesses)
	t.ExcludePlatforms = slices.Concat(t.ExcludePlatforms, flags.ExcludePlatforms)
	t.ExcludeFixtures = slices.Concat(t.ExcludeFixtures, flags.ExcludeFixtures)
	t.Slow, t.Coverage, t.Watch = t.Slow || flags.Slow, t.Coverage || flags.Coverage, cmp.Or(flags.Watch, s.Watch)
	if t.Multiplier = cmp.Or(flags.Multiplier, t.Multiplier, 1); t.Multiplier > 0 && t.Multiplier <= maxMultiplier {
		return &t, nil
	}
	return nil, fmt.Errorf("the timeout multiplier must be above 0 and at most %d", maxMultiplier)
}

// addTwister adds a suite for each scenario that Twister built, or failed to.
func (p *Plan) addTwister(written *Suite, flags *Twister, taken map[string]*Suite) error {
	t, err := written.with(flags, p.Params)
	if err != nil {
		return err
	}
	if _, err := os.Stat(t.Path); errors.Is(err, fs.ErrNotExist) && flags.Path == "" {
		written.Name = filepath.Base(t.Path)
		written.Fault = rig.Faultf(rig.MissingPrerequisite, "%s: there is no %s; run twister --build-only first", written.At.Key("twister"), t.Path)
		p.Suites = append(p.Suites, written)
		return nil
	}
	built, err := zephyr.OpenTwister(t.Path, t.Sources)
	if err != nil {
		return err
	}
	quarantine, err := zephyr.ReadQuarantine(t.Quarantine)
	if err != nil {
		return err
	}
	c := &converter{Twister: t, written: written, built: built, quarantine: quarantine, now: time.Now()}
	scenarios := p.exclude(t, built.Scenarios)
	if len(scenarios) == 0 {
		return fmt.Errorf("%s: no scenario is left after Twister's filters and the exclusions", t.Path)
	}
	planned := map[[2]string]bool{}
	for _, s := range p.Suites {
		planned[[2]string{s.Name, s.Platform}] = true
	}
	for i, scenario := range scenarios {
		s := c.suite(scenario)
		twin := func(j int) bool {
			return j >= 0 && j < len(scenarios) && scenarios[j].Name == scenario.Name && scenarios[j].Platform == scenario.Platform
		}
		if twin(i-1) || twin(i+1) {
			s.Name += "+" + scenario.Toolchain
		}
		if other := taken[s.Name]; other != nil && other.Scenario == nil || planned[[2]string{s.Name, s.Platform}] {
			return written.At.Errorf("the suite at %s is named %q too", other.At, s.Name)
		}
		taken[s.Name], p.Suites = s, append(p.Suites, s)
	}
	return nil
}

// exclude returns the scenarios that no exclusion matches, and records those that matched any.
func (p *Plan) exclude(t *Twister, all []zephyr.Scenario) []*zephyr.Scenario {
	kept := make([]*zephyr.Scenario, len(all))
	for i := range all {
		kept[i] = &all[i]
	}
	drop := func(flag string, globs []string, matches func(glob string, s *zephyr.Scenario) bool) {
		for _, glob := range globs {
			before := len(kept)
			if kept = slices.DeleteFunc(kept, func(s *zephyr.Scenario) bool { return matches(glob, s) }); len(kept) < before {
				p.narrowedBy(flag + " " + glob)
			}
		}
	}
	drop("--exclude-platform", t.ExcludePlatforms, func(glob string, s *zephyr.Scenario) bool {
		return rig.Match(glob, s.Platform) || firmware.SamePlatform(glob, s.Platform)
	})
	drop("--exclude-harness", t.ExcludeHarnesses, func(glob string, s *zephyr.Scenario) bool {
		return s.Definition != nil && rig.Match(glob, s.Definition.Harness)
	})
	drop("--exclude-fixture", t.ExcludeFixtures, func(glob string, s *zephyr.Scenario) bool {
		return s.Definition != nil && slices.ContainsFunc(s.Definition.Config.Fixtures, func(name string) bool { return rig.Match(glob, name) })
	})
	return kept
}
