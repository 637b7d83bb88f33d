package main

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
	"hilrig/rig/run"
)

// selection holds the flags that rig run and rig list share.
type selection struct {
	bench, rerun                  string
	set, cases, boards, platforms []string
	twister                       twisterFlags
}

func (s *selection) flags(c *cobra.Command) {
	f := c.Flags()
	f.StringVar(&s.bench, "bench", "", "the bench `file` (default bench.yaml, if there is one)")
	f.StringArrayVar(&s.set, "set", nil, "give a parameter of the profile a value, as `NAME=VALUE`")
	f.StringArrayVar(&s.cases, "case", nil, "only the suites or cases that match this `glob`: SUITE, CASE or SUITE/CASE")
	f.StringArrayVar(&s.boards, "board", nil, "use only this `board`, and leave out firmware that it cannot run")
	f.StringArrayVar(&s.platforms, "platform", nil, "only the suites for this `platform`; programs are for host")
	f.StringVar(&s.rerun, "rerun-failed", "", "only what did not pass in this run `folder`")
	s.twister.flags(c)
}

// plan returns the whole plan.
func (s *selection) plan(profile string) (*plan.Plan, error) {
	twister, err := s.twister.options()
	if err != nil {
		return nil, err
	}
	options := plan.Options{Twister: twister}
	if options.Set, err = parameters(s.set); err != nil {
		return nil, err
	}
	p, err := plan.Load(profile, options)
	if errors.Is(err, syscall.EISDIR) {
		err = fmt.Errorf("%w; a profile is a file, and Twister's output goes after --twister", err)
	}
	return p, err
}

// load returns the plan and the bench as the flags narrow them. It touches no device.
func (s *selection) load(profile string) (*plan.Plan, *control.Controller, error) {
	p, err := s.plan(profile)
	if err != nil {
		return nil, nil, err
	}
	b, err := s.twister.loadBench(s.bench)
	if err != nil {
		return nil, nil, err
	}
	c := control.New(b)
	if err := run.CheckBench(p, c); err != nil {
		return nil, nil, err
	}
	return p, c, s.narrow(p, c)
}

func (s *selection) narrow(p *plan.Plan, c *control.Controller) error {
	if len(s.cases) > 0 {
		if err := p.SelectCases(s.cases); err != nil {
			return err
		}
	}
	if len(s.platforms) > 0 {
		if err := p.SelectPlatforms(s.platforms); err != nil {
			return err
		}
	}
	if len(s.boards) > 0 {
		if err := run.SelectBoards(p, c, s.boards); err != nil {
			return err
		}
	}
	if s.rerun == "" {
		return nil
	}
	earlier, err := evidence.Read(s.rerun)
	if err != nil {
		return err
	}
	return p.SelectFailed("--rerun-failed "+s.rerun, earlier)
}

// command is what runs the whole profile again, without the values of secrets.
func (s *selection) command(profile string) []string {
	command := []string{"rig", "run"}
	if profile != "" {
		command = append(command, profile)
	}
	command = append(command, s.twister.given()...)
	if s.bench != "" {
		command = append(command, "--bench", s.bench)
	}
	for _, pair := range s.set {
		name, value, _ := strings.Cut(pair, "=")
		command = append(command, "--set", name+"="+plan.Vars{name: value}.Masked()[name])
	}
	return command
}

// parameters reads the values of --set.
func parameters(pairs []string) (map[string]string, error) {
	set := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if set[name] = value; !found {
			return nil, fmt.Errorf("--set %s: write NAME=VALUE", pair)
		}
	}
	return set, nil
}
