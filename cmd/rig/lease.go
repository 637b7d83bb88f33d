package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/control"
)

func leaseCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "lease BOARD... [-- COMMAND [ARGUMENT...]]",
		Short: "Hold boards while a program or a shell runs",
		Long: "Hold boards while a program runs, or a shell if none is given. Its rig commands share the hold,\n" +
			"and the consoles are read between them. The boards are then left in their safe state.\nIt exits as the program did.",
		Example: "  rig lease dk1 -- pytest tests/\n  rig lease a=dk1 b=dk2 -- ./mesh.sh\n  rig lease bench2/dk1 --lab laptop.lab --for 2h",
	}
	r := reachFlags(c).withLabFlag(c)
	var terms leaseTerms
	terms.flags(c)
	also := c.Flags().StringSlice("with", nil, "also hold these NICs and radios, by `name`")
	journal := c.Flags().BoolP("verbose", "v", false, "show each action, and flashers' output, on standard error")
	c.RunE = func(c *cobra.Command, args []string) error {
		boards, command := args, []string{cmp.Or(os.Getenv("SHELL"), "sh")}
		if dash := c.ArgsLenAtDash(); dash >= 0 {
			boards, command = args[:dash], args[dash:]
		}
		if len(boards) == 0 || len(command) == 0 {
			return errors.New("usage: " + c.UseLine())
		}
		request := control.Request{Boards: map[string]control.Want{}, Devices: *also}
		for _, board := range boards {
			role, name, hasRole := strings.Cut(board, "=")
			if !hasRole {
				name = role
			}
			if _, twice := request.Boards[role]; twice {
				return fmt.Errorf("%s is given twice", role)
			}
			request.Boards[role] = control.Want{Name: name}
		}
		if *journal {
			request.Observe, request.Log = logObservation, os.Stderr
		}
		switch {
		case terms.Detached && c.ArgsLenAtDash() >= 0:
			return errors.New("--detach runs no command")
		case r.lab != "":
			return r.leaseInLab(c.Context(), request, terms.Terms, command)
		case terms.Detached || c.Flags().Changed("for"):
			return errors.New("--for and --detach need --lab")
		}
		return r.hold(c.Context(), request, func(h *control.Hold) error {
			env, err := h.Serve()
			if err != nil {
				return err
			}
			status, err := host.Foreground(command, env)
			if err != nil || status == 0 {
				return err
			}
			return exitStatus(status)
		})
	}
	return c
}

func logObservation(o rig.Observation) {
	text := o.Device + ": " + o.Summary
	if o.Fault != nil {
		text = o.Fault.Detail
	}
	fmt.Fprintln(os.Stderr, o.Started.Format("15:04:05.000"), printable(text))
}
