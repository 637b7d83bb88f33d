// Package plan turns a profile into a checked, resolved plan. It reads files,
// but starts no program and creates nothing.
package plan

import (
	"time"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// Default deadlines and limits.
const (
	RunTimeout   = rig.Duration(24 * time.Hour)
	BuildTimeout = rig.Duration(180 * time.Second)
	ListTimeout  = rig.Duration(30 * time.Second)
	SuiteTimeout = rig.Duration(60 * time.Second)
	CaseTimeout  = rig.Duration(10 * time.Second)
	Watch        = rig.Duration(100 * time.Millisecond)
	MaxLogMiB    = 256
	MaxJobs      = 1024
)

// Plan is what a run is to do, and is stored as its plan.json. Texts in it
// still hold their ${name}s.
type Plan struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Dir is the profile's folder, where the source revision is read.
	Dir     string       `json:"dir"`
	Timeout rig.Duration `json:"timeout"`
	// Jobs is how many jobs run at once, unless --jobs says otherwise.
	Jobs int `json:"jobs"`
	// Spread raises Jobs to the number of boards on the bench.
	Spread    bool     `json:"spread,omitempty"`
	Params    Vars     `json:"params,omitempty"`
	Inputs    []string `json:"inputs,omitempty"` // absolute
	Selection string   `json:"selection"`
	Suites    []*Suite `json:"suites"`
}

// Suite is one entry of a profile. The fields with a yaml key are as written,
// with defaults filled in; the rest are derived.
type Suite struct {
	At   yamlfile.At `yaml:"-" json:"-"`
	Name string      `yaml:"name" json:"name"`

	// What runs: at most one of these.
	Run      []string               `yaml:"run" json:"run,omitempty"`
	Firmware string                 `yaml:"firmware" json:"firmware,omitempty"`
	Twister  *Twister               `yaml:"twister" json:"-"`
	Import   yamlfile.Items[string] `yaml:"import" json:"import,omitempty"`

	WrittenSteps `yaml:",inline" json:"-"`
	// Script is set for a suite of steps.
	Script *Script `yaml:"-" json:"script,omitempty"`

	Requires   []Requirement `yaml:"requires" json:"requires,omitempty"`
	BuildSteps []Command     `yaml:"build" json:"-"`
	// Build makes ${build}: this suite's steps, or those of the nearest suite above it.
	Build *Build `yaml:"-" json:"build,omitempty"`

	Setting `yaml:",inline"`
	Dir     string `yaml:"dir" json:"dir,omitempty"`
	CPUs    string `yaml:"cpus" json:"cpus,omitempty"`

	// Cases each run in a process of their own.
	Cases       []Case       `yaml:"cases" json:"cases,omitempty"`
	Catalog     *Catalog     `yaml:"catalog" json:"catalog,omitempty"`
	List        *Command     `yaml:"list" json:"list,omitempty"`
	CaseTimeout rig.Duration `yaml:"case_timeout" json:"case_timeout,omitempty"`

	Want    `yaml:",inline"`
	Boards  map[string]Want        `yaml:"boards" json:"boards,omitempty"`
	Address *uint64                `yaml:"address" json:"address,omitempty"`
	Capture yamlfile.Items[string] `yaml:"capture" json:"capture,omitempty"`
	Control *Control               `yaml:"control" json:"control,omitempty"`
	// Native is true for firmware that is known to run on the host.
	Native bool `yaml:"-" json:"native,omitempty"`

	// Labels for imported rows.
	Target   string   `yaml:"target" json:"target,omitempty"`
	Kind     rig.Kind `yaml:"kind" json:"kind,omitempty"`
	Revision string   `yaml:"revision" json:"revision,omitempty"`

	Outcome    `yaml:",inline" json:"-"`
	Criteria   rig.Criteria           `yaml:"-" json:"criteria"`
	Report     string                 `yaml:"report" json:"report,omitempty"`
	NotCovered yamlfile.Items[string] `yaml:"not_covered" json:"not_covered,omitempty"`
	// Timeout is 0 for a suite that only its cases' deadlines bound.
	Timeout   rig.Duration  `yaml:"timeout" json:"timeout,omitempty"`
	Watch     *rig.Duration `yaml:"watch" json:"watch,omitempty"`
	MaxLogMiB int64         `yaml:"max_log_mib" json:"max_log_mib,omitempty"`

	// Base is the absolute folder that the suite's paths are relative to.
	Base string `yaml:"-" json:"base"`
	// Scenario is set for a suite that Twister built.
	Scenario *Scenario `yaml:"-" json:"scenario,omitempty"`
	// Notes qualify each of the suite's rows.
	Notes []string `yaml:"-" json:"notes,omitempty"`
	// Fault, if set, is why the suite will not run. Its cases get that reason.
	Fault *rig.Fault `yaml:"-" json:"fault,omitempty"`
	// Selftest suites run first and once, whatever is selected, and cannot make a run pass.
	Selftest bool `yaml:"-" json:"selftest,omitempty"`
	// Only holds the globs that select among cases that are not known until the run.
	Only []string `yaml:"-" json:"only,omitempty"`
}

