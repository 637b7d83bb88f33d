package main

import (
	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func lineCommand() *cobra.Command {
	var a control.Line
	c := &cobra.Command{
		Use:     "line BOARD NAME [on|off|pulse]",
		Short:   "Drive, read or time one of a board's lines",
		Example: "  rig line dk1 button pulse --for 200ms\n  rig line dk1 led --edges 10",
		Args:    exactly("BOARD", "NAME", "[STATE]"),
	}
	c.Flags().Var(spanFlag{&a.For}, "for", "the width of a pulse (default: the line's pulse)")
	c.Flags().StringVar(&a.Expect, "expect", "", "wait for the line to be in this `state`, on or off")
	c.Flags().IntVar(&a.Edges, "edges", 0, "wait for this `number` of changes, and time them")
	withinFlag(c, &a.Within)
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board, a.Name, a.State = args[0], args[1], optional(args, 2)
		return control.Action{Line: &a}, onBoards(a.Board), nil
	})
}
