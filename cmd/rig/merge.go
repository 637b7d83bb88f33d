package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/report"
	"hilrig/rig/run"
)

func mergeCommand() *cobra.Command {
	var r runFlags
	var usual report.Labels
	c := &cobra.Command{
		Use:   "merge INPUT... --out DIR",
		Short: "Merge runs and other tools' results into one report",
		Long: `Merge run folders, JUnit XML, TAP, go test -json, googletest JSON, twister.json
and packet captures into one folder with one report.

An INPUT is PATH[,target=NAME][,kind=KIND][,revision=REV]. The flags of the same
names label every input that has no such label of its own. The worst status
wins. Partial runs and mixed or unknown revisions are never shown as one
complete sweep.`,
		Example: "  rig merge rig-runs/* twister-out unit.json,target=host --revision $(git rev-parse HEAD) --out merged\n" +
			"  rig merge sim.xml,target=qemu,kind=simulated dk1.xml,target=dk1,kind=hardware --out merged",
	}
	r.outputFlags(c)
	f := c.Flags()
	f.Lookup("out").Usage = "the merged `folder`, new or empty"
	f.StringVar(&usual.Target, "target", "", "the `name` of what the files' cases ran on")
	f.StringVar((*string)(&usual.Kind), "kind", "", "the `kind` of that target: host, simulated or hardware")
	f.StringVar(&usual.Revision, "revision", "", "the `revision` of inputs that record none")
	sweep := f.Bool("complete", false, "exit 3 unless the inputs are one complete sweep of one revision")
	c.RunE = func(c *cobra.Command, args []string) error {
		if len(args) == 0 || r.out == "" {
			return errors.New("name the inputs and a folder; usage: " + c.UseLine())
		}
		inputs := make([]report.Input, len(args))
		for i, arg := range args {
			var err error
			if inputs[i], err = report.ParseInput(arg, usual); err != nil {
				return fmt.Errorf("merge: %w", err)
			}
		}
		merged, err := report.Merge(c.Context(), inputs, r.out)
		if err != nil {
			return fmt.Errorf("merge: %w", err)
		}
		if err := r.show(merged, r.out); err != nil || !*sweep || merged.Sweep.Complete {
			return err
		}
		return exitRig
	}
	return c
}

// findings lists what a merge saw across targets.
func (s summary) findings(merged *rig.Report) {
	const most = 10
	for _, group := range report.GroupFindings(merged.Findings) {
		fmt.Fprintln(s, s.bold(group.Title))
		for _, f := range group.Findings[:min(len(group.Findings), most)] {
			fmt.Fprintf(s, "  %s: %s\n", oneLine(f.Case), s.dim(oneLine(f.Detail)))
		}
		if len(group.Findings) > most {
			fmt.Fprintf(s, "  and %d more; the report has them all\n", len(group.Findings)-most)
		}
		fmt.Fprintln(s)
	}
}

// verifyMerged checks a merged folder's manifest, verifies each run in it, and merges its inputs again.
func verifyMerged(dir string) (*run.Verification, error) {
	stated, err := evidence.Read(dir)
	if err != nil {
		return nil, err
	}
	v := &run.Verification{Complete: true, Verdict: stated.Verdict, Report: stated, Problems: []string{}}
	changes, err := evidence.CheckManifest(dir)
	if errors.Is(err, os.ErrNotExist) {
		changes = []string{evidence.ManifestFile + " is missing"}
	} else if err != nil {
		return nil, err
	}
	v.Problems = append(v.Problems, changes...)
	again, runs, err := report.Remerge(dir)
	if err != nil {
		v.Problems = append(v.Problems, err.Error())
		return v, nil
	}
	v.Jobs = len(again.Runs) - len(runs)
	if d := report.Compare(stated, again, 0); !d.Same() || stated.Verdict != again.Verdict || stated.Summary != again.Summary ||
		stated.Sweep == nil || stated.Sweep.Complete != again.Sweep.Complete {
		v.Problems = append(v.Problems, "the results do not follow from the inputs")
	}
	for _, input := range runs {
		inner, err := run.Verify(input)
		if err != nil {
			inner = &run.Verification{Problems: []string{err.Error()}}
		}
		v.Jobs += inner.Jobs
		for _, problem := range inner.Problems {
			v.Problems = append(v.Problems, input+": "+problem)
		}
	}
	return v, nil
}
