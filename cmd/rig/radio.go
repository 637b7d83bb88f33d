package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig/bench"
	"hilrig/rig/control"
)

func radioCommand() *cobra.Command {
	var a control.Radio
	c := &cobra.Command{
		Use:   "radio [RADIO [on|off]]",
		Short: "List the bench's radios, or change one, or send a frame",
		Example: "  rig radio\n  rig radio wifi on --channel 6\n" +
			"  rig radio thread --channel 15 --send '41 88 01 cd ab ff ff 01 00' --count 10 --interval 100ms",
		Args: exactly("[RADIO]", "[STATE]"),
	}
	flags := c.Flags()
	channel := flags.Int("channel", 0, "tune to the channel with this `number`")
	flags.Float64Var(&a.Frequency, "frequency", 0, "tune to this many `MHz`")
	power := flags.Float64("tx-power", 0, "set the transmit power, in `dBm`")
	flags.Var(onOffFlag{&a.Monitor}, "monitor", "take every frame, in place of being part of a network")
	flags.StringVar(&a.Send, "send", "", "transmit this frame, in `hex` and without its checksum")
	flags.IntVar(&a.Count, "count", 0, "send it this many `times` (default 1)")
	flags.Var(spanFlag{&a.Interval}, "interval", "the time from one frame to the next")
	verb := runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.Name, a.State = args[0], optional(args, 1)
		return control.Action{Radio: &a}, control.Request{Devices: []string{a.Name}}, nil
	}).RunE
	c.RunE = func(c *cobra.Command, args []string) error {
		if flags.Changed("channel") {
			a.Channel = channel
		}
		if flags.Changed("tx-power") {
			a.TxPower = power
		}
		if len(args) > 0 {
			return verb(c, args)
		} else if flags.Changed("lab") {
			return errors.New("name the radio; rig status --json lists each agent's devices")
		} else if a != (control.Radio{}) {
			return errors.New("name the radio to change; rig radio lists them")
		}
		return listRadios(c.Context(), flags.Lookup("bench").Value.String(), flags.Lookup("json").Value.String() == "true")
	}
	return c
}

// listedRadio has a radio's state, or else why that could not be read.
type listedRadio struct {
	Name    string            `json:"name"`
	Driver  string            `json:"driver"`
	Summary string            `json:"summary"`
	Values  map[string]string `json:"values,omitempty"`
}

func listRadios(ctx context.Context, path string, asJSON bool) error {
	b, err := bench.Load(path)
	if err != nil {
		return err
	}
	radios, rows := []listedRadio{}, table{{"RADIO", "DRIVER", "STATE"}}
	for _, name := range slices.Sorted(maps.Keys(b.Radios)) {
		r := listedRadio{Name: name, Driver: b.Radios[name].Driver}
		atOnce := reach{bench: path, wait: time.Nanosecond}
		if err := atOnce.session(ctx, control.Request{Devices: []string{name}}, func(s control.Session) error {
			o, err := s.Do(ctx, control.Action{Radio: &control.Radio{Name: name}})
			r.Summary, r.Values = o.Summary, o.Values
			return err
		}); err != nil {
			r.Summary = err.Error()
		}
		radios, rows = append(radios, r), append(rows, []string{name, r.Driver, oneLine(r.Summary)})
	}
	switch {
	case asJSON:
		return printJSON(os.Stdout, radios)
	case len(radios) == 0:
		fmt.Println("The bench has no radios; rig discover drafts those that are plugged in.")
	default:
		rows.print(os.Stdout, paletteFor(os.Stdout), "")
	}
	return nil
}
