package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/judge"
)

func judgeCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "judge --format FORMAT LOG",
		Short: "Judge saved output, as a run would",
		Long: "Judge a saved log or report, or with - the standard input, by the same code as a run.\n" +
			"With no --exit the output just ends, as a board's does.",
		Example: "  rig judge --format ztest handler.log\n  rig judge --format junit --exit 1 report.xml --json",
		Args:    cobra.ExactArgs(1),
	}
	job := rig.Job{ID: "log", Attempt: 1, Target: "log", Kind: rig.Host, Ending: rig.Ending{How: rig.Stopped}}
	criteria := &job.Criteria
	formats := strings.Join(judge.Formats(), ", ")
	c.Flags().StringVar(&criteria.Format, "format", "", "the output's `format`: "+formats)
	exit := c.Flags().Uint8("exit", 0, "the program's exit `status`; 128+N is signal N")
	c.Flags().StringVar(&criteria.RunID, "run-id", "", "the build's RunID, the `id` that ztest must print")
	c.Flags().IntVar(&criteria.Total, "total", 0, "the `number` of cases that must be reported")
	asRows := c.Flags().Bool("rows", false, "print each row as case=… grade=… reason=…")
	asJSON := jsonFlag(c)
	c.MarkFlagsMutuallyExclusive("rows", "json")
	c.RunE = func(c *cobra.Command, args []string) error {
		switch {
		case criteria.Format == "":
			return fmt.Errorf("judge: name the log's format with --format: %s", formats)
		case !slices.Contains(judge.Formats(), criteria.Format):
			return fmt.Errorf("judge: unknown format %q; use one of %s", criteria.Format, formats)
		case criteria.RunID != "" && criteria.Format != "ztest":
			return errors.New("judge: only ztest prints a RunID; drop --run-id")
		case c.Flags().Changed("total") && criteria.Total < 1:
			return errors.New("judge: --total must be at least 1")
		}
		const highestSignal = 64
		switch status := int(*exit); {
		case !c.Flags().Changed("exit"):
			criteria.Firmware = criteria.Format != "go" && criteria.Format != "junit"
		case status > 128 && status <= 128+highestSignal:
			job.Ending = rig.Ending{How: rig.Signaled, Code: status - 128}
		default:
			job.Ending = rig.Ending{How: rig.Exited, Code: status}
		}
		judged := make(chan error, 1)
		var rows []rig.Result
		var counted int
		go func() { // a read from a pipe cannot be interrupted
			var err error
			rows, counted, err = judgeLog(&job, args[0], !*asJSON && !*asRows)
			judged <- err
		}()
		select {
		case <-c.Context().Done():
			return c.Context().Err()
		case err := <-judged:
			if err != nil {
				return fmt.Errorf("judge: %w", err)
			}
		}
		report := rig.NewReport([]rig.Run{{Name: job.Suite, Complete: true, Selection: "all"}}, rows)
		switch {
		case *asJSON:
			if err := printJSON(os.Stdout, report); err != nil {
				return err
			}
		case *asRows:
			printRows(os.Stdout, report)
		default:
			printSummary(os.Stdout, report, counted)
		}
		return exitFor(report.Verdict)
	}
	return c
}

// judgeLog reads a log to its end, or until no more of it can matter. For
// a summary, plain passes may be counted and have no row.
func judgeLog(job *rig.Job, path string, summary bool) (rows []rig.Result, counted int, err error) {
	log := os.Stdin
	if job.Suite = "stdin"; path != "-" {
		if log, err = os.Open(path); err != nil {
			return nil, 0, err
		}
		defer log.Close()
		job.Suite, job.Stdout = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), path
	}
	j, err := judge.New(job.Criteria)
	if err != nil {
		return nil, 0, err
	}
	if summary {
		j.CountPasses()
	}
	buffer := make([]byte, 64<<10)
	for err == nil && j.State() != judge.Failed {
		var n int
		n, err = log.Read(buffer)
		_, _ = j.Stdout().Write(buffer[:n])
	}
	rows = j.Results(job)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	return rows, j.Counted(), nil
}
