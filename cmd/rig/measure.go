package main

import (
	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func measureCommand() *cobra.Command {
	var a control.Measure
	c := &cobra.Command{
		Use:     "measure BOARD",
		Short:   "Measure a board's mean and peak current, and the charge that it draws",
		Example: "  rig measure dk1 --for 10s\n  rig measure dk1 --json | jq .series",
		Args:    exactly("BOARD"),
	}
	c.Flags().Var(spanFlag{&a.For}, "for", "the length of the window (default 1s)")
	c.Flags().Var(spanFlag{&a.Last}, "last", "look back this far instead, in a run that captures the current")
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board = args[0]
		return control.Action{Measure: &a}, onBoards(a.Board), nil
	})
}
