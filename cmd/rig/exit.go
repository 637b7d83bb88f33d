package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"hilrig/devices"
	"hilrig/rig"
)

// exitStatus ends rig with that status and no message, for a command that has
// already printed its answer.
type exitStatus int

const (
	exitFailed  exitStatus = 1
	exitMistake exitStatus = 2
	exitRig     exitStatus = 3
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// exitFor returns what a command should return for a verdict.
func exitFor(verdict rig.Status) error {
	switch verdict {
	case rig.Pass:
		return nil
	case rig.Fail:
		return exitFailed
	}
	return exitRig
}

// statusOf maps a command's error to the exit status. A Fault exits by its
// reason; a plain error is a mistake in the arguments or in a file.
func statusOf(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if fault, ok := errors.AsType[*rig.Fault](err); ok {
		return statusOf(exitFor(rig.Worst(rig.Blocked, fault.Reason.Status())))
	}
	if errors.Is(err, devices.ErrPrerequisite) {
		return int(exitRig)
	}
	return int(exitMistake)
}

// exactly requires one argument for each name, and says which is missing. A name
// in brackets may be left out.
func exactly(names ...string) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names) && names[len(args)][0] != '[':
			return fmt.Errorf("%s is missing; usage: %s", names[len(args)], c.UseLine())
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q; usage: %s", args[len(names)], c.UseLine())
		}
		return nil
	}
}
