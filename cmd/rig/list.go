package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
	"hilrig/rig/lab/client"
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
	var labFile string
	labFlag(c, &labFile)
	c.MarkFlagsMutuallyExclusive("lab", "hardware-map")
	c.RunE = func(c *cobra.Command, args []string) error {
		show := func(p *plan.Plan, controller *control.Controller) error {
			if *asJSON {
				return printJSON(os.Stdout, p)
			}
			return printPlan(p, controller)
		}
		if !c.Flags().Changed("lab") {
			p, controller, err := chosen.load(profileOf(args))
			if err != nil {
				return err
			}
			return show(p, controller)
		}
		p, err := chosen.plan(profileOf(args))
		if err != nil {
			return err
		}
		return withLab(labFile, func(in *client.Client) error {
			state, err := in.State(c.Context())
			if err != nil {
				return err
			}
			if _, err := selectInLab(p, &chosen, state); err != nil {
				return err
			}
			offered, _ := client.Bench(state)
			return show(p, control.New(offered))
		})
	}
	return c
}

// printPlan writes a line for each suite, with its known cases below it. Where
// a suite runs comes last, as the reason that it cannot may be long.
func printPlan(p *plan.Plan, controller *control.Controller) error {
	suites := table{{"SUITE", "PLATFORM", "JUDGED BY", "RUNS ON"}}
	for _, s := range p.Suites {
		suites = append(suites, []string{oneLine(s.Name), oneLine(s.Platform), judgedBy(s), oneLine(runsOn(s, controller))})
	}
	var aligned strings.Builder
	suites.print(&aligned, paletteFor(os.Stdout), "")
	lines := strings.SplitAfter(aligned.String(), "\n")
	out := bufio.NewWriter(os.Stdout)
	fmt.Fprint(out, lines[0])
	cases := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, s := range p.Suites {
		fmt.Fprint(cases, lines[i+1])
		about := map[string]string{}
		if s.Catalog != nil {
			for _, entry := range s.Catalog.Entries {
				if about[entry.ID] = entry.Description; entry.Negative {
					about[entry.ID] += " (expected negative)"
				}
			}
		}
		for _, name := range s.KnownCases() {
			fmt.Fprintln(cases, strings.TrimRight("  "+oneLine(name)+"\t"+oneLine(about[name]), "\t"))
		}
	}
	return errors.Join(cases.Flush(), out.Flush())
}

func runsOn(s *plan.Suite, c *control.Controller) string {
	wants := run.Wants(s)
	switch {
	case s.Fault != nil:
		return fmt.Sprintf("%s: %s", s.Fault.Reason.Status(), s.Fault.Detail)
	case len(s.Import) > 0:
		return "imported from " + strings.Join(s.Import, ", ")
	case s.Native || len(wants) == 0:
		return "host"
	}
	var roles []string
	for _, role := range slices.Sorted(maps.Keys(wants)) {
		var names []string
		for _, board := range c.Match(wants[role]) {
			names = append(names, board.Name)
		}
		// A lab's board answers to two names, and the full one says more.
		if full := func(name string) bool { return strings.Contains(name, "/") }; slices.ContainsFunc(names, full) {
			names = slices.DeleteFunc(names, func(name string) bool { return !full(name) })
		}
		if names == nil {
			return "blocked: the bench has no " + wants[role].String()
		}
		roles = append(roles, strings.TrimPrefix(role+"="+strings.Join(names, " or "), "="))
	}
	return strings.Join(roles, ", ")
}

func judgedBy(s *plan.Suite) string {
	if s.Script != nil {
		return cmp.Or(s.Criteria.Format, "steps")
	}
	return cmp.Or(s.Criteria.Format, "expect")
}
