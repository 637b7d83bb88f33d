package qualify

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hilrig/rig"
)

// checksOf lays a run's rows out as checks. summaries holds what the station's own checks saw.
func (s *setup) checksOf(report *rig.Report, summaries map[string]string) (checks []Check) {
	// The place in the profile is for its author, who finds it in the run's report.
	place := regexp.MustCompile(`(?m)^[^:\n]+:\d+(?:, (iteration \d+: )|: )|\nduring .*`)
	for i := range report.Results {
		row := &report.Results[i]
		c := Check{Name: row.ID(), Status: row.Status, Reason: row.Reason, Detail: place.ReplaceAllString(row.Detail, "$1")}
		at := slices.IndexFunc(s.checks, func(k *check) bool { return k.suite.Name == row.Suite && k.step.Name == row.Case })
		repeats := c.Status.Bad() && c.Status != rig.Fail && slices.ContainsFunc(checks, func(other Check) bool { return other.Detail == c.Detail })
		if at < 0 && repeats && row.Reason == rig.Interrupted {
			continue
		} else if at < 0 {
			if row.Case == "" && (row.Suite == s.main.Name || row.Suite == s.plan.Name) {
				c.Name = "run"
			}
			c.Measurements = ranges(row.Measurements, nil)
			checks = append(checks, c)
			continue
		}
		k := s.checks[at]
		c.Name, c.Question, c.limitable = k.name, k.question, true
		c.Measurements = ranges(row.Measurements, func(name string) bool {
			_, wanted := k.step.Limits[name]
			return wanted
		})
		switch {
		case k.step.Fault != nil && (!c.Status.Bad() || repeats || c.Reason == rig.NotReached): // a crash can fall in its turn
			c.Status, c.Reason, c.Detail = rig.Skip, rig.Declared, k.step.Fault.Detail
		case c.Status == rig.Pass:
			c.Detail = summaries[k.name]
		case repeats, c.Reason == rig.NotReached:
			c.Status, c.Reason, c.Detail = rig.Blocked, rig.NotReached, ""
		case c.Status.Bad():
			c.explain()
		}
		checks = append(checks, c)
	}
	return checks
}

// explain words a broken limit for a technician, and drops the spread of a loop that was cut short.
func (c *Check) explain() {
	c.Measurements = slices.DeleteFunc(c.Measurements, func(m Measurement) bool { return strings.HasSuffix(m.Name, spreadSuffix) && !m.Outside() })
	if at := slices.IndexFunc(c.Measurements, Measurement.Outside); at >= 0 && c.Reason == rig.Limit {
		m := c.Measurements[at]
		c.Detail = fmt.Sprintf("%s was %s, and must be %s", m.Name, m.Reading(), m.Limit())
	}
}

// ranges joins each measurement with its NAME.min and NAME.max. With wanted, it
// keeps only those that are, or that have limits.
func ranges(taken []rig.Measurement, wanted func(name string) bool) (all []Measurement) {
	for _, m := range taken {
		name, summary := m.Name, false
		for _, suffix := range []string{".min", ".mean", ".max"} {
			if of, found := strings.CutSuffix(m.Name, suffix); found && slices.ContainsFunc(taken, func(o rig.Measurement) bool { return o.Name == of }) {
				name, summary = of, true
			}
		}
		at := slices.IndexFunc(all, func(o Measurement) bool {
			return o.Name == name && o.Unit == m.Unit && (summary || o.Limit() == Measurement{Unit: m.Unit, Min: m.Min, Max: m.Max}.Limit())
		})
		if at >= 0 {
			all[at].Low, all[at].High = min(all[at].Low, m.Value), max(all[at].High, m.Value)
		} else if !summary && (wanted == nil || wanted(name) || cmp.Or(m.Min, m.Max) != nil) {
			all = append(all, Measurement{name, m.Value, m.Value, m.Unit, m.Min, m.Max})
		}
	}
	return all
}
