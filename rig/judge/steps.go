package judge

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	"hilrig/rig"
)

// script judges a suite of steps as they happen. It keeps a verdict for each
// case, and nothing for each step.
type script struct {
	files   fs.FS
	kind    rig.Kind
	screens []*screen
	parts   []*part // in the order in which they began
	running *part   // never nil: between parts it is one with no name
	next    *part   // while a case that is aside runs, the part that takes the consoles' news
	void    *entry
	damage  error // why some evidence could not be read
}

// part is a case, setup, finally, or the time between those.
type part struct {
	entry
	title   string // setup or finally
	ended   bool
	checked bool
	located bool       // its detail names a step
	frames  bool       // a step relied on a capture
	blind   bool       // and that step is the one that failed
	gap     *rig.Fault // in a console
	tallies []*tally
	limits  []rig.Bound
	// beside holds what a program did through rig's verbs, until its step ends.
	beside struct {
		tallies []*tally
		fault   *rig.Fault
	}
}

// Follow readies the judge for a job of format steps. files is the run folder,
// from which it reads the output of the programs that steps run.
func (j *Judge) Follow(job *rig.Job, files fs.FS) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.script = &script{files: files, kind: job.Kind}
	j.script.begin(&part{})
	for _, log := range job.Consoles {
		s, err := newScreen(log, j.criteria)
		if err != nil {
			return err
		}
		j.script.screens = append(j.script.screens, s)
	}
	return nil
}

func (s *script) begin(p *part) { s.running, s.parts = p, append(s.parts, p) }

// watching is the part that answers for what the consoles show now.
func (s *script) watching() *part { return cmp.Or(s.next, s.running) }

// Observe takes the next event of a job that Follow has readied, once its
// consoles have had all the bytes that the event counts. It returns the named
// groups that a step captured, and whether the running case can still pass.
func (j *Judge) Observe(e *rig.Event) (groups map[string]string, ok bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s, step, p := j.script, e.Step, j.script.running
	if step == nil {
		p.overhear(e.Observation)
		return nil, !p.bad()
	}
	watching := s.watching()
	for _, screen := range s.screens {
		if cause := screen.take(step); cause != nil {
			screen.downSince = watching
			watching.suffer(cause)
		}
		if !step.Struck { // or its answer may be from before a restart that the journal has first
			screen.noteAnswer(e.Observation)
		}
		screen.moveSkips(watching)
	}
	switch step.Mark {
	case rig.Began:
		// A crash just before a case, as at boot, is that case's.
		if step.Aside {
			s.next = p
		}
		if step.Aside || step.Part == "finally" {
			p = &part{}
			s.begin(p)
		}
		p.name, p.title, p.limits = step.Case, step.Part, step.Limits
	case rig.Ended:
		s.end(p)
	case rig.Missed:
		watching.gap = cmp.Or(watching.gap, step.Fault)
	case rig.Performed:
		groups = s.perform(p, step, cmp.Or(e.Observation, &rig.Observation{}))
	}
	return groups, !p.bad() && s.void == nil
}

// suffer fails a part for what a console showed. A crash explains a step that
// failed, but nothing that follows a fault of the rig counts.
func (p *part) suffer(cause *entry) {
	if cause == nil || p.bad() && (p.reason.Status() != rig.Fail || p.reason == rig.Crash || p.reason == rig.Reset || cause.reason.Status() != rig.Fail) {
		return
	}
	if p.bad() {
		p.note(describe(&p.entry))
	}
	p.reason, p.detail, p.line, p.source, p.blind = cause.reason, cause.detail, cause.line, cause.source, false
}

// overhear notes an action that no step made.
func (p *part) overhear(o *rig.Observation) {
	if o == nil {
		return
	}
	for _, m := range o.Measurements {
		p.beside.tallies = count(p.beside.tallies, "", m)
	}
	if o.Fault != nil && o.Fault.Reason.Status() != rig.Fail {
		p.beside.fault = cmp.Or(p.beside.fault, o.Fault)
	}
}

