package main

import (
	"fmt"
	"os"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"hilrig/firmware/zephyr"
)

// packed is what rig pack reports.
type packed struct {
	File      string `json:"file"`
	Bytes     int64  `json:"bytes"`
	Scenarios int    `json:"scenarios"`
	// Blocked lists the scenarios that a run of the pack will have to block.
	Blocked []string `json:"blocked"`
}

func packCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "pack [TWISTER-OUT]",
		Short: "Bundle what Twister built, for a bench that has no sources",
		Long: `Bundle the images and scenario definitions of a Twister output folder (by default twister-out) or
test plan into one file, which rig run --twister accepts. It exits 3 if an image or a definition
is missing; the pack is still written, and blocks those scenarios.`,
		Example: "  rig pack twister-out --out nightly.rigpack",
		Args:    cobra.MaximumNArgs(1),
	}
	out := c.Flags().StringP("out", "o", "twister.rigpack", "the `file` to write")
	var sources []string
	sourceFlag(c.Flags(), &sources)
	asJSON := jsonFlag(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		built, err := zephyr.OpenTwister(append(args, "twister-out")[0], sources)
		if err != nil {
			return err
		}
		result, err := writePack(c, built, *out)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(os.Stdout, result)
		} else {
			for _, line := range result.Blocked {
				fmt.Println("blocked", printable(line))
			}
			fmt.Printf("%s: %s, %d KiB\n", printable(result.File), count(result.Scenarios, "scenario"), (result.Bytes+1023)>>10)
		}
		if err == nil && len(result.Blocked) > 0 {
			return exitRig
		}
		return err
	}
	return c
}

func writePack(c *cobra.Command, built *zephyr.Twister, name string) (*packed, error) {
	if built.Pack != "" {
		return nil, fmt.Errorf("%s is a pack already", built.Pack)
	}
	if info, err := os.Stat(name); err == nil && !zephyr.IsPack(name) && (!info.Mode().IsRegular() || info.Size() > 0) {
		return nil, fmt.Errorf("%s is there already, and is not a pack; give --out another name", name)
	}
	file, err := renameio.NewPendingFile(name, renameio.WithPermissions(0o666))
	if err != nil {
		return nil, err
	}
	defer file.Cleanup() //nolint:errcheck // nothing is left once it has been renamed
	if err := built.WritePack(c.Context(), file); err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	result := &packed{File: name, Bytes: info.Size(), Scenarios: len(built.Scenarios), Blocked: []string{}}
	for _, s := range built.Scenarios {
		if s.Outcome == zephyr.NotBuilt || s.Outcome == zephyr.Built && s.Definition == nil {
			result.Blocked = append(result.Blocked, fmt.Sprintf("%s on %s: %s", s.Name, s.Platform, s.Why))
		}
	}
	return result, file.CloseAtomicallyReplace()
}
