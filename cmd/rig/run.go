package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
	"hilrig/rig/report"
	"hilrig/rig/run"
)

// runFlags holds the flags of the commands that make a run folder.
type runFlags struct {
	run.Options
	out          string
	asJSON, rows bool
}

func (r *runFlags) outputFlags(c *cobra.Command) {
	c.Flags().StringVarP(&r.out, "out", "o", "", "the run `folder`, new or empty (default rig-runs/TIME-ID)")
	c.Flags().BoolVar(&r.asJSON, "json", false, "print results.json")
	c.Flags().BoolVar(&r.rows, "rows", false, "print each result as case=… grade=… reason=…")
	c.MarkFlagsMutuallyExclusive("json", "rows")
}

func runCommand() *cobra.Command {
	var chosen selection
	var r runFlags
	var inLab labRunFlags
	c := &cobra.Command{
		Use:   "run PROFILE",
		Short: "Run a profile's suites and write a run folder",
		Long: `Run a profile's suites and write a run folder.

PROFILE is a file, or the name of a shipped profile; --twister needs none. The
exit status is 0 if all passed, 1 if something failed, 2 for a mistake in the
arguments or a file, and 3 if nothing failed but something was blocked or the
rig erred.`,
		Example: "  rig run nightly.yaml --jobs 4\n  rig run nightly.yaml --case 'kernel*' --board dk1 --repeat 20\n  rig run quick --sanitize\n  rig run --twister twister-out --hardware-map map.yaml",
		Args:    chosen.twister.profileArg,
	}
	chosen.flags(c)
	r.outputFlags(c)
	f := c.Flags()
	f.IntVarP(&r.Jobs, "jobs", "j", 0, "run `N` jobs at once (default: the profile's jobs, or 1; for Twister's builds, one a CPU or board)")
	f.IntVar(&r.Repeat, "repeat", 1, "run each job `N` times, and keep every attempt")
	f.Uint64Var(&r.Seed, "seed", 0, "the `seed` of an earlier run (default: a new one)")
	f.BoolVar(&r.FailFast, "fail-fast", false, "start nothing more after the first result that is not a pass or a skip")
	f.BoolVar(&r.KeepWorkdirs, "keep-workdirs", false, "keep build and work folders")
	f.BoolVar(&r.Sanitize, "sanitize", false, "build with AddressSanitizer and UBSan, and fail on their findings")
	inLab.flags(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		switch {
		case f.Changed("jobs") && (r.Jobs < 1 || r.Jobs > plan.MaxJobs):
			return fmt.Errorf("--jobs must be from 1 to %d", plan.MaxJobs)
		case r.Repeat < 1 || r.Repeat > 100_000:
			return errors.New("--repeat must be from 1 to 100000")
		}
		if given, err := inLab.given(c); err != nil {
			return err
		} else if given {
			return inLab.run(c.Context(), &r, &chosen, profileOf(args))
		}
		p, controller, err := chosen.load(profileOf(args))
		if err != nil {
			return err
		}
		if controller.Bench().Isolate {
			if ran, err := isolate(c.Context()); ran {
				return err
			}
		}
		r.Command = chosen.command(profileOf(args))
		return r.runPlan(c.Context(), p, controller)
	}
	return c
}

// isolate runs this command again in a private network, and returns its exit
// status. It does not run if this is that network, or if the system refuses;
// then what needs the network is blocked, and says how to allow it.
func isolate(ctx context.Context) (ran bool, status error) {
	if host.Isolated() {
		return false, nil
	}
	code, err := host.Isolate(ctx)
	if code != 0 {
		status = exitStatus(code)
	}
	return err == nil, status
}

func (r *runFlags) runPlan(ctx context.Context, p *plan.Plan, controller *control.Controller) error {
	defer controller.Close()
	r.Control = controller
	folder, dir, err := r.create()
	if err != nil {
		return err
	}
	defer folder.Close()
	results, err := r.fill(ctx, p, folder, dir)
	if err != nil {
		return err
	}
	return r.show(results, dir)
}

// create gives the run its id and its folder, which dir names as the user would.
func (r *runFlags) create() (folder *evidence.Folder, dir string, err error) {
	// Ctrl-C also ends the tee that rig is piped into, and the clean-up must outlive it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	r.ID, r.Version = run.NewID(), version()
	if dir = r.out; dir == "" {
		dir = filepath.Join(evidence.DefaultParent, r.ID)
	}
	if folder, err = evidence.Create(dir); err == nil && r.out == "" {
		_ = os.WriteFile(filepath.Join(evidence.DefaultParent, ".gitignore"), []byte("*\n"), 0o666) // a courtesy
	}
	return folder, dir, err
}

// fill runs a plan into its folder, and seals that.
func (r *runFlags) fill(ctx context.Context, p *plan.Plan, folder *evidence.Folder, dir string) (results *rig.Report, err error) {
	progress := newProgress()
	r.Progress = progress
	results, err = run.Execute(ctx, p, folder, r.Options)
	progress.Close()
	if err == nil {
		err = report.Write(folder.Dir, results)
	}
	if err == nil {
		err = writeTwisterReport(folder, p, results)
	}
	if err == nil {
		err = folder.Seal(results)
	}
	if err != nil {
		return nil, rig.Faultf(rig.Capture, "%s is incomplete: %v", dir, err)
	}
	return results, nil
}

// show prints the results of the run in dir, and returns its exit status.
func (r *runFlags) show(results *rig.Report, dir string) error {
	switch {
	case r.asJSON:
		if err := evidence.WriteReport(os.Stdout, results); err != nil {
			return err
		}
	case r.rows:
		printRows(os.Stdout, results)
	default:
		printSummaryIn(os.Stdout, results, dir)
		fmt.Println("Report:", oneLine(filepath.Join(dir, report.HTMLFile)))
	}
	return exitFor(results.Verdict)
}
