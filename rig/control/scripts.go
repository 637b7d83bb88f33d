package control

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"hilrig/devices/host"
	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// runScript runs one of the board's scripts, if it has that one. A script that
// fails is a fault of the rig's, for the given reason.
func (b *board) runScript(ctx context.Context, name string, script bench.Script, reason rig.Reason, log io.Writer) error {
	if len(script.Run) == 0 {
		return nil
	}
	_, err := b.hold.record("script", b.Name, func(o *rig.Observation) error {
		o.Summary = name + " script " + script.Run[0]
		limit := cmp.Or(script.Timeout, bench.DefaultScriptTimeout)
		limited, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		var said host.Tail
		output := io.MultiWriter(&said, cmp.Or(log, io.Discard))
		// A script may switch the board's power, and so drop its console.
		return b.fault(ctx, reason, o.Summary+": ", b.excused(b.stream.Load(), func() error {
			exit, err := host.Run(limited, host.Command{Args: script.Run, Dir: b.hold.controller.bench.Dir(), Stdout: output, Stderr: output})
			switch {
			case limited.Err() != nil && ctx.Err() == nil:
				return fmt.Errorf("it was still running after %s", limit)
			case err == nil && !exit.OK():
				return fmt.Errorf("it ended with %s: %q", exit, said.String())
			}
			return err
		}))
	})
	return err
}

// beforeFlash runs the pre script, and has the post script run on release.
func (b *board) beforeFlash(ctx context.Context, log io.Writer) error {
	b.prepared = true
	return b.runScript(ctx, "pre", b.Scripts.Pre, rig.Flash, log)
}

// afterFlash runs the post-flash script, which may restart firmware that runs already.
func (b *board) afterFlash(ctx context.Context, outcome flash.Outcome, done *flashed, log io.Writer) error {
	script := b.Scripts.PostFlash
	err := b.runScript(ctx, "post_flash", script, rig.Flash, log)
	if err == nil && len(script.Run) > 0 && !outcome.Halted && !outcome.Unfenced {
		done.start = latestBoot(ctx, b.stream.Load(), done.start)
	}
	return err
}

// afterUse runs the post script, if a flash was begun.
func (b *board) afterUse() error {
	b.turn.Lock()
	defer b.turn.Unlock()
	if !b.prepared {
		return nil
	}
	return b.runScript(context.Background(), "post", b.Scripts.Post, rig.Teardown, nil)
}
