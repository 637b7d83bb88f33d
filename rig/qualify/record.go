package qualify

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/rig"
)

// Outcome is what a test says of its unit.
type Outcome string

const (
	Passed    Outcome = "pass"
	NotPassed Outcome = "not_passed"
	// Refused means that the serial number and the hardware do not go together.
	Refused Outcome = "refused"
	// NoVerdict means that the test was interrupted, or that the rig let it down.
	NoVerdict Outcome = "no_verdict"
)

// Purpose is why a unit was tested.
type Purpose string

const (
	ForUnit    Purpose = "unit"
	ForLimits  Purpose = "golden"
	ForFixture Purpose = "fixture_check"
)

// Record is certificate.json: one test of one unit.
type Record struct {
	Format   int      `json:"format"`
	Serial   string   `json:"serial"`
	Hardware Hardware `json:"hardware,omitzero"`
	// Test counts the tests of this serial number, from 1.
	Test    int     `json:"test"`
	Purpose Purpose `json:"purpose"`
	Outcome Outcome `json:"outcome"`
	// Verdict is the run's.
	Verdict  rig.Status `json:"verdict"`
	Operator string     `json:"operator"`
	Batch    string     `json:"batch,omitempty"`
	Started  time.Time  `json:"started"`
	Seconds  float64    `json:"seconds"`
	Run      string     `json:"run"`
	// Board is the fixture, by its name in the bench file.
	Board string      `json:"board"`
	Kind  rig.Kind    `json:"kind"`
	Host  rig.Machine `json:"host"`
	Method
	Checks []Check `json:"checks"`
	// Caveats are what the checks that were made leave unproved.
	Caveats []string `json:"caveats,omitempty"`
	// Relabelled is the conflict that the operator overrode.
	Relabelled string `json:"relabelled,omitempty"`
	// Page is the SHA-256 of the printable page, with zeros for the manifest's hash.
	Page string `json:"page_sha256"`

	// Dir holds the page and the run folder.
	Dir string `json:"-"`
}

// Check is one line of a certificate. One that is skipped was not tested.
type Check struct {
	Name string `json:"name"`
	// Question is set for a manual check.
	Question     string        `json:"question,omitempty"`
	Status       rig.Status    `json:"status"`
	Reason       rig.Reason    `json:"reason,omitempty"`
	Detail       string        `json:"detail,omitempty"`
	Measurements []Measurement `json:"measurements,omitempty"`

	limitable bool // a limits file can name it
}

// Measurement is the range of the readings that a check took, and their limits.
type Measurement struct {
	Name string   `json:"name"`
	Low  float64  `json:"low"`
	High float64  `json:"high"`
	Unit string   `json:"unit,omitempty"`
	Min  *float64 `json:"min,omitempty"`
	Max  *float64 `json:"max,omitempty"`
}

const spreadSuffix = ".spread"

// Outside reports whether a reading broke a limit.
func (m Measurement) Outside() bool {
	return m.Min != nil && m.Low < *m.Min || m.Max != nil && m.High > *m.Max
}

// Reading words the range, such as "31.2 to 45.0 ms".
func (m Measurement) Reading() string {
	low, high := m.figure(m.Low), m.figure(m.High)
	if low != high {
		low += " to " + high
	}
	return strings.TrimSpace(low + " " + m.Unit)
}

// figure writes a reading to three figures, or to as many as keep it on its side of each limit.
func (m Measurement) figure(n float64) string {
	side := func(n float64) bool { return Measurement{Low: n, High: n, Min: m.Min, Max: m.Max}.Outside() }
	for digits := max(3, len(strconv.FormatFloat(n, 'f', 0, 64))); ; digits++ {
		if short, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'g', digits, 64), 64); side(short) == side(n) {
			return plain(short)
		}
	}
}

func plain(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// Limit words the limits, such as "at most 120 ms".
func (m Measurement) Limit() string {
	var text string
	switch {
	case m.Min != nil && m.Max != nil:
		text = plain(*m.Min) + " to " + plain(*m.Max)
	case m.Min != nil:
		text = "at least " + plain(*m.Min)
	case m.Max != nil:
		text = "at most " + plain(*m.Max)
	default:
		return "no limit"
	}
	return strings.TrimSpace(text + " " + m.Unit)
}

// Remark is the detail, unless the measurements say it already.
func (c Check) Remark() string {
	if c.Reason == rig.Limit && slices.ContainsFunc(c.Measurements, Measurement.Outside) {
		return ""
	}
	return c.Detail
}

// Word says what became of the check.
func (c Check) Word() string {
	switch {
	case c.Reason == rig.NotReached:
		return "not reached"
	case c.Status == rig.Skip:
		return "not tested"
	}
	return string(c.Status)
}

// Headline is the outcome in capitals. Only a unit that earned a certificate gets PASS.
func (r *Record) Headline() string {
	switch passed := r.Outcome == Passed; {
	case r.Outcome == Refused:
		return "REFUSED"
	case r.Outcome == NoVerdict:
		return "NOT TESTED"
	case r.Purpose == ForFixture && passed:
		return "FIXTURE OK"
	case r.Purpose == ForFixture:
		return "FIXTURE FAULT"
	case r.Purpose == ForLimits && passed:
		return "MEASURED"
	case passed:
		return "PASS"
	}
	return "NOT PASSED"
}

// Title says what kind of page the record has.
func (r *Record) Title() string {
	if r.Outcome == Passed && r.Purpose == ForUnit {
		return "Certificate"
	}
	return "Test record"
}

// Tone is the status whose colour the outcome has.
func (r *Record) Tone() rig.Status {
	return map[Outcome]rig.Status{Passed: rig.Pass, NotPassed: rig.Fail, Refused: rig.Blocked, NoVerdict: rig.Blocked}[r.Outcome]
}

// When is the start of the test, by the clock of the station.
func (r *Record) When() string { return r.Started.Format("2006-01-02 15:04 -07:00") }

// PagePath is the printable page.
func (r *Record) PagePath() string { return filepath.Join(r.Dir, pageFile) }

// Cause is the first check that went wrong, or the zero Check.
func (r *Record) Cause() Check {
	for _, reached := range []bool{true, false} {
		for _, c := range r.Checks {
			if c.Status.Bad() && (c.Reason != rig.NotReached) == reached {
				return c
			}
		}
	}
	return Check{}
}

// counts reports whether the test is part of a yield.
func (r *Record) counts() bool {
	return r.Purpose == ForUnit && (r.Outcome == Passed || r.Outcome == NotPassed)
}

// Unsafe says why the unit may still have power, or returns "".
func (r *Record) Unsafe() string {
	for _, c := range r.Checks {
		if c.Reason == rig.Teardown {
			return c.Detail
		}
	}
	return ""
}

// outcomeOf gives a dead or unflashable unit the blame, unless something else shows that the rig is at fault.
func outcomeOf(report *rig.Report) Outcome {
	if report.Verdict == rig.Pass && report.Runs[0].Complete {
		return Passed
	} else if report.Verdict == rig.Fail {
		return NotPassed
	}
	outcome := NoVerdict
	for _, row := range report.Results {
		switch row.Reason {
		case rig.Flash, rig.Power, rig.Console, rig.WrongFirmware:
			outcome = NotPassed
		case rig.Teardown, rig.InputsChanged:
			return NoVerdict
		}
	}
	return outcome
}
