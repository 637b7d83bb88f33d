package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/report"
)

func diffCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "diff A B",
		Short: "Show what changed from one run to another",
		Long: `Show new failures, fixes, new skips, cases that vanished and measurements that
moved from A to B. Each is a run folder, a merged folder or a results.json.

It exits 1 if a case newly fails or has vanished, 3 if one newly erred or was
blocked, and otherwise 0, even if old failures remain.`,
		Args: exactly("A", "B"),
	}
	percent := c.Flags().Float64("moved", 5, "show a measurement that moved by more than this `percent`")
	asJSON := jsonFlag(c)
	c.RunE = func(_ *cobra.Command, args []string) (err error) {
		if *percent < 0 || math.IsNaN(*percent) {
			return errors.New("--moved must be 0 or more")
		}
		var sides [2]*rig.Report
		for i, path := range args {
			read := evidence.ReadReport
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				read = evidence.Read
			}
			if sides[i], err = read(path); err != nil && report.IsForeign(path) {
				return fmt.Errorf("diff: %s holds another tool's results; compare the folder that this makes: rig merge %[1]s --out DIR", path)
			} else if err != nil {
				return fmt.Errorf("diff: %w", err)
			}
		}
		d := report.Compare(sides[0], sides[1], *percent/100)
		if *asJSON {
			err = printJSON(os.Stdout, d)
		} else {
			err = printDiff(d)
		}
		switch {
		case err != nil:
			return err
		case len(d.NewFailures)+len(d.Vanished) > 0:
			return exitFailed
		case len(d.NewFaults) > 0:
			return exitRig
		}
		return nil
	}
	return c
}

func printDiff(d *report.Diff) error {
	out, colours := bufio.NewWriter(os.Stdout), paletteFor(os.Stdout)
	var counts []string
	section := func(heading string, status rig.Status, n int, line func(int) string) {
		if n == 0 {
			return
		}
		counts = append(counts, fmt.Sprintf("%s: %d", strings.ToLower(heading), n))
		fmt.Fprintln(out, colours.status(status, heading))
		for i := range min(n, maxListed) {
			fmt.Fprintln(out, "  "+oneLine(line(i)))
		}
		if n > maxListed {
			fmt.Fprintf(out, "  and %d more; --json has them all\n", n-maxListed)
		}
		fmt.Fprintln(out)
	}
	changes := func(heading string, status rig.Status, list []report.Change) {
		section(heading, status, len(list), func(i int) string {
			c := list[i]
			text := fmt.Sprintf("%s on %s: %s -> %s", c.Case, cmp.Or(c.Target, "the run"), cmp.Or(c.Before, "absent"), cmp.Or(c.After, "absent"))
			if why := strings.Trim(string(c.Reason)+": "+c.Detail, ": "); why != "" {
				text += " (" + why + ")"
			}
			return text
		})
	}
	changes("New failures", rig.Fail, d.NewFailures)
	changes("New rig faults or blocked cases", rig.Error, d.NewFaults)
	changes("Vanished", rig.Blocked, d.Vanished)
	changes("New skips", rig.Skip, d.NewSkips)
	changes("Fixes", rig.Pass, d.Fixes)
	changes("Added", rig.Pass, d.Added)
	section("Measurements that moved", rig.Skip, len(d.Measurements), func(i int) string {
		m := d.Measurements[i]
		return fmt.Sprintf("%s on %s: %s %s", m.Case, m.Target, m.Name, movement(m.Before, m.After, m.Unit))
	})
	for _, caveat := range d.Caveats {
		fmt.Fprintln(out, "Note,", oneLine(caveat))
	}
	total := cmp.Or(strings.Join(counts, ", "), "no change")
	if d.StillBad > 0 {
		total += fmt.Sprintf("; %s still not passing", count(d.StillBad, "case"))
	}
	fmt.Fprintln(out, colours.bold(total))
	return out.Flush()
}

// movement writes "1.2 -> 1.5 mA (+25%)".
func movement(before, after float64, unit string) string {
	text := strings.TrimSpace(fmt.Sprintf("%.4g -> %.4g %s", before, after, unit))
	if before != 0 {
		text += fmt.Sprintf(" (%+.1f%%)", 100*(after-before)/math.Abs(before))
	}
	return text
}
