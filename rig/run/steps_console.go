package run

import (
	"context"
	"slices"
	"time"

	"hilrig/captures"
	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// witness stores one console of a scenario, and shows it to the judge. The scenario's lock guards it.
type witness struct {
	index      int
	role, name string
	elf        string // of the firmware that it runs
	log        *evidence.Log
	lines      *captures.Text
	untraced   error
	stored     int64
	full       bool // its log takes no more
	batch      []byte

	console *control.Console // nil while it is not read
	stop    func()
	revived chan struct{}
	ended   bool      // no output will come until a restart
	heard   bool      // since the last restart, or it was running before the suite
	mayDrop bool      // a step has announced a reboot
	stale   bool      // its latest flash failed
	last    time.Time // when it last printed
}

func (s *scenario) witness(role, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.witnesses = append(s.witnesses, &witness{index: len(s.witnesses), role: role, name: name, heard: true, revived: make(chan struct{}, 1)})
}

// find returns the witness of a role or a name, as the controller would. The plan has made sure that there is one.
func (s *scenario) find(role string) *witness {
	return s.witnesses[max(0, slices.IndexFunc(s.witnesses, func(w *witness) bool { return w.role == role }))]
}

// attach reads a console from now on, between steps too.
func (s *scenario) attach(w *witness, console *control.Console) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	w.console, w.stop = console, func() { cancel(); <-done }
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			s.await(ctx, w, console)
		}
	}()
}

// await takes in what there is, and waits for more.
func (s *scenario) await(ctx context.Context, w *witness, console *control.Console) {
	s.mu.Lock()
	suspect, ended := s.read(w), w.ended
	s.mu.Unlock()
	if ended {
		select {
		case <-w.revived:
		case <-ctx.Done():
		}
		return
	}
	if suspect {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, suspectFor)
		defer cancel()
	}
	console.Await(ctx)
}

func (s *scenario) detach(w *witness) {
	if w.console == nil {
		return
	}
	w.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read(w)
	w.console.Close()
	w.console = nil
}

// drain takes in all that the consoles have printed so far. The caller holds s.mu.
func (s *scenario) drain() (suspect bool) {
	for _, w := range s.witnesses {
		suspect = s.read(w) || suspect
	}
	return suspect
}

// maxBatch ends the reading of a console that never pauses.
const maxBatch = 1 << 20

// read is drain for one console. It reports whether that is in the midst of a fatal-error dump.
func (s *scenario) read(w *witness) (suspect bool) {
	if w.console == nil {
		return false
	}
	var news []*rig.Step
	for w.batch = w.batch[:0]; len(w.batch) < maxBatch; {
		chunk, got, err := w.console.Poll(context.Background())
		if !got {
			// A program that has finished is no fault until a step wants more of it.
			if fault := faultOf(err, rig.Console); fault != nil && !w.ended && fault.Reason != rig.Incomplete {
				news = append(news, &rig.Step{Mark: rig.Broke, Board: w.name, Fault: fault})
			}
			w.ended = err != nil
			break
		} else if gap := chunk.Gap; gap != nil {
			if !gap.Expected && w.heard && !w.mayDrop {
				news = append(news, &rig.Step{Mark: rig.Missed, Board: w.name, Fault: rig.Faultf(rig.Console, "%s: %v, and what the board printed then is lost", w.name, gap)})
			}
			w.mayDrop = false
		}
		w.batch, w.heard, w.last = append(w.batch, chunk.Data...), w.heard || len(chunk.Data) > 0, chunk.Time
		s.trace(w, chunk.Time, chunk.Data)
	}
	if err := s.store(w); err != nil {
		news = append(news, &rig.Step{Mark: rig.Broke, Board: w.name, Fault: faultOf(err, rig.Capture)})
	}
	state := s.j.judge.ConsoleState(w.index)
	if state == judge.Failed || state == judge.Suspect && time.Since(w.last) >= suspectFor {
		news = append(news, &rig.Step{Mark: rig.Quiet, Board: w.name})
	}
	for _, step := range news {
		s.locate(w)
		s.journal(step, nil)
	}
	return state == judge.Suspect && len(news) == 0
}

// store shows the judge exactly the bytes that a replay will find.
func (s *scenario) store(w *witness) error {
	if len(w.batch) == 0 || w.full {
		return nil
	}
	n, err := w.log.Write(w.batch)
	w.stored, w.full = w.stored+int64(n), err != nil
	_, _ = s.j.coverage.tee(s.j.judge.Console(w.index)).Write(w.batch[:n]) // a judge takes anything
	return err
}

func (s *scenario) trace(w *witness, at time.Time, data []byte) {
	if w.lines == nil && !w.full {
		var err error
		w.lines, err = s.r.trace.Text(w.name + " console")
		w.untraced = err
	}
	if w.lines != nil && !w.full {
		_, _ = w.lines.WriteTimed(at, data) // it keeps its error for when it is closed
	}
}

// locate names the place of the job's first crash.
func (s *scenario) locate(w *witness) {
	var at firmware.Registers
	var known bool
	if at.PC, at.LR, known = s.j.judge.ConsoleFault(w.index); known && s.place == "" {
		symbols, _ := firmware.ReadSymbols(w.elf) // with none, the place is an address
		s.place = symbols.Describe(at)
	}
}

// settle waits for a console that has dropped to come back, and for any
// fatal-error dump to end, so that the running case gets what went wrong.
func (s *scenario) settle(ctx context.Context) {
	for _, w := range s.witnesses {
		s.mu.Lock()
		due := w.console != nil && w.heard && !w.mayDrop && !w.ended
		s.mu.Unlock()
		if due && w.console.Rejoin(ctx) {
			console.Pause(ctx, time.Duration(*s.j.suite.Watch)) // for the banner of a new boot
		}
	}
	for limit := time.Now().Add(10 * suspectFor); time.Now().Before(limit); console.Pause(context.Background(), suspectFor/30) {
		s.mu.Lock()
		suspect := s.drain()
		s.mu.Unlock()
		if !suspect {
			return
		}
	}
}

// restarting says that a board's next boot is expected.
func (s *scenario) restarting(name string) { s.expectBoot(name, false) }

// expectBoot is restarting, also for a board that runs on until it reboots by itself.
func (s *scenario) expectBoot(name string, byItself bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overtake != nil {
		s.overtake(errCalledOff) // or it could use up the new boot's output
	}
	for _, w := range s.witnesses {
		if w.name != name || w.stale || !s.following {
			continue
		}
		s.drain()
		s.journal(&rig.Step{Mark: rig.Restarted, Board: name, ByItself: byItself}, nil)
		if w.heard, w.mayDrop = false, byItself; !byItself && w.lines != nil {
			s.trace(w, time.Now(), []byte("\n"))
		}
		select {
		case w.revived <- struct{}{}:
		default:
		}
	}
}

func (s *scenario) stopWitnesses() {
	for _, w := range s.witnesses {
		s.detach(w)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.following, s.j.Place = false, s.place
	var logs []string
	for _, w := range s.witnesses {
		if w.log != nil {
			if err := w.log.Close(); !w.full {
				s.j.fail(faultOf(err, rig.Capture))
			}
			logs = append(logs, w.log.Name())
		}
		if w.lines != nil {
			w.untraced = w.lines.Close()
		}
		s.j.fail(faultOf(w.untraced, rig.Capture))
	}
	s.j.Logs = append(slices.DeleteFunc(logs, func(name string) bool { return name == "" }), s.j.Logs...)
}
