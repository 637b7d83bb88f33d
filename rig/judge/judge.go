// Package judge turns a job's bytes, observations and ending into results. It
// does no I/O of its own, so a live run and a replay give the same rows.
// docs/formats.md describes the formats and the limits.
package judge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"hilrig/rig"
)

// State is what the output so far means for a job that is still running.
type State int

const (
	// Running means that more output is needed.
	Running State = iota
	// Finished means that all that was awaited has arrived. More output can undo it.
	Finished
	// Suspect means that a fatal-error dump has begun, which the test may yet declare.
	Suspect
	// Failed means that no further output can help.
	Failed
)

// Judge judges one job. Its methods may be called from any goroutine.
type Judge struct {
	mu         sync.Mutex
	criteria   rig.Criteria
	format     format
	parser     parser    // nil with no format, or with a document
	document   *document // nil unless the format is one
	book       book
	firmware   *firmware // nil for a host program
	script     *script   // nil until Follow
	endings    []ending
	proof      sighting
	patterns   []*regexp.Regexp
	record     []*regexp.Regexp
	quarantine []*regexp.Regexp

	stdout, stderr, report stream
	ended                  bool
}

// New returns a judge for one job. Call Results once in the end, to release it.
func New(c rig.Criteria) (*Judge, error) {
	row := slices.IndexFunc(formats, func(f format) bool { return f.name == c.Format })
	if row < 0 {
		return nil, fmt.Errorf("unknown format %q; use one of %s", c.Format, strings.Join(Formats(), ", "))
	}
	if c.Format == rig.FormatPatterns && len(c.Patterns) == 0 {
		return nil, fmt.Errorf("format %s needs at least one pattern", c.Format)
	}
	c.Firmware = c.Firmware || c.Format == "ztest"
	c.Report = c.Report && c.Format != ""
	j := &Judge{criteria: c, format: formats[row]}
	if err := j.compile(); err != nil {
		return nil, err
	}
	j.book.console = c.Firmware && !c.Report
	j.stdout.judge, j.stderr.judge, j.report.judge = j, j, j
	j.stdout.name, j.stderr.name, j.report.name = "the output", "stderr", "the report"
	if c.Firmware {
		j.firmware = &firmware{}
	}
	if j.format.parser != nil {
		j.parser = j.format.parser(j)
	}
	if j.format.document != nil {
		j.document = &document{read: func(r io.Reader) { j.format.document(&j.book, r) }}
	}
	return j, nil
}

func (j *Judge) compile() (err error) {
	optional := func(pattern string) *regexp.Regexp {
		if pattern == "" {
			return nil
		}
		re, bad := regexp.Compile(pattern)
		if bad != nil && err == nil {
			err = fmt.Errorf("pattern %q: %w", pattern, bad)
		}
		return re
	}
	all := func(patterns []string) (compiled []*regexp.Regexp) {
		for _, pattern := range patterns {
			if pattern == "" && err == nil {
				err = errors.New("an empty pattern would match any line")
			}
			compiled = append(compiled, optional(pattern))
		}
		return compiled
	}
	for _, e := range j.criteria.Expect {
		j.endings = append(j.endings, ending{exit: e.Exit, output: sighting{pattern: optional(e.Output)}, never: sighting{pattern: optional(e.Never)}})
	}
	j.proof.pattern = optional(j.criteria.Proof)
	j.patterns, j.record = all(j.criteria.Patterns), all(j.criteria.Record)
	for _, key := range slices.Sorted(maps.Keys(j.criteria.Quarantine)) {
		if strings.HasPrefix(key, "^") {
			j.quarantine = append(j.quarantine, optional(key))
		}
	}
	return err
}

// CountPasses lets the judge count a plain pass and keep no row for it, so that
// a summary of any number of them takes flat memory. Call it before any write,
// and only if the criteria name no case.
func (j *Judge) CountPasses() { j.book.counting = true }

// Counted returns how many passes have no row. Call it after Results.
func (j *Judge) Counted() int { return j.book.counted }

// Stdout takes a program's standard output or a board's console: any bytes,
// cut anywhere. Writes never fail.
func (j *Judge) Stdout() io.Writer { return &j.stdout }

// Stderr takes standard error. No result depends on how it interleaves with Stdout.
func (j *Judge) Stderr() io.Writer { return &j.stderr }

