package run

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// twisterBuild is what the scenarios from one of Twister's builds need once a run.
type twisterBuild struct {
	dir    string // that its pack goes into
	unpack func() *rig.Fault
	pytest sync.Once
	lacks  *rig.Fault // for pytest
}

func (r *runner) twisterBuild(ctx context.Context, from *zephyr.Origin) *twisterBuild {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.twisterBuilds[from] == nil {
		b := &twisterBuild{dir: r.folder.Path(fmt.Sprintf("%s/+pack%d", evidence.WorkDir, len(r.twisterBuilds)+1))}
		b.unpack = sync.OnceValue(func() *rig.Fault { return faultOf(r.unpack(ctx, from, b.dir), rig.Prepare) })
		r.twisterBuilds[from] = b
	}
	return r.twisterBuilds[from]
}

// unpack takes from a pack what the selected scenarios need.
func (r *runner) unpack(ctx context.Context, from *zephyr.Origin, dir string) error {
	if from.Pack == "" {
		return nil
	}
	var builds []string
	for _, s := range r.plan.Suites {
		if s.Scenario != nil && s.Scenario.From == from && s.Scenario.Dir != "" {
			builds = append(append(builds, s.Scenario.Dir), s.Scenario.Requires...)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return zephyr.Unpack(ctx, from.Pack, dir, builds)
}

// prepareScenario readies a suite that Twister built. Given the fault that the
// suite has so far, it returns the one that keeps it from running, if any.
func (r *runner) prepareScenario(ctx context.Context, s *suite, fault *rig.Fault) *rig.Fault {
	if s.Scenario == nil || fault != nil && fault.Reason != rig.Build {
		return fault
	}
	b := r.twisterBuild(ctx, s.Scenario.From)
	if damaged := b.unpack(); damaged != nil {
		return cmp.Or(fault, damaged)
	}
	s.vars = s.vars.With(plan.PackVar, b.dir)
	if fault != nil {
		// Twister's own word stands even if its log was not kept.
		log := path.Join("suites", evidence.FileName(s.Name), evidence.FileName(s.Platform), "build.log")
		if r.folder.CopyIn(log, filepath.Join(s.vars.Fill(s.Scenario.Folder), "build.log"), s.MaxLogMiB<<20) == nil {
			s.logs = []string{log}
			return &rig.Fault{Reason: fault.Reason, Detail: fault.Detail + excerpt(r.folder.Path(log))}
		}
		return fault
	}
	if s.isPytest() {
		b.pytest.Do(func() { b.lacks = checkPytest(ctx, s, r.folder.Dir) })
		return cmp.Or(r.halted(ctx), b.lacks)
	}
	return nil
}

// fitScenario holds a ztest scenario to the cases that its image has. Twister's
// own list may come from the sources, and have cases that were compiled out.
func (j *job) fitScenario(f *firmware.Firmware) {
	scenario, c := j.suite.Scenario, &j.Criteria
	if scenario == nil || c.Format != "ztest" || f.ELF == "" {
		return
	}
	cases, err := zephyr.ZtestCases(f.ELF)
	switch {
	case len(cases) > 0:
		for i, name := range cases {
			cases[i] = strings.Replace(name, ".test_", ".", 1) // as Twister names them
		}
		c.Cases = cases
	case err == nil && slices.Equal(scenario.Identifiers, []string{scenario.ID()}):
		// A test that does not use ztest prints only the final line, and is one case.
		c.Format, c.Patterns = rig.FormatPatterns, []string{`PROJECT EXECUTION SUCCESSFUL\s*$`}
		c.Expect = []rig.Expect{{Never: `^ ?FAIL - `}}
	}
}
