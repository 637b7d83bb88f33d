package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/devices/host"
	"hilrig/devices/usb"
	"hilrig/rig"
	"hilrig/rig/bench/doctor"
)

// trialVar marks the copy of rig doctor that only shows that a private network can be made.
const trialVar = "RIG_DOCTOR_TRIAL"

func doctorCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "doctor",
		Short: "Check a bench and say how to mend it",
		Long: "Check that each device of the bench is there, that this user may use it, and that its tools\n" +
			"are installed. It switches and resets nothing. It exits 3 if there is a problem.",
		Example: "  rig doctor\n  rig doctor --rules | sudo tee -a " + usb.RulesFile,
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(c)
	path := c.Flags().String("bench", "", "the bench `file` (default bench.yaml, if there is one)")
	var twister twisterFlags
	twister.mapFlags(c.Flags())
	c.MarkFlagsMutuallyExclusive("bench", "hardware-map")
	rulesOnly := c.Flags().Bool("rules", false, "print only the udev rules that are needed")
	c.MarkFlagsMutuallyExclusive("json", "rules")
	c.RunE = func(c *cobra.Command, _ []string) error {
		if os.Getenv(trialVar) != "" && host.Isolated() {
			return nil
		}
		b, err := twister.loadBench(*path)
		if err != nil {
			return err
		}
		report := doctor.Examine(c.Context(), b, tryIsolating)
		switch {
		case c.Context().Err() != nil:
			return c.Context().Err()
		case *rulesOnly:
			for _, rule := range report.Rules {
				fmt.Println(rule)
			}
			return nil
		case *asJSON:
			err = printJSON(os.Stdout, report)
		default:
			printDiagnosis(os.Stdout, report, benchOption(c))
		}
		if err == nil && !report.OK {
			return exitRig
		}
		return err
	}
	return c
}

func tryIsolating(ctx context.Context) error {
	if err := os.Setenv(trialVar, "1"); err != nil {
		return err
	}
	status, err := host.Isolate(ctx)
	if err == nil && status != 0 {
		return fmt.Errorf("rig exited %d in a private network", status)
	}
	return err
}

// benchOption is the flag that named the bench, for a command that repeats it.
func benchOption(c *cobra.Command) string {
	for _, name := range []string{"bench", "hardware-map"} {
		if f := c.Flags().Lookup(name); f.Changed {
			return " --" + name + " " + printable(f.Value.String())
		}
	}
	return ""
}

func printDiagnosis(f *os.File, report doctor.Report, option string) {
	colours := paletteFor(f)
	like := map[doctor.Status]rig.Status{doctor.OK: rig.Pass, doctor.Problem: rig.Fail, doctor.Unchecked: rig.Blocked, doctor.Note: rig.Skip}
	rows := table{{"STATUS", "WHAT", "PART", "DRIVER", "DETAIL"}}
	for _, finding := range report.Findings {
		rows = append(rows, []string{colours.status(like[finding.Status], string(finding.Status)),
			finding.Subject, finding.Part, finding.Driver, oneLine(finding.Detail)})
	}
	rows.print(f, colours, "")
	if len(report.Rules) > 0 {
		fmt.Fprintf(f, "\nThese udev rules give the missing permissions:\n\n  %s\n\nTo install them, run this and then log in again:\n\n", strings.Join(report.Rules, "\n  "))
		fmt.Fprintf(f, "  rig doctor%s --rules | sudo tee -a %s\n", option, usb.RulesFile)
		fmt.Fprint(f, "  sudo groupadd -f --system plugdev && sudo usermod -aG plugdev \"$USER\"\n  sudo udevadm control --reload && sudo udevadm trigger\n")
	}
	verdict := "No problems"
	if !report.OK {
		verdict = count(report.Count(doctor.Problem), "problem")
	}
	if n := report.Count(doctor.Unchecked); n > 0 {
		verdict += ", " + count(n, "part") + " unchecked"
	}
	if report.Bench == "" {
		verdict += ". There is no bench.yaml here, so only the machine was checked; rig discover drafts one"
	} else if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Subject != "machine" }) {
		verdict += ". " + printable(filepath.Base(report.Bench)) + " names no device, so only the machine was checked"
	}
	fmt.Fprintf(f, "\n%s.\n", colours.bold(verdict))
}