// ReadReport reads the report file, after the program has ended.
func (j *Judge) ReadReport(r io.Reader) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := r.Read(buffer)
		j.mu.Lock()
		j.report.write(buffer[:n])
		if err != nil && err != io.EOF {
			j.book.abort(rig.Prepare, "read the report: %v", err)
		}
		refused := j.book.stop != nil || j.report.overflow != nil
		j.mu.Unlock()
		if err != nil || refused {
			return
		}
	}
}

// judged returns the stream that the format applies to.
func (j *Judge) judged() *stream {
	if j.criteria.Report {
		return &j.report
	}
	return &j.stdout
}

// line handles one line of any stream.
func (j *Judge) line(s *stream, l *line) {
	onBoard := j.firmware != nil && s == &j.stdout
	if onBoard && j.firmware.fault != nil {
		return
	}
	if onBoard && l.has(bootBanner) { // before the banner can meet a pattern itself
		j.boot(l)
	}
	if s != &j.report {
		j.watch(s, l)
	}
	if onBoard && !j.watchFirmware(l) {
		return
	}
	judged := s == j.judged()
	if judged && j.document != nil {
		return
	}
	var running *entry
	if judged && j.parser != nil && j.book.stop == nil {
		j.book.line = l.number
		running = j.book.running
		if j.parser.line(l) {
			j.book.noise = j.book.noise[:0]
			if onBoard {
				j.firmware.progress(running, j.criteria.IgnoreFaults)
			}
			return
		}
		if j.book.console {
			j.noteDamage(l)
		}
	}
	if s == &j.stderr && s.failure == nil && j.criteria.Format == "checks" && hasPrefix(bytes.TrimSpace(l.bare()), "[FAIL]") {
		s.failure = &entry{reason: rig.Assertion, detail: "on standard error: " + string(head(l.text)), line: l.number, source: s}
	}
	s.watchSanitizer(l, running)
	if l.marksSkip() {
		if judged {
			j.book.noteSkip(l.text)
		} else {
			s.skips = addSkip(s.skips, l.text)
		}
	}
}

// State says whether the job should be left running.
func (j *Judge) State() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.halt() != nil, j.firmware != nil && j.forbidden():
		return Failed
	case j.firmware != nil && j.firmware.dumping() && !j.criteria.IgnoreFaults:
		return Suspect
	case j.satisfied():
		return Finished
	}
	return Running
}

// halt returns what made the judge stop reading, if anything did.
func (j *Judge) halt() *entry {
	if j.firmware != nil && j.firmware.fault != nil {
		return j.firmware.fault
	}
	for _, e := range []*entry{j.book.stop, j.stdout.overflow, j.report.overflow, j.stderr.overflow} {
		if e != nil {
			return e
		}
	}
	return nil
}

// satisfied reports whether everything awaited has been printed. A prompt
// counts before its line has ended.
func (j *Judge) satisfied() bool {
	prompt := j.stdout.unfinishedLine()
	if j.format.whole && !j.proof.seenOr(prompt) {
		return false
	}
	if j.criteria.Format == "" {
		return j.awaited(prompt, true)
	}
	finished := j.book.finished || j.book.damagedFinal != nil
	if p, ok := j.parser.(*patterns); ok {
		finished = p.finishedBy(prompt)
	}
	return finished && (len(j.endings) == 0 || j.book.failures > 0 || j.awaited(prompt, false))
}

// Current names the running case, if the format says when one starts.
func (j *Judge) Current() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e := j.book.running; e != nil {
		return e.name
	}
	return ""
}

// Replay gives a job's rows again from its saved evidence.
func Replay(job *rig.Job, files fs.FS) ([]rig.Result, error) {
	outcome, err := ReplayOutcome(job, files)
	return outcome.AppendRows(nil), err
}

// ReplayOutcome is Replay, but leaves the rows to be made.
func ReplayOutcome(job *rig.Job, files fs.FS) (Outcome, error) {
	j, err := New(job.Criteria)
	if err != nil {
		return Outcome{}, fmt.Errorf("job %s: %w", job.ID, err)
	}
	replay := func(name string, s *stream) {
		if name == "" || err != nil {
			return
		}
		var file fs.File
		if file, err = files.Open(name); err == nil {
			_, err = io.Copy(s, file)
			file.Close()
		}
	}
	replay(job.Stdout, &j.stdout)
	replay(job.Stderr, &j.stderr)
	replay(job.Report, &j.report)
	outcome := j.outcome(job)
	if err != nil {
		return Outcome{}, fmt.Errorf("job %s: read its evidence: %w", job.ID, err)
	}
	return outcome, nil
}
