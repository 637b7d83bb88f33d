// Command rig flashes firmware, runs suites on hosts and boards, records
// traces, and merges the results. This package holds flags and terminal
// output only.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// commands lists every command under its heading in the help.
var commands = []struct {
	heading string
	list    []func() *cobra.Command
}{
	{"Run suites:", []func() *cobra.Command{
		demoCommand,
		initCommand,
		runCommand,
		listCommand,
		packCommand,
		qualifyCommand,
	}},
	{"Work on a bench:", []func() *cobra.Command{
		discoverCommand,
		doctorCommand,
		imageCommand,
		powerCommand,
		resetCommand,
		flashCommand,
		consoleCommand,
		sendCommand,
		expectCommand,
		lineCommand,
		linkCommand,
		radioCommand,
		measureCommand,
		leaseCommand,
		releaseCommand,
	}},
	{"Look at traffic:", []func() *cobra.Command{
		captureCommand,
		traceCommand,
		multicastCommand,
	}},
	{"Work with results:", []func() *cobra.Command{
		judgeCommand,
		verifyCommand,
		mergeCommand,
		diffCommand,
		historyCommand,
		pruneCommand,
	}},
	{"Share benches:", []func() *cobra.Command{
		serveCommand,
		agentCommand,
		inviteCommand,
		statusCommand,
		cancelCommand,
		evictCommand,
		maintenanceCommand,
		auditCommand,
	}},
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:           "rig",
		Short:         "Flash firmware, run suites, record traffic and merge the results",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, group := range commands {
		root.AddGroup(&cobra.Group{ID: group.heading, Title: group.heading})
		for _, newCommand := range group.list {
			command := newCommand()
			command.GroupID = group.heading
			root.AddCommand(command)
		}
	}
	root.AddCommand(schemaCommand(), manCommand(), versionCommand())
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		if advice := inPlaceOfTwisters(c, err); advice != "" {
			return fmt.Errorf("%w; for Twister's flag of that name, %s", err, advice)
		}
		return fmt.Errorf("%w; see %s --help", err, c.CommandPath())
	})
	return root
}

func main() {
	ctx := untilSignal()
	err := rootCommand().ExecuteContext(ctx)
	status := statusOf(err)
	var quiet exitStatus
	if err != nil && !errors.As(err, &quiet) && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "rig:", printable(err.Error()))
	}
	if caught, ok := errors.AsType[caughtSignal](context.Cause(ctx)); ok && err != nil {
		status = 128 + int(caught)
	}
	os.Exit(status)
}

type caughtSignal syscall.Signal

func (s caughtSignal) Error() string { return "interrupted" }

func (caughtSignal) Is(target error) bool { return target == context.Canceled }

// untilSignal returns a context that the first stop signal ends. Later ones
// are ignored, so that clean-up always finishes. A command that returns nil
// after a signal, as `rig capture` does, exits 0.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() { cancel(caughtSignal((<-signals).(syscall.Signal))) }()
	return ctx
}
