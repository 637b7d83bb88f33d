package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hilrig/captures/trace"
	"hilrig/rig/evidence"
)

func traceCommand() *cobra.Command {
	var options trace.Options
	c := &cobra.Command{
		Use:   "trace FILE...",
		Short: "Analyse a capture: streams, loss, IGMP and MLD, radios",
		Long: "Analyse pcap or pcapng captures, gzipped or not: multicast streams and their loss,\n" +
			"IGMP and MLD, radios, and the faults that they show. Several files are read as one,\n" +
			"in the order given, and - is standard input. A run folder stands for its trace.",
		Example: "  rig trace feed.pcapng\n" +
			"  rig trace feed.pcap.gz --seq 4:8 --since 90s --until 2m\n" +
			"  rig trace trace.pcapng --list",
	}
	flags := c.Flags()
	flags.Func("since", "start at `TIME`, included: 90s after the first packet, or 2024-05-01T12:00:00Z", func(text string) (err error) {
		options.Since, err = trace.ParseBound(text)
		return err
	})
	flags.Func("until", "end at `TIME`, included", func(text string) (err error) {
		options.Until, err = trace.ParseBound(text)
		return err
	})
	flags.Func("seq", "payloads are numbered at `OFFSET:BYTES`, big-endian; add :le for little-endian", func(text string) (err error) {
		options.Sequence, err = trace.ParseField(text)
		return err
	})
	flags.Func("group", "follow only the group `ADDR`; can be repeated", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			group, port, err := parseGroupAddress(text)
			if err != nil {
				return err
			} else if port != 0 {
				return errors.New("give the group without a port")
			}
			options.Groups = append(options.Groups, group)
		}
		return nil
	})
	flags.BoolVar(&options.Unicast, "unicast", false, "also follow unicast and broadcast UDP")
	all := flags.Bool("all", false, "show every row, with link-local groups and routine queries and reports")
	list := flags.Bool("list", false, "print each frame and console line instead")
	asJSON := jsonFlag(c)
	c.RunE = func(c *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			return errors.New("name a capture file, or - for standard input")
		}
		for i, path := range paths {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				paths[i] = filepath.Join(path, evidence.TraceFile)
			}
		}
		return readingInput(c.Context(), paths, func(ctx context.Context) error {
			if *list {
				return listTrace(ctx, paths, options, *asJSON)
			}
			t, err := trace.Analyse(ctx, paths, options)
			if err != nil {
				return err
			}
			if *asJSON {
				err = printJSON(os.Stdout, t)
			} else {
				if t.Packets == 0 && (flags.Changed("since") || flags.Changed("until")) {
					t.Notes = append(t.Notes, "no packet lies in that range; without --since and --until, the first line gives the capture's own")
				}
				err = printTrace(os.Stdout, t, *all)
			}
			if err == nil && t.Damaged {
				return exitMistake
			}
			return err
		})
	}
	return c
}

// readingInput abandons work when ctx ends, even in a read that blocks. Ctrl-C
// also ends a capture that is piped in, so that is given a moment to finish.
func readingInput(ctx context.Context, paths []string, work func(context.Context) error) error {
	var grace time.Duration
	if slices.Contains(paths, "-") {
		grace = 2 * time.Second
	}
	done := make(chan error, 1)
	go func() { done <- work(context.WithoutCancel(ctx)) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return context.Cause(ctx)
	}
}

// listedEntry is one line of `rig trace --list --json`.
type listedEntry struct {
	Time      time.Time `json:"time"`
	Interface string    `json:"interface"`
	Direction string    `json:"direction,omitempty"`
	Text      bool      `json:"text,omitempty"`
	Summary   string    `json:"summary"`
}

func listTrace(ctx context.Context, paths []string, options trace.Options, asJSON bool) error {
	out, colours, width := bufio.NewWriter(os.Stdout), paletteFor(os.Stdout), 0
	lines := json.NewEncoder(out)
	lines.SetEscapeHTML(false)
	notes, err := trace.Walk(ctx, paths, options, func(e trace.Entry) error {
		_, isText := e.Text()
		if asJSON {
			return lines.Encode(listedEntry{e.Time, e.Interface, trace.Direction(e.Way), isText, e.Summary()})
		}
		name, summary := oneLine(e.Interface), oneLine(e.Summary())
		if width = max(width, len(name)); isText {
			summary = colours.bold(summary)
		}
		_, err := fmt.Fprintf(out, "%s  %-*s  %-3s  %s\n", colours.dim(e.Time.Format("15:04:05.000000")), width, name, trace.Direction(e.Way), summary)
		return err
	})
	err = errors.Join(err, out.Flush())
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, "rig:", printable(note))
	}
	return err
}
