package qualify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hilrig/devices"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// The checks that every profile gets, and the one whose reset must be a real one.
const (
	flashCheck    = "flash"
	identityCheck = "identity"
	resetCheck    = "reset"
)

// check is a case of a suite of steps.
type check struct {
	name     string // as the limits file and the certificate spell it
	suite    *plan.Suite
	step     *plan.Step
	required bool
	question string
	// call is the step in it that the station performs, if there is one.
	call *plan.Step
}

// fit adds the station's own checks to the plan, leaves out those that the
// bench cannot make, and gives the rest their limits.
func (s *setup) fit() error {
	if err := s.addOwnChecks(); err != nil {
		return err
	}
	var names []string
	for _, suite := range s.plan.Suites {
		if slices.Equal(suite.Roles(), []string{""}) && !suite.Native && (suite == s.main || suite.Board == "") {
			suite.Board = s.board.Name
		}
		for i := 0; suite.Script != nil && i < len(suite.Script.Cases); i++ {
			c := s.checkOf(suite, &suite.Script.Cases[i])
			s.checks, names = append(s.checks, c), append(names, c.name)
			if err := s.limits.apply(c.name, c.step); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.limits.Checks)) {
		if !slices.Contains(names, name) {
			return s.limits.At.Key("checks").Errorf("%s", yamlfile.Unknown("check", name, names))
		}
	}
	if err := s.leaveOut(); err != nil {
		return err
	}
	for _, suite := range s.plan.Suites {
		if suite.Script != nil {
			if err := suite.UseScript(suite.Script, s.plan.Params); err != nil {
				return err
			}
		}
	}
	return nil
}

// unbound stands in a plan for a call that the station binds before the run.
func unbound(context.Context, plan.Scene) (rig.Observation, error) {
	return rig.Observation{}, rig.Faultf(rig.Prepare, "this check is for rig qualify to make")
}

// addOwnChecks puts flash first, identity once the unit is up, and the questions last.
func (s *setup) addOwnChecks() error {
	cases := s.main.Script.Cases
	own := func(name string) plan.Step { return plan.Step{Name: name, Steps: []plan.Step{{Call: unbound}}} }
	named := func(name string) int {
		return slices.IndexFunc(cases, func(c plan.Step) bool { return c.Name == name })
	}
	if at := named(flashCheck); at >= 0 {
		return cases[at].At.Errorf("rig qualify adds a check named flash; give this case another name")
	}
	identity := own(identityCheck)
	identity.Essential, identity.Independent = true, true
	if at := named(identityCheck); at < 0 {
		reads := slices.IndexFunc(cases, func(c plan.Step) bool {
			return slices.ContainsFunc(flatten(c), func(step plan.Step) bool { return slices.Contains(step.Groups, hardwareGroup) })
		})
		cases = slices.Insert(cases, max(reads, 0)+1, identity)
	} else if theirs := cases[at]; theirs.Fault != nil {
		cases[at] = identity
	} else {
		identity.Limits = theirs.Limits
		theirs.Name, theirs.Essential, theirs.Independent, theirs.Given, theirs.Limits = "", false, false, nil, nil
		identity.Steps = slices.Insert(identity.Steps, 0, theirs)
		cases[at] = identity
	}
	flash := own(flashCheck)
	flash.Aside = true // the firmware is already booting
	cases = slices.Insert(cases, 0, flash)
	for i := range s.Manual {
		cases = append(cases, own(manualName(i)))
		s.main.Timeout += s.plan.Timeout // a person's time is not the unit's
	}
	s.main.Script.Cases = cases
	return nil
}

func manualName(index int) string { return fmt.Sprint("manual-", index+1) }

func (s *setup) checkOf(suite *plan.Suite, step *plan.Step) *check {
	c := &check{name: step.Name, suite: suite, step: step}
	if suite != s.main {
		c.name = (&rig.Result{Suite: suite.Name, Case: step.Name}).ID()
	}
	if last := len(step.Steps) - 1; last >= 0 && step.Steps[last].Call != nil {
		c.call = &step.Steps[last]
	}
	for i, question := range s.Manual {
		if c.call != nil && c.name == manualName(i) {
			c.question = question
		}
	}
	_, c.required = s.limits.Checks[c.name]
	return c
}

