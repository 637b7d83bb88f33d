package plan

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
)

// PackVar is the folder into which the run unpacks a suite's pack.
const PackVar = "rig:pack"

// Scenario is where a suite came from, if Twister built it.
type Scenario struct {
	*zephyr.Scenario
	From *zephyr.Origin `json:"from"`
	// Folder is the build folder, as a text with ${name}s.
	Folder string `json:"folder"`
	// Requires lists the other build folders that it uses, as Dir does.
	Requires []string `json:"requires,omitempty"`
	Coverage bool     `json:"coverage,omitempty"`
}

// converter turns the scenarios of one build into suites.
type converter struct {
	*Twister
	written    *Suite
	built      *zephyr.Twister
	quarantine []zephyr.QuarantineEntry
	now        time.Time
}

func (c *converter) suite(scenario *zephyr.Scenario) *Suite {
	s := new(*c.written)
	s.Twister, s.Name, s.Platform, s.Watch = nil, scenario.Name, scenario.Platform, c.Watch
	s.Scenario = &Scenario{Scenario: scenario, From: &c.built.Origin, Folder: c.buildFolder(scenario), Coverage: c.Coverage}
	s.Firmware, s.Native = s.Scenario.Folder, scenario.Arch == "posix" || scenario.Arch == "unit"
	s.Criteria = rig.Criteria{Firmware: true, AllowFlaky: s.Flaky == "allow", FailSkips: s.Skips == "fail"}
	if d := scenario.Definition; d == nil || d.Harness == "ztest" {
		s.Criteria.Format, s.Criteria.Cases = "ztest", scenario.Cases()
	}
	if s.Fault = cmp.Or(c.applyQuarantine(s), c.cannotRun(scenario)); s.Fault == nil {
		s.Fault = c.define(s, scenario.Definition)
	}
	s.Defaults()
	return s
}

func (c *converter) buildFolder(s *zephyr.Scenario) string {
	if c.built.Pack != "" {
		return c.source(filepath.Join(zephyr.PackBuilds, s.Dir))
	}
	return Literal(filepath.Join(c.built.Root, s.Dir))
}

// source turns a path that may lie inside a pack into a text with ${name}s.
func (c *converter) source(path string) string {
	if c.built.Pack != "" {
		return "${" + PackVar + "}/" + Literal(path)
	}
	return Literal(path)
}

// applyQuarantine quarantines single cases, and returns a fault for the whole suite.
func (c *converter) applyQuarantine(s *Suite) *rig.Fault {
	for i := range c.quarantine {
		switch entry := &c.quarantine[i]; {
		case !entry.Covers(s.Scenario.Scenario):
		case entry.Expired(c.now) && (entry.Whole() || len(entry.Scenarios) > 0 || slices.ContainsFunc(s.Criteria.Cases, entry.CoversCase)):
			s.Notes = append(s.Notes, "a quarantine has expired: "+entry.String())
		case entry.Expired(c.now):
		case entry.Whole():
			return &rig.Fault{Reason: rig.Quarantined, Detail: entry.String()}
		default:
			if s.Criteria.Quarantine == nil {
				s.Criteria.Quarantine = map[string]string{}
			}
			for _, name := range entry.Cases {
				s.Criteria.Quarantine[name.String()] = entry.String()
			}
		}
	}
	return nil
}

// cannotRun says why a scenario has nothing to run, or is not meant to be run.
func (c *converter) cannotRun(s *zephyr.Scenario) *rig.Fault {
	switch d := s.Definition; {
	case s.Outcome == zephyr.BuildFailed:
		return rig.Faultf(rig.Build, "Twister could not build it: %s", s.Why)
	case s.Outcome == zephyr.BuildQuarantined:
		return &rig.Fault{Reason: rig.Quarantined, Detail: s.Why}
	case s.Outcome == zephyr.BuildSkipped:
		return rig.Faultf(rig.Declared, "Twister skipped its build: %s", s.Why)
	case d == nil:
		return &rig.Fault{Reason: rig.MissingPrerequisite, Detail: s.Why}
	case d.BuildOnly:
		return rig.Faultf(rig.Declared, "its definition says build_only")
	case d.Slow && !c.Slow && !c.built.Slow:
		return rig.Faultf(rig.Declared, "its definition says slow; give --enable-slow to run it")
	case s.Traits != nil && slices.Contains(d.NotOn, s.Traits.Simulation):
		return rig.Faultf(rig.Declared, "its definition excludes the simulator %s", s.Traits.Simulation)
	}
	return nil
}

// define applies a definition to its suite.
func (c *converter) define(s *Suite, d *zephyr.Definition) *rig.Fault {
	harness, known := harnesses[d.Harness]
	if !known {
		return rig.Faultf(rig.MissingPrerequisite, "rig has no %s harness; leave such scenarios out with --exclude-harness %[1]s", d.Harness)
	}
	if len(d.Config.Devices) > 0 {
		return rig.Faultf(rig.MissingPrerequisite, "rig does not read required_devices; write it as a profile's suite with several boards")
	}
	for _, fixture := range d.Config.Fixtures {
		switch {
		case slices.ContainsFunc(c.Fixtures, func(given string) bool { return strings.HasPrefix(given+":", fixture+":") }):
		case s.Native:
			return rig.Faultf(rig.MissingPrerequisite, "it needs the fixture %s; give --fixture %[1]s if that is there, or else --exclude-fixture %[1]s", fixture)
		default:
			s.Tags = append(slices.Clip(s.Tags), fixture)
		}
	}
	multiplier := c.Multiplier
	if traits := s.Scenario.Traits; traits != nil {
		multiplier *= traits.Multiplier
	} else if !s.Native {
		s.Notes = append(s.Notes, "board files not found: no timeout multiplier")
	}
	seconds := math.Ceil(d.Seconds * multiplier)
	if seconds < 1 || math.IsNaN(seconds) {
		return rig.Faultf(rig.MissingPrerequisite, "its definition in %s has no timeout above 0", d.Dir)
	}
	s.Timeout = rig.Duration(time.Duration(min(seconds, 1e9)) * time.Second)
	s.Criteria.IgnoreFaults, s.Criteria.ExpectReset = d.IgnoreFaults, d.ExpectReboot
	record, err := goPatterns(d.Config.Record.Regex)
	for _, pattern := range record {
		s.Criteria.Record = append(s.Criteria.Record, Literal(pattern))
	}
	if err = cmp.Or(err, harness(c, s, d)); err != nil {
		return &rig.Fault{Reason: rig.MissingPrerequisite, Detail: fmt.Sprintf("its definition in %s: %v", d.Dir, err)}
	}
	return nil
}
