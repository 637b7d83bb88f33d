package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/client"
	"hilrig/rig/plan"
	"hilrig/rig/run"
)

// labRunFlags holds the flags of rig run for a lab.
type labRunFlags struct {
	file   string
	detach bool
	wait   time.Duration
}

func labFlag(c *cobra.Command, file *string) {
	c.Flags().StringVar(file, "lab", "", "use the boards of the lab in this `file`; local is the server that this user runs here")
}

func (l *labRunFlags) flags(c *cobra.Command) {
	labFlag(c, &l.file)
	c.Flags().BoolVar(&l.detach, "detach", false, "with --lab, print the run's id once its jobs are queued, and let the lab finish it")
	c.Flags().DurationVar(&l.wait, "wait", 0, "with --lab, how much `time` a job may wait for boards (default: the run's timeout)")
	for _, other := range []string{"out", "rows", "fail-fast", "keep-workdirs"} {
		c.MarkFlagsMutuallyExclusive("detach", other)
	}
	c.MarkFlagsMutuallyExclusive("lab", "hardware-map")
}

// given reports whether the run is for a lab. An empty --lab, as from a variable that is not set, is a mistake.
func (l *labRunFlags) given(c *cobra.Command) (bool, error) {
	switch {
	case l.file == "" && (c.Flags().Changed("lab") || l.detach || l.wait != 0):
		return false, errors.New("--lab needs a lab file, and --detach and --wait need --lab")
	case l.wait < 0 || l.wait > lab.MaxWait:
		return false, fmt.Errorf("--wait must be from 0 to %v", lab.MaxWait)
	}
	return l.file != "", nil
}

func (l *labRunFlags) run(ctx context.Context, r *runFlags, chosen *selection, profile string) error {
	p, err := chosen.plan(profile)
	if err != nil {
		return err
	}
	return withLab(l.file, func(in *client.Client) error {
		state, err := in.State(ctx)
		if err != nil {
			return err
		}
		if r.Control, err = selectInLab(p, chosen, state); err != nil {
			return err
		}
		defer r.Control.Close()
		if l.detach {
			if r.out, err = os.MkdirTemp("", "rig-detached-"); err != nil {
				return err
			}
			defer os.RemoveAll(r.out)
		}
		folder, dir, err := r.create()
		if err != nil {
			return err
		}
		defer folder.Close()
		r.Command = append(chosen.command(profile), "--lab", l.file)
		inLab, err := in.Open(ctx, state, rig.Run{ID: r.ID, Name: p.Name, Selection: p.Selection, Started: time.Now(), Command: r.Command},
			client.RunOptions{Wait: min(cmp.Or(l.wait, time.Duration(p.Timeout)), lab.MaxWait), Only: chosen.boards})
		if err != nil {
			// Nothing has been written.
			_, _ = os.Remove(folder.Path(evidence.JournalFile)), os.Remove(folder.Dir)
			return err
		}
		if r.Lab, r.Detach = inLab, l.detach; l.detach {
			return r.leave(inLab, l.file, p, folder)
		}
		fmt.Fprintln(os.Stderr, "run", r.ID)
		results, err := r.fill(inLab.Context(), p, folder, dir)
		if unsent := inLab.Close(dir, false); unsent != nil {
			fmt.Fprintln(os.Stderr, "rig: the lab has no copy of this run:", printable(unsent.Error()))
		}
		if err != nil {
			return err
		}
		return r.show(results, dir)
	})
}

// selectInLab checks and narrows a plan by the lab's boards. The controller that
// it returns has no boards: only emulators on demand, and the NICs of --bench.
func selectInLab(p *plan.Plan, chosen *selection, state lab.State) (_ *control.Controller, err error) {
	local := &bench.Bench{}
	if chosen.bench != "" {
		if local, err = bench.Load(chosen.bench); err != nil {
			return nil, err
		}
		local.Boards = nil
	}
	offered, devices := client.Bench(state)
	offered.NICs, offered.Radios = local.NICs, local.Radios
	if err := run.CheckBench(p, control.New(offered), devices...); err != nil {
		return nil, err
	}
	return control.New(local), chosen.narrow(p, control.New(offered))
}

// leave does the client's part of a detached run, and hands the rest to the lab.
func (r *runFlags) leave(inLab *client.Run, labFile string, p *plan.Plan, folder *evidence.Folder) error {
	progress := newProgress()
	r.Progress = progress
	_, err := run.Execute(inLab.Context(), p, folder, r.Options)
	if progress.Close(); err != nil {
		return err
	}
	stopped := context.Cause(inLab.Context())
	if err := cmp.Or(inLab.Close(folder.Dir, true), stopped); err != nil {
		return err
	} else if r.asJSON {
		return printJSON(os.Stdout, map[string]string{"run": r.ID})
	}
	fmt.Fprintln(os.Stderr, "The lab has the run; fetch it with: rig status", r.ID, "--follow --lab", oneLine(labFile))
	fmt.Println(r.ID)
	return nil
}
