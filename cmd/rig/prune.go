package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

func pruneCommand() *cobra.Command {
	var keep evidence.Retention
	c := &cobra.Command{
		Use:   "prune",
		Short: "Show, or with --delete remove, old run folders",
		Long: `Show the run folders that are past the limits, and with --delete remove them.

A run goes only if it is past every limit that is given; one exactly at a limit
stays. A run that is still going, a folder that holds a certificate, and
anything that is not a run folder are never removed.`,
		Example: "  rig prune --older-than 30d\n  rig prune --runs /srv/nightly --older-than 30d --keep 10 --delete",
		Args:    exactly(),
	}
	f := c.Flags()
	root := f.String("runs", evidence.DefaultParent, "the `folder` that holds the run folders")
	f.Var((*evidence.Age)(&keep.MaxAge), "older-than", "remove runs that started more than this `age` ago, such as 30d, 8w or 36h")
	f.IntVar(&keep.Newest, "keep", 0, "keep the newest `N` runs, whatever their age")
	remove := f.Bool("delete", false, "remove them; without this, only show them")
	asJSON := jsonFlag(c)
	c.RunE = func(*cobra.Command, []string) error {
		switch {
		case f.Changed("keep") && keep.Newest < 1:
			return errors.New("--keep must be 1 or more")
		case keep.MaxAge == 0 && keep.Newest == 0:
			return errors.New("say what to keep, with --older-than AGE, --keep N or both")
		}
		prune := keep.Preview
		if *remove {
			prune = keep.Prune
		}
		p, failure := prune(*root, time.Now())
		if p == nil {
			return fmt.Errorf("prune: %w", failure)
		}
		var err error
		if *asJSON {
			err = printJSON(os.Stdout, struct {
				Deleted bool `json:"deleted"`
				*evidence.Pruning
			}{*remove, p})
		} else {
			err = printPruning(p, *remove)
		}
		if failure != nil {
			return rig.Faultf(rig.Teardown, "%v", failure)
		}
		return err
	}
	return c
}

func printPruning(p *evidence.Pruning, removed bool) error {
	out, verb, hint := bufio.NewWriter(os.Stdout), "Would remove", " Add --delete to remove them."
	if removed {
		verb = "Removed"
	}
	if removed || len(p.Remove) == 0 {
		hint = ""
	}
	for _, run := range p.Remove {
		fmt.Fprintf(out, "%s %s (%s, %s)\n", verb, oneLine(run.Dir), run.Began.Local().Format(time.DateOnly), scaled(float64(run.Bytes), "B"))
	}
	for _, run := range p.Spared {
		fmt.Fprintf(out, "Kept %s: %s\n", oneLine(run.Dir), oneLine(run.Spared))
	}
	fmt.Fprintf(out, "%s %s, %s, leaving %d.%s\n", verb, count(len(p.Remove), "run"), scaled(float64(p.Bytes), "B"), p.Within+len(p.Spared), hint)
	return out.Flush()
}
