package history

import (
	"time"

	"hilrig/rig"
)

// Query narrows a history. The zero value is all of it.
type Query struct {
	// Window is how far back from the newest run to look. The start of a
	// regression is still found if it lies before that.
	Window time.Duration
	// Profile keeps only the runs of this name.
	Profile string
	// Board keeps only what concerns this target. It is still compared with its twins.
	Board string
}

// Ref identifies a run, and the sources that it was of.
type Ref struct {
	ID string `json:"id"`
	// Folder is the path from the index's Root.
	Folder   string    `json:"folder"`
	Started  time.Time `json:"started"`
	Revision string    `json:"revision,omitempty"`
	Changes  string    `json:"changes,omitempty"`
}

// Run is one run folder or merged folder.
type Run struct {
	Ref
	Profile string      `json:"profile"`
	Verdict rig.Status  `json:"verdict"`
	Summary rig.Summary `json:"summary"`
	Seconds float64     `json:"seconds,omitempty"`
	// Partial is a run that was narrowed or cut short, or a merge that is no complete sweep.
	Partial bool `json:"partial,omitempty"`
}

// Overview is what the runs of a window show together. Runs are the oldest first.
type Overview struct {
	Runs     []Run     `json:"runs"`
	Findings []Finding `json:"findings"`
	Boards   []Board   `json:"boards"`
	Trends   []Trend   `json:"trends"`
	// Notes name the folders that could not be read.
	Notes []string `json:"notes"`
}

// Board is one physical board's record.
type Board struct {
	Name     string `json:"name"`
	Platform string `json:"platform,omitempty"`
	// Identity is that of its latest run.
	Identity string     `json:"identity,omitempty"`
	Sick     bool       `json:"sick"`
	Runs     []BoardRun `json:"runs"`
}

// BoardRun is how one run went on a board.
type BoardRun struct {
	// Run is a place in Overview.Runs.
	Run     int         `json:"run"`
	Status  rig.Status  `json:"status"`
	Summary rig.Summary `json:"summary"`
	// Trouble is what went wrong on this board and not on its twins, if anything did.
	Trouble string `json:"trouble,omitempty"`
}

// Cause says what a pattern of failures points to.
type Cause string

// The causes, in the order in which findings are listed.
const (
	Regression  Cause = "regression"   // it passed, and has failed ever since
	SickBoard   Cause = "sick_board"   // one board has trouble that its twins do not
	Flaky       Cause = "flaky"        // it comes and goes
	NeverPassed Cause = "never_passed" // it has failed in every run there is
	Unclear     Cause = "unclear"      // it fails now, and the runs do not yet say why
	Recovered   Cause = "recovered"    // it failed, and passes now
)

// Causes lists every Cause, the gravest first.
var Causes = []Cause{Regression, SickBoard, Flaky, NeverPassed, Unclear, Recovered}

// Title heads a list of findings.
func (c Cause) Title() string {
	return map[Cause]string{
		Regression: "Regressions", SickBoard: "Sick boards", Flaky: "Flaky tests",
		NeverPassed: "Never passed", Unclear: "Too early to tell", Recovered: "Failed, and pass again",
	}[c]
}

// Finding is a diagnosis of one case or, for SickBoard, of one board.
type Finding struct {
	Cause Cause  `json:"cause"`
	Case  string `json:"case,omitempty"`
	// Targets are those where it went wrong.
	Targets []string `json:"targets"`
	// Detail gives the grounds, in a sentence.
	Detail string `json:"detail"`
	// Latest is what the last failure said.
	Latest string `json:"latest,omitempty"`
	// It went wrong in Bad of Runs runs.
	Bad      int  `json:"bad"`
	Runs     int  `json:"runs"`
	LastGood *Ref `json:"last_good,omitempty"`
	FirstBad Ref  `json:"first_bad"`
	LastBad  Ref  `json:"last_bad"`

	caseID int
	last   *sheet
}

// Trend is a measurement whose last few values all lie to one side of its first
// few in the window. Before and After are their medians.
type Trend struct {
	Case   string  `json:"case"`
	Target string  `json:"target"`
	Name   string  `json:"name"`
	Unit   string  `json:"unit,omitempty"`
	Before float64 `json:"before"`
	After  float64 `json:"after"`
}

// Case is one case's record, the oldest first.
type Case struct {
	Name     string    `json:"name"`
	Points   []Point   `json:"points"`
	Findings []Finding `json:"findings"`
	Trends   []Trend   `json:"trends"`
	Notes    []string  `json:"notes"`
}

// Point is a case's worst result in one run on one target, and the mean of each measurement.
type Point struct {
	Run          Ref               `json:"run"`
	Target       string            `json:"target"`
	Kind         rig.Kind          `json:"kind"`
	Status       rig.Status        `json:"status"`
	Reason       rig.Reason        `json:"reason,omitempty"`
	Detail       string            `json:"detail,omitempty"`
	Seconds      float64           `json:"seconds"`
	Measurements []rig.Measurement `json:"measurements,omitempty"`
}
