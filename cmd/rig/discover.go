package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hilrig/devices"
	"hilrig/rig/bench"
	"hilrig/rig/bench/discover"
)

func discoverCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "discover",
		Short: "Draft a bench file from what is plugged in",
		Long: "Print a bench file for the probes, serial ports, relays, sniffers and NICs on USB.\n" +
			"It reads only sysfs: it opens nothing, switches nothing and needs no permission.",
		Example: "  rig discover > bench.yaml\n  rig discover --fixture\n  rig discover --hardware-map map.yaml > bench.yaml",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(c)
	fixture := c.Flags().Bool("fixture", false, "wait for one unit, and draft a board that is whichever unit is on its USB port")
	wait := c.Flags().Duration("wait", 2*time.Minute, "the `time` that --fixture waits")
	hardwareMap := c.Flags().String("hardware-map", "", "convert Twister's hardware map `file` instead")
	c.MarkFlagsMutuallyExclusive("fixture", "hardware-map")
	c.RunE = func(c *cobra.Command, _ []string) (err error) {
		var survey discover.Survey
		switch {
		case c.Flags().Changed("hardware-map"):
			var text []byte
			text, err = bench.ConvertHardwareMap(*hardwareMap, "")
			survey = discover.Survey{Devices: []discover.Found{}, Bench: string(text)}
		case *fixture:
			ctx, cancel := context.WithTimeoutCause(c.Context(), *wait,
				devices.Missing(fmt.Sprintf("no USB device was plugged in within %s; check that the cable carries data", *wait)))
			defer cancel()
			survey, err = discover.Fixture(ctx, func() {
				fmt.Fprintln(os.Stderr, "Plug one unit into the fixture now. If it is there already, unplug it first.")
			})
		case c.Flags().Changed("wait"):
			err = errors.New("--wait is for --fixture")
		default:
			survey, err = discover.All()
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(os.Stdout, survey)
		}
		_, err = fmt.Print(survey.Bench)
		return err
	}
	return c
}
