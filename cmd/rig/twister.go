package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
	"hilrig/rig/report"
)

// twisterFlags holds the flags of rig run and rig list for what Twister built.
type twisterFlags struct {
	plan.Twister
	hardwareMap, flashCommand string
	set                       *pflag.FlagSet
}

func (t *twisterFlags) flags(c *cobra.Command) {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	list := func(values *[]string, name, usage string) { f.StringArrayVar(values, name, nil, usage) }
	f.StringVar(&t.Path, "twister", "", "run what Twister built, from its output `folder`, a test plan or a pack")
	t.mapFlags(f)
	sourceFlag(f, (*[]string)(&t.Sources))
	list((*[]string)(&t.Quarantine), "quarantine-list", "skip the scenarios and cases that this `file` lists")
	list((*[]string)(&t.Fixtures), "fixture", "the host and every board have the fixture of this `name`")
	list((*[]string)(&t.PytestArgs), "pytest-args", "add an `argument` for pytest")
	list((*[]string)(&t.ExcludeHarnesses), "exclude-harness", "leave out the scenarios whose harness matches this `glob`")
	list((*[]string)(&t.ExcludePlatforms), "exclude-platform", "leave out the scenarios whose platform matches this `glob`")
	list((*[]string)(&t.ExcludeFixtures), "exclude-fixture", "leave out the scenarios that need a fixture that matches this `glob`")
	f.Float64Var(&t.Multiplier, "timeout-multiplier", 0, "multiply each scenario's timeout by this `number`")
	f.BoolVar(&t.Slow, "enable-slow", false, "run the scenarios that are marked slow")
	f.BoolVar(&t.Coverage, "coverage", false, "wait for each scenario's gcov dump, and write .gcda files")
	f.Duration("watch", time.Duration(plan.Watch), "watch a scenario's console for this `time` after its last line")
	t.set = f
	c.Flags().AddFlagSet(f)
	c.MarkFlagsMutuallyExclusive("bench", "hardware-map")
}

// mapFlags adds the flags that loadBench reads.
func (t *twisterFlags) mapFlags(f *pflag.FlagSet) {
	f.StringVar(&t.hardwareMap, "hardware-map", "", "take the boards from Twister's hardware map `file`, not from a bench file")
	f.StringVar(&t.flashCommand, "flash-command", "", "flash the hardware map's boards with this `command`, as Twister does")
}

// inPlaceOfTwisters says what to do about an unknown flag that is one of Twister's, or returns "".
func inPlaceOfTwisters(c *cobra.Command, err error) string {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || c.Flags().Lookup("twister") == nil {
		return ""
	}
	for advice, names := range map[string]string{
		"use --twister":                 "O outdir load-tests",
		"use --source":                  "T testsuite-root",
		"use --case":                    "s test scenario",
		"use --platform":                "p",
		"use --exclude-platform":        "P",
		"use --fixture":                 "X",
		"use --rerun-failed RUN":        "f only-failed",
		"use --repeat; nothing retries": "retry-failed",
		"use --hardware-map alone":      "device-testing device-serial device-serial-pty west-flash west-runner",
		"leave it out":                  "test-only",
	} {
		if slices.Contains(strings.Fields(names), unknown.GetSpecifiedName()) {
			return advice
		}
	}
	return ""
}

func sourceFlag(f *pflag.FlagSet, dirs *[]string) {
	f.StringArrayVar(dirs, "source", nil, "look for testcase.yaml and sample.yaml in this `folder` first")
}

// profileArg accepts PROFILE, which --twister makes optional.
func (t *twisterFlags) profileArg(c *cobra.Command, args []string) error {
	if t.Path != "" && len(args) == 0 {
		return nil
	}
	return exactly("PROFILE")(c, args)
}

// profileOf returns the PROFILE that profileArg accepted, or "".
func profileOf(args []string) string { return append(args, "")[0] }

func (t *twisterFlags) options() (plan.Twister, error) {
	options := t.Twister
	if t.set != nil && t.set.Changed("watch") {
		watch, _ := t.set.GetDuration("watch")
		if options.Watch = new(rig.Duration(watch)); watch < 0 {
			return options, errors.New("--watch cannot be negative")
		}
	}
	return options, nil
}

// loadBench reads the hardware map if there is one, or else the bench file.
func (t *twisterFlags) loadBench(path string) (*bench.Bench, error) {
	switch {
	case t.hardwareMap != "":
		return bench.LoadHardwareMap(t.hardwareMap, t.flashCommand)
	case t.flashCommand != "":
		return nil, errors.New("--flash-command needs --hardware-map; in a bench file, use the command driver")
	}
	return bench.Load(path)
}

// given returns the flags that were given, as words of a command line.
func (t *twisterFlags) given() (words []string) {
	if t.set == nil {
		return nil
	}
	t.set.VisitAll(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if f.Changed {
				words = append(words, "--"+f.Name+"="+value)
			}
		}
	})
	return words
}

// writeTwisterReport adds twister.json to the folder of a run that had scenarios.
func writeTwisterReport(folder *evidence.Folder, p *plan.Plan, results *rig.Report) error {
	var suites []report.TwisterSuite
	for _, s := range p.Suites {
		if s.Scenario != nil {
			suites = append(suites, report.TwisterSuite{Name: s.Name, Scenario: s.Scenario.Scenario, From: s.Scenario.From})
		}
	}
	return report.WriteTwister(folder, results, suites)
}
