package zephyr

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/profiles/yamlfile"
)

// definitionNames are the files in which an application defines its scenarios.
var definitionNames = []string{"testcase.yaml", "sample.yaml", "tests.yaml"}

// Definition is the part of a scenario's testcase.yaml that bears on running it.
type Definition struct {
	// Dir is the folder of the definition file.
	Dir     string        `json:"dir"`
	Harness string        `json:"harness"`
	Config  HarnessConfig `json:"config,omitzero"`
	// Seconds is the timeout before any multiplier.
	Seconds      float64 `json:"seconds"`
	IgnoreFaults bool    `json:"ignore_faults,omitempty"`
	ExpectReboot bool    `json:"expect_reboot,omitempty"`
	BuildOnly    bool    `json:"build_only,omitempty"`
	Slow         bool    `json:"slow,omitempty"`
	// NotOn lists the simulators that must not run it.
	NotOn []string `json:"not_on,omitempty"`
	// Requires lists the other builds that a pytest scenario uses.
	Requires []Application `json:"requires,omitempty"`
}

// Application names another scenario's build. With no Platform, it is on the same one.
type Application struct {
	Name     string `json:"name" yaml:"name"`
	Platform string `json:"platform,omitempty" yaml:"platform"`
}

// HarnessConfig is a scenario's harness_config. Its patterns are Python's; see GoPattern.
type HarnessConfig struct {
	Type     string                 `json:"type,omitempty" yaml:"type"`
	Regex    yamlfile.Items[string] `json:"regex,omitempty" yaml:"regex"`
	Ordered  *bool                  `json:"ordered,omitempty" yaml:"ordered"`
	Fixtures yamlfile.Items[string] `json:"fixtures,omitempty" yaml:"fixture"`
	Record   Record                 `json:"record,omitzero" yaml:"record"`

	// PytestRoot is relative to the definition's folder, once the definition is loaded.
	PytestRoot  yamlfile.Items[string] `json:"pytest_root,omitempty" yaml:"pytest_root"`
	PytestArgs  yamlfile.Items[string] `json:"pytest_args,omitempty" yaml:"pytest_args"`
	PytestScope string                 `json:"pytest_dut_scope,omitempty" yaml:"pytest_dut_scope"`
	// Devices lists further boards that the scenario needs at the same time.
	Devices []Application `json:"required_devices,omitempty" yaml:"required_devices"`

	// Commands holds those of CommandsFile too, once the definition is loaded.
	Commands     []ShellCommand `json:"shell_commands,omitempty" yaml:"shell_commands"`
	CommandsFile string         `json:"-" yaml:"shell_commands_file"`
}

// Record says which lines of output become data.
type Record struct {
	Regex  yamlfile.Items[string] `json:"regex,omitempty" yaml:"regex"`
	Merge  bool                   `json:"merge,omitempty" yaml:"merge"`
	AsJSON yamlfile.Items[string] `json:"as_json,omitempty" yaml:"as_json"`
}

// ShellCommand is one line for Zephyr's shell. A line of the answer must start with Expected.
type ShellCommand struct {
	Command  string `json:"command" yaml:"command"`
	Expected string `json:"expected,omitempty" yaml:"expected"`
}

type definitionFile struct {
	Common scenarioKeys            `yaml:"common"`
	Tests  map[string]scenarioKeys `yaml:"tests"`
}

type scenarioKeys struct {
	Harness      string                 `yaml:"harness"`
	Config       *HarnessConfig         `yaml:"harness_config"`
	Timeout      *float64               `yaml:"timeout"`
	IgnoreFaults *bool                  `yaml:"ignore_faults"`
	ExpectReboot *bool                  `yaml:"expect_reboot"`
	BuildOnly    *bool                  `yaml:"build_only"`
	Slow         *bool                  `yaml:"slow"`
	NotOn        yamlfile.Items[string] `yaml:"simulation_exclude"`
	Requires     []Application          `yaml:"required_applications"`
}

// merge joins a scenario's keys with the common ones as Twister does: lists
// add up, and any other value, harness_config included, is replaced whole.
func (f *definitionFile) merge(own scenarioKeys, dir, base string) (*Definition, error) {
	common, no := f.Common, new(false)
	d := &Definition{
		Dir:          dir,
		Harness:      strings.TrimSpace(cmp.Or(own.Harness, common.Harness, "ztest")),
		Config:       *cmp.Or(own.Config, common.Config, &HarnessConfig{}),
		Seconds:      *cmp.Or(own.Timeout, common.Timeout, new(60.0)),
		IgnoreFaults: *cmp.Or(own.IgnoreFaults, common.IgnoreFaults, no),
		ExpectReboot: *cmp.Or(own.ExpectReboot, common.ExpectReboot, no),
		BuildOnly:    *cmp.Or(own.BuildOnly, common.BuildOnly, no),
		Slow:         *cmp.Or(own.Slow, common.Slow, no),
		NotOn:        slices.Concat(common.NotOn, own.NotOn),
		Requires:     slices.Concat(common.Requires, own.Requires),
	}
	if d.Harness == "test" {
		d.Harness = "ztest"
	}
	switch config := &d.Config; {
	case d.Harness == "shell" && len(config.Commands) == 0:
		file := expandPath(cmp.Or(config.CommandsFile, "test_shell.yml"), dir, base)
		if config.CommandsFile != "" || pathExists(file) {
			if err := yamlfile.ReadKnown(file, &config.Commands); err != nil {
				return nil, err
			}
		}
	case d.Harness == "pytest" && len(config.PytestRoot) == 0:
		config.PytestRoot = []string{"pytest"}
	case d.Harness == "pytest":
		config.PytestRoot = slices.Clone(config.PytestRoot)
		for i, root := range config.PytestRoot {
			config.PytestRoot[i], _ = filepath.Rel(dir, expandPath(root, dir, base)) // both are absolute
		}
	}
	return d, nil
}

// expandPath resolves a path in a definition, which may use variables of the environment.
func expandPath(name, dir, base string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = "$HOME/" + rest
	}
	name = os.Expand(name, func(variable string) string {
		if variable == "ZEPHYR_BASE" {
			return base
		}
		return os.Getenv(variable)
	})
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}
