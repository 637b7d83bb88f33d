package judge

import (
	"cmp"
	"slices"

	"hilrig/rig"
)

// caught turns the verdict round for a program that is known to be bad. A
// fault of the rig stays what it is.
func (j *Judge) caught(job *rig.Job, entries []*entry) *entry {
	want := j.criteria.Catch
	one := &entry{name: cmp.Or(job.Case, job.Suite), seconds: job.Seconds}
	for _, fault := range job.Faults {
		if fault.Reason != want && fault.Reason.Status() != rig.Fail {
			one.reason, one.detail = fault.Reason, fault.Detail
			return one
		}
	}
	if want == rig.Orphan && len(job.Orphans) > 0 || slices.ContainsFunc(entries, func(e *entry) bool { return e.reason == want }) {
		one.note("caught: " + string(want))
		return one
	}
	got := "it passed"
	if at := slices.IndexFunc(entries, (*entry).bad); at >= 0 {
		got = "it gave " + describe(entries[at])
	}
	one.reason, one.detail = rig.Mismatch, "it should have been caught as "+string(want)+", but "+got
	return one
}
