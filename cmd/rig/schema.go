package main

import (
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"hilrig/profiles/yamlfile"
	"hilrig/rig/bench"
	"hilrig/rig/plan"
	"hilrig/rig/qualify"
)

func schemaCommand() *cobra.Command {
	schemas := map[string]func() *yamlfile.Schema{"bench": bench.Schema, "profile": plan.Schema, "limits": qualify.Schema}
	return &cobra.Command{
		Use:   "schema bench|profile|limits",
		Short: "Print the JSON Schema of a file, for completion in editors",
		Long: `Print the JSON Schema of a bench file, a profile or a limits file. Editors that
use the YAML language server complete and check keys once the file begins with:

  # yaml-language-server: $schema=profile.schema.json`,
		Example:   "  rig schema profile > profile.schema.json",
		Args:      exactly("bench, profile or limits"),
		ValidArgs: slices.Sorted(maps.Keys(schemas)),
		RunE: func(c *cobra.Command, args []string) error {
			schema := schemas[args[0]]
			if schema == nil {
				return errors.New(yamlfile.Unknown("kind of file", args[0], c.ValidArgs))
			}
			return printJSON(os.Stdout, schema())
		},
	}
}
