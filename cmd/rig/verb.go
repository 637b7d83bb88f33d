package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab/client"
)

// reach holds the flags by which a command gets at hardware.
type reach struct {
	bench string
	lab   string
	wait  time.Duration
}

func reachFlags(c *cobra.Command) *reach {
	r := &reach{}
	c.Flags().StringVar(&r.bench, "bench", "", "the bench `file` (default bench.yaml, if there is one)")
	c.Flags().DurationVar(&r.wait, "wait", 0, "give up on a busy device after this `time` (default: keep waiting)")
	return r
}

// onBoards is a request for the boards of these names.
func onBoards(names ...string) control.Request {
	r := control.Request{Boards: map[string]control.Want{}}
	for _, name := range names {
		r.Boards[name] = control.Want{Name: name}
	}
	return r
}

// hold takes what a request names from the bench, for as long as use runs.
func (r *reach) hold(ctx context.Context, request control.Request, use func(*control.Hold) error) error {
	c, err := control.Open(r.bench)
	if err != nil {
		return err
	}
	for _, want := range request.Boards {
		if _, err := c.Bench().Board(want.Name); err != nil && strings.Contains(want.Name, "/") {
			return fmt.Errorf("%w; a lab's AGENT/BOARD needs --lab", err)
		} else if err != nil {
			return err
		}
	}
	for _, name := range request.Devices {
		if _, err := c.Bench().Locks(name); err != nil {
			return err
		}
	}
	if r.wait > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, r.wait)
		defer cancel()
	}
	request.Waiting = sayWaiting
	h, err := c.Hold(ctx, request)
	if err != nil {
		return err
	}
	err = use(h)
	released := h.Release()
	if err != nil && released != nil {
		fmt.Fprintln(os.Stderr, "rig:", printable(released.Error()))
	}
	return cmp.Or(err, released)
}

// session reaches the lab, or the run or lease that this command is part of, or else takes a hold by hand.
func (r *reach) session(ctx context.Context, request control.Request, use func(control.Session) error) error {
	if r.lab != "" {
		return withLab(r.lab, func(in *client.Client) error {
			return r.byHandInLab(ctx, in, request, func(l *client.Lease) error { return use(l) })
		})
	} else if socket := os.Getenv(control.SocketVar); socket != "" {
		return use(control.Client(socket))
	}
	request.ByHand = true
	return r.hold(ctx, request, func(h *control.Hold) error { return use(h) })
}

// runVerb makes c a command that performs one action and prints what was
// observed. prepare turns its arguments into the action and what that needs.
func runVerb(c *cobra.Command, prepare func(args []string) (control.Action, control.Request, error)) *cobra.Command {
	r, asJSON := reachFlags(c).withLabFlag(c), jsonFlag(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		a, request, err := prepare(args)
		if err = cmp.Or(err, a.Check()); err != nil {
			return err
		}
		return r.session(c.Context(), request, func(s control.Session) error {
			o, err := s.Do(c.Context(), a)
			switch {
			case *asJSON && (err == nil || o.Fault != nil):
				return cmp.Or(printJSON(os.Stdout, o), err)
			case err == nil:
				printObservation(o)
			}
			return err
		})
	}
	return c
}

// printObservation prints a matched line by itself, for scripts to use.
func printObservation(o rig.Observation) {
	if line, matched := o.Values[control.MatchedLine]; matched {
		fmt.Println(printable(line))
		return
	}
	fmt.Println(printable(o.Device + ": " + o.Summary))
	for _, m := range o.Measurements {
		fmt.Printf("  %s  %s\n", printable(m.Name), reading(m.Value, m.Unit))
	}
}

// reading writes a small current or charge as a meter's display would, such as 7.724 mA.
func reading(value float64, unit string) string {
	if unit != "A" && unit != "C" {
		return fmt.Sprintf("%.6g %s", value, unit)
	}
	prefixes := []string{"", "m", "µ", "n"}
	for ; value != 0 && math.Abs(value) < 0.99995 && len(prefixes) > 1; prefixes = prefixes[1:] {
		value *= 1000
	}
	return fmt.Sprintf("%.4g %s%s", value, prefixes[0], unit)
}

// spanFlag is a flag for a time that cannot be negative.
type spanFlag struct{ *rig.Duration }

func (f spanFlag) Set(text string) error { return f.UnmarshalText([]byte(text)) }

func (spanFlag) Type() string { return "time" }

func (f spanFlag) String() string {
	if *f.Duration == 0 {
		return ""
	}
	return f.Duration.String()
}

// optional returns an argument, or "" if there are not that many.
func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}
