package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hilrig/rig"
)

// Results ends the streams and returns the job's rows, complete but for Run.
// Call it once; later writes are dropped.
func (j *Judge) Results(job *rig.Job) []rig.Result { return j.outcome(job).AppendRows(nil) }

// Outcome is a job that has been judged. It takes a third of the memory of its
// rows, so a caller with many jobs can count first, and make all the rows in one place.
type Outcome struct {
	judge   *Judge
	job     *rig.Job
	entries []*entry
}

// Len is the number of its rows.
func (o Outcome) Len() int { return len(o.entries) }

// AppendRows adds its rows, complete but for Run.
func (o Outcome) AppendRows(rows []rig.Result) []rig.Result {
	if o.Len() == 0 {
		return rows
	}
	o.judge.mu.Lock()
	defer o.judge.mu.Unlock()
	start := len(rows)
	rows = slices.Grow(rows, o.Len())[:start+o.Len()]
	o.judge.fill(rows[start:], o.job, o.entries)
	return rows
}

func (j *Judge) outcome(job *rig.Job) Outcome {
	j.mu.Lock()
	defer j.mu.Unlock()
	v := j.decide(job)
	var entries []*entry
	switch listing := j.criteria.Format == rig.FormatListing; {
	case v.void != nil:
		for _, fault := range v.faults {
			v.void.note(describe(fromFault(fault)))
		}
		if entries = j.spread(job, v.void, ""); listing {
			entries = []*entry{v.void}
		}
	case listing:
		entries = withFaults(v.problems, v.faults)
	case job.Case != "" || j.format.whole:
		entries = j.asOne(job, &v)
	default:
		entries = j.caseByCase(job, &v)
	}
	if j.criteria.Catch != "" && v.void == nil {
		entries = []*entry{j.caught(job, entries)}
	} else if n := len(job.Orphans); n > 0 && len(entries) > 0 {
		noun := "processes"
		if n == 1 {
			noun = "process"
		}
		entries[0].note(clip(fmt.Sprintf("ended %d %s that it left running: %s", n, noun, strings.Join(job.Orphans, ", ")), maxDetail))
	}
	return Outcome{j, job, entries}
}

func describe(e *entry) string { return clip(string(e.reason)+": "+e.detail, maxDetail) }

func withFaults(entries []*entry, faults []rig.Fault) []*entry {
	for _, fault := range faults {
		entries = append(entries, fromFault(fault))
	}
	return entries
}

// spread gives one verdict to each case that the job is known to hold, or else to fallback.
func (j *Judge) spread(job *rig.Job, verdict *entry, fallback string) (entries []*entry) {
	names := j.criteria.Cases
	if job.Case != "" || len(names) == 0 {
		names = []string{cmp.Or(job.Case, fallback)}
	}
	done := catalog{}
	for _, name := range names {
		if !done.has(name) {
			e := *verdict
			e.name, done[name] = name, true
			entries = append(entries, &e)
		}
	}
	return entries
}

// looseSkips returns the skip markers that belong to no case.
func (j *Judge) looseSkips() []string {
	return slices.Concat(j.book.loose.more().skips, j.stdout.skips, j.stderr.skips)
}

func (j *Judge) caseByCase(job *rig.Job, v *verdict) []*entry {
	for _, e := range v.cases {
		j.applyPolicy(job, e)
	}
	entries := withFaults(append(v.cases, v.problems...), v.faults)
	loose, skips := j.book.loose.more(), j.looseSkips()
	if len(skips) > 0 && j.criteria.FailSkips {
		e := &entry{extras: &extras{skips: skips}}
		j.applyPolicy(job, e)
		entries, skips = append(entries, e), nil
	}
	first := entries[0]
	first.more().skips = append(first.more().skips, skips...)
	first.absorb(loose.fields, loose.measurements)
	return entries
}

func (e *entry) absorb(fields map[string]string, measurements []rig.Measurement) {
	for key, value := range fields {
		e.setField(key, value)
	}
	e.more().measurements = append(e.more().measurements, measurements...)
}

// asOne makes one verdict, the worst, out of everything in the job.
func (j *Judge) asOne(job *rig.Job, v *verdict) []*entry {
	one := &entry{seconds: job.Seconds, extras: j.book.loose.more()}
	one.skips = j.looseSkips()
	var worst *entry
	for _, e := range append(v.cases, v.problems...) {
		if e.name != "" {
			j.applyPolicy(job, e)
		}
		if worst == nil || j.weight(e) > j.weight(worst) {
			worst = e
		}
		if e.reason.Status() == rig.Skip && len(v.cases) > 1 {
			one.skips = addSkip(one.skips, []byte("skipped: "+e.name))
		}
		if e.extras != nil {
			one.skips, one.notes = append(one.skips, e.skips...), append(one.notes, e.notes...)
			one.absorb(e.fields, e.measurements)
		}
	}
	one.skips, one.notes = one.skips[:min(len(one.skips), maxSkips)], slices.Compact(one.notes)
	if worst != nil {
		one.reason, one.detail, one.line, one.source = worst.reason, worst.detail, worst.line, worst.source
		one.files = worst.more().files
		if worst.bad() && worst.name != "" && worst.name != job.Case {
			one.detail = worst.name + ": " + cmp.Or(worst.detail, "failed")
		}
	}
	if e := v.held; j.criteria.Format == "" && e != nil && e.output.pattern == nil && e.never.pattern == nil && job.Ending.How == rig.Exited {
		one.note("exit status only")
	}
	entries := j.spread(job, one, job.Suite)
	for _, e := range entries {
		own := *e.extras
		own.notes = slices.Clone(own.notes)
		e.extras = &own
		j.applyPolicy(job, e)
	}
	if job.Case == "" {
		return withFaults(entries, v.faults)
	}
	for _, fault := range v.faults {
		entries[0].meet(fromFault(fault))
	}
	return entries
}

