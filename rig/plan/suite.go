package plan

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
)

// resolve checks a suite as it was written and derives the rest. above is the
// nearest build before it.
func (s *Suite) resolve(params Vars, above *Build) error {
	if err := s.checkKeys(); err != nil {
		return err
	}
	if err := s.resolveScript(params); err != nil {
		return err
	}
	if err := s.resolveBuild(above); err != nil {
		return err
	}
	if err := s.resolveRequires(); err != nil {
		return err
	}
	if err := s.resolveCases(params); err != nil {
		return err
	}
	if err := s.checkTexts(params); err != nil {
		return err
	}
	if err := s.resolveCriteria(params); err != nil {
		return err
	}
	if err := s.resolveControl(params); err != nil {
		return err
	}
	s.Defaults()
	s.Want, s.Capture = s.filled(params), params.FillAll(s.Capture)
	for role, want := range s.Boards {
		s.Boards[role] = want.filled(params)
	}
	if s.Firmware != "" {
		return s.resolveFirmware(params)
	}
	return nil
}

func (w Want) filled(params Vars) Want {
	return Want{params.Fill(w.Board), params.Fill(w.Platform), params.FillAll(w.Tags)}
}

// Defaults fills in the deadlines and limits that the suite leaves out.
func (s *Suite) Defaults() {
	switch {
	case s.Sweeps():
		s.CaseTimeout = cmp.Or(s.CaseTimeout, s.Timeout, SuiteTimeout)
	case s.PerCase():
		s.CaseTimeout = cmp.Or(s.CaseTimeout, CaseTimeout)
	default:
		s.Timeout = cmp.Or(s.Timeout, SuiteTimeout)
	}
	if s.Firmware != "" || s.Script != nil {
		s.Watch = cmp.Or(s.Watch, new(Watch))
	}
	if s.List != nil {
		s.List.Timeout = cmp.Or(s.List.Timeout, ListTimeout)
	}
	s.MaxLogMiB = cmp.Or(s.MaxLogMiB, MaxLogMiB)
}

// PerCase reports whether the suite is many processes, each with its own name.
func (s *Suite) PerCase() bool { return len(s.Cases) > 0 || s.Sweeps() || s.NamesCase() }

// NamesCase reports whether the program is told which case to run.
func (s *Suite) NamesCase() bool {
	return Uses(CaseVar, s.Run...) || Uses(CaseVar, slices.Collect(maps.Values(s.Env))...)
}

// Texts lists all that is filled in when a case of the suite starts. The case
// is nil for a suite that is one program.
func (s *Suite) Texts(c *Case) []string {
	texts := slices.Concat(s.Run, []string{s.Dir, s.Report}, s.texts(), patternsOf(s.Expect))
	if s.Script != nil {
		texts = append(texts, s.Script.uses...)
	}
	if c != nil {
		texts = slices.Concat(texts, c.Args, c.texts(), patternsOf(c.Expect))
	}
	return texts
}

func (s Setting) texts() []string {
	texts := slices.Collect(maps.Values(s.Env))
	for _, o := range s.Overlay {
		texts = append(texts, o.From, o.To)
	}
	return texts
}

func patternsOf(expect []rig.Expect) (patterns []string) {
	for _, e := range expect {
		patterns = append(patterns, e.Output, e.Never)
	}
	return patterns
}

func (s *Suite) resolveBuild(above *Build) error {
	for i := range s.BuildSteps {
		step := &s.BuildSteps[i]
		if step.Timeout = cmp.Or(step.Timeout, BuildTimeout); len(step.Run) == 0 {
			return step.At.Errorf("a build step needs a command, such as [make, all]")
		}
	}
	texts := slices.Concat(s.Texts(nil), s.Import, []string{s.Firmware})
	for _, c := range s.Cases {
		texts = append(append(texts, c.Args...), c.texts()...)
	}
	if s.List != nil {
		texts = append(texts, s.List.Run...)
	}
	switch {
	case len(s.BuildSteps) > 0:
		// The suite's variables reach its build, unless they differ from case to case.
		env := maps.Clone(s.Env)
		maps.DeleteFunc(env, func(_, value string) bool {
			return Uses(WorkVar, value) || Uses(PortVar, value) || Uses(CaseVar, value)
		})
		s.Build = &Build{Name: s.Name, Base: s.Base, Env: env, Steps: s.BuildSteps}
	case Uses(BuildVar, texts...) && above == nil:
		return s.At.Errorf("${build} is used, but neither this suite nor one above it has build steps")
	case Uses(BuildVar, texts...):
		s.Build = above
	}
	return nil
}

var minVersion = regexp.MustCompile(`^(\d+(\.\d+)*)?$`)

func (s *Suite) resolveRequires() error {
	for i := range s.Requires {
		r := &s.Requires[i]
		if tool, least, found := strings.Cut(r.Tool, ">="); found {
			r.Tool, r.Min = strings.TrimSpace(tool), cmp.Or(strings.TrimSpace(least), "none")
		}
		if !minVersion.MatchString(r.Min) || r.Tool == "" || strings.ContainsAny(r.Tool, "<=> ") {
			return r.At.Errorf("write a requirement as TOOL or TOOL>=VERSION, such as cmake>=3.20")
		}
	}
	return nil
}

// resolveFirmware learns the platform of firmware that exists already.
func (s *Suite) resolveFirmware(params Vars) error {
	path, err := s.FirmwarePath(params)
	switch {
	case s.Build != nil:
		return nil
	case err != nil:
		return s.At.Key("firmware").Errorf("%v", err)
	case path == "":
		s.Fault = rig.Faultf(rig.MissingPrerequisite, "%s: there is no firmware %s; build it first", s.At.Key("firmware"), params.Fill(s.Firmware))
		return nil
	}
	identity, err := zephyr.Identify(path, zephyr.Options{Platform: s.Platform, Address: s.Address})
	if err != nil {
		return s.At.Key("firmware").Errorf("%v", err)
	}
	s.Platform, s.Native = identity.Platform, identity.Native != ""
	if s.Platform == "" && s.Board == "" && len(s.Boards) == 0 {
		return s.At.Errorf("%s does not say which board it is for; add platform or board", params.Fill(s.Firmware))
	}
	return nil
}
