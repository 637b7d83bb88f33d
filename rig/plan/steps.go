package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/control"
)

// WrittenSteps holds a suite's steps until the parameters are known.
type WrittenSteps struct {
	Setup   yamlfile.Raw `yaml:"setup"`
	Steps   yamlfile.Raw `yaml:"steps"`
	Finally yamlfile.Raw `yaml:"finally"`
	Limits  yamlfile.Raw `yaml:"limits"`
}

// Script is what a suite of steps does.
type Script struct {
	Setup []Step `json:"setup,omitempty"`
	// Cases each have a Name.
	Cases   []Step `json:"cases"`
	Finally []Step `json:"finally,omitempty"`

	// Devices are the NICs and radios that steps name, and Listen those whose frames they look at.
	Devices []string `json:"devices,omitempty"`
	Listen  []string `json:"listen,omitempty"`
	// Programs are the names of those that run in the background.
	Programs []string `json:"programs,omitempty"`

	uses []string // the ${name}s that the run must give a value
}

// Step is one action, or one of the other keys that do something.
type Step struct {
	At             yamlfile.At `yaml:"-" json:"-"`
	control.Action `yaml:",inline"`
	Run            *Program `yaml:"run" json:"run,omitempty"`
	Kill           string   `yaml:"kill" json:"kill,omitempty"`
	Repeat         *Repeat  `yaml:"repeat" json:"repeat,omitempty"`
	Inject         *Inject  `yaml:"inject" json:"inject,omitempty"`
	Steps          []Step   `yaml:"steps" json:"steps,omitempty"`

	// Name makes the step a case.
	Name string `yaml:"name" json:"name,omitempty"`
	// Independent lets a case run after one that did not pass.
	Independent bool `yaml:"independent" json:"independent,omitempty"`
	// Essential lets no case run after this one unless it passed.
	Essential bool `yaml:"essential" json:"essential,omitempty"`
	// Given names parameters. While one of them is empty, the case is skipped.
	Given  yamlfile.Items[string] `yaml:"given" json:"given,omitempty"`
	Limits map[string]Limit       `yaml:"limits" json:"limits,omitempty"`
	// Reboots lets the step's board, or with none every board, boot once more.
	Reboots bool `yaml:"reboots" json:"reboots,omitempty"`

	// Where is the file and line.
	Where string `yaml:"-" json:"at,omitempty"`
	// Checks is true if the step, or one inside it, states an outcome.
	Checks bool `yaml:"-" json:"checks,omitempty"`
	// Groups names what its patterns capture, and Needs the ${name}s of earlier steps that it uses.
	Groups []string `yaml:"-" json:"groups,omitempty"`
	Needs  []string `yaml:"-" json:"needs,omitempty"`
	// Proof is true if a wrong answer means a wrong image.
	Proof bool `yaml:"-" json:"proof,omitempty"`
	// Aside is true for a case that does not look at the boards: a crash meanwhile is the next case's.
	Aside bool `yaml:"-" json:"aside,omitempty"`
	// Fault, if set, is why a case will not run. Its row gets that reason.
	Fault *rig.Fault `yaml:"-" json:"fault,omitempty"`
	// Call is a check that whoever made the plan performs, such as a question
	// to a person. It is journalled and judged as an action is.
	Call func(context.Context, Scene) (rig.Observation, error) `yaml:"-" json:"-"`
}

// Scene is what a Call is told of its suite.
type Scene struct {
	// Values are the parameters, and what earlier steps matched.
	Values Vars
	Boards map[string]rig.Board // by role
	// Verified is how the latest flash was verified, or "" if it was not.
	Verified string
}

