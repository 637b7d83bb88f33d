package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"hilrig/rig"
)

// readGoogletest reads what --gtest_output=json writes.
func (p *part) readGoogletest(data []byte) error {
	var file struct {
		Failures int
		Suites   []struct {
			Name  string
			Cases []struct {
				Name, Status, Result, Time string
				Failures                   []struct{ Failure string }
				Skipped                    []struct{ Message string }
			} `json:"testsuite"`
		} `json:"testsuites"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return err
	}
	failed := false
	for _, suite := range file.Suites {
		for _, c := range suite.Cases {
			var reason rig.Reason
			var lines []string
			for _, f := range c.Failures {
				lines = append(lines, f.Failure)
			}
			for _, s := range c.Skipped {
				lines = append(lines, s.Message)
			}
			switch {
			case len(c.Failures) > 0:
				reason, failed = rig.Assertion, true
			case c.Status == "NOTRUN" || c.Result == "SKIPPED" || c.Result == "SUPPRESSED":
				reason = rig.Declared
			case c.Status != "RUN" || cmp.Or(c.Result, "COMPLETED") != "COMPLETED":
				reason, lines = rig.NotReached, []string{"the file lists it, but gives no result"}
			}
			name := suite.Name + "." + c.Name
			if c.Name == "" { // a failure in a suite's set-up
				name, lines = "", append([]string{"outside any case of " + suite.Name}, lines...)
			}
			row := p.row(name, reason, strings.TrimSpace(strings.Join(lines, "\n")))
			took, _ := time.ParseDuration(c.Time)
			row.Seconds = took.Seconds()
			p.rows = append(p.rows, row)
		}
	}
	if file.Failures > 0 && !failed {
		p.rows = append(p.rows, p.row("", rig.Mismatch, fmt.Sprintf("the header counts %d failed, but no case did", file.Failures)))
	}
	return nil
}
