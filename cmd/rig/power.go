package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func powerCommand() *cobra.Command {
	var a control.Power
	c := &cobra.Command{
		Use:   "power BOARD [on|off|cycle|status]",
		Short: "Switch a board's power, or read it",
		Args:  exactly("BOARD", "[STATE]"),
	}
	c.Flags().Var(spanFlag{&a.For}, "for", "how long a cycle stays off (default: the bench's off_time)")
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board, a.State = args[0], cmp.Or(optional(args, 1), "status")
		return control.Action{Power: &a}, onBoards(a.Board), nil
	})
}
