package plan

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/judge"
)

// maxPorts is the size of the largest block of ports.
const maxPorts = 1024

// keysFor lists the keys that mean something only to some kinds of suite, so
// that none is ever ignored.
var keysFor = map[string][]string{
	"run": {"control", "env", "dir", "overlay", "ports", "cpus", "cases", "catalog", "list", "case_timeout", "report", "expect", "total",
		"record", "catch", "capture", "board", "boards", "platform", "tags", "ignore_faults", "expect_reset", "timeout"},
	"firmware": {"control", "env", "overlay", "catalog", "expect", "total", "record", "catch", "capture", "board", "platform",
		"tags", "address", "proof", "ignore_faults", "expect_reset", "watch", "timeout"},
	"steps": {"control", "firmware", "setup", "finally", "limits", "env", "overlay", "ports", "catch", "capture", "board", "boards", "platform",
		"tags", "address", "proof", "ignore_faults", "expect_reset", "watch", "timeout"},
	"import": {"target", "kind", "revision", "total"},
}

var commonKeys = []string{"name", "requires", "build", "format", "flaky", "skips", "not_covered", "max_log_mib", "<<"}

func (s *Suite) checkKeys() error {
	var kinds []string
	for kind, given := range map[string]bool{"run": len(s.Run) > 0, "firmware": s.Firmware != "" && !s.Steps.Given(), "steps": s.Steps.Given(), "import": len(s.Import) > 0} {
		if given {
			kinds = append(kinds, kind)
		}
	}
	switch {
	case len(kinds) != 1:
		return s.At.Errorf("a suite needs exactly one of run, firmware, twister and import, or steps alone or after firmware")
	case strings.TrimSpace(s.Name) == "":
		return s.At.Errorf("the suite needs a name")
	case s.MaxLogMiB < 0 || s.MaxLogMiB > 1<<20 || s.Total < 0:
		return s.At.Errorf("max_log_mib and total must be positive")
	}
	for _, key := range s.At.Keys() {
		if key == "boards" && kinds[0] == "firmware" {
			return s.At.Key(key).Errorf("several boards need steps, which say what each must do; for one board write board, platform or tags")
		} else if key != kinds[0] && !slices.Contains(commonKeys, key) && !slices.Contains(keysFor[kinds[0]], key) || key == "format" && s.Steps.Given() {
			return s.At.Key(key).Errorf("%s has no meaning in a suite with %s", key, kinds[0])
		}
		if map[string]bool{"cases": len(s.Cases) == 0, "total": s.Total == 0, "timeout": s.Timeout == 0, "case_timeout": s.CaseTimeout == 0, "max_log_mib": s.MaxLogMiB == 0}[key] {
			return s.At.Key(key).Errorf("%s cannot be zero or empty; give it a value, or leave it out", key)
		}
	}
	return cmp.Or(
		oneOf(s.At, "cpus", &s.CPUs, "shared", "exclusive", "pinned"),
		oneOf(s.At, "kind", &s.Kind, rig.Host, rig.Simulated, rig.Hardware),
		oneOf(s.At, "format", &s.Format, judge.Formats()...),
		s.check(s.At),
	)
}

// oneOf checks a key whose value is a word from a list, in any letter case.
func oneOf[T ~string](at yamlfile.At, key string, value *T, words ...T) error {
	if *value = T(strings.ToLower(string(*value))); *value == "" || slices.Contains(words, *value) {
		return nil
	}
	known := make([]string, len(words))
	for i, word := range words {
		known[i] = string(word)
	}
	return at.Key(key).Errorf("%s", yamlfile.Unknown(key, string(*value), known))
}

func (p *Policy) check(at yamlfile.At) error {
	return cmp.Or(oneOf(at, "flaky", &p.Flaky, "fail", "allow"), oneOf(at, "skips", &p.Skips, "allow", "fail"))
}

// or fills in what the policy leaves open.
func (p *Policy) or(outer Policy) Policy {
	return Policy{cmp.Or(p.Flaky, outer.Flaky), cmp.Or(p.Skips, outer.Skips)}
}

// checkTexts makes sure that every ${name} will have a value where it stands.
func (s *Suite) checkTexts(params Vars) error {
	early := []string{BuildVar, CPUsVar, CCVar, CXXVar}
	for _, step := range s.BuildSteps {
		if err := checkNames(step.At, params, early, step.Run...); err != nil {
			return err
		}
	}
	if s.List != nil {
		if err := checkNames(s.List.At, params, early, s.List.Run...); err != nil {
			return err
		}
	}
	if err := cmp.Or(
		checkNames(s.At, params, []string{BuildVar}, slices.Concat(s.Import, []string{s.Firmware})...),
		checkNames(s.At, params, nil, append([]string{s.Platform, s.Board, s.Revision, s.Target}, s.Capture...)...),
	); err != nil {
		return err
	}
	if len(s.Cases) == 0 {
		return s.checkCase(params, s.At, &Case{})
	}
	for i := range s.Cases {
		if err := s.checkCase(params, cmp.Or(s.Cases[i].At, s.At), &s.Cases[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Suite) checkCase(params Vars, at yamlfile.At, c *Case) error {
	texts := slices.Concat(s.Texts(c), s.Record, []string{s.Proof.Expect})
	switch ports := cmp.Or(c.Ports, s.Ports); {
	case ports < 0 || ports > maxPorts:
		return at.Key("ports").Errorf("ports must be a count from 1 to %d", maxPorts)
	case !s.PerCase() && Uses(CaseVar, texts...):
		return at.Errorf("${case} has a value only where each case has its own process")
	}
	for _, setting := range []Setting{s.Setting, c.Setting} {
		for name := range setting.Env {
			if name == "" || strings.ContainsAny(name, "=\x00") {
				return at.Key("env").Errorf("%q cannot name an environment variable", name)
			}
		}
		for _, o := range setting.Overlay {
			if o.From == "" || o.To != "" && !filepath.IsLocal(o.To) {
				return at.Key("overlay").Errorf("an overlay needs from, and its to must stay inside the work folder")
			}
		}
	}
	return checkNames(at, params, runVars, texts...)
}

func checkNames(at yamlfile.At, params Vars, others []string, texts ...string) error {
	for _, name := range namesIn(texts...) {
		if _, isParam := params[name]; !isParam && !slices.Contains(others, name) {
			known := append(slices.Sorted(maps.Keys(params)), others...)
			return at.Errorf("%s (write $${ for a plain ${)", yamlfile.Unknown("variable", name, known))
		}
	}
	return nil
}
