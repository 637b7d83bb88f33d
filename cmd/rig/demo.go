package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hilrig/devices/host"
	"hilrig/fixtures/demo"
)

func demoCommand() *cobra.Command {
	var r runFlags
	c := &cobra.Command{
		Use:   "demo",
		Short: "Run the built-in example, with no hardware",
		Long: `Run the built-in example: a host suite, firmware on a QEMU board with its
multicast recorded, a scenario with an emulated sniffer, and an imported report.
It needs qemu-system-arm but not root, and it runs in a private network.
rig init writes it out to edit.`,
		Args: exactly(),
	}
	r.outputFlags(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if ran, err := isolate(c.Context()); ran {
			return err
		}
		dir, err := host.TempDir("rig-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if _, err := demo.Write(dir); err != nil {
			return err
		}
		chosen := selection{bench: filepath.Join(dir, demo.Bench)}
		p, controller, err := chosen.load(filepath.Join(dir, demo.Profile))
		if err != nil {
			return err
		}
		return r.runPlan(c.Context(), p, controller)
	}
	return c
}

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init DIR",
		Short: "Write the demo's profile, bench and firmware into a folder, to start from",
		Args:  exactly("DIR"),
		RunE: func(_ *cobra.Command, args []string) error {
			names, err := demo.Write(args[0])
			if err != nil {
				return err
			}
			for _, name := range names {
				fmt.Println(oneLine(filepath.Join(args[0], name)))
			}
			fmt.Fprintf(os.Stderr, "\nIn that folder, run: rig run %s\n", demo.Profile)
			return nil
		},
	}
}
