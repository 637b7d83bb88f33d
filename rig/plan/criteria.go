package plan

import (
	"cmp"
	"regexp"
	"slices"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// resolveCriteria derives what the suite must show, and refuses one that
// would pass by merely running.
func (s *Suite) resolveCriteria(params Vars) error {
	if len(s.Import) > 0 {
		s.Format = cmp.Or(s.Format, "junit")
	}
	s.Criteria = rig.Criteria{
		Format: s.Format, Expect: s.Expect, Report: s.Report != "" || len(s.Import) > 0, Total: s.Total, Record: s.Record,
		Proof: s.Proof.Expect, Firmware: s.Firmware != "", IgnoreFaults: s.IgnoreFaults, ExpectReset: s.ExpectReset,
		AllowFlaky: s.Flaky == "allow", FailSkips: s.Skips == "fail", Catch: rig.Reason(s.Catch),
	}
	if s.Catalog != nil && !s.PerCase() {
		s.Criteria.Cases, s.Criteria.Exact = s.Catalog.IDs(), true
	}
	switch {
	case s.Script != nil && slices.ContainsFunc(namesIn(s.Proof.Expect), Secret):
		return s.At.Key("proof").Errorf("this proof would store a secret in the journal; check it with an expect step")
	case s.Script != nil:
		s.judgeBySteps()
		return checkPatterns(s.At, params, append(slices.Clone(s.Record), s.Proof.Expect))
	case s.Proof.Send != "":
		return s.At.Key("proof").Errorf("a proof that sends needs a suite of steps")
	case s.Format == "" && (s.Report != "" || s.Total > 0 || s.Criteria.Exact):
		return s.At.Errorf("report, total and catalog need a format, to read the cases with")
	case s.Format == "junit" && s.Firmware != "":
		return s.At.Key("format").Errorf("junit is not a console format")
	}
	if err := checkPatterns(s.At, params, append(slices.Clone(s.Record), s.Proof.Expect)); err != nil {
		return err
	}
	suite := &Case{At: s.At, Expect: s.Expect, Catch: s.Catch}
	if len(s.Cases) == 0 || s.Format != "" || len(s.Expect) > 0 {
		if err := s.checkOutcome(params, suite); err != nil {
			return err
		}
	}
	for i := range s.Cases {
		if c := &s.Cases[i]; len(c.Expect) > 0 || c.Catch != "" || s.Format == "" && len(s.Expect) == 0 {
			if err := s.checkOutcome(params, c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Suite) checkOutcome(params Vars, c *Case) error {
	at := cmp.Or(c.At, s.At)
	if s.Format == "" && len(c.Expect) == 0 && len(s.Expect) == 0 {
		return at.Errorf("%s would pass by merely running; give it a format, or an expect such as {exit: 0}", cmp.Or(c.Name, s.Name))
	}
	if c.Catch != "" && rig.Reason(c.Catch) != rig.Orphan && rig.Reason(c.Catch).Status() != rig.Fail {
		return at.Key("catch").Errorf("catch takes a reason for failing, such as crash, or orphan")
	}
	at = at.Key("expect")
	for _, e := range c.Expect {
		switch refusal := e.Exit != nil && *e.Exit != 0; {
		case e.Exit == nil && e.Output == "" && (e.Never == "" || s.Format == "" && s.Firmware != ""):
			return at.Errorf("an expect needs exit or output")
		case refusal && (*e.Exit < 0 || *e.Exit > 255):
			return at.Errorf("exit must be from 0 to 255")
		case refusal && e.Output == "":
			return at.Errorf("exit %d needs its output too: a program can exit so for many reasons", *e.Exit)
		case s.Format == "" && s.Firmware != "" && e.Output == "":
			return at.Errorf("firmware needs an expect with output")
		case s.Format == "" && len(s.Cases) > 0 && s.Catalog != nil && !Uses(CaseVar, e.Output):
			return at.Errorf("each case of a catalog must print its own marker; give an output such as \"PASS ${case}\"")
		}
		if anything, _ := regexp.MatchString(e.Output, ""); anything && e.Output != "" {
			return at.Errorf("output %q matches even no text, so it proves nothing", e.Output)
		}
	}
	return checkPatterns(at, params, patternsOf(c.Expect))
}

func checkPatterns(at yamlfile.At, params Vars, patterns []string) error {
	for _, pattern := range patterns {
		sample := substitute(pattern, func(name string) string { return regexp.QuoteMeta(cmp.Or(params[name], "x")) })
		if _, err := regexp.Compile(sample); err != nil {
			return at.Errorf("%v; put \\ before ( [ + or * to match it as text", err)
		}
	}
	return nil
}
