package main

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
	"hilrig/rig/plan"
	"hilrig/rig/run"
)

func listCommand() *cobra.Command {
	var chosen selection
	c := &cobra.Command{
		Use:   "list PROFILE",
		Short: "Show what rig run would run, and where",
		Long:  "Show what rig run would run, and where. It builds nothing and creates nothing.",
		Args:  chosen.twister.profileArg,
	}
	chosen.flags(c)
	asJSON := jsonFlag(c)
	c.RunE = func(_ *cobra.Command, args []string) error {
		p, controller, err := chosen.load(profileOf(args))
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(os.Stdout, p)
		}
		out := bufio.NewWriter(os.Stdout)
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "SUITE\tRUNS ON\tJUDGED BY")
		for _, s := range p.Suites {
			fmt.Fprintf(table, "%s\t%s\t%s\n", oneLine(s.Name), oneLine(runsOn(s, controller)), judgedBy(s))
			about := map[string]string{}
			if s.Catalog != nil {
				for _, entry := range s.Catalog.Entries {
					if about[entry.ID] = entry.Description; entry.Negative {
						about[entry.ID] += " (expected negative)"
					}
				}
			}
			for _, name := range s.KnownCases() {
				fmt.Fprintln(table, strings.TrimRight("  "+oneLine(name)+"\t"+oneLine(about[name]), "\t"))
			}
		}
		return errors.Join(table.Flush(), out.Flush())
	}
	return c
}

func runsOn(s *plan.Suite, c *control.Controller) string {
	wants := run.Wants(s)
	switch {
	case s.Fault != nil:
		return fmt.Sprintf("%s: %s", s.Fault.Reason.Status(), s.Fault.Detail)
	case len(s.Import) > 0:
		return "imported from " + strings.Join(s.Import, ", ")
	case s.Native:
		return s.Platform
	case len(wants) == 0:
		return "host"
	}
	var roles []string
	for _, role := range slices.Sorted(maps.Keys(wants)) {
		var names []string
		for _, board := range c.Match(wants[role]) {
			names = append(names, board.Name)
		}
		if names == nil {
			return "blocked: the bench has no " + wants[role].String()
		}
		roles = append(roles, strings.TrimPrefix(role+"="+strings.Join(names, " or "), "="))
	}
	return strings.Join(roles, ", ")
}

func judgedBy(s *plan.Suite) string {
	if s.Criteria.Format == "" {
		return "expect"
	}
	return s.Criteria.Format
}
