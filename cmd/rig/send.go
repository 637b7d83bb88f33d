package main

import (
	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func sendCommand() *cobra.Command {
	a := control.Send{WholeLine: true}
	c := &cobra.Command{
		Use:     "send BOARD LINE",
		Short:   "Type a line on a board's console, and wait for its reply",
		Example: `  rig send dk1 'get id' --expect 'id=(?P<id>\w{8})'`,
		Args:    exactly("BOARD", "LINE"),
	}
	c.Flags().StringVar(&a.Expect, "expect", "", "wait for a line after the echo that matches this `pattern`, and print it")
	c.Flags().Var(spanFlag{&a.Every}, "every", "send the line again at this interval")
	waitFlags(c, &a.Never, &a.Within)
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Board, a.Line = args[0], args[1]
		return control.Action{Send: &a}, onBoards(a.Board), nil
	})
}
