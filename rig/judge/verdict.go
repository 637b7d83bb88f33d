package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"hilrig/rig"
)

// verdict is the judgement of one job, before it is laid out as rows.
type verdict struct {
	cases    []*entry
	problems []*entry    // that belong to no case
	faults   []rig.Fault // of the job, not yet accounted for
	// void, when set, is why nothing that was printed counts.
	void *entry
	// held is the allowed ending that the job had.
	held *ending
}

// decide weighs the output against the ending.
func (j *Judge) decide(job *rig.Job) verdict {
	if j.script != nil && job.Ending.How != rig.NeverRan {
		return j.script.decide(j, job)
	}
	b, v := &j.book, verdict{faults: job.Faults}
	missing := j.endStreams(job)
	if v.void, v.faults = j.void(job, missing); v.void != nil {
		return v
	}
	v.cases = slices.DeleteFunc(b.cases, func(e *entry) bool { return e.hidden })
	for _, e := range v.cases {
		j.conclude(e)
	}
	if j.document != nil && job.Kind == rig.Host && job.Ending.How != rig.Stopped {
		// A program that ran with no board cannot blame the rig for what it threw.
		for _, e := range slices.Concat(v.cases, b.problems) {
			if e.reason == rig.Reported {
				e.reason = rig.Assertion
			}
		}
	}
	cause := j.interruption(job, &v, missing)
	if cause != nil && cause.reason == rig.Limit && len(v.cases) > maxRowsAtLimit {
		cause.detail += fmt.Sprintf("; only its first %d cases are rows, and the log has the rest", maxRowsAtLimit)
		v.cases = v.cases[:maxRowsAtLimit]
	}
	if cause != nil {
		j.blame(job, v.cases, cause)
	} else if !j.format.whole && j.criteria.Format != rig.FormatListing {
		if len(v.cases) == 0 && len(b.problems) == 0 {
			b.problems = append(b.problems, problem(rig.NoCases, "the output holds no case"))
		} else {
			j.checkTotal(v.cases)
		}
	}
	if e := j.stderr.failure; e != nil && !slices.ContainsFunc(v.cases, (*entry).bad) {
		b.problems = slices.Insert(b.problems, 0, e)
	}
	j.applyFindings()
	if f := j.firmware; f != nil && f.gaveUp != 0 && b.failures == 0 {
		b.line = f.gaveUp
		b.complain(rig.Assertion, "the firmware printed %s", ztestFailed)
	}
	if cause == nil {
		var wrong *entry
		explained := len(b.problems) > 0 || slices.ContainsFunc(v.cases, (*entry).bad)
		if v.held, wrong = j.checkEnding(job.Ending, explained); wrong != nil {
			b.problems = append(b.problems, wrong)
		}
	}
	if !j.format.whole && j.criteria.Format != rig.FormatListing {
		if v.cases = j.reconcile(v.cases, cause != nil); cause == nil && len(v.cases) > 0 {
			j.checkWanted(job, v.cases)
		}
	}
	v.problems = b.problems
	return v
}

// endStreams reads what is left, and returns what the output lacks.
func (j *Judge) endStreams(job *rig.Job) (missing string) {
	if job.Ending.How != rig.Cut { // which leaves half a line
		j.stdout.flush()
	}
	j.stderr.flush()
	j.report.flush()
	j.ended = true
	switch {
	case j.criteria.Report && !j.report.written:
		return "a report file"
	case j.document != nil:
		if j.document.close(); !j.book.finished {
			return "the end of the document"
		}
	case j.parser != nil:
		return j.parser.end(job)
	}
	return ""
}

// void says why nothing that was printed counts, if so, and returns the other faults.
func (j *Judge) void(job *rig.Job, missing string) (*entry, []rig.Fault) {
	c, faults := &j.criteria, job.Faults
	at := slices.IndexFunc(faults, func(f rig.Fault) bool {
		return job.Ending.How == rig.NeverRan || f.Reason == rig.Flash || f.Reason == rig.WrongFirmware ||
			c.Format == "" && c.Expect == nil && job.Case == "" && j.halt() == nil && (j.firmware == nil || !j.firmware.dumping())
	})
	if at >= 0 {
		return fromFault(faults[at]), slices.Delete(slices.Clone(faults), at, at+1)
	}
	if job.Ending.How == rig.NeverRan {
		return problem(rig.Launch, "the job never ran"), nil
	}
	if job.Kind == rig.Hardware && job.Ending.How == rig.TimedOut && !j.stdout.written && !j.stderr.written && c.Firmware && job.Place == "" {
		return problem(rig.Console, "the console was silent for %s; check its port, its baud rate and the board's power", job.Ending.After), faults
	}
	if z, ok := j.parser.(*ztest); ok && c.RunID != "" && job.Ending.How != rig.Cut {
		if wrong := z.checkRunID(c.RunID); wrong != nil && wrong.reason == rig.WrongFirmware {
			return wrong, faults
		} else if wrong != nil {
			j.book.problems = append(j.book.problems, wrong)
		}
	}
	// An image that broke down may not have come to its proof.
	brokeDown := j.halt() != nil || j.firmware != nil && j.firmware.dumping() || job.Ending.How == rig.Cut || job.Ending.How == rig.Signaled
	if !j.proof.seenOr(nil) && !brokeDown && (missing == "" || j.format.whole) {
		return problem(rig.WrongFirmware, "no line matches `%s`, which proves that the right image ran", c.Proof), faults
	}
	return nil, faults
}

func fromFault(f rig.Fault) *entry {
	return &entry{reason: cmp.Or(f.Reason, rig.Launch), detail: f.Detail}
}

