package main

import (
	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/control"
)

func expectCommand() *cobra.Command {
	a := control.Expect{WholeLine: true}
	c := &cobra.Command{
		Use:     "expect BOARD [PATTERN]",
		Short:   "Wait for a line on a board's console, and print it",
		Example: "  rig expect dk1 'joined \\S+' --within 5s\n  rig expect dk1 --never FAULT --within 1m",
		Args:    exactly("BOARD", "[PATTERN]"),
	}
	waitFlags(c, &a.Never, &a.Within)
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board, a.Output = args[0], optional(args, 1)
		return control.Action{Expect: &a}, onBoards(a.Board), nil
	})
}

func waitFlags(c *cobra.Command, never *string, within *rig.Duration) {
	c.Flags().StringVar(never, "never", "", "fail at a line that matches this `pattern`")
	withinFlag(c, within)
}

func withinFlag(c *cobra.Command, within *rig.Duration) {
	c.Flags().Var(spanFlag{within}, "within", "how long to wait (default "+control.DefaultWithin.String()+")")
}
