package main

import (
	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func resetCommand() *cobra.Command {
	var a control.Reset
	c := &cobra.Command{
		Use:   "reset BOARD",
		Short: "Restart a board by its reset line, its probe or its power",
		Args:  exactly("BOARD"),
	}
	c.Flags().StringVar(&a.Mode, "mode", "", "hold this `line`, such as boot, active through the reset")
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board = args[0]
		return control.Action{Reset: &a}, onBoards(a.Board), nil
	})
}
