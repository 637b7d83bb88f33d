package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"hilrig/firmware"
	"hilrig/firmware/flash"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/judge"
	"hilrig/rig/plan"
)

// runFirmware runs the job's firmware: on the host if it is native, or else on
// a board. A fault that it returns kept the firmware from starting.
func (r *runner) runFirmware(ctx context.Context, j *job) *rig.Fault {
	s := j.suite
	path, err := s.FirmwarePath(j.vars)
	if err == nil && path == "" {
		return rig.Faultf(rig.MissingPrerequisite, "there is no firmware %s", j.vars.Fill(s.Firmware))
	} else if err != nil {
		return faultOf(err, rig.Prepare)
	}
	f, err := zephyr.Load(path, zephyr.Options{Platform: s.Platform, Address: s.Address})
	if err != nil {
		return faultOf(err, rig.Prepare)
	}
	j.Platform, j.Hashes = f.Platform, f.Hashes
	if j.fitScenario(f); j.Criteria.Format == "ztest" {
		j.Criteria.RunID = f.RunID
		if len(j.Criteria.Cases) == 0 && f.ELF != "" {
			j.Criteria.Cases, _ = zephyr.ZtestCases(f.ELF) // an image that has no symbols names none
		}
	}
	if f.Native != "" {
		j.Target, j.Kind = f.Platform, rig.Simulated
		if s.Script != nil {
			return r.runSteps(ctx, j, f, nil)
		}
		return r.runProgram(ctx, j, []string{plan.Literal(f.Native)}, nil)
	}
	wants := Wants(s.Suite)
	for role, want := range wants {
		if want.Platform = cmp.Or(want.Platform, f.Platform); want.Platform == "" && want.Name == "" {
			return rig.Faultf(rig.Prepare, "%s does not say which board it is for; add platform or board, to the suite or to each role", path)
		}
		wants[role] = want
	}
	if s.Script != nil {
		return r.runSteps(ctx, j, f, wants)
	}
	if r.inLab(j, wants) {
		return r.handOver(ctx, j, f, wants)
	}
	return r.runOnBoards(ctx, j, f, wants)
}

// runOnBoards is the part of runFirmware that needs the bench.
func (r *runner) runOnBoards(ctx context.Context, j *job, f *firmware.Firmware, wants map[string]control.Want) *rig.Fault {
	if fault := j.startJudge(); fault != nil {
		return fault
	}
	e, fault := r.equip(ctx, j, wants)
	if fault != nil {
		return fault
	}
	defer e.release()
	boot, fault := e.boot(ctx, "", f, "flash.log")
	if fault != nil {
		return fault
	}
	defer boot.Console.Close()
	e.follow(ctx, boot.Console)
	e.locate(ctx, f)
	return nil
}

// boot flashes a board and starts it, and notes how the run knows that the right image runs.
func (e *equipment) boot(ctx context.Context, role string, f *firmware.Firmware, logName string) (*control.Boot, *rig.Fault) {
	j := e.job
	e.runner.Progress.Stage(j.ID, "flashing")
	log := e.runner.folder.Log(j.file(logName), j.logLimit())
	boot, err := e.Boot(ctx, role, f, log)
	if j.fail(faultOf(log.Close(), rig.Capture)); log.Name() != "" {
		j.Logs = append(j.Logs, log.Name())
	}
	if err != nil {
		return nil, faultOf(err, rig.Flash)
	}
	known := "nothing proves that this image ran: no read-back, RunID or proof"
	switch {
	case boot.Verified != flash.Unverified:
		known = "image verified by " + string(boot.Verified)
	case j.Criteria.RunID != "":
		known = "image known by its RunID"
	case j.Criteria.Proof != "" || j.suite.Proof.Send != "":
		known = "image known by its version reply"
	}
	for _, note := range append(boot.Notes, known) {
		if !slices.Contains(j.Notes, note) {
			j.Notes = append(j.Notes, note)
		}
	}
	return boot, nil
}

// follow shows a console to the judge until the job has an ending.
func (e *equipment) follow(ctx context.Context, console *control.Console) {
	j, r, began := e.job, e.runner, time.Now()
	w := r.watch(j)
	out := w.stream("console.log", j.coverage.tee(j.judge.Stdout()))
	lines, err := r.trace.Text(j.Target + " console")
	if err != nil {
		j.fail(faultOf(err, rig.Capture))
		return
	}
	// The reader has the job's deadline, so that it can tell a console that is
	// away then from firmware that hangs.
	reading, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	ended := make(chan *rig.Fault, 1)
	// A board that crashes after its final line may take its USB console with it.
	watching := func() bool { return *j.suite.Watch > 0 && !j.Criteria.ExpectReset && j.judge.State() == judge.Finished }
	var late *rig.Fault
	go func() {
		fault := copyConsole(reading, console, func(chunk control.Chunk) {
			if gap := chunk.Gap; gap != nil && !gap.Expected && watching() {
				late = rig.Faultf(rig.Console, "%s: after the final line %v, which may hide a crash", j.Target, gap)
			}
			// Each of these keeps its error for when it is closed.
			_, _ = out.Write(chunk.Data)
			_, _ = lines.WriteTimed(chunk.Time, chunk.Data)
		})
		w.cut(fault)
		ended <- fault
	}()
	r.Progress.Stage(j.ID, "running")
	if j.Ending = w.await(ctx, nil, j.suite.Watch); j.Ending.How == rig.Stopped && watching() && console.Rejoin(ctx) {
		j.Ending = w.await(ctx, nil, j.suite.Watch)
	}
	j.Seconds = time.Since(began).Seconds()
	j.coverage.await(ctx, w)
	if j.Ending.How == rig.TimedOut {
		stop(context.DeadlineExceeded)
	}
	stop(nil)
	if fault := <-ended; j.Ending.How == rig.TimedOut {
		if fault = cmp.Or(fault, faultOf(console.Unpowered(ctx), rig.Power)); fault != nil {
			j.Ending = rig.Ending{How: rig.Cut}
			j.fail(fault)
		}
	}
	if late != nil && watching() {
		j.fail(late)
	} else if missed := console.Missed(); missed != nil && j.Ending.How != rig.Cut {
		j.Notes = append(j.Notes, missed.Detail)
	}
	j.Stdout = out.close()
	j.fail(faultOf(lines.Close(), rig.Capture))
}

// copyConsole returns a fault if the console fails before ctx ends, or if ctx's
// deadline passes after a gap that may have held the end of the output.
func copyConsole(ctx context.Context, console *control.Console, each func(control.Chunk)) *rig.Fault {
	for {
		chunk, err := console.Next(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return console.Missed()
		} else if fault, failed := errors.AsType[*rig.Fault](err); failed || err != nil {
			return fault
		}
		each(chunk)
	}
}

// locate names the place of a crash or a hang, where the image and the board can tell.
func (e *equipment) locate(ctx context.Context, f *firmware.Firmware) {
	j := e.job
	var at firmware.Registers
	var known bool
	if at.PC, at.LR, known = j.judge.FaultAddresses(); !known && j.Ending.How == rig.TimedOut {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		var err error
		if at, known, err = e.Locate(ctx, ""); err != nil {
			j.Notes = append(j.Notes, err.Error())
		}
	}
	if known {
		symbols, _ := firmware.ReadSymbols(f.ELF) // with none, the place is an address
		j.Place = symbols.Describe(at)
	}
}
