package zephyr

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Twister is what one `twister --build-only` left: an output folder, or a pack made from one.
type Twister struct {
	Origin
	// Scenarios are in order of name, then platform.
	Scenarios []Scenario `json:"scenarios"`
}

// Origin is what the scenarios of one build share.
type Origin struct {
	Environment Environment `json:"environment"`
	// Root is the output folder. It is empty for a pack.
	Root string `json:"root,omitempty"`
	// Pack is the pack's file. Base and each Definition's Dir are then paths inside it.
	Pack string `json:"pack,omitempty"`
	// Base is Zephyr's source folder, if it was found.
	Base string `json:"base,omitempty"`
	// Slow is true if Twister was asked for slow scenarios.
	Slow bool `json:"slow,omitempty"`
}

// Environment describes the build, in the words of Twister's JSON.
type Environment struct {
	ZephyrVersion string `json:"zephyr_version"`
	Toolchain     string `json:"toolchain"`
	CommitDate    string `json:"commit_date"`
}

// Instance is one scenario on one platform, in the words of Twister's JSON.
type Instance struct {
	Name      string `json:"name"`
	Arch      string `json:"arch"`
	Platform  string `json:"platform"`
	Path      string `json:"path"` // of the sources, from Zephyr's own folder
	RunID     string `json:"run_id,omitempty"`
	Toolchain string `json:"toolchain,omitempty"`
	UsedRAM   int64  `json:"used_ram,omitempty"`
	UsedROM   int64  `json:"used_rom,omitempty"`
	BuildTime string `json:"build_time,omitempty"`
}

// ID is the scenario's key in its definition file. Some versions and options
// of Twister put the source path before it in Name.
func (i *Instance) ID() string { return path.Base(i.Name) }

func (i *Instance) key() [3]string { return [3]string{i.Name, i.Platform, i.Toolchain} }

// Outcome is how the build of a scenario went.
type Outcome string

const (
	Built            Outcome = "built"
	BuildFailed      Outcome = "failed"
	BuildSkipped     Outcome = "skipped" // as when the image does not fit
	BuildQuarantined Outcome = "quarantined"
	NotBuilt         Outcome = "missing"
	filteredOut      Outcome = "filtered"
)

// Scenario is an Instance with all that it takes to run it.
type Scenario struct {
	Instance
	// Identifiers are Twister's names for the cases.
	Identifiers []string `json:"identifiers,omitempty"`
	Outcome     Outcome  `json:"outcome"`
	// Dir is the build folder, relative to the output folder.
	Dir string `json:"dir,omitempty"`
	// Definition is nil unless the scenario was built and its definition was found.
	Definition *Definition `json:"definition,omitempty"`
	// Why explains a nil Definition.
	Why string `json:"why,omitempty"`
	// Prompt is that of the firmware's shell, under the shell harness.
	Prompt string `json:"prompt,omitempty"`
	// Traits is nil if the board's own files were not found.
	Traits *Traits `json:"traits,omitempty"`
}

// OpenTwister reads an output folder, a test plan inside one, or a pack. It
// looks for definitions under sources first, then where the build had them.
// It writes nothing and opens no image.
func OpenTwister(name string, sources []string) (*Twister, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(name)
	if err != nil {
		return nil, fmt.Errorf("%w; name the output folder of twister --build-only, its test plan, or a pack", err)
	}
	root, lists := name, []string{filepath.Join(name, reportName), filepath.Join(name, planName)}
	if !info.IsDir() {
		if !strings.EqualFold(filepath.Ext(name), ".json") {
			return readPack(name)
		}
		root, lists = filepath.Dir(name), []string{name}
	}
	listed, err := readListing(root, lists)
	if err != nil {
		return nil, err
	}
	finder, err := newSourceFinder(root, sources, listed.environment.Options.Outdir)
	if err != nil {
		return nil, err
	}
	options := listed.environment.Options
	t := &Twister{Origin: Origin{Environment: listed.environment.Environment, Root: root, Slow: options.Slow || options.SlowOnly}}
	t.resolve(listed.entries, finder)
	return t, nil
}

// resolve finds each entry's build folder, and then the definitions of those that were built.
func (t *Twister) resolve(entries []entry, finder *sourceFinder) {
	all := make([]Scenario, len(entries))
	folders := &buildFinder{root: t.Root}
	inParallel(len(all), func(i int) {
		e, s := &entries[i], &all[i]
		s.Instance, s.Dir = e.Instance, folders.find(&e.Instance)
		s.Outcome, s.Why = e.outcome(t.Root, s.Dir)
		for _, c := range e.Cases {
			s.Identifiers = append(s.Identifiers, c.Identifier)
		}
		slices.Sort(s.Identifiers)
	})
	t.Scenarios = slices.DeleteFunc(all, func(s Scenario) bool { return s.Outcome == filteredOut })
	slices.SortFunc(t.Scenarios, func(a, b Scenario) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Platform, b.Platform), cmp.Compare(a.Toolchain, b.Toolchain))
	})

	traits := map[string]*Traits{}
	for i := range t.Scenarios {
		if s := &t.Scenarios[i]; s.Outcome == Built {
			if _, seen := traits[s.Platform]; !seen || finder.builtBase == "" {
				traits[s.Platform] = finder.traits(filepath.Join(t.Root, s.Dir), s.Platform)
			}
		}
	}
	t.Base = finder.zephyrBase()
	inParallel(len(t.Scenarios), func(i int) {
		s := &t.Scenarios[i]
		if s.Traits = traits[s.Platform]; s.Outcome != Built {
			return
		}
		var err error
		if s.Definition, err = finder.definition(&s.Instance, t.Base); err != nil {
			s.Why = err.Error()
		} else if s.Definition.Harness == "shell" {
			s.Prompt = cmp.Or(mainSetting(filepath.Join(t.Root, s.Dir), "CONFIG_SHELL_PROMPT_UART"), "uart:~$")
		}
	})
}

// mainSetting returns a Kconfig value of a build's main image, or "".
func mainSetting(buildDir, name string) string {
	b, err := openBuild(buildDir)
	if err != nil {
		return ""
	}
	return readConfig(b.main).get(name)
}

// inParallel calls do for each index below n, on every CPU.
func inParallel(n int, do func(i int)) {
	var group sync.WaitGroup
	workers := runtime.GOMAXPROCS(0)
	for w := range workers {
		group.Go(func() {
			for i := n * w / workers; i < n*(w+1)/workers; i++ {
				do(i)
			}
		})
	}
	group.Wait()
}

func pathExists(name string) bool { return existing(name) != "" }
