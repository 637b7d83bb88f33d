package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/control"
)

func flashCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "flash BOARD FIRMWARE",
		Short: "Write an image or a Zephyr build folder to a board, verify it and start it",
		Args:  exactly("BOARD", "FIRMWARE"),
	}
	var address *uint64
	addressFlag(c, &address)
	verbose := c.Flags().BoolP("verbose", "v", false, "show the flasher's output even when it succeeds")
	var log bytes.Buffer
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		path, err := filepath.Abs(args[1]) // the controller may be in another folder
		a := control.Flash{Board: args[0], Firmware: path, Address: address}
		request := onBoards(a.Board)
		request.Log = &log
		live := isTerminal(os.Stderr) && !*verbose
		if live {
			request.Progress = showFlashProgress
		}
		if *verbose {
			request.Log = os.Stderr
		}
		request.Observe = func(o rig.Observation) {
			if live {
				fmt.Fprint(os.Stderr, "\r\x1b[K")
			}
			if o.Fault != nil {
				fmt.Fprint(os.Stderr, printable(log.String()))
			}
		}
		return control.Action{Flash: &a}, request, err
	})
}

func showFlashProgress(p flash.Progress) {
	fmt.Fprint(os.Stderr, "\r\x1b[K", p.Stage)
	if p.Total > 0 {
		fmt.Fprintf(os.Stderr, " %d%% of %d KiB", 100*p.Done/p.Total, (p.Total+1023)/1024)
	}
}
