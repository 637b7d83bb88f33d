package plan

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/judge"
)

// IterationVar names the count of a repeat that gives no other name.
const IterationVar = "iteration"

// stepChecker walks a script in order, and derives what the run needs to know of it.
type stepChecker struct {
	*Suite
	params    Vars
	roleNames []string
	matched   []string // the names that earlier steps give a value
	injecting bool
}

// steps checks steps that are no cases, and reports whether any states an outcome.
func (c *stepChecker) steps(steps []Step) (checks bool, err error) {
	for i := range steps {
		step := &steps[i]
		if step.Name != "" || step.Independent || step.Essential || step.Given != nil {
			return false, step.At.Errorf("name, independent, essential and given belong to a case, which stands directly under the suite's steps")
		} else if err := c.step(step); err != nil {
			return false, err
		}
		checks = checks || step.Checks
	}
	return checks, nil
}

// testCase checks a case, unless it will not run.
func (c *stepChecker) testCase(step *Step) error {
	for _, name := range step.Given {
		if err := c.params.declare(name); err != nil {
			return step.At.Key("given").Errorf("%v", err)
		} else if c.params[name] == "" && step.Fault == nil {
			step.Fault = rig.Faultf(rig.Declared, "it needs --set %s=VALUE", name)
		}
	}
	if step.Fault != nil {
		return nil
	}
	return c.step(step)
}

func (c *stepChecker) step(step *Step) (err error) {
	if step.Where == "" && step.At.Line() > 0 {
		step.Where = step.At.String()
	}
	if err := c.limits(step); err != nil {
		return err
	}
	given := 0
	for _, has := range []bool{step.Action != control.Action{}, step.Run != nil, step.Kill != "", step.Call != nil, step.Repeat != nil, step.Inject != nil, len(step.Steps) > 0} {
		if has {
			given++
		}
	}
	switch {
	case given == 0:
		_, _, err := step.Chosen()
		return step.At.Errorf("%v, run, kill, repeat, inject", err)
	case given > 1:
		return step.At.Errorf("this step does several things; write one to a step")
	case step.Name == "" && step.Limits != nil && (step.Repeat != nil || step.Inject != nil || len(step.Steps) > 0):
		return step.At.Key("limits").Errorf("give limits to the case or the step that takes the measurement")
	case step.Call != nil:
		step.Checks = true
	case step.Run != nil:
		err = c.program(step, step.Run)
	case step.Kill != "":
		if !slices.Contains(c.Script.Programs, step.Kill) {
			return step.At.Errorf("kill: %s", yamlfile.Unknown("background program", step.Kill, c.Script.Programs))
		}
	case step.Repeat != nil:
		err = c.repeat(step, step.Repeat)
	case step.Inject != nil:
		err = c.inject(step, step.Inject)
	case len(step.Steps) > 0:
		step.Checks, err = c.steps(step.Steps)
	default:
		err = c.action(step)
	}
	for _, limit := range step.Limits {
		step.Checks = step.Checks || limit.Min != "" || limit.Max != ""
	}
	return err
}

// names checks the ${name}s in some of a step's texts.
func (c *stepChecker) names(step *Step, texts ...string) error {
	given := []string{BuildVar, WorkVar, PortVar, CPUsVar, CCVar, CXXVar}
	for _, name := range namesIn(texts...) {
		if slices.Contains(c.matched, name) {
			step.Needs = addOnce(step.Needs, name)
		} else if slices.Contains(given, name) {
			c.Script.uses = addOnce(c.Script.uses, "${"+name+"}")
		}
	}
	return checkNames(step.At, c.params, append(given, c.matched...), texts...)
}

