package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/qualify"
)

// qualifier is one rig qualify command.
type qualifier struct {
	qualify.Station
	unit    qualify.Unit
	talk    dialogue
	asJSON  bool
	screen  *os.File // for what people read
	preview *qualify.Preview
}

func qualifyCommand() *cobra.Command {
	q := &qualifier{Station: qualify.Station{Store: &qualify.Store{}}}
	c := &cobra.Command{
		Use:   "qualify BOARD --firmware FILE",
		Short: "Test one unit, or a batch, and write a certificate for each",
		Long: `Test one unit, or a batch, and write a certificate for each.

It flashes the unit, makes every check that the fixture can, and lists the others
as not tested. Begin with --golden on a known-good unit, which drafts limits.yaml.
The exit status is 0 for PASS, 1 for NOT PASSED or a refusal, 2 for a mistake in
the arguments or a file, and 3 if the bench could not test the unit.`,
		Example: "  rig qualify socket1 --firmware app.hex --ready 'app started' --golden\n  rig qualify socket1 --firmware app.hex\n  rig qualify socket1 --firmware app.hex --batch lot-42",
		Args:    exactly("BOARD"),
	}
	var set []string
	f := c.Flags()
	f.StringVar(&q.Firmware, "firmware", "", "the image `file` or build folder to flash")
	addressFlag(c, &q.Address)
	ready := f.String("ready", "", "plain `text` that the unit prints once it is up (default: the limits file's, or *** Booting)")
	f.BoolVar(&q.Golden, "golden", false, "measure a known-good unit, and draft the limits file")
	f.Float64Var(&q.Margin, "margin", qualify.DefaultMargin, "the room that --golden leaves, in `percent`")
	f.StringVar(&q.Limits, "limits", "", "the limits `file` (default limits.yaml, if there is one)")
	f.StringVar(&q.Batch, "batch", "", "test one unit after another under this `name`; give it again to resume")
	f.StringVar(&q.unit.Serial, "serial", "", "the unit's serial `number` (default: ask)")
	f.StringVar(&q.Operator, "operator", "", "the `name` of who tests (default: ask)")
	f.StringArrayVar(&q.Manual, "manual", nil, "a `question` to which the operator must answer yes")
	f.BoolVar(&q.unit.Relabel, "relabel", false, "accept hardware that was tested under another serial number, and say so on its certificate")
	f.StringVar(&q.Profile, "profile", qualify.DefaultProfile, "the profile `file` that holds the checks")
	f.StringArrayVar(&set, "set", nil, "give a parameter of the profile a value, as `NAME=VALUE`")
	f.StringVar(&q.Bench, "bench", "", "the bench `file` (default bench.yaml, if there is one)")
	f.StringVarP(&q.Store.Dir, "out", "o", qualify.DefaultStore, "the `folder` that keeps every unit's records")
	f.BoolVar(&q.asJSON, "json", false, "print the record, or the batch, as JSON")
	f.SortFlags = false
	c.RunE = func(c *cobra.Command, args []string) (err error) {
		if f.Changed("ready") {
			set = append(set, qualify.ReadyParam+"="+*ready)
		}
		q.Board = args[0]
		if q.Set, err = parameters(set); err != nil {
			return err
		}
		for flag, label := range map[string]*string{"serial": &q.unit.Serial, "operator": &q.Operator, "batch": &q.Batch} {
			if *label, err = qualify.Label(*label); err != nil && f.Changed(flag) {
				return fmt.Errorf("--%s: %w", flag, err)
			}
		}
		switch {
		case q.Firmware == "":
			return errors.New("--firmware is missing; name the image or the build folder to flash")
		case f.Changed("ready") && strings.TrimSpace(*ready) == "":
			return errors.New("--ready needs the text that the unit prints once it is up")
		case f.Changed("margin") && !q.Golden || !(q.Margin > 0 && q.Margin <= 1000):
			return errors.New("--margin goes with --golden, and is above 0 and at most 1000")
		case q.Batch != "" && (q.Golden || q.unit.Relabel):
			return errors.New("--golden and --relabel are for one unit, so leave out --batch")
		}
		return q.start(c.Context())
	}
	return c
}

