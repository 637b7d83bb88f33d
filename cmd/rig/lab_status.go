package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/client"
)

// shownJobs is how much of a queue the text shows.
const shownJobs = 30

func statusCommand() *cobra.Command {
	var r runFlags
	c := &cobra.Command{
		Use:   "status [RUN]",
		Short: "Show a lab's boards, queue and runs, or wait for one run and fetch it",
		Long: "Show a lab's boards, queue and runs, or one run. With --follow or --out, wait for that run to end, fetch\n" +
			"its folder, and exit as rig run would have.",
		Example: "  rig status --lab laptop.lab\n  rig status 20270108-020000-1a2b3c --follow --lab laptop.lab",
		Args:    exactly("[RUN]"),
	}
	wait := c.Flags().Bool("follow", false, "wait for the run, and fetch it")
	r.outputFlags(c)
	c.Flags().Lookup("json").Usage = "print the answer as JSON; for a run that is fetched, results.json"
	return runInLab(c, func(ctx context.Context, in *client.Client, args []string) error {
		fetch := *wait || r.out != "" || r.rows
		if fetch && len(args) == 0 {
			return errors.New("RUN is missing; --follow, --out and --rows are for one run")
		} else if fetch {
			return r.fetch(ctx, in, args[0])
		}
		state, err := in.State(ctx)
		if err == nil && len(args) > 0 {
			var run lab.RunState
			run, err = lab.GetRun.Ask(ctx, in.Server, args[0])
			state = lab.State{Runs: []lab.RunState{run}, Jobs: slices.DeleteFunc(state.Jobs, func(j lab.JobState) bool { return j.Run != run.ID })}
		}
		if err != nil {
			return err
		} else if r.asJSON {
			return printJSON(os.Stdout, state)
		}
		printState(state)
		return nil
	})
}

func (r *runFlags) fetch(ctx context.Context, in *client.Client, id string) error {
	done := -1
	if _, err := in.Await(ctx, id, func(run lab.RunState) {
		if run.Done != done {
			done = run.Done
			fmt.Fprintf(os.Stderr, "%d of %s ended\n", run.Done, count(run.Jobs, "job"))
		}
	}); err != nil {
		return err
	}
	dir := cmp.Or(r.out, filepath.Join(evidence.DefaultParent, id))
	if err := in.Fetch(ctx, id, dir); err != nil {
		return err
	}
	results, err := evidence.Read(dir)
	if err != nil {
		return err
	}
	return r.show(results, dir)
}

func printState(state lab.State) {
	colours := paletteFor(os.Stdout)
	since := func(t time.Time) string { return time.Since(t).Round(time.Second).String() }
	boards := table{{"BOARD", "PLATFORM", "TAGS", "STATE"}}
	for _, b := range state.Boards {
		boards = append(boards, []string{b.Name, b.Platform, strings.Join(b.Tags, ","), cmp.Or(b.Why, string(b.Condition))})
	}
	jobs := table{{"ID", "JOB", "OWNER", "ON", ">FOR", "STATE"}}
	for _, j := range state.Jobs[:min(len(state.Jobs), shownJobs)] {
		jobs = append(jobs, []string{j.ID, j.Name, j.Owner, j.Target, since(cmp.Or(j.Started, j.Submitted)), cmp.Or(j.Stage, string(j.Phase))})
	}
	if more := len(state.Jobs) - shownJobs; more > 0 {
		jobs = append(jobs, []string{"", fmt.Sprintf("and %d more", more), "", "", "", ""})
	}
	runs := table{{"RUN", "PROFILE", "OWNER", ">JOBS", "STATE"}}
	for _, r := range state.Runs {
		text := "running for " + since(r.Started)
		if !r.Ended.IsZero() {
			text = string(r.Verdict) + ": " + cmp.Or(r.Lost, tally(r.Summary))
		}
		if r.Stop != "" {
			text += "; " + r.Stop
		}
		runs = append(runs, []string{r.ID, r.Name, r.Owner, fmt.Sprintf("%d/%d", r.Done, r.Jobs), text})
	}
	shown := 0
	for _, t := range []table{boards, jobs, runs} {
		for _, row := range t {
			for i := range row {
				row[i] = oneLine(row[i])
			}
		}
		if len(t) > 1 {
			fmt.Print(strings.Repeat("\n", min(shown, 1)))
			t.print(os.Stdout, colours, "")
			shown++
		}
	}
	if shown == 0 {
		fmt.Println("The lab has no boards yet; start rig serve beside a bench file, or invite an agent.")
	}
}
