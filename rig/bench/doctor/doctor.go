// Package doctor checks a bench and its machine, and says how to mend them. It
// switches, resets and claims nothing, so it is safe beside a run.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/usb"
	"hilrig/rig/bench"
)

// Status is the outcome of one check.
type Status string

const (
	OK        Status = "ok"
	Problem   Status = "problem"
	Unchecked Status = "unchecked"
	// Note is something that the machine lacks and this bench does not need.
	Note Status = "note"
)

// Finding is one check.
type Finding struct {
	Subject string `json:"subject"` // a board, NIC or radio, or "machine"
	Part    string `json:"part"`
	Driver  string `json:"driver,omitempty"`
	Status  Status `json:"status"`
	Detail  string `json:"detail,omitempty"`
	At      string `json:"at,omitempty"`   // its place in the bench file
	Rule    string `json:"rule,omitempty"` // the udev rule that would mend it
}

// Report is every check.
type Report struct {
	OK       bool      `json:"ok"` // there is no Problem
	Bench    string    `json:"bench,omitempty"`
	Findings []Finding `json:"findings"`
	// Rules holds each finding's udev rule once.
	Rules []string `json:"rules"`
}

// Count returns how many findings have a status.
func (r Report) Count(s Status) (n int) {
	for _, f := range r.Findings {
		if f.Status == s {
			n++
		}
	}
	return n
}

type check struct {
	Finding
	optional bool
	run      func(context.Context) error
}

// Examine checks the machine and every device of the bench. isolate tries to
// make a private network.
func Examine(ctx context.Context, b *bench.Bench, isolate func(context.Context) error) Report {
	checks := machineChecks(b, isolate)
	for _, board := range b.Boards {
		checks = append(checks, boardChecks(board, bench.Site{Dir: b.Dir(), Board: board})...)
	}
	if b.Isolate {
		checks = append(checks, check{Finding: Finding{Subject: "machine", Part: "isolate"}, run: func(context.Context) error { return cutOff(b) }})
	}
	site := bench.Site{Dir: b.Dir()}
	for _, name := range slices.Sorted(maps.Keys(b.NICs)) {
		nic := b.NICs[name]
		checks = append(checks, check{Finding: Finding{Subject: name, Part: "nic", At: nic.At.String()},
			run: unlessOff(name, nic.Power, site, func(context.Context) error { return nic.Examine() })})
		if p := nic.Power; p != nil {
			checks = append(checks, partCheck(name, bench.Part{Role: "power", Driver: p.Driver, Keys: p.Keys, At: p.At}, site))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Radios)) {
		r := b.Radios[name]
		checks = append(checks, partCheck(name, bench.Part{Role: "radio", Driver: r.Driver, Keys: r.Keys, At: r.At}, site))
	}

	report := Report{Bench: b.Path, Findings: make([]Finding, len(checks)), Rules: []string{}}
	var group errgroup.Group
	group.SetLimit(16) // A plug that is not there takes seconds to say so.
	for i, c := range checks {
		group.Go(func() error {
			report.Findings[i] = c.conclude(c.run(ctx))
			return nil
		})
	}
	_ = group.Wait() // No check returns its error.
	for _, f := range report.Findings {
		if f.Rule != "" && !slices.Contains(report.Rules, f.Rule) {
			report.Rules = append(report.Rules, f.Rule)
		}
	}
	report.OK = report.Count(Problem) == 0
	return report
}

// Trouble returns the first sure problem that Examine would find with a board, or "".
func Trouble(ctx context.Context, b *bench.Bench, board *bench.Board) string {
	for _, c := range boardChecks(board, bench.Site{Dir: b.Dir(), Board: board}) {
		err := c.run(ctx)
		if _, unsure := errors.AsType[maybeOff](err); unsure {
			continue
		} else if f := c.conclude(err); f.Status == Problem {
			return f.Part + ": " + f.Detail
		}
	}
	return ""
}

func (c check) conclude(err error) Finding {
	f := c.Finding
	if err == nil {
		f.Status = OK
		return f
	}
	f.Status, f.Detail = Problem, err.Error()
	if _, ok := errors.AsType[bench.Unchecked](err); ok {
		f.Status = Unchecked
	} else if c.optional {
		f.Status = Note
	}
	if denied, ok := errors.AsType[*usb.Denied](err); ok {
		f.Detail, f.Rule = "no permission to use "+denied.Path, denied.Rule
	}
	return f
}

func partCheck(subject string, part bench.Part, site bench.Site) check {
	return check{
		Finding: Finding{Subject: subject, Part: part.Role, Driver: part.Driver, At: part.At.String()},
		run: func(ctx context.Context) error {
			if keys, ok := part.Keys.(bench.Examiner); ok {
				return keys.Examine(ctx, site)
			}
			return bench.Unchecked("this driver has no check")
		},
	}
}

func boardChecks(board *bench.Board, site bench.Site) (checks []check) {
	own := func(part string, run func(context.Context) error) {
		checks = append(checks, check{Finding: Finding{Subject: board.Name, Part: part, At: board.At.String()}, run: run})
	}
	if board.Platform == bench.UnknownPlatform {
		own("platform", func(context.Context) error {
			return errors.New("no firmware fits the platform \"unknown\"; give the Zephyr board name, such as nrf52840dk/nrf52840")
		})
	}
	for _, part := range board.Parts() {
		if part.Driver == "qemu" && part.Role != "emulator" {
			continue
		}
		c := partCheck(board.Name, part, site)
		if part.Role == "console" || part.Role == "flash" {
			c.run = unlessOff(board.Name, board.Power, site, c.run)
		}
		checks = append(checks, c)
	}
	for _, script := range []bench.Script{board.Scripts.Pre, board.Scripts.PostFlash, board.Scripts.Post} {
		if len(script.Run) > 0 {
			own("script", func(context.Context) error { return host.CanRun(script.Run[0], site.Dir) })
		}
	}
	return checks
}

// maybeOff is an absent device whose switch cannot be read.
type maybeOff struct{ error }

// unlessOff excuses a USB device that is absent because its switch is off, as runs leave it.
func unlessOff(name string, power *bench.Device[devices.Switch], site bench.Site, run func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := run(ctx)
		if power == nil || !errors.Is(err, usb.ErrAbsent) {
			return err
		}
		advice := "run rig power " + name + " on, and then rig doctor again"
		switch on, unknown := isOn(ctx, power, site); {
		case unknown != nil:
			return maybeOff{fmt.Errorf("%s; if it is only switched off, %s", strings.TrimSuffix(err.Error(), "; check the cable or run rig discover"), advice)}
		case !on:
			return bench.Unchecked("it is switched off; " + advice)
		}
		return err
	}
}

func isOn(ctx context.Context, power *bench.Device[devices.Switch], site bench.Site) (bool, error) {
	if _, claims := power.Keys.(bench.Volatile); claims {
		return false, devices.ErrUnreadable // To read a GPIO line is to claim it.
	}
	s, err := power.Open(ctx, site)
	if err != nil {
		return false, err
	}
	defer s.Close()
	return s.Get(ctx)
}
