package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func releaseCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "release BOARD | --all",
		Short: "Let go of the GPIO lines and emulated boards that earlier commands left held, or end a lease in a lab",
		Args:  exactly("[BOARD]"),
	}
	r, asJSON := reachFlags(c).withLabFlag(c), jsonFlag(c)
	all := c.Flags().Bool("all", false, "let go of everything, on every bench, even if it is in use")
	c.MarkFlagsMutuallyExclusive("all", "lab")
	c.RunE = func(c *cobra.Command, args []string) error {
		if *all == (len(args) == 1) {
			return errors.New("name one board, or give --all")
		}
		var released []string
		var err error
		if r.lab != "" {
			released, err = r.releaseInLab(c.Context(), args[0])
		} else {
			request := onBoards(args...)
			request.ByHand = true
			err = r.hold(c.Context(), request, func(h *control.Hold) (err error) {
				released, err = h.LetGo(c.Context(), optional(args, 0))
				return err
			})
		}
		if *asJSON && err == nil {
			return printJSON(os.Stdout, map[string][]string{"released": append([]string{}, released...)})
		}
		for _, device := range released {
			fmt.Println(oneLine(device), "released")
		}
		if len(released) == 0 && err == nil {
			fmt.Println("nothing was held")
		}
		return err
	}
	return c
}