func addOnce(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// define makes a name known to later steps.
func (c *stepChecker) define(step *Step, name string) error {
	if _, isParam := c.params[name]; isParam || slices.Contains(runVars, name) {
		return step.At.Errorf("${%s} has a value already; choose another name", name)
	}
	c.matched = addOnce(c.matched, name)
	return nil
}

// sample fills in parameters, and gives each other name the value that other returns.
func (c *stepChecker) sample(other func(name string) string) Vars {
	v := Vars{}
	for _, name := range slices.Concat(runVars, c.matched) {
		v[name] = other(name)
	}
	maps.Copy(v, c.params)
	return v
}

func (c *stepChecker) limits(step *Step) error {
	for _, l := range step.Limits {
		if err := c.names(step, l.Min, l.Max, l.Unit); err != nil {
			return err
		}
	}
	bounds, err := c.sample(func(string) string { return "0" }).Bounds(step.Limits)
	if err != nil {
		return step.At.Key("limits").Errorf("%v", err)
	}
	for _, b := range bounds {
		if len(step.Needs) == 0 && b.Min != nil && b.Max != nil && *b.Min > *b.Max {
			return step.At.Key("limits").Errorf("the min of %s is above its max", b.Name)
		}
	}
	return nil
}

// patterns checks a step's patterns, and defines their named groups.
func (c *stepChecker) patterns(step *Step, patterns []string) error {
	sample := c.sample(func(string) string { return "x" })
	for _, pattern := range slices.DeleteFunc(patterns, func(pattern string) bool { return pattern == "" }) {
		compiled, err := regexp.Compile(sample.FillPattern(pattern))
		if err != nil {
			return cmp.Or(checkPatterns(step.At, c.params, []string{pattern}), err)
		} else if compiled.MatchString("") {
			return step.At.Errorf("the pattern %q matches even no text, so it proves nothing", pattern)
		}
		for _, name := range compiled.SubexpNames() {
			if name == "" {
				continue
			} else if err := c.define(step, name); err != nil {
				return err
			}
			step.Groups = addOnce(step.Groups, name)
		}
	}
	return nil
}

func (c *stepChecker) action(step *Step) error {
	if err := cmp.Or(
		c.names(step, step.Texts(control.PlainText, control.PatternText, control.PathText)...),
		checkNames(step.At, c.params, nil, step.Texts(control.BoardText, control.DeviceText)...),
	); err != nil {
		return err
	}
	filled := c.FillAction(step.Action, c.sample(func(name string) string { return "${" + name + "}" }))
	if err := filled.Check(); err != nil {
		return step.At.Errorf("%v", err)
	}
	if err := c.fits(step, filled.Lasts()); err != nil {
		return err
	}
	for _, role := range filled.Texts(control.BoardText) {
		if err := c.board(step, role); err != nil {
			return err
		}
	}
	for _, device := range filled.Texts(control.DeviceText) {
		if device != "" {
			c.Script.Devices = addOnce(c.Script.Devices, device)
		}
	}
	if filled.Packets != nil {
		c.Script.Listen = addOnce(c.Script.Listen, filled.Packets.On)
	} else if filled.Multicast != nil {
		c.Script.Listen = addOnce(c.Script.Listen, filled.Multicast.From)
	}
	if filled.Measure != nil && filled.Measure.Last != 0 {
		c.Script.Listen = addOnce(c.Script.Listen, control.CurrentCapture)
	}
	step.Checks = filled.Checks()
	return c.patterns(step, step.Texts(control.PatternText))
}

func (c *stepChecker) board(step *Step, role string) error {
	known := slices.Concat(c.roleNames, c.Script.Programs)
	switch {
	case slices.Contains(known, role), role == "" && len(known) == 1, role != "" && role == c.params.Fill(c.Board):
		return nil
	case len(known) == 0:
		return step.At.Errorf("this step needs a board; give the suite firmware, board, platform or boards")
	case role == "":
		return step.At.Errorf("say which board this step is for: one of %s", strings.Join(known, ", "))
	}
	return step.At.Errorf("%s; a suite names its roles under boards", yamlfile.Unknown("role", role, slices.DeleteFunc(known, func(name string) bool { return name == "" })))
}

func (c *stepChecker) program(step *Step, p *Program) error {
	outcome := Suite{At: step.At, Name: "the program", Outcome: Outcome{Format: p.Format}}
	switch step.Checks = p.Format != "" || len(p.Expect) > 0; {
	case len(p.Command) == 0:
		return step.At.Errorf("run needs a command, such as [./check.sh, fast]")
	case p.Report != "" && p.Format == "":
		return step.At.Errorf("report needs a format, to read it with")
	case p.Background != "" && (step.Checks || p.Within != 0):
		return step.At.Errorf("a background program takes only command and env; wait for it with expect: {board: %s, output: ...}", p.Background)
	case p.Background != "" && slices.Contains(c.roleNames, p.Background):
		return step.At.Errorf("%s is a board's role; choose another name", p.Background)
	case p.Background != "":
		c.Script.Programs = addOnce(c.Script.Programs, p.Background)
	case step.Checks:
		if err := outcome.checkOutcome(c.params, &Case{Expect: p.Expect}); err != nil {
			return err
		}
	}
	texts := slices.Concat(p.Command, slices.Collect(maps.Values(p.Env)), patternsOf(p.Expect), []string{p.Report})
	return cmp.Or(oneOf(step.At, "format", &p.Format, judge.Formats()...), c.names(step, texts...), c.patterns(step, patternsOf(p.Expect)))
}

// fits refuses a step that can only end as the suite's timeout, for which the firmware would be blamed.
func (c *stepChecker) fits(step *Step, lasts rig.Duration) error {
	if limit := cmp.Or(c.Timeout, SuiteTimeout); lasts >= limit {
		return step.At.Errorf("this step lasts %v, and the whole suite has %v; give the suite a longer timeout", lasts, limit)
	}
	return nil
}

func (c *stepChecker) repeat(step *Step, r *Repeat) (err error) {
	if r.As = cmp.Or(r.As, IterationVar); r.Count == nil && r.For == 0 || r.Count != nil && *r.Count < 0 || len(r.Steps) == 0 {
		return step.At.Errorf("repeat needs steps, and a count, or a time in for")
	}
	if r.Count == nil {
		err = c.fits(step, r.For)
	}
	if err = cmp.Or(err, c.define(step, r.As)); err == nil {
		step.Checks, err = c.steps(r.Steps)
	}
	step.Checks = step.Checks && (r.Count == nil || *r.Count > 0)
	return err
}

// inject states no outcome by itself, as the fault may come before anything is checked.
func (c *stepChecker) inject(step *Step, in *Inject) error {
	switch {
	case c.injecting:
		return step.At.Errorf("an inject cannot hold another")
	case len(in.Fault) == 0 || in.Latest == 0 || in.Latest < in.Earliest:
		return step.At.Errorf("inject needs a fault, such as {power: cycle}, and latest, a time no less than earliest")
	case in.As != "":
		if err := c.define(step, in.As); err != nil {
			return err
		}
	}
	c.injecting = true
	defer func() { c.injecting = false }()
	_, err := c.steps(in.During)
	if err == nil {
		_, err = c.steps(in.Fault)
	}
	return err
}
