package rig

import "time"

// EventType says which of an Event's fields are set.
type EventType string

const (
	RunStarted  EventType = "run"     // Run
	Built       EventType = "build"   // JobID, Job
	JobStarted  EventType = "start"   // JobID
	Observed    EventType = "observe" // JobID, Observation, and Step if a step made it
	StepsBegan  EventType = "steps"   // JobID, Job as it is so far
	Marked      EventType = "mark"    // JobID, Step
	JobFinished EventType = "job"     // JobID, Job, Results
	RunFinished EventType = "end"     // Run
)

// Event is one line of a run's journal.
type Event struct {
	Time        time.Time    `json:"time"`
	Type        EventType    `json:"type"`
	JobID       string       `json:"job_id,omitempty"`
	Run         *Run         `json:"run,omitempty"`
	Job         *Job         `json:"job,omitempty"`
	Observation *Observation `json:"observation,omitempty"`
	Step        *Step        `json:"step,omitempty"`
	Results     []Result     `json:"results,omitempty"`
}

// Observation is what the controller did to a device, or saw it do.
type Observation struct {
	// Action is a name from the action table, such as "power".
	Action string `json:"action"`
	// Device is the board, NIC or radio, by its name in the bench file.
	Device  string    `json:"device,omitempty"`
	Started time.Time `json:"started"`
	Seconds float64   `json:"seconds"`
	// Summary is one line for people, such as "power off" or "reset high".
	Summary string `json:"summary"`
	// Values holds states that were read and named groups that matched.
	Values       map[string]string `json:"values,omitempty"`
	Measurements []Measurement     `json:"measurements,omitempty"`
	// Series is the current over the time of a measurement.
	Series []Sample `json:"series,omitempty"`
	Fault  *Fault   `json:"fault,omitempty"`
}

// Sample is the current, in amperes, from Time until the next sample.
type Sample struct {
	Time time.Time `json:"time"`
	Min  float64   `json:"min"`
	Mean float64   `json:"mean"`
	Max  float64   `json:"max"`
}
