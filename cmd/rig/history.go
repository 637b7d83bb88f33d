package main

import (
	"bufio"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig/evidence"
	"hilrig/rig/history"
)

func historyCommand() *cobra.Command {
	var index history.Index
	q := history.Query{Window: 30 * 24 * time.Hour}
	c := &cobra.Command{
		Use:   "history [CASE]",
		Short: "Tell regressions, flaky tests and sick boards apart, over many runs",
		Long: `Say what the failures of many runs point to: a regression, with its first bad
run and revision; a flaky test; or a sick board. It also shows trends.

CASE is SUITE/CASE, or any part of that which only one case has. The index of
the runs is brought up to date first, and may be deleted at any time. The exit
status is 0 whatever the runs show.`,
		Example: "  rig history\n  rig history fifo.test_put --since 90d\n  rig history --runs /srv/nightly --board dk2",
		Args:    exactly("[CASE]"),
	}
	f := c.Flags()
	f.StringVar(&index.Root, "runs", evidence.DefaultParent, "the `folder` that holds the run folders")
	f.Var((*evidence.Age)(&q.Window), "since", "look this `age` back from the newest run, such as 90d or 8w")
	f.StringVar(&q.Board, "board", "", "show only this `board` or target")
	f.StringVar(&q.Profile, "profile", "", "use only the runs of this `name`")
	f.StringVar(&index.File, "index", "", "the index `file` (default "+history.IndexFile+" among the runs)")
	f.BoolVar(&index.Rebuild, "rebuild", false, "read every run folder again")
	asJSON := jsonFlag(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		if isTerminal(os.Stderr) {
			index.Progress = func(done, of int) {
				if fmt.Fprint(os.Stderr, "\r\x1b[K"); done < of {
					fmt.Fprintf(os.Stderr, "Indexing run %d of %d", done, of)
				}
			}
		}
		view := historyView{bufio.NewWriter(os.Stdout), paletteFor(os.Stdout), index.Root}
		if len(args) == 1 {
			one, err := index.Case(c.Context(), args[0], q)
			if err != nil {
				return fmt.Errorf("history: %w", err)
			} else if *asJSON {
				return printJSON(os.Stdout, one)
			}
			view.oneCase(one)
			return view.Flush()
		}
		all, err := index.Overview(c.Context(), q)
		switch {
		case err != nil:
			return fmt.Errorf("history: %w", err)
		case len(all.Runs)+len(all.Notes) == 0:
			return fmt.Errorf("history: %s holds no finished run; name the folder of your runs with --runs", index.Root)
		case *asJSON:
			return printJSON(os.Stdout, all)
		}
		view.overview(all, q.Board != "")
		return view.Flush()
	}
	return c
}
