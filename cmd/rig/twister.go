package main

import "github.com/spf13/cobra"

func sourceFlag(c *cobra.Command, dirs *[]string) *[]string {
	c.Flags().StringArrayVar(dirs, "source", nil, "look for testcase.yaml and sample.yaml under `DIR` first")
	return dirs
}