// Program is a step that runs a program on this machine.
type Program struct {
	Command []string                   `yaml:"command" json:"command"`
	Env     Vars                       `yaml:"env" json:"env,omitempty"`
	Expect  yamlfile.Items[rig.Expect] `yaml:"expect" json:"expect,omitempty"`
	Format  string                     `yaml:"format" json:"format,omitempty"`
	Report  string                     `yaml:"report" json:"report,omitempty"`
	Within  rig.Duration               `yaml:"within" json:"within,omitempty"`
	// Background leaves it running under this name, by which steps reach it as a board.
	Background string `yaml:"background" json:"background,omitempty"`
}

func (Program) ShortKey() string { return "command" }

// Repeat runs its steps Count times, or For some time, whichever ends first.
type Repeat struct {
	Count *int         `yaml:"count" json:"count,omitempty"`
	For   rig.Duration `yaml:"for" json:"for,omitempty"`
	// As names the number of the iteration, from 1.
	As    string `yaml:"as" json:"as"`
	Steps []Step `yaml:"steps" json:"steps"`
}

// Inject runs Fault at a random moment, and until then repeats During.
type Inject struct {
	Fault    yamlfile.Items[Step] `yaml:"fault" json:"fault"`
	Earliest rig.Duration         `yaml:"earliest" json:"earliest,omitempty"`
	Latest   rig.Duration         `yaml:"latest" json:"latest"`
	During   yamlfile.Items[Step] `yaml:"during" json:"during,omitempty"`
	// As names a number that rises by one each time that During begins.
	As string `yaml:"as" json:"as,omitempty"`
}

// Limit bounds a measurement. Min and Max are numbers once they are filled in.
type Limit struct {
	Min  string `yaml:"min" json:"min,omitempty"`
	Max  string `yaml:"max" json:"max,omitempty"`
	Unit string `yaml:"unit" json:"unit,omitempty"`
}

// Proof is a pattern that only the right image prints, perhaps in reply to a line.
type Proof struct {
	Send   string       `yaml:"send"`
	Expect string       `yaml:"expect"`
	Within rig.Duration `yaml:"within"`
}

func (Proof) ShortKey() string { return "expect" }

// Bounds fills in a step's limits.
func (v Vars) Bounds(limits map[string]Limit) (bounds []rig.Bound, err error) {
	number := func(name, text string) *float64 {
		if text == "" {
			return nil
		}
		n, bad := strconv.ParseFloat(v.Fill(text), 64)
		if bad != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			err = fmt.Errorf("the limits of %s must be numbers, not %q; give the unit as unit", name, v.Fill(text))
		}
		return &n
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		l := limits[name]
		bounds = append(bounds, rig.Bound{Name: name, Unit: v.Fill(l.Unit), Min: number(name, l.Min), Max: number(name, l.Max)})
	}
	return bounds, err
}

// FillAction fills in each of an action's texts, as its kind needs.
func (s *Suite) FillAction(a control.Action, v Vars) control.Action {
	return a.Rewrite(func(is control.Text, text string) string {
		switch {
		case text == "":
			return ""
		case is == control.PatternText:
			return v.FillPattern(text)
		case is == control.PathText:
			return s.Path(text, v)
		}
		return v.Fill(text)
	})
}

// filler puts parameters where they cannot wait for the run: into numbers and
// durations, and wherever ${raw:name} asks for one as if it had been written there.
func (v Vars) filler(text string, staysText bool) (_ string, err error) {
	if strings.Contains(text, "${raw:") {
		text = regexp.MustCompile(`\$?\$\{raw:[^}]*\}`).ReplaceAllStringFunc(text, func(found string) string {
			name, wanted := strings.CutPrefix(strings.TrimSuffix(found, "}"), "${raw:")
			if !wanted {
				return found
			} else if Secret(name) {
				err = fmt.Errorf("${raw:%s} would store a secret in the plan; write ${%s}", name, name)
			}
			err = cmp.Or(err, v.declare(name))
			return v[name]
		})
	}
	if staysText {
		return text, err
	}
	for _, name := range namesIn(text) {
		err = cmp.Or(err, v.declare(name))
	}
	return v.Fill(text), err
}

