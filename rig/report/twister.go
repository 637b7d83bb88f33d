package report

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

// TwisterFile holds a run's scenarios as Twister would report them.
const TwisterFile = "twister.json"

// maxTwisterLog is how much of the end of a log goes with a scenario that did not pass.
const maxTwisterLog = 64 << 10

// TwisterSuite is a planned suite that Twister built.
type TwisterSuite struct {
	Name     string
	Scenario *zephyr.Scenario
	From     *zephyr.Origin
}

type twisterReport struct {
	Environment struct {
		OS string `json:"os"`
		zephyr.Environment
		RunDate string `json:"run_date"`
		Options struct {
			Selection string `json:"rig_selection"`
		} `json:"options"`
	} `json:"environment"`
	Scenarios []twisterScenario `json:"testsuites"`
}

type twisterScenario struct {
	zephyr.Instance
	Runnable bool   `json:"runnable"`
	Retries  int    `json:"retries"`
	DUT      string `json:"dut,omitempty"`
	twisterOutcome
	Log       string             `json:"log,omitempty"`
	Cases     []twisterCase      `json:"testcases"`
	Recording []zephyr.Recording `json:"recording,omitempty"`

	// missed is what the log named logName shows, though Twister passed the scenario.
	missed  []rig.Result
	logName string
}

type twisterCase struct {
	Identifier string `json:"identifier"`
	twisterOutcome
}

type twisterOutcome struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
	Time   string `json:"execution_time"`
}

// WriteTwister adds TwisterFile to a run folder, if any of its suites came from Twister.
func WriteTwister(folder *evidence.Folder, report *rig.Report, suites []TwisterSuite) error {
	if len(suites) == 0 {
		return nil
	}
	// A job's id is its suite's name, with the platform if there are several, and then its attempt.
	byJob := map[string][]*rig.Result{}
	for i := range report.Results {
		id, _, _ := strings.Cut(report.Results[i].Job, " #")
		byJob[id] = append(byJob[id], &report.Results[i])
	}
	var out twisterReport
	env, run := &out.Environment, report.Runs[0]
	env.OS, env.Environment, env.RunDate, env.Options.Selection = "posix", suites[0].From.Environment, run.Started.UTC().Format(time.RFC3339), run.Selection
	for _, s := range suites {
		rows := byJob[s.Name+"@"+s.Scenario.Platform]
		if rows == nil {
			rows = byJob[s.Name]
		}
		scenario, err := twisterScenarioOf(folder, s.Scenario, rows)
		if err != nil {
			return fmt.Errorf("write %s: %s: %w", TwisterFile, s.Name, err)
		}
		out.Scenarios = append(out.Scenarios, scenario)
	}
	return evidence.WriteJSON(folder, TwisterFile, out)
}

func twisterScenarioOf(folder *evidence.Folder, s *zephyr.Scenario, rows []*rig.Result) (twisterScenario, error) {
	out := twisterScenario{Instance: s.Instance, Cases: []twisterCase{}}
	out.BuildTime = cmp.Or(out.BuildTime, "0.00")
	worst := &rig.Result{Status: rig.Error, Reason: rig.Interrupted, Detail: "it has no result"}
	byCase, names, seconds := map[string]*rig.Result{}, []string{}, 0.0
	for i, row := range rows {
		if i == 0 || row.Status.Rank() > worst.Status.Rank() {
			worst = row
		}
		seconds += row.Seconds
		if earlier := byCase[row.Case]; earlier == nil || row.Status.Rank() > earlier.Status.Rank() {
			byCase[row.Case] = row
			if earlier == nil && row.Case != "" {
				names = append(names, row.Case)
			}
		}
	}
	for _, name := range names {
		out.Cases = append(out.Cases, twisterCase{twisterIdentifier(s, byCase[name]), twisterOutcomeOf(s, byCase[name], byCase[name].Seconds)})
	}
	// Twister always has a case, and under gtest one more for the scenario itself.
	if len(names) == 0 || s.Definition != nil && s.Definition.Harness == "gtest" {
		out.Cases = append(out.Cases, twisterCase{s.ID(), twisterOutcomeOf(s, worst, seconds)})
	}
	// Only a case can be blocked in Twister's words, and a scenario that was must not look harmless.
	if out.twisterOutcome = twisterOutcomeOf(s, worst, seconds); out.Status == "blocked" {
		out.Status = "error"
	}
	out.Runnable = s.Definition != nil && !s.Definition.BuildOnly && worst.Status != rig.Blocked
	if worst.Target != worst.Platform && len(worst.Evidence) > 0 {
		out.DUT = worst.Target
	}
	return out, out.readLog(folder, s, worst)
}

func twisterOutcomeOf(s *zephyr.Scenario, row *rig.Result, seconds float64) twisterOutcome {
	out := twisterOutcome{Status: string(row.Status), Time: fmt.Sprintf("%.2f", seconds)}
	if row.Reason != "" {
		out.Reason = strings.TrimSuffix(string(row.Reason)+": "+row.Detail, ": ")
	}
	switch {
	case row.Reason == rig.Build:
		out.Status, out.Reason = "blocked", s.Why
	case row.Reason == rig.Quarantined:
		out.Status, out.Reason = "skipped", "Quarantine: "+row.Detail
	case row.Status == rig.Skip && s.Definition != nil && s.Definition.BuildOnly:
		out.Status = "not run"
	case row.Status == rig.Skip:
		out.Status = "skipped"
	case row.Status == rig.Pass || row.Status == rig.Fail:
		out.Status += "ed"
	}
	return out
}

// twisterIdentifier gives a row the name that Twister would.
func twisterIdentifier(s *zephyr.Scenario, row *rig.Result) string {
	prefixed := s.ID() + "." + row.Case
	switch d := s.Definition; {
	case d != nil && d.Harness == "shell":
		return s.ID() + ".test_shell_harness"
	case row.Case == row.Suite && len(s.Identifiers) == 1:
		return s.Identifiers[0]
	case row.Case == row.Suite:
		return s.ID()
	case d != nil && d.Harness == "pytest": // without its module and class
		name, _, _ := strings.Cut(row.Case, "[")
		return s.ID() + "." + row.Case[strings.LastIndex(name, ".")+1:]
	case d != nil && d.Harness == "gtest", slices.Contains(s.Identifiers, prefixed):
		return prefixed
	}
	return row.Case
}

// readLog fills in what comes from the scenario's own output.
func (out *twisterScenario) readLog(folder *evidence.Folder, s *zephyr.Scenario, worst *rig.Result) error {
	records := s.Definition != nil && len(s.Definition.Config.Record.Regex) > 0
	at := slices.IndexFunc(worst.Evidence, func(name string) bool { return path.Ext(name) == ".log" })
	if at < 0 || !records && !worst.Status.Bad() {
		return nil
	}
	log, err := os.Open(folder.Path(worst.Evidence[at]))
	if err != nil {
		return err
	}
	defer log.Close()
	if records {
		if out.Recording, err = s.Definition.Config.Record.Extract(log); err != nil {
			return err
		}
	}
	if worst.Status.Bad() {
		size, _ := log.Seek(0, io.SeekEnd)
		tail, err := io.ReadAll(io.NewSectionReader(log, max(0, size-maxTwisterLog), maxTwisterLog))
		out.Log = string(tail)
		return err
	}
	return nil
}