func (s *script) perform(p *part, step *rig.Step, o *rig.Observation) map[string]string {
	fault, beside := o.Fault, p.beside
	p.beside.tallies, p.beside.fault = nil, nil
	values, taken := o.Values, o.Measurements
	if step.Program != nil {
		if values, fault = s.program(p, step.Program, fault); fault != nil {
			fault = cmp.Or(beside.fault, fault) // the rig let it down
		}
		for _, t := range beside.tallies {
			taken = append(taken, t.extremes()...)
		}
	}
	if step.Struck && fault != nil {
		return nil
	}
	fault = cmp.Or(s.mute(o), fault)
	p.seconds += o.Seconds
	p.checked, p.frames = p.checked || step.Checks, p.frames || step.Frames
	var groups map[string]string
	for _, name := range step.Groups {
		if value := values[name]; value != "" && fault == nil {
			if groups == nil {
				groups = map[string]string{}
			}
			groups[name] = value
			p.setField(name, value)
		}
	}
	if broken := p.measure(step, taken, values); fault == nil {
		fault = broken
	}
	if p.located || fault == nil && !p.bad() {
		return groups
	}
	switch p.located = true; {
	case p.bad() && step.At != "":
		p.detail = joinLines(p.detail, "during "+step.At)
	case p.bad():
	case step.Proof && fault.Reason == rig.Timeout && p.gap == nil:
		s.void = problem(rig.WrongFirmware, "%s: nothing proves that the right image runs: %s", step.At, fault.Detail)
	default:
		p.reason, p.detail, p.blind = fault.Reason, fault.Detail, step.Frames
		if step.At != "" {
			p.detail = step.At + ": " + fault.Detail
		}
	}
	return groups
}

// mute blames the console for a wait that ran out on a physical board which has yet to print a byte.
func (s *script) mute(o *rig.Observation) *rig.Fault {
	if s.kind != rig.Hardware || o.Fault == nil || o.Fault.Reason != rig.Timeout || o.Action != "expect" && o.Action != "send" ||
		!slices.ContainsFunc(s.screens, func(c *screen) bool { return c.Board == o.Device && c.Flashed && !c.judge.stdout.written }) {
		return nil
	}
	return rig.Faultf(rig.Console, "%s\nthe console has been silent all along; check its port, its baud rate and the board's power", o.Fault.Detail)
}

// program judges what a step ran. fault, if not nil, is why the rig ended it.
func (s *script) program(p *part, job *rig.Job, fault *rig.Fault) (values map[string]string, _ *rig.Fault) {
	rows, err := Replay(job, s.files)
	if err != nil {
		s.damage = cmp.Or(s.damage, err)
		return nil, rig.Faultf(rig.Capture, "%v", err)
	}
	worst := slices.MaxFunc(rows, func(a, b rig.Result) int { return a.Status.Rank() - b.Status.Rank() })
	p.addSkips(worst.Skips)
	switch {
	case fault != nil:
	case worst.Status == rig.Skip:
		fault = rig.Faultf(rig.NoCases, "%s skipped all that it was to check", job.Case)
	case worst.Status.Bad():
		fault = rig.Faultf(worst.Reason, "%s: %s", job.Case, worst.Detail)
	}
	if fault != nil && !p.bad() {
		p.more().files = worst.Evidence
	}
	return worst.Fields, fault
}

func (e *entry) addSkips(skips []string) {
	for _, skip := range skips {
		e.more().skips = addSkip(e.more().skips, []byte(skip))
	}
}