// leaveOut marks the checks that cannot be made, and refuses to go on without one that is required.
func (s *setup) leaveOut() error {
	var blocking []string
	made := false
	for _, c := range s.checks {
		if c.suite.Board == s.board.Name {
			for _, step := range slices.Backward(flatten(*c.step)) {
				if lack := s.lacks(c, step); lack != "" {
					c.step.Fault = &rig.Fault{Reason: rig.Declared, Detail: lack}
				}
			}
		}
		if c.name == identityCheck && len(c.step.Steps) == 1 && !s.readsID() {
			c.step.Fault = s.hidesID()
		}
		why := c.step.Fault
		if made = made || why == nil && c.call == nil; why != nil && c.required {
			blocking = append(blocking, fmt.Sprintf("%s requires %s, but %s", s.limits.At.File, c.name, why.Detail))
		} else if why != nil && c.step.Essential && c.call == nil {
			blocking = append(blocking, fmt.Sprintf("%s is essential, but %s", c.name, why.Detail))
		}
	}
	if !made {
		blocking = append(blocking, "this fixture can make none of the profile's checks")
	}
	if len(blocking) > 0 {
		return rig.Faultf(rig.MissingPrerequisite, "no unit can get a certificate here: %s", strings.Join(blocking, "; "))
	}
	return nil
}

// flatten lists a step and all those inside it.
func flatten(step plan.Step) []plan.Step {
	all, inner := []plan.Step{step}, step.Steps
	if step.Repeat != nil {
		inner = step.Repeat.Steps
	} else if step.Inject != nil {
		inner = slices.Concat(step.Inject.During, step.Inject.Fault)
	}
	for _, next := range inner {
		all = append(all, flatten(next)...)
	}
	return all
}

// lacks says what the fixture is missing for one step, or returns "".
func (s *setup) lacks(c *check, step plan.Step) string {
	a, b := c.suite.FillAction(step.Action, s.plan.Params), s.board
	if roles := a.Texts(control.BoardText); len(roles) > 0 && roles[0] != "" && roles[0] != b.Name {
		return "" // it is for a background program
	}
	devices := a.Texts(control.DeviceText)
	switch {
	case a.Power != nil && b.Power == nil:
		return b.Name + " has no power switch"
	case a.Reset != nil && (c.name == resetCheck || b.Power == nil) && !s.canReset():
		return b.Name + " has no reset line or debug probe"
	case a.Line != nil && b.Lines[a.Line.Name] == nil:
		return b.Name + " has no line named " + a.Line.Name
	case a.Measure != nil && b.Meter == nil:
		return b.Name + " has no meter"
	case slices.Contains(devices, control.OwnNIC) && b.NIC == "" && s.bench.NICs[control.OwnNIC] == nil:
		return b.Name + " is cabled to no NIC"
	case c.step.Fault != nil && slices.Contains(c.step.Given, "radio") && len(s.bench.Radios) == 0:
		return "the bench has no radio"
	}
	return ""
}

// canReset reports whether a reset would be more than another power cycle.
func (s *setup) canReset() bool {
	b := s.board
	if b.Lines[bench.ResetLine] != nil || b.Emulator != nil {
		return true
	}
	// Opening a flasher touches no device, and the flash will report an error.
	flasher, _ := b.Flash.Open(context.Background(), bench.Site{Dir: s.bench.Dir(), Board: b})
	_, resets := flasher.(devices.Resetter)
	return resets
}

// cannot is the fault of a check that turns out not to be possible.
func (c *check) cannot(why string) error {
	if c.required {
		return rig.Faultf(rig.MissingPrerequisite, "the limits file requires it, but %s", why)
	}
	return &rig.Fault{Reason: rig.Declared, Detail: why}
}
