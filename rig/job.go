package rig

import (
	"fmt"
	"time"
)

// Job is all that the rig observed of one program run or one boot, except its
// raw bytes. The judge needs nothing else.
type Job struct {
	ID    string `json:"id"`
	Suite string `json:"suite"`
	// Case is set when the job is exactly one case, however many its output holds.
	Case string `json:"case,omitempty"`
	// Prefix goes before each case name, to tell apart the programs of one suite.
	Prefix   string   `json:"prefix,omitempty"`
	Attempt  int      `json:"attempt"`
	Target   string   `json:"target"`
	Platform string   `json:"platform,omitempty"`
	Kind     Kind     `json:"kind"`
	Command  []string `json:"command,omitempty"`
	// Hashes maps each binary and image that ran to its SHA-256.
	Hashes   map[string]string `json:"hashes,omitempty"`
	Criteria Criteria          `json:"criteria"`

	// Evidence files, relative to the run folder. A silent stream has none.
	Stdout string   `json:"stdout,omitempty"` // or a board's console
	Stderr string   `json:"stderr,omitempty"`
	Report string   `json:"report,omitempty"`
	Logs   []string `json:"logs,omitempty"` // kept but not judged, such as a flash log
	// Consoles take the place of Stdout in a suite of steps.
	Consoles []ConsoleLog `json:"consoles,omitempty"`

	Imported bool   `json:"imported,omitempty"`
	Revision string `json:"revision,omitempty"` // of an import, when given

	Ending  Ending  `json:"ending"`
	Seconds float64 `json:"seconds"`
	// Faults are what the rig saw go wrong outside the output. With no Ending,
	// they say why the job never ran.
	Faults []Fault `json:"faults,omitempty"`
	// Orphans are the processes that outlived the program, which the rig ended.
	Orphans []string `json:"orphans,omitempty"`
	// Place says where the firmware crashed or was stuck.
	Place string   `json:"place,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

// How is the way in which a job's output ended.
type How string

const (
	NeverRan How = ""
	Exited   How = "exit"    // Code is the exit status
	Signaled How = "signal"  // Code is the signal
	TimedOut How = "timeout" // the rig ended it at its deadline
	// Stopped means that the output just ends: a board's console, a saved
	// file, or a program that the rig ended once the verdict was known.
	Stopped How = "stopped"
	// Cut means that the rig ended it for a reason that Faults gives.
	Cut How = "cut"
)

// Ending is how a job ended.
type Ending struct {
	How  How `json:"how,omitempty"`
	Code int `json:"code,omitempty"`
	// After is the deadline that passed, for TimedOut.
	After Duration `json:"after,omitempty"`
}

// Fault is a problem whose side is known: its reason gives the status.
type Fault struct {
	Reason Reason `json:"reason"`
	Detail string `json:"detail"`
}

func (f *Fault) Error() string { return f.Detail }

// Faultf makes a Fault.
func Faultf(reason Reason, format string, args ...any) *Fault {
	return &Fault{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Duration is a time.Duration that files spell as "1.5s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(string(text))
	if err != nil || v < 0 {
		return fmt.Errorf("%q is not a duration; write it with a unit, such as 500ms, 10s or 5m", text)
	}
	*d = Duration(v)
	return nil
}