// weight orders the parts of a job that is one case. If the case's own marker
// is a skip, passes beside it do not make it a pass.
func (j *Judge) weight(e *entry) int {
	status := e.reason.Status()
	if status == rig.Skip && len(j.criteria.Cases) == 1 && e.name == j.criteria.Cases[0] {
		return 2*rig.Pass.Rank() + 1
	}
	if e.reason == rig.Crash || e.reason == rig.Sanitizer || e.reason == rig.Reset {
		return 2*status.Rank() + 1
	}
	return 2 * status.Rank()
}

// meet turns a case into a fault, unless it is already worse. The other is
// noted. A crash outranks a step that failed, and any error a failed teardown,
// as each explains the other.
func (e *entry) meet(fault *entry) {
	own, other := e.reason.Status().Rank(), fault.reason.Status().Rank()
	if own > other || own == other && (fault.reason == rig.Teardown || e.reason == rig.Crash || e.reason == rig.Reset || e.reason == rig.Sanitizer) {
		e.note(describe(fault))
		return
	}
	if e.bad() {
		e.note(describe(e))
	}
	e.reason, e.detail = fault.reason, fault.detail
}

func (j *Judge) quarantined(job *rig.Job, e *entry) (why string, ok bool) {
	if len(j.criteria.Quarantine) > 0 && e.name != "" {
		for _, name := range e.names(job) {
			if why, ok = j.criteria.Quarantine[name]; ok {
				break
			}
			if at := slices.IndexFunc(j.quarantine, func(p *regexp.Regexp) bool { return p.MatchString(name) }); at >= 0 {
				return j.criteria.Quarantine[j.quarantine[at].String()], true
			}
		}
	}
	return why, ok
}

// applyPolicy applies the quarantine list, `flaky: allow` and `skips: fail`.
func (j *Judge) applyPolicy(job *rig.Job, e *entry) {
	if why, ok := j.quarantined(job, e); ok && (e.reason.Status() != rig.Error || e.reason == rig.Reported || !j.format.whole && job.Case == "") {
		if e.bad() {
			e.note(describe(e))
		}
		e.reason, e.detail = rig.Quarantined, why
		return
	}
	if e.reason == rig.Flaky && j.criteria.AllowFlaky {
		e.note(describe(e))
		e.reason, e.detail = "", ""
	}
	switch {
	case !j.criteria.FailSkips:
	case e.reason == rig.Declared:
		e.reason, e.detail = rig.Skipped, joinLines("it was skipped, and skips are forbidden", e.detail)
	case e.reason == "" && e.extras != nil && len(e.skips) > 0:
		e.reason, e.detail = rig.Skipped, "skips are forbidden: "+e.skips[0]
	}
}

// evidence lists a job's files, starting with that of first.
func (j *Judge) evidence(job *rig.Job, first *stream) (files []string, hasFirst bool) {
	paths := map[*stream]string{&j.stdout: job.Stdout, &j.stderr: job.Stderr, &j.report: job.Report}
	if first.file != "" {
		paths[first] = first.file
	}
	for _, path := range append([]string{paths[first], job.Report, job.Stdout, job.Stderr}, job.Logs...) {
		if path != "" && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files, paths[first] != ""
}

func (j *Judge) fill(rows []rig.Result, job *rig.Job, entries []*entry) {
	usual, hasUsual := j.evidence(job, j.judged())
	copies := slices.Repeat(usual, len(rows)) // so that rows share nothing
	for i, e := range entries {
		row := &rows[i]
		*row = rig.Result{Attempt: max(job.Attempt, 1), Suite: job.Suite, Job: job.ID}
		row.Target, row.Platform, row.Kind = job.Target, job.Platform, job.Kind
		row.Imported, row.Revision = job.Imported, job.Revision
		row.Status, row.Reason, row.Seconds = e.reason.Status(), e.reason, e.seconds
		if e.name != "" {
			row.Case = job.Prefix + e.name
		}
		if e.reason != "" {
			row.Detail = clip(e.detail, maxDetail)
		}
		hasLine := hasUsual
		if n := len(usual); e.source != nil {
			row.Evidence, hasLine = j.evidence(job, e.source)
		} else if n > 0 {
			row.Evidence = copies[i*n : (i+1)*n : (i+1)*n]
		}
		if hasLine {
			row.Line = e.line
		}
		if x := e.extras; x != nil {
			if len(x.files) > 0 {
				row.Evidence = slices.Concat(x.files, row.Evidence)
			}
			row.Skips, row.Fields, row.Measurements = x.skips, x.fields, x.measurements
			row.Notes = slices.Concat(x.notes, job.Notes)
		} else if len(job.Notes) > 0 {
			row.Notes = slices.Clone(job.Notes)
		}
	}
}
