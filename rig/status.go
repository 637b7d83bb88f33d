// Package rig holds the words that every part shares: results, statuses,
// criteria and journal events. Their JSON form is the stored format.
package rig

// Status is the outcome of one case on one target.
type Status string

const (
	Pass    Status = "pass"    // every signal agrees
	Fail    Status = "fail"    // the code under test is at fault
	Skip    Status = "skip"    // the test, or a quarantine list, said so
	Blocked Status = "blocked" // it could not run
	Error   Status = "error"   // the rig is at fault
)

// Rank orders statuses from best (skip) to worst (fail). It is 0 for a
// string that is no status.
func (s Status) Rank() int {
	switch s {
	case Skip:
		return 1
	case Pass:
		return 2
	case Blocked:
		return 3
	case Error:
		return 4
	case Fail:
		return 5
	}
	return 0
}

// Bad reports whether the status keeps a run from passing.
func (s Status) Bad() bool { return s != Pass && s != Skip }

// Worst returns the worse of two statuses.
func Worst(a, b Status) Status {
	if b.Rank() > a.Rank() {
		return b
	}
	return a
}

// Reason says why a case did not pass. Each reason belongs to one status.
type Reason string

// Reasons for Fail.
const (
	Assertion  Reason = "assertion"
	Crash      Reason = "crash"
	Timeout    Reason = "timeout"
	Reset      Reason = "reset"
	ExitStatus Reason = "exit_status"
	Incomplete Reason = "incomplete"
	Mismatch   Reason = "mismatch"
	Flaky      Reason = "flaky"
	Limit      Reason = "limit"
	NoCases    Reason = "no_cases"
	Build      Reason = "build"
	Sanitizer  Reason = "sanitizer"
	Skipped    Reason = "skipped"
)

// Reasons for Skip.
const (
	Declared    Reason = "declared"
	Quarantined Reason = "quarantined"
)

// Reasons for Blocked.
const (
	MissingPrerequisite Reason = "missing_prerequisite"
	NoBoard             Reason = "no_board"
	NotReached          Reason = "not_reached"
)

// Reasons for Error.
const (
	Prepare       Reason = "prepare"
	Launch        Reason = "launch"
	Power         Reason = "power"
	Flash         Reason = "flash"
	WrongFirmware Reason = "wrong_firmware"
	Console       Reason = "console"
	Capture       Reason = "capture"
	Teardown      Reason = "teardown"
	InputsChanged Reason = "inputs_changed"
	Interrupted   Reason = "interrupted"
	Reported      Reason = "reported"
)

// Status returns the status that the reason belongs to. No reason is a pass,
// and an unknown one is an error.
func (r Reason) Status() Status {
	switch r {
	case "":
		return Pass
	case Assertion, Crash, Timeout, Reset, ExitStatus, Incomplete, Mismatch, Flaky, Limit, NoCases, Build, Sanitizer, Skipped:
		return Fail
	case Declared, Quarantined:
		return Skip
	case MissingPrerequisite, NoBoard, NotReached:
		return Blocked
	}
	return Error
}

// Kind says what a case ran on.
type Kind string

const (
	Host      Kind = "host"
	Simulated Kind = "simulated"
	Hardware  Kind = "hardware"
)