// Setting is the world that a program starts in. A case's adds to its suite's.
type Setting struct {
	Env     Vars                    `yaml:"env" json:"env,omitempty"`
	Overlay yamlfile.Items[Overlay] `yaml:"overlay" json:"overlay,omitempty"`
	Ports   int                     `yaml:"ports" json:"ports,omitempty"`
}

// Overlay is a file, or a folder's contents, to copy into the work folder.
type Overlay struct {
	From string `yaml:"from" json:"from"`
	To   string `yaml:"to" json:"to,omitempty"`
}

func (Overlay) ShortKey() string { return "from" }

// Outcome holds the keys that become a suite's Criteria.
type Outcome struct {
	Format       string                     `yaml:"format"`
	Expect       yamlfile.Items[rig.Expect] `yaml:"expect"`
	Total        int                        `yaml:"total"`
	Proof        Proof                      `yaml:"proof"`
	Record       yamlfile.Items[string]     `yaml:"record"`
	IgnoreFaults bool                       `yaml:"ignore_faults"`
	ExpectReset  bool                       `yaml:"expect_reset"`
	Catch        string                     `yaml:"catch"`
	Policy       `yaml:",inline"`
}

// Policy may be set for a profile or for a suite.
type Policy struct {
	Flaky string `yaml:"flaky"`
	Skips string `yaml:"skips"`
}

// Case is one process of a suite.
type Case struct {
	At      yamlfile.At `yaml:"-" json:"-"`
	Name    string      `yaml:"name" json:"name"`
	Args    []string    `yaml:"args" json:"args,omitempty"`
	Setting `yaml:",inline"`
	Expect  yamlfile.Items[rig.Expect] `yaml:"expect" json:"expect,omitempty"`
	Catch   string                     `yaml:"catch" json:"catch,omitempty"`
	Timeout rig.Duration               `yaml:"timeout" json:"timeout,omitempty"`
	// Program is the binary, for a case that a glob found.
	Program string   `yaml:"-" json:"program,omitempty"`
	Notes   []string `yaml:"-" json:"notes,omitempty"`
	// Wanted holds the globs that select rows of that binary. Each must match one.
	Wanted []string `yaml:"-" json:"wanted,omitempty"`
}

func (Case) ShortKey() string { return "name" }

// Want says which boards will do. An empty field accepts any.
type Want struct {
	Board    string                 `yaml:"board" json:"board,omitempty"`
	Platform string                 `yaml:"platform" json:"platform,omitempty"`
	Tags     yamlfile.Items[string] `yaml:"tags" json:"tags,omitempty"`
}

// Build is a series of commands that fill one ${build} folder, once a run.
type Build struct {
	Name  string    `json:"name"` // of the suite that has the steps
	Base  string    `json:"base"`
	Env   Vars      `json:"env,omitempty"`
	Steps []Command `json:"steps"`
}

// Command is a program to run, with its deadline.
type Command struct {
	At      yamlfile.At  `yaml:"-" json:"-"`
	Run     []string     `yaml:"run" json:"run"`
	Timeout rig.Duration `yaml:"timeout" json:"timeout"`
}

func (Command) ShortKey() string { return "run" }

// Requirement is a tool that must be there, written as "cmake" or "cmake>=3.20".
type Requirement struct {
	At   yamlfile.At `yaml:"-" json:"-"`
	Tool string      `yaml:"tool" json:"tool"`
	Min  string      `yaml:"min" json:"min,omitempty"`
	// Version is the command that prints the version, if not TOOL --version.
	Version []string `yaml:"version" json:"version,omitempty"`
}

func (Requirement) ShortKey() string { return "tool" }