// conclude gives a case its verdict over all of its attempts.
func (j *Judge) conclude(e *entry) {
	switch {
	case e.failures > 0 && e.passes > 0 && e.reason == rig.Assertion:
		e.worsen(rig.Flaky, fmt.Sprintf("failed %d of %d attempts", e.failures, e.failures+e.passes))
	case e.failures > 0:
	case e.lost && j.book.console:
		e.reason, e.detail = rig.Console, "its result line is lost or damaged: "+e.lostAt
	case e.lost:
		e.reason, e.detail = rig.Incomplete, "it started and never gave a result"
	}
}

// interruption returns what kept the job from reaching a proper end, if anything did.
func (j *Judge) interruption(job *rig.Job, v *verdict, missing string) *entry {
	end, f := job.Ending, j.firmware
	if f != nil && f.fault == nil && f.dumping() && !j.criteria.IgnoreFaults && end.How != rig.Cut {
		f.crash()
	}
	awaited := cmp.Or(missing, j.awaitedOutput())
	switch halt := j.halt(); {
	case halt != nil && halt.reason == rig.Crash:
		return j.placed(halt, job)
	case halt != nil && (end.How != rig.Cut || halt.reason != rig.Incomplete):
		return halt
	case end.How == rig.Cut && len(v.faults) > 0:
		cause := fromFault(v.faults[0])
		v.faults = v.faults[1:]
		return cause
	case end.How == rig.Cut:
		return problem(rig.Interrupted, "the job was cut short")
	case end.How == rig.Signaled:
		return j.placed(problem(rig.Crash, "killed by %s%s", signalName(end.Code), j.lastWords()), job)
	case missing != "" && j.book.damagedFinal != nil:
		return j.book.damagedFinal
	case f != nil && j.forbidden():
		_, wrong := j.checkEnding(end, true)
		return wrong
	case end.How == rig.TimedOut && missing != "" && len(v.cases) > 0 && !anyOpen(v.cases) && len(j.book.noise) > 0:
		return problem(rig.Console, "noise came in place of %s: %s", missing, quote(j.book.noise))
	case end.How == rig.TimedOut:
		cause := j.placed(problem(rig.Timeout, "timed out after %s", end.After), job)
		if awaited != "" && !anyOpen(v.cases) {
			cause.detail += ", waiting for " + awaited
		}
		cause.detail += j.lastWords()
		return cause
	case missing == "" && !anyOpen(v.cases):
		return nil
	case f != nil && end.How == rig.Exited && hasPrefix(j.stderr.last, "sys_arch_reboot called"):
		return problem(rig.Reset, "the firmware rebooted, which ends a native program")
	}
	how := "the output ended"
	if end.How == rig.Exited {
		how = fmt.Sprintf("the program exited with status %d", end.Code)
	}
	if anyOpen(v.cases) {
		return problem(rig.Incomplete, "%s during this case%s", how, j.lastWords())
	}
	return problem(rig.Incomplete, "%s without %s%s", how, missing, j.lastWords())
}

func anyOpen(cases []*entry) bool {
	return slices.ContainsFunc(cases, func(e *entry) bool { return e.open })
}

// placed adds where it happened to the first line of a detail.
func (j *Judge) placed(cause *entry, job *rig.Job) *entry {
	first, rest, _ := strings.Cut(cause.detail, "\n")
	switch f := j.firmware; {
	case strings.HasPrefix(job.Place, "in ") || strings.HasPrefix(job.Place, "at "):
		first += " " + job.Place
	case job.Place != "":
		first += " in " + job.Place
	case f != nil && cause == f.fault && f.dump.hasPC:
		first += fmt.Sprintf(" at pc %#08x", f.dump.pc)
	}
	cause.detail = joinLines(first, rest)
	return cause
}

func signalName(n int) string {
	if name := unix.SignalName(syscall.Signal(n)); name != "" {
		return fmt.Sprintf("%s (%s)", name, syscall.Signal(n))
	}
	return fmt.Sprintf("signal %d", n)
}

// blame lays an interruption on the cases that were running, or on no case.
func (j *Judge) blame(job *rig.Job, cases []*entry, cause *entry) {
	b, blamed := &j.book, false
	if s := &j.stderr; j.criteria.Sanitize && s.finding != nil && job.Ending.How != rig.Cut &&
		(s.finding.fatal || cause.reason == rig.Incomplete) {
		cause = &s.finding.entry
		cause.reason, s.finding = rig.Sanitizer, nil
	}
	if f := j.firmware; f != nil && f.during != nil {
		for _, e := range cases {
			e.open = e == f.during
		}
	}
	for _, e := range cases {
		if !e.open {
			continue
		}
		if _, quarantined := j.quarantined(job, e); !quarantined {
			blamed = true
		}
		if e.failures > 0 && cause.reason.Status() != rig.Fail {
			blamed = false // its failure stands, and the rig's fault needs a row of its own
			continue
		}
		e.reason, e.detail = cause.reason, joinLines(cause.detail, e.detail)
		if cause.line != 0 {
			e.line, e.source = cause.line, cause.source
		}
	}
	if !blamed {
		b.problems = append(b.problems, cause)
	}
}

// applyFindings fails the case, or the job, that a sanitizer reported on.
func (j *Judge) applyFindings() {
	for _, s := range []*stream{&j.stdout, &j.stderr} {
		f := s.finding
		if f == nil || !j.criteria.Sanitize {
			continue
		}
		if f.reason = rig.Sanitizer; f.during != nil && !f.during.hidden {
			f.during.reason, f.during.detail = f.reason, f.detail
		} else {
			j.book.problems = slices.Insert(j.book.problems, 0, &f.entry)
		}
	}
}
