package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/qualify"
	"hilrig/rig/report"
	"hilrig/rig/run"
)

func verifyCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "verify RUN",
		Short: "Check a run folder's manifest and judge its evidence again",
		Long: `Check a run folder's manifest and judge its raw evidence again.

It exits 0 only for a run that is intact and passed. A folder that was changed
exits 1; an intact one exits as its run did. A run that was killed shows the
results that it had saved, and never passes. RUN may also be a unit's
certificate.html, which is then checked against its run.`,
		Args: exactly("RUN"),
	}
	asJSON := jsonFlag(c)
	c.RunE = func(_ *cobra.Command, args []string) error {
		args[0] = qualify.RunFolder(args[0])
		verify := run.Verify
		if report.IsMerged(args[0]) {
			verify = verifyMerged
		}
		v, err := verify(args[0])
		if err != nil {
			return err
		}
		certificate, problems := qualify.Audit(args[0])
		if v.Problems = append(v.Problems, problems...); *asJSON {
			err = printJSON(os.Stdout, v)
		} else {
			printVerification(v, args[0], certificate)
		}
		if err != nil {
			return err
		} else if len(v.Problems) > 0 {
			return exitFailed
		}
		return exitFor(v.Verdict)
	}
	return c
}

func printVerification(v *run.Verification, dir, certificate string) {
	colours := paletteFor(os.Stdout)
	if len(v.Problems) > 0 {
		for _, problem := range v.Problems[:min(len(v.Problems), maxListed)] {
			fmt.Println(oneLine(problem))
		}
		fmt.Printf("\n%s: %s; do not rely on this run\n", colours.status(rig.Fail, "NOT VERIFIED"), count(len(v.Problems), "problem"))
		return
	}
	printSummaryIn(os.Stdout, v.Report, dir)
	if v.Complete {
		fmt.Printf("Verified: the manifest holds, and %s judged again gave the same results.\n", count(v.Jobs, "job"))
	} else {
		fmt.Printf("The run has no final report. Its %s judged again gave the same results.\n", count(v.Jobs, "saved job"))
	}
	if certificate != "" {
		fmt.Println(oneLine(certificate))
	}
}