func (q *qualifier) start(ctx context.Context) (err error) {
	if q.screen = os.Stdout; q.asJSON {
		q.screen = os.Stderr
	}
	q.Version, q.Progress, q.Confirm = version(), &q.talk, q.talk.confirm
	if q.preview, err = q.Preview(); err != nil {
		return err
	} else if q.preview.Isolate {
		if ran, err := isolate(ctx); ran {
			return err
		}
	}
	q.introduce()
	if q.Operator == "" {
		if q.Operator, err = q.talk.label(ctx, "Operator:"); err != nil {
			return unanswered("operator", err)
		}
	}
	if q.Batch != "" {
		return q.batch(ctx)
	}
	if q.unit.Serial == "" {
		if q.unit.Serial, err = q.talk.label(ctx, "Put the unit in the fixture, and scan its serial number:"); err != nil {
			return unanswered("serial", err)
		}
	}
	if q.unit.Purpose = qualify.ForUnit; q.Golden {
		q.unit.Purpose = qualify.ForLimits
	}
	r, err := q.test(ctx, q.unit)
	if r != nil && q.asJSON {
		err = cmp.Or(err, printJSON(os.Stdout, struct {
			*qualify.Record
			Certificate string `json:"certificate"`
		}{r, r.PagePath()}))
	}
	if err != nil {
		return err
	}
	if q.Golden && r.Outcome == qualify.Passed {
		q.showDraft()
	}
	return map[qualify.Outcome]error{qualify.NotPassed: exitFailed, qualify.Refused: exitFailed, qualify.NoVerdict: exitRig}[r.Outcome]
}

func unanswered(flag string, err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the input ended with no %s; type it, or give --%s", flag, flag)
	}
	return fmt.Errorf("%s: %w", flag, err)
}

func (q *qualifier) test(ctx context.Context, unit qualify.Unit) (*qualify.Record, error) {
	r, err := q.Test(ctx, unit)
	if q.talk.clear(); r != nil {
		q.show(r)
	}
	return r, err
}

// batch tests units until the operator stops, or the fixture must be seen to.
func (q *qualifier) batch(ctx context.Context) error {
	b, err := q.Store.Batch(q.Batch)
	if err != nil {
		return err
	} else if len(b.Tests) > 0 {
		fmt.Fprintf(q.screen, "Resuming batch %s: %s.\n", b.Name, b.Yield())
	}
	stopped := q.PowerOff(ctx)
	for stopped == nil {
		stopped = q.next(ctx, b)
		if b, err = q.Store.Batch(q.Batch); err != nil {
			return err
		}
		if len(b.Tests) == 0 {
			continue
		}
		path, err := q.Store.WriteCSV(b)
		if err != nil {
			return rig.Faultf(rig.Capture, "the batch's table cannot be written: %v", err)
		}
		q.showBatch(b, path, stopped != nil)
	}
	if q.asJSON {
		err = printJSON(os.Stdout, b)
	}
	switch {
	case err != nil || !errors.Is(stopped, io.EOF):
		return cmp.Or(err, stopped)
	case b.Units == 0:
		return rig.Faultf(rig.NotReached, "no unit of batch %s has been tested", b.Name)
	case b.Passed < b.Units:
		return exitFailed
	}
	return nil
}

// next waits for the swap, and tests one unit. io.EOF ends the batch in good order.
func (q *qualifier) next(ctx context.Context, b *qualify.Batch) (err error) {
	unit, doubt := qualify.Unit{Purpose: qualify.ForUnit}, b.Doubt(q.preview.Board)
	which := "the next unit"
	if doubt != nil {
		unit.Purpose, which = qualify.ForFixture, "a KNOWN-GOOD unit"
		q.showDoubt(doubt)
	}
	power := "This fixture cannot switch the power off."
	if q.preview.Switched {
		power = "The power is off."
	}
	if unit.Serial = q.unit.Serial; unit.Serial != "" && doubt != nil {
		return rig.Faultf(rig.NotReached, "%s was not tested; test the fixture first, by leaving out --serial", unit.Serial)
	}
	for unit.Serial == "" {
		fmt.Fprintf(os.Stderr, "\n%s Put %s in the fixture.\n", power, which)
		if unit.Serial, err = q.talk.label(ctx, "Scan its serial number, or type q to stop:"); errors.Is(err, io.EOF) || strings.EqualFold(unit.Serial, "q") {
			return io.EOF
		} else if err != nil {
			return unanswered("serial", err)
		} else if doubt != nil && b.Failed(unit.Serial) {
			fmt.Fprintf(os.Stderr, "%s did not pass, so it is not known to be good.\n", unit.Serial)
			unit.Serial = ""
		}
	}
	r, err := q.test(ctx, unit)
	switch {
	case err != nil || ctx.Err() != nil:
		return cmp.Or(err, context.Cause(ctx))
	case r.Unsafe() != "":
		return rig.Faultf(rig.Teardown, "the batch stops, and the unit may still have power: %s", r.Unsafe())
	case r.Outcome == qualify.NoVerdict:
		return rig.Faultf(rig.NotReached, "the batch stops, since %s could not be tested; mend that, and give the same command to resume", r.Serial)
	case r.Outcome == qualify.NotPassed && doubt != nil:
		return rig.Faultf(rig.NotReached, "the known-good unit did not pass either, so the fixture is at fault; mend it (rig doctor helps), resume the batch, and retest %s", serialsOf(doubt))
	case q.unit.Serial != "" && r.Outcome == qualify.Refused:
		return exitFailed
	case q.unit.Serial != "":
		return io.EOF
	}
	return nil
}
