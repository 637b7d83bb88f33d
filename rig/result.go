package rig

import "time"

// Format is the version of everything that a run folder stores.
const Format = 1

// Result is one row: a leaf case on one target. A fault that belongs to no
// case is a row with an empty Case.
type Result struct {
	Run      string  `json:"run"`
	Attempt  int     `json:"attempt"`
	Suite    string  `json:"suite"`
	Case     string  `json:"case"`
	Target   string  `json:"target"`
	Platform string  `json:"platform,omitempty"`
	Kind     Kind    `json:"kind"`
	Status   Status  `json:"status"`
	Reason   Reason  `json:"reason,omitempty"`
	Detail   string  `json:"detail,omitempty"`
	Seconds  float64 `json:"seconds"`
	// Skips are the skip markers that the case printed, even if it passed.
	Skips []string `json:"skips,omitempty"`
	// Evidence lists files, relative to the run folder. Line points into the first.
	Evidence []string `json:"evidence,omitempty"`
	Line     int      `json:"line,omitempty"`
	// Job is the id of the Job that gave this row.
	Job string `json:"job,omitempty"`
	// Notes qualify the row in every report, such as "exit status only".
	Notes        []string          `json:"notes,omitempty"`
	Imported     bool              `json:"imported,omitempty"`
	Revision     string            `json:"revision,omitempty"` // of an imported row, when given
	Fields       map[string]string `json:"fields,omitempty"`
	Measurements []Measurement     `json:"measurements,omitempty"`
	// Key is the id that a merge lined this row up under, if that is not its own.
	Key string `json:"key,omitempty"`
}

// ID names the row as --case selects it: SUITE or SUITE/CASE.
func (r *Result) ID() string {
	if r.Case == "" || r.Case == r.Suite {
		return r.Suite
	}
	return r.Suite + "/" + r.Case
}

// Measurement is a number that a case took, with the limits it was held to.
type Measurement struct {
	Name  string   `json:"name"`
	Value float64  `json:"value"`
	Unit  string   `json:"unit,omitempty"`
	Min   *float64 `json:"min,omitempty"`
	Max   *float64 `json:"max,omitempty"`
}

// Report is results.json: the rows of one run, or of several merged.
type Report struct {
	Format  int     `json:"format"`
	Verdict Status  `json:"verdict"`
	Runs    []Run   `json:"runs"`
	Summary Summary `json:"summary"`
	// Sweep and Findings are a merge's.
	Sweep    *Sweep    `json:"sweep,omitempty"`
	Findings []Finding `json:"findings,omitempty"`
	Results  []Result  `json:"results"`
}

// Sweep says whether merged runs add up to one complete sweep of one revision.
type Sweep struct {
	Complete bool `json:"complete"`
	// Caveats say why they do not.
	Caveats []string `json:"caveats,omitempty"`
}

// Finding is what one case's results on several targets show together.
type Finding struct {
	Cause  string `json:"cause"`
	Case   string `json:"case"`
	Detail string `json:"detail"`
}

// Summary counts rows by status, and the programs behind them.
type Summary struct {
	Pass              int `json:"pass"`
	Fail              int `json:"fail"`
	Skip              int `json:"skip"`
	Blocked           int `json:"blocked"`
	Error             int `json:"error"`
	Programs          int `json:"programs"`
	ProgramsWithSkips int `json:"programs_with_skips"`
}

// Add counts one row.
func (s *Summary) Add(status Status) {
	switch status {
	case Pass:
		s.Pass++
	case Fail:
		s.Fail++
	case Skip:
		s.Skip++
	case Blocked:
		s.Blocked++
	default:
		s.Error++
	}
}

// NewReport derives the verdict and the summary from rows. Rows in which
// nothing passed and nothing went wrong gain a no_cases failure.
func NewReport(runs []Run, rows []Result) *Report {
	r := &Report{Format: Format, Runs: runs, Results: rows, Verdict: Skip}
	type program struct{ run, job string }
	skipped := map[program]bool{}
	for i := range rows {
		row := &rows[i]
		r.Summary.Add(row.Status)
		r.Verdict = Worst(r.Verdict, row.Status)
		if p := (program{row.Run, row.Job}); row.Job != "" && !row.Imported && row.Status != Blocked {
			skipped[p] = skipped[p] || row.Status == Skip || len(row.Skips) > 0
		}
	}
	r.Summary.Programs = len(skipped)
	for _, skips := range skipped {
		if skips {
			r.Summary.ProgramsWithSkips++
		}
	}
	if r.Verdict == Skip {
		row := Result{Attempt: 1, Kind: Host, Status: Fail, Reason: NoCases, Detail: "no case ran: there were none, or all were skipped"}
		if len(runs) == 1 {
			row.Run, row.Suite = runs[0].ID, runs[0].Name
		}
		r.Results = append(r.Results, row)
		r.Summary.Add(Fail)
		r.Verdict = Fail
	}
	return r
}

// Run says what one run covered and where it came from.
type Run struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Complete is false for a run that was interrupted, killed or cut short.
	Complete bool `json:"complete"`
	// Selection is "all", or the flags that narrowed the run.
	Selection string    `json:"selection"`
	Started   time.Time `json:"started,omitzero"`
	Seconds   float64   `json:"seconds,omitempty"`
	// Command runs the whole profile again; add --case for one case.
	Command []string `json:"command,omitempty"`
	Seed    uint64   `json:"seed,omitempty,string"`
	Source  Source   `json:"source"`
	Host    Machine  `json:"host"`
	// Tools maps each compiler and required tool to its version.
	Tools map[string]string `json:"tools,omitempty"`
	// Settings holds the variables that shape builds and sanitizers, and no others.
	Settings map[string]string `json:"settings,omitempty"`
	Boards   []Board           `json:"boards,omitempty"`
	// Clocks are those of the agents that a run in a lab used.
	Clocks []Clock `json:"clocks,omitempty"`
	// NotCovered maps a suite to what it says it does not prove.
	NotCovered map[string][]string `json:"not_covered,omitempty"`
	// Input is where a merged folder keeps its copy of the run folder or the file.
	Input string `json:"input,omitempty"`
}

// Clock says how far an agent's clock was ahead of the run's own, give or take
// Uncertainty. The times in the run have been corrected by it.
type Clock struct {
	Agent       string        `json:"agent"`
	Offset      time.Duration `json:"offset_ns"`
	Uncertainty time.Duration `json:"uncertainty_ns"`
}

// Source identifies the code under test. An empty Revision is unknown.
type Source struct {
	Revision string `json:"revision,omitempty"`
	// Changes is a hash of uncommitted changes, empty for a clean tree.
	Changes      string `json:"changes,omitempty"`
	InputsBefore string `json:"inputs_before,omitempty"`
	InputsAfter  string `json:"inputs_after,omitempty"`
}

// Machine identifies the computer that ran the rig.
type Machine struct {
	Name   string `json:"name,omitempty"`
	OS     string `json:"os,omitempty"`
	Kernel string `json:"kernel,omitempty"`
	Arch   string `json:"arch,omitempty"`
	CPUs   int    `json:"cpus,omitempty"`
	Rig    string `json:"rig,omitempty"` // the version of rig
}

// Board identifies a board that a run used.
type Board struct {
	Name     string `json:"name"`
	Platform string `json:"platform"`
	Kind     Kind   `json:"kind"`
	// Identity tells this unit from its twins, such as by USB serial number.
	Identity string `json:"identity,omitempty"`
}
