package run

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
	"hilrig/rig/plan"
)

// lookOn records the consoles of the boards that a suite's program drives. The
// function that it returns ends that, and fails the job if a board crashed.
func (e *equipment) lookOn(ctx context.Context) (stop func()) {
	j, boards := e.job, e.Boards()
	looking, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	var endings []func()
	for _, role := range slices.Sorted(maps.Keys(boards)) {
		output, err := e.Console(ctx, role)
		if err != nil {
			continue // the command that needs it gives the reason
		}
		name := boards[role].Name
		log := e.runner.folder.Log(j.file(evidence.FileName(name)+".console.log"), j.logLimit())
		lines, err := e.runner.trace.Text(name + " console")
		if j.fail(faultOf(err, rig.Capture)); err != nil {
			output.Close()
			continue
		}
		// Only the program knows which reboots it has asked for.
		criteria := rig.Criteria{Firmware: true, ExpectReset: true, IgnoreFaults: j.Criteria.IgnoreFaults}
		screen, _ := judge.New(criteria) // it has no pattern to refuse
		old := true
		keep := func(chunk control.Chunk) {
			if _, flashed := j.flashed.Load(name); flashed && old { // what ran before is not under test
				old = false
				screen, _ = judge.New(criteria)
			}
			// Each of these keeps its error for when it is closed.
			n, _ := log.Write(chunk.Data)
			_, _ = lines.WriteTimed(chunk.Time, chunk.Data[:n])
			_, _ = screen.Stdout().Write(chunk.Data[:n])
		}
		all.Go(func() {
			for looking.Err() == nil {
				if copyConsole(looking, output, keep) != nil {
					console.Pause(looking, suspectFor/30) // the program may yet bring the board back
				}
			}
		})
		endings = append(endings, func() {
			for chunk, got := (control.Chunk{}), true; got; chunk, got = output.Pending() {
				keep(chunk)
			}
			output.Close()
			j.fail(faultOf(log.Close(), rig.Capture))
			if j.fail(faultOf(lines.Close(), rig.Capture)); log.Name() != "" {
				j.Logs = append(j.Logs, log.Name())
			}
			for _, row := range screen.Results(&rig.Job{Ending: rig.Ending{How: rig.Stopped}}) {
				if row.Reason == rig.Crash {
					j.fail(rig.Faultf(rig.Crash, "%s: %s", name, row.Detail))
				}
			}
		})
	}
	return func() {
		if len(endings) > 0 {
			console.Pause(ctx, time.Duration(plan.Watch))
		}
		cancel()
		all.Wait()
		for _, end := range endings {
			end()
		}
	}
}
