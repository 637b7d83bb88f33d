package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// logsSuffix names the list of the logs that a merge copied with a twister.json.
const logsSuffix = ".logs"

// listedLogs returns fs.ErrNotExist for a file that has no list.
func listedLogs(report string) (logs []zephyr.HandlerLog, err error) {
	data, err := os.ReadFile(report + logsSuffix)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &logs) != nil || slices.ContainsFunc(logs, func(l zephyr.HandlerLog) bool { return !filepath.IsLocal(l.Path) }) {
		return nil, errors.New("the list of its logs cannot be read")
	}
	return logs, nil
}

// logsBeside finds the logs that go with an input, and a text that differs if they do.
func logsBeside(name string, head []byte) (logs []zephyr.HandlerLog, sums string, err error) {
	if logs, err = listedLogs(name); errors.Is(err, fs.ErrNotExist) && bytes.Contains(head, []byte(`"environment"`)) {
		logs, _ = zephyr.HandlerLogs(name) // reading the file names its damage
	}
	var all strings.Builder
	for _, log := range logs {
		sum, err := evidence.HashFile(filepath.Join(filepath.Dir(name), log.Path))
		if err != nil {
			return nil, "", err
		}
		fmt.Fprintln(&all, log, sum)
	}
	return logs, all.String(), nil
}

func (s source) copyLogs(folder *evidence.Folder) error {
	if len(s.logs) == 0 {
		return nil
	}
	copied := map[string]bool{}
	for _, log := range s.logs {
		if copied[log.Path] {
			continue
		} else if err := folder.CopyIn(path.Join(path.Dir(s.kept.Path), log.Path), filepath.Join(filepath.Dir(s.from), log.Path), math.MaxInt64); err != nil {
			return err
		}
		copied[log.Path] = true
	}
	return evidence.WriteJSON(folder, s.kept.Path+logsSuffix, s.logs)
}

// checkPasses holds each scenario that Twister passed to its log.
func (p *part) checkPasses(scenarios []twisterScenario) error {
	logs, err := listedLogs(p.file())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, log := range logs {
		if log.Scenario < 0 || log.Scenario >= len(scenarios) {
			return errors.New("the list of its logs does not fit it")
		}
		name := path.Join(path.Dir(p.Path), log.Path)
		text, err := os.ReadFile(filepath.Join(p.dir, name))
		if err != nil {
			return err
		}
		s := &scenarios[log.Scenario]
		s.logName, s.missed = name, s.missedIn(text, log)
		s.Cases = slices.DeleteFunc(s.Cases, func(c twisterCase) bool {
			return c.Status == noStatus && !bytes.Contains(text, []byte(c.Identifier[strings.LastIndexByte(c.Identifier, '.')+1:]+" in "))
		})
	}
	return nil
}

// missedIn returns the failures that the log of a passed scenario shows. Twister
// lets a later pass overwrite a failure, and heeds neither a reboot nor a crash.
func (s *twisterScenario) missedIn(text []byte, log zephyr.HandlerLog) []rig.Result {
	if text = s.ownPart(text); text == nil || log.Harness != "" && log.Harness != "ztest" {
		return nil
	}
	// A test whose definition is not to hand may well expect a fault that it outlives.
	tolerated := log.IgnoreFaults || log.Harness == "" && !bytes.Contains(text, []byte("Halting system"))
	rows := s.judgeLog(text, rig.Criteria{IgnoreFaults: tolerated, ExpectReset: log.ExpectReboot})
	rows = slices.DeleteFunc(rows, func(row rig.Result) bool {
		return !slices.Contains([]rig.Reason{rig.Assertion, rig.Crash, rig.Reset, rig.Flaky}, row.Reason)
	})
	for i := range rows {
		row := &rows[i]
		if row.Detail = joined("\n", row.Detail, "Twister reported a pass"); row.Reason == rig.Reset && log.Harness == "" {
			row.Detail += "; if the scenario has expect_reboot, merge where its sources are, or set ZEPHYR_BASE"
		}
	}
	return rows
}

var ztestLandmark = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\*\*\* Booting |Running TESTSUITE (\w+)|RunID: (\w+)`)
})

// ownPart blanks what came before the boot in which this scenario's tests began,
// since Twister listens to a board before it flashes it. Line numbers stay.
// It returns nil if they never began.
func (s *twisterScenario) ownPart(text []byte) []byte {
	boot, start := -1, -1
	for _, at := range ztestLandmark().FindAllSubmatchIndex(text, -1) {
		switch {
		case at[4] >= 0:
			if id := string(text[at[4]:at[5]]); s.RunID != "" && len(id) == len(s.RunID) && id != s.RunID {
				boot, start = -1, -1
			}
		case at[2] < 0:
			boot = at[0]
		case start < 0 && s.hasSuite(string(text[at[2]:at[3]])):
			if start = boot; boot < 0 {
				start = at[0]
			}
		}
	}
	if start < 0 {
		return nil
	}
	return append(bytes.Repeat([]byte("\n"), bytes.Count(text[:start], []byte("\n"))), text[start:]...)
}

func (s *twisterScenario) hasSuite(name string) bool {
	return slices.ContainsFunc(s.Cases, func(c twisterCase) bool { return strings.Contains("."+c.Identifier, "."+name+".") })
}

// judgeLog reads a log as ztest's. Only Twister knows why the log ends.
func (s *twisterScenario) judgeLog(text []byte, c rig.Criteria) []rig.Result {
	c.Format, c.Firmware = "ztest", true
	j, err := judge.New(c)
	if err != nil {
		return nil
	}
	_, _ = j.Stdout().Write(text) // a judge takes any bytes
	return j.Results(&rig.Job{Suite: s.ID(), Criteria: c, Stdout: "log", Ending: rig.Ending{How: rig.Stopped}})
}

// overrule lays the failures that Twister missed over a scenario's rows.
func (s *twisterScenario) overrule(rows []rig.Result, like rig.Result) []rig.Result {
	for _, missed := range s.missed {
		signature := new(signer).sign(&missed)
		at := slices.IndexFunc(rows, func(row rig.Result) bool { return missed.Case != "" && new(signer).sign(&row) == signature })
		if at < 0 {
			at, rows = len(rows), append(rows, like)
			rows[at].Case = missed.Case
		}
		row := &rows[at]
		row.Status, row.Reason, row.Detail, row.Line = missed.Status, missed.Reason, missed.Detail, missed.Line
		row.Evidence = append([]string{s.logName}, like.Evidence...)
	}
	return rows
}
