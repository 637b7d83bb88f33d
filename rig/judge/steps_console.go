package judge

import (
	"io"

	"hilrig/rig"
)

// screen watches one console of a suite of steps for crashes and resets.
type screen struct {
	rig.ConsoleLog
	judge *Judge
	// down is what stopped the board, until it is restarted, and downSince the part that this failed.
	down      *entry
	downSince *part
	rebooting bool // a step has said that it will, at a time of its own
}

func newScreen(log rig.ConsoleLog, c rig.Criteria) (*screen, error) {
	j, err := New(rig.Criteria{Firmware: true, Proof: c.Proof, IgnoreFaults: c.IgnoreFaults, ExpectReset: c.ExpectReset, Sanitize: c.Sanitize})
	if err == nil {
		j.stdout.file = log.File
	}
	return &screen{ConsoleLog: log, judge: j}, err
}

// Console takes the bytes of one of the job's Consoles. Writes never fail.
func (j *Judge) Console(index int) io.Writer { return j.script.screens[index].judge.Stdout() }

// ConsoleState is Failed or Suspect while that console has news that no event has yet taken.
func (j *Judge) ConsoleState(index int) State {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch s := j.script.screens[index]; {
	case s.down != nil:
	case s.trouble() != nil:
		return Failed
	case s.judge.State() == Suspect:
		return Suspect
	}
	return Running
}

// ConsoleFault is FaultAddresses for one of the job's Consoles.
func (j *Judge) ConsoleFault(index int) (pc, lr uint64, ok bool) {
	return j.script.screens[index].judge.FaultAddresses()
}

func (s *screen) trouble() *entry {
	j := s.judge
	switch finding := j.stdout.finding; {
	case j.halt() != nil:
		return j.halt()
	case finding != nil && j.criteria.Sanitize:
		return &entry{reason: rig.Sanitizer, detail: finding.detail, line: finding.line}
	case j.firmware.gaveUp != 0:
		return &entry{reason: rig.Assertion, detail: "the firmware printed " + ztestFailed, line: j.firmware.gaveUp}
	}
	return nil
}

// take applies an event to the console, and returns what has newly gone wrong there.
func (s *screen) take(step *rig.Step) (cause *entry) {
	j, own := s.judge, step.Board == s.Board
	f := j.firmware
	if own && (step.Mark == rig.Restarted || step.Mark == rig.Quiet || step.Mark == rig.Broke) {
		if step.Mark != rig.Quiet {
			j.stdout.flush()
		}
		if f.fault == nil && f.dumping() && !j.criteria.IgnoreFaults {
			f.crash()
		}
	}
	if cause = s.trouble(); cause == nil && own && step.Mark == rig.Broke && step.Fault != nil {
		cause = fromFault(*step.Fault)
	} else if cause != nil {
		cause = &entry{reason: cause.reason, detail: s.Board + ": " + cause.detail, line: cause.line, source: &j.stdout}
	}
	switch {
	case s.down != nil:
		cause = nil
	case cause == nil:
	case cause.reason == rig.Reset || cause.reason == rig.Assertion || cause.reason == rig.Sanitizer: // it runs on
		f.fault, f.gaveUp, j.stdout.finding = nil, 0, nil
	default:
		s.down = cause
	}
	if own && step.Mark == rig.Restarted {
		*f, s.down, s.rebooting = firmware{restarted: true}, nil, step.ByItself
	}
	return cause
}

// moveSkips gives a part the skip markers that the console has printed since the last event.
func (s *screen) moveSkips(p *part) {
	loose := s.judge.book.loose.more()
	p.addSkips(loose.skips)
	p.addSkips(s.judge.stdout.skips)
	loose.skips, s.judge.stdout.skips = nil, nil
}

// noteAnswer makes the next banner a reset once the board has answered a line,
// for a board whose first boot came before the suite or before its console. A shell
// may answer before it logs the banner of a restart, which is then no reset.
func (s *screen) noteAnswer(o *rig.Observation) {
	if f := s.judge.firmware; o != nil && o.Action == "send" && o.Device == s.Board && len(o.Values) > 0 && f.banners == nil && !s.rebooting {
		f.answered = true
	}
}
