package rig

// Mark says what a Step records.
type Mark string

const (
	Began     Mark = "begin" // Case or Part, Limits
	Ended     Mark = "end"
	Performed Mark = "step"  // with an Observation
	Restarted Mark = "boot"  // Board is about to boot, and may
	Quiet     Mark = "quiet" // Board has paused in a fatal-error dump
	Broke     Mark = "broke" // Fault ended the output of Board
	Missed    Mark = "gap"   // Fault says that some output of Board is lost
)

// Step is one entry in the journal of a suite of steps.
type Step struct {
	Mark Mark `json:"mark"`
	// Stored is how many bytes each of the job's Consoles had by then.
	Stored []int64 `json:"stored,omitempty"`

	// Case names what begins, unless that is a Part: setup or finally.
	Case string `json:"case,omitempty"`
	Part string `json:"part,omitempty"`
	// Aside is true if that case does not look at the boards, so that what their consoles show meanwhile is the next one's.
	Aside bool `json:"aside,omitempty"`
	// At is the file and line, and the iteration if there is one.
	At     string  `json:"at,omitempty"`
	Limits []Bound `json:"limits,omitempty"`
	// Groups names the observation's values that patterns captured.
	Groups []string `json:"groups,omitempty"`
	Checks bool     `json:"checks,omitempty"` // it states an outcome
	Proof  bool     `json:"proof,omitempty"`  // it asks which image runs
	Frames bool     `json:"frames,omitempty"` // it relies on a capture
	// Struck is true if an injected fault came while it ran, so that it may fail.
	Struck bool `json:"struck,omitempty"`
	// Program is the program that it ran, which is judged as a job is.
	Program *Job `json:"program,omitempty"`

	Board string `json:"board,omitempty"`
	// ByItself is true if Board runs on until it reboots, as a step said that it would.
	ByItself bool `json:"by_itself,omitempty"`

	Fault *Fault `json:"fault,omitempty"`
}

// Bound is the limits of one measurement, which must be taken.
type Bound struct {
	Name string   `json:"name"`
	Unit string   `json:"unit,omitempty"`
	Min  *float64 `json:"min,omitempty"`
	Max  *float64 `json:"max,omitempty"`
}

// ConsoleLog is the raw output of one board, or background program, of a suite of steps.
type ConsoleLog struct {
	Board string `json:"board"`
	// File is there once it has a byte.
	File string `json:"file"`
	// Flashed is true if the suite's firmware runs there.
	Flashed bool `json:"flashed,omitempty"`
}
