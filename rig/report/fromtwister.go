package report

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
)

// noStatus is what twister --test-only leaves to a case that is in the sources, but was compiled out.
const noStatus = "None"

// twisterOptions are those of Twister's options that a merge reads.
type twisterOptions struct {
	OnDevices  bool     `json:"device_testing"`
	Selection  string   `json:"rig_selection"`
	Tests      []string `json:"test"`
	SubTests   []string `json:"sub_test"`
	Tags       []string `json:"tag"`
	Subset     string   `json:"subset"`
	OnlyFailed bool     `json:"only_failed"`
}

func (o *twisterOptions) selection() string {
	var parts []string
	for i, values := range [][]string{o.Tests, o.SubTests, o.Tags, strings.Fields(o.Subset)} {
		if len(values) > 0 {
			parts = append(parts, []string{"--test ", "--sub-test ", "--tag ", "--subset "}[i]+few(values))
		}
	}
	if o.OnlyFailed {
		parts = append(parts, "--only-failed")
	}
	return cmp.Or(strings.Join(parts, " "), o.Selection, "all")
}

// readTwister reads twister.json, and the logs that were copied with it.
func (p *part) readTwister(data []byte) error {
	var file struct {
		Environment struct {
			zephyr.Environment
			RunDate string `json:"run_date"`
			Options twisterOptions
		}
		Scenarios []twisterScenario `json:"testsuites"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return err
	} else if err := p.checkPasses(file.Scenarios); err != nil {
		return err
	}
	env, run := &file.Environment, &p.runs[0]
	run.Started, _ = time.Parse(time.RFC3339, env.RunDate)
	run.Selection, run.Tools = env.Options.selection(), map[string]string{"zephyr": env.ZephyrVersion, "toolchain": env.Toolchain}
	scenarios := slices.DeleteFunc(file.Scenarios, func(s twisterScenario) bool { return s.Status == "filtered" })
	slices.SortStableFunc(scenarios, func(a, b twisterScenario) int {
		return cmp.Or(cmp.Compare(a.ID(), b.ID()), cmp.Compare(a.Platform, b.Platform))
	})
	several := slices.ContainsFunc(scenarios, func(s twisterScenario) bool { return s.Platform != scenarios[0].Platform })
	for i := range scenarios {
		s := &scenarios[i]
		like := p.row("", "", "")
		like.Suite, like.Platform, like.Kind = s.ID(), s.Platform, s.kind(p.Kind, env.Options.OnDevices)
		if like.Target = cmp.Or(p.Target, s.DUT, s.Platform); p.Target != "" && several {
			like.Target += " " + s.Platform
		}
		if s.Retries > 0 {
			like.Notes = []string{"Twister kept only the last of " + strconv.Itoa(s.Retries+1) + " attempts"}
		}
		p.rows = append(p.rows, s.overrule(s.rows(like), like)...)
	}
	return nil
}

// kind takes nothing for hardware that may have been a simulator.
func (s *twisterScenario) kind(label rig.Kind, onDevices bool) rig.Kind {
	named := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s.Platform, word) })
	}
	switch {
	case named("unit_testing"):
		return rig.Host
	case named("native_", "qemu_", "bsim", "fvp_", "nsim"):
		return rig.Simulated
	case label != "":
		return label
	case onDevices, !named("mps2", "mps3") && (s.DUT != "" || !s.Runnable):
		return rig.Hardware
	}
	return rig.Simulated
}

func (s *twisterScenario) rows(like rig.Result) (rows []rig.Result) {
	whole := s.reason(rig.Declared)
	unrun, explained := rig.Declared, false
	if whole.Status().Bad() {
		unrun = rig.NotReached
	}
	logged := s.failuresInLog(whole)
	add := func(name string, outcome twisterOutcome, reason rig.Reason) {
		row := like
		row.Case, row.Reason, row.Status = name, reason, reason.Status()
		row.Seconds, _ = strconv.ParseFloat(outcome.Time, 64)
		if !(row.Seconds >= 0 && row.Seconds < 1e9) {
			row.Seconds = 0
		}
		switch known := logged[new(signer).sign(&row)]; {
		case known != nil && (row.Status == rig.Fail || known.Reason == rig.Flaky):
			row.Status, row.Reason, row.Detail = known.Status, known.Reason, known.Detail
		case row.Status == rig.Fail || row.Status == rig.Error:
			row.Detail = joined("\n", cmp.Or(outcome.Reason, s.Reason), lastLines(s.Log))
		case reason == rig.NotReached && outcome.Reason == "":
			row.Detail = joined(": ", "the scenario did not get this far", s.Reason)
		case reason != "":
			row.Detail = cmp.Or(outcome.Reason, s.Reason)
		}
		explained = explained || row.Status.Rank() >= whole.Status().Rank()
		rows = append(rows, row)
	}
	slices.SortStableFunc(s.Cases, func(a, b twisterCase) int { return cmp.Compare(a.Identifier, b.Identifier) })
	for _, c := range s.Cases {
		reason := c.reason(unrun)
		if reason == rig.Assertion && c.Reason == "" && whole.Status() == rig.Fail {
			reason = whole
		}
		if c.Status == noStatus && whole == "" {
			reason, c.Reason = rig.Declared, "Twister gave it no status, as it does a case that is not in the image"
		}
		if c.Status != "filtered" {
			name, prefixed := strings.CutPrefix(c.Identifier, s.ID()+".")
			if !prefixed || !strings.Contains(name, ".") {
				name = c.Identifier
			}
			add(name, c.twisterOutcome, reason)
		}
	}
	if len(rows) == 0 {
		add(s.ID(), s.twisterOutcome, whole)
	} else if whole.Status().Bad() && !explained {
		add("", s.twisterOutcome, whole)
	}
	return rows
}

// failuresInLog finds what a failed scenario's ztest log says of each case, by
// signature. Twister itself calls a crash a timeout, and a flaky case passed.
func (s *twisterScenario) failuresInLog(whole rig.Reason) map[string]*rig.Result {
	if whole.Status() != rig.Fail || whole == rig.Build {
		return nil
	}
	failures := map[string]*rig.Result{}
	for _, row := range s.judgeLog([]byte(s.Log), rig.Criteria{}) {
		if row.Case != "" && row.Status == rig.Fail && row.Reason != rig.Incomplete {
			failures[new(signer).sign(&row)] = &row
		}
	}
	return failures
}

// reason puts an outcome in rig's words. unrun is the reason for one that was not run.
func (o twisterOutcome) reason(unrun rig.Reason) rig.Reason {
	text := strings.ToLower(o.Reason)
	switch o.Status {
	case "passed":
		return ""
	case "skipped":
		if strings.HasPrefix(text, "quarantine") {
			return rig.Quarantined
		}
		return rig.Declared
	case "not run":
		return unrun
	case "started":
		return rig.Incomplete
	case "failed", "error":
	default:
		return rig.NotReached
	}
	for _, known := range []struct {
		word   string
		reason rig.Reason
	}{
		{"build", rig.Build}, {"overflow", rig.Build}, {"flash", rig.Flash}, {"runid", rig.WrongFirmware}, {"serial", rig.Console},
		{"timeout", rig.Timeout}, {"fault", rig.Crash}, {"crash", rig.Crash}, {"exited", rig.ExitStatus}, {"eof", rig.Incomplete},
	} {
		if first, _, _ := strings.Cut(text, ":"); strings.Contains(first, known.word) {
			return known.reason
		}
	}
	if o.Status == "error" {
		return rig.Reported
	}
	return rig.Assertion
}

func lastLines(log string) string {
	lines := strings.Split(strings.TrimSpace(log[max(0, len(log)-maxDetail/2):]), "\n")
	lines = lines[max(0, len(lines)-linesBefore-linesAfter):]
	for i, line := range lines {
		lines[i] = logText([]byte(line))
	}
	return strings.Join(lines, "\n")
}
