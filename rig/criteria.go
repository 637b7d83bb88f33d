package rig

// Formats that only a plan gives.
const (
	// FormatPatterns passes once Criteria.Patterns have all matched.
	FormatPatterns = "patterns"
	// FormatListing compares the ids in the output with Criteria.Cases.
	FormatListing = "listing"
	// FormatSteps judges the Steps in the journal, beside the job's Consoles.
	FormatSteps = "steps"
)

// Criteria is what a job must show in order to pass.
type Criteria struct {
	// Format names the output's grammar. With none, Expect is the test.
	Format string `json:"format,omitempty"`
	// Expect lists the allowed endings; one must hold. With none, a program must exit 0.
	Expect []Expect `json:"expect,omitempty"`
	// Report is true when the format applies to the report file, not to stdout.
	Report bool `json:"report,omitempty"`
	// Total is the number of cases that must be reported, when not 0.
	Total int `json:"total,omitempty"`
	// Cases are known to exist. Each gets a row, even if the output never names it.
	Cases []string `json:"cases,omitempty"`
	// Exact makes a case outside Cases, or one reported twice, a mismatch.
	Exact bool `json:"exact,omitempty"`
	// Wanted are globs from --case. Each must match a reported case.
	Wanted []string `json:"wanted,omitempty"`
	// Quarantine maps a case to why it is skipped, whatever it reports. A key
	// that starts with ^ is a pattern.
	Quarantine map[string]string `json:"quarantine,omitempty"`

	// Patterns must each match a line of output, in order unless Unordered.
	// For a listing, the first picks the ids out, by its first group if it has one.
	Patterns  []string `json:"patterns,omitempty"`
	Unordered bool     `json:"unordered,omitempty"`
	// Record holds patterns whose named groups become fields and measurements.
	Record []string `json:"record,omitempty"`

	// Firmware is true for Zephyr-style output, where a fatal error or a second
	// boot fails the job in any format. Format ztest implies it.
	Firmware bool `json:"firmware,omitempty"`
	// RunID is the build's, which ztest must print.
	RunID string `json:"run_id,omitempty"`
	// Proof is a pattern, such as a version reply, that only the right image prints.
	Proof        string `json:"proof,omitempty"`
	IgnoreFaults bool   `json:"ignore_faults,omitempty"`
	ExpectReset  bool   `json:"expect_reset,omitempty"`

	Sanitize   bool `json:"sanitize,omitempty"`    // a sanitizer's finding fails the case
	AllowFlaky bool `json:"allow_flaky,omitempty"` // a flaky case passes, with a note
	FailSkips  bool `json:"fail_skips,omitempty"`  // a skip or a skip marker fails

	// Catch turns the verdict round, for a program that is known to be bad:
	// the job passes only if it fails for this reason.
	Catch Reason `json:"catch,omitempty"`
}

// Orphan is a Catch for a program that leaves a process running.
const Orphan Reason = "orphan"

// Expect is one allowed ending: a status together with its message.
type Expect struct {
	// Exit is the exit status. Left out, it is 0 for a program that exits.
	Exit *int `json:"exit,omitempty" yaml:"exit"`
	// Output is a pattern that a line of either stream must match.
	Output string `json:"output,omitempty" yaml:"output"`
	// Never is a pattern that no line may match.
	Never string `json:"never,omitempty" yaml:"never"`
}
