package plan

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
)

// harnesses holds, for each of Twister's harnesses, what makes a suite do the same.
var harnesses = map[string]func(*converter, *Suite, *zephyr.Definition) error{
	"ztest":   judgedAs("ztest"),
	"gtest":   judgedAs("gtest"),
	"console": consoleHarness,
	"shell":   shellHarness,
	"pytest":  pytestHarness,
}

func judgedAs(format string) func(*converter, *Suite, *zephyr.Definition) error {
	return func(_ *converter, s *Suite, _ *zephyr.Definition) error {
		s.Criteria.Format = format
		return nil
	}
}

func goPatterns(python []string) (patterns []string, err error) {
	patterns = make([]string, len(python))
	for i := 0; i < len(python) && err == nil; i++ {
		patterns[i], err = zephyr.GoPattern(python[i])
	}
	return patterns, err
}

func consoleHarness(_ *converter, s *Suite, d *zephyr.Definition) error {
	regex := d.Config.Regex
	switch {
	case len(regex) == 0:
	case d.Config.Type == "one_line":
		regex = regex[:1]
	case d.Config.Type != "multi_line":
		return fmt.Errorf("the console harness needs the type one_line or multi_line, not %q", d.Config.Type)
	}
	// An empty pattern matches any line, and so checks nothing.
	if regex = slices.DeleteFunc(slices.Clone(regex), func(pattern string) bool { return pattern == "" }); len(regex) == 0 {
		return errors.New("the console harness needs a regex that is not empty")
	}
	patterns, err := goPatterns(regex)
	if err == nil {
		s.Criteria.Format, s.Criteria.Patterns = rig.FormatPatterns, patterns
		s.Criteria.Unordered = d.Config.Ordered != nil && !*d.Config.Ordered
	}
	return err
}

// shellHarness makes the suite one case of steps. Each command is typed at a
// prompt, and its answer must come before the next one.
func shellHarness(_ *converter, s *Suite, d *zephyr.Definition) error {
	if len(d.Config.Commands) == 0 {
		return errors.New("the shell harness needs shell_commands or shell_commands_file")
	}
	prompt := Literal(regexp.QuoteMeta(s.Scenario.Prompt))
	enter := func() Step {
		send := &control.Send{Expect: prompt, Every: rig.Duration(500 * time.Millisecond), Within: s.Timeout}
		return Step{Where: "the wait for a prompt", Action: control.Action{Send: send}}
	}
	// A USB console misses the first prompt, so Enter asks for another. The shell
	// drops its input just after the first, so only a second shows that it listens.
	steps := []Step{enter(), enter()}
	for _, command := range d.Config.Commands {
		pattern, err := zephyr.GoPattern(command.Expected)
		if err != nil {
			return err
		}
		send := &control.Send{Line: Literal(command.Command), Expect: prompt, Within: s.Timeout}
		where := fmt.Sprintf("the command %q", command.Command)
		steps = append(steps, Step{Where: where, Action: control.Action{Send: send}})
		if anything, _ := regexp.MatchString(pattern, ""); !anything {
			send.Expect, send.Never = Literal("^(?:"+pattern+")"), prompt
			steps = append(steps, Step{Where: where, Action: control.Action{Expect: &control.Expect{Output: prompt, Within: s.Timeout}}})
		}
	}
	return s.UseScript(&Script{Cases: []Step{{Name: s.Name, Steps: steps}}}, Vars{})
}

// PytestBuild is the build folder as pytest sees it, below the work folder.
// The plugin writes logs there, so the run makes it out of links.
const PytestBuild = "build"

// PytestPlugin are the arguments that load the plugin from Zephyr's tree, and no installed copy.
var PytestPlugin = []string{"-p", "no:twister_harness", "-p", "twister_harness.plugin", "-p", "no:cacheprovider"}

// pytestHarness makes the suite a program: pytest with Zephyr's own plugin.
// The run adds the arguments that lead the plugin to its board.
func pytestHarness(c *converter, s *Suite, d *zephyr.Definition) error {
	if c.built.Base == "" {
		return errors.New("pytest needs the plugin in Zephyr's tree, which was not found; name it with --source DIR")
	}
	const work = "${" + WorkVar + "}"
	s.Firmware, s.Dir, s.Report = "", work, work+"/report.xml"
	s.Criteria.Format, s.Criteria.Report, s.Criteria.Firmware = "junit", true, false
	s.Run = slices.Concat([]string{"pytest"}, PytestPlugin, []string{
		"--twister-harness", "-s", "-v", "--log-cli-level=DEBUG", "--log-cli-format=%(levelname)s: %(message)s",
		"--build-dir=" + work + "/" + PytestBuild, "--junit-xml=" + s.Report, "--platform=" + Literal(s.Platform),
		fmt.Sprintf("--base-timeout=%.0f", time.Duration(s.Timeout).Seconds()),
	})
	for _, root := range d.Config.PytestRoot {
		s.Run = append(s.Run, c.source(filepath.Join(d.Dir, root)))
	}
	if d.Config.PytestScope != "" {
		s.Run = append(s.Run, "--dut-scope="+Literal(d.Config.PytestScope))
	}
	for _, fixture := range c.Fixtures {
		s.Run = append(s.Run, "--twister-fixture="+Literal(fixture))
	}
	for _, wanted := range d.Requires {
		other, err := c.required(s, wanted)
		if err != nil {
			return err
		}
		s.Scenario.Requires = append(s.Scenario.Requires, other.Dir)
		s.Run = append(s.Run, "--required-build="+c.buildFolder(other))
	}
	for _, arg := range slices.Concat(d.Config.PytestArgs, c.PytestArgs) {
		s.Run = append(s.Run, Literal(arg))
	}
	env := Vars{"ZEPHYR_BASE": c.source(c.built.Base), "PYTHONDONTWRITEBYTECODE": "1"}
	maps.Copy(env, s.Env)
	s.Env = env
	return nil
}

// required finds another build that a pytest scenario uses.
func (c *converter) required(s *Suite, wanted zephyr.Application) (*zephyr.Scenario, error) {
	if wanted.Platform == "" {
		wanted.Platform = s.Platform
	}
	for i := range c.built.Scenarios {
		if other := &c.built.Scenarios[i]; other.ID() == wanted.Name && other.Outcome == zephyr.Built && firmware.SamePlatform(other.Platform, wanted.Platform) {
			return other, nil
		}
	}
	return nil, fmt.Errorf("it requires %s for %s, which Twister did not build", wanted.Name, wanted.Platform)
}