func (s *script) end(p *part) {
	p.ended = true
	if broken := p.holdToLimits(); broken != nil && !p.bad() {
		p.reason, p.detail = broken.Reason, broken.Detail
	}
	if s.next != nil {
		s.running, s.next = s.next, nil
		return
	}
	s.begin(&part{})
	p.mindGap()
	for _, screen := range s.screens {
		switch {
		case screen.down == nil || screen.downSince == p:
		case p.title == "finally" && p.reason.Status() == rig.Fail:
			p.reason, p.detail = "", "" // a board that is down cannot answer
		case p.title == "" && p.reason != rig.Declared:
			p.reason, p.detail = rig.NotReached, fmt.Sprintf("%s was down from before, and this case did not restart it; %s", screen.Board, describe(screen.down))
		}
	}
}

// mindGap blames the console, as what went unheard may be the answer that was wanted, or a crash.
func (p *part) mindGap() {
	if p.gap != nil && (!p.bad() || p.reason == rig.Timeout) {
		p.reason, p.detail = p.gap.Reason, joinLines(p.gap.Detail, p.detail)
	}
}

// decide lays out the verdicts, once no more will happen.
func (s *script) decide(j *Judge, job *rig.Job) verdict {
	v := verdict{faults: job.Faults}
	for _, screen := range s.screens {
		s.watching().suffer(screen.take(&rig.Step{Mark: rig.Quiet, Board: screen.Board}))
		screen.moveSkips(s.watching())
	}
	if v.void = cmp.Or(s.void, s.unproved()); v.void != nil {
		return v
	}
	lossy := slices.IndexFunc(job.Faults, func(f rig.Fault) bool { return f.Reason == rig.Capture })
	unreached := problem(rig.NotReached, "the suite ended before it")
	cases, blocked, crashed := map[string]*entry{}, false, false
	for _, p := range s.parts {
		if p.conclude(); p.reason == rig.Crash && p.source != nil && !crashed {
			crashed = true // only the first has a place
			j.placed(&p.entry, job)
		}
		if lossy >= 0 && p.frames && (!p.bad() || p.blind && p.reason.Status() == rig.Fail) {
			p.reason, p.detail = rig.Capture, joinLines(job.Faults[lossy].Detail, p.detail)
		}
		if p.bad() && !blocked {
			blocked, unreached.detail = true, cmp.Or(p.name, p.title, "what came before it")+" did not pass"
			if p.title == "setup" && p.reason.Status() != rig.Fail {
				unreached.reason, unreached.detail = p.reason, "setup: "+p.detail
				continue
			}
		}
		if p.name != "" {
			cases[p.name] = &p.entry
		} else if p.bad() {
			if p.title != "" {
				p.detail = p.title + ": " + p.detail
			}
			v.problems = append(v.problems, &p.entry)
		} else if p.extras != nil {
			j.book.loose.absorb(p.fields, p.measurements)
			j.book.loose.addSkips(p.skips)
		}
	}
	for _, e := range j.spread(job, unreached, job.Suite) {
		v.cases = append(v.cases, cmp.Or(cases[e.name], e))
	}
	return v
}

// conclude lets a case pass only if it came to its end, and checked something.
func (p *part) conclude() {
	for _, t := range p.tallies {
		p.more().measurements = append(p.more().measurements, t.summary()...)
	}
	switch p.mindGap(); {
	case p.reason != "" || p.name == "":
	case !p.ended:
		p.reason, p.detail = rig.Interrupted, "the journal stops in this case"
	case !p.checked && len(p.limits) == 0:
		p.reason, p.detail = rig.Incomplete, "none of its checks ran"
	}
}

// unproved voids a suite that went well on boards that never printed its proof.
func (s *script) unproved() *entry {
	if slices.ContainsFunc(s.parts, func(p *part) bool { return p.bad() }) {
		return nil
	}
	for _, screen := range s.screens {
		if proof := &screen.judge.proof; screen.Flashed && !proof.seenOr(nil) {
			return problem(rig.WrongFirmware, "no line of %s matches `%s`, which proves that the right image ran", screen.Board, proof.pattern)
		}
	}
	return nil
}