func (v Vars) declare(name string) error {
	if _, known := v[name]; known {
		return nil
	}
	return fmt.Errorf("%s", yamlfile.Unknown("parameter", name, slices.Sorted(maps.Keys(v))))
}

// resolveScript decodes and checks the steps of a suite that has some.
func (s *Suite) resolveScript(params Vars) error {
	if !s.Steps.Given() {
		return nil
	}
	script, whole := &Script{}, Step{At: s.At, Name: s.Name}
	if err := cmp.Or(
		yamlfile.IntoFilled(s.Setup, &script.Setup, "setup", params.filler),
		yamlfile.IntoFilled(s.Steps, &whole.Steps, "steps", params.filler),
		yamlfile.IntoFilled(s.Finally, &script.Finally, "finally", params.filler),
		yamlfile.IntoFilled(s.Limits, &whole.Limits, "limits", params.filler),
	); err != nil {
		return err
	}
	named := slices.IndexFunc(whole.Steps, func(step Step) bool { return step.Name != "" })
	unnamed := slices.IndexFunc(whole.Steps, func(step Step) bool { return step.Name == "" })
	switch script.Cases = whole.Steps; {
	case len(whole.Steps) == 0:
		return s.At.Key("steps").Errorf("steps is empty")
	case named < 0:
		script.Cases = []Step{whole}
	case unnamed >= 0:
		return whole.Steps[unnamed].At.Errorf("this step belongs to no case; give it a name, or move it into a case, setup or finally")
	case whole.Limits != nil:
		return s.At.Key("limits").Errorf("give limits to the case or the step that takes the measurement")
	}
	if proof := s.Proof; proof.Send != "" {
		if proof.Expect == "" {
			return s.At.Key("proof").Errorf("a proof needs expect, the reply that only the right image gives")
		}
		s.Proof.Expect = "" // a step asks for it instead
		for _, role := range s.Roles() {
			send := &control.Send{Board: role, Line: proof.Send, Expect: proof.Expect, Within: proof.Within}
			script.Setup = append(script.Setup, Step{At: s.At.Key("proof"), Action: control.Action{Send: send}, Proof: true})
		}
	}
	return s.UseScript(script, params)
}

// Roles lists the roles of the suite's boards. A lone board's is "".
func (s *Suite) Roles() []string {
	if len(s.Boards) == 0 && (s.Firmware != "" || s.Board != "" || s.Platform != "" || len(s.Tags) > 0) {
		return []string{""}
	}
	return slices.Sorted(maps.Keys(s.Boards))
}

// UseScript checks a script, and makes it what the suite does and is judged by.
func (s *Suite) UseScript(script *Script, params Vars) error {
	s.Script, script.Devices, script.Listen, script.Programs = script, nil, nil, nil
	c := &stepChecker{Suite: s, params: params, roleNames: s.Roles()}
	if _, err := c.steps(script.Setup); err != nil {
		return err
	}
	for i := range script.Cases {
		step := &script.Cases[i]
		if err := c.testCase(step); err != nil {
			return err
		} else if !step.Checks && step.Fault == nil {
			return step.At.Errorf("%s would pass by merely running; give it a step that checks something, such as expect, or limits", step.Name)
		} else if slices.ContainsFunc(script.Cases[:i], func(other Step) bool { return other.Name == step.Name }) {
			return step.At.Errorf("another case is named %q too", step.Name)
		}
	}
	_, err := c.steps(script.Finally)
	s.judgeBySteps()
	return err
}

// OneCase reports whether the suite is steps that no name divides into cases.
func (s *Suite) OneCase() bool {
	return s.Script != nil && len(s.Script.Cases) == 1 && s.Script.Cases[0].Name == s.Name
}

func (s *Suite) judgeBySteps() {
	s.Criteria.Format, s.Criteria.Cases = rig.FormatSteps, nil
	for _, c := range s.Script.Cases {
		if !s.OneCase() {
			s.Criteria.Cases = append(s.Criteria.Cases, c.Name)
		}
	}
}
