package flash

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"hilrig/devices"
	"hilrig/devices/host"
)

// step is one run of a program.
type step struct {
	stage string
	args  []string
	// needs is a text that the program prints only on success.
	needs string
	// check runs after the program, or in place of one.
	check func(context.Context) error
	// proof is what the step shows when it succeeds.
	proof Proof
	// starts says that the step starts the new firmware. If gate is set, the
	// program first prints that line, and waits for a line on its input.
	starts bool
	gate   string
	// startsUnseen says that the program starts the firmware at some time of its own.
	startsUnseen bool
}

func (c ToolConfig) findProgram(usual []string) (string, error) {
	if c.Program != "" {
		usual = []string{c.Program}
	}
	for _, name := range usual {
		if path, err := host.LookPath(name, c.Dir); err == nil && exists(path) {
			return path, nil
		}
	}
	return "", devices.Missing(fmt.Sprintf("%s is not installed; install it, or give its path as program in the bench file", usual[0]))
}

// batch is what the steps of one flash share.
type batch struct {
	dir string
	// failures are texts that mean failure, whatever the exit status.
	failures []string
}

func (b batch) run(ctx context.Context, r Request, steps ...step) (Outcome, error) {
	outcome := Outcome{Halted: true}
	for _, s := range steps {
		r.progress(s.stage, 0, 0)
		// A caller that can restart the board does so after such a step, and
		// then knows exactly where the new firmware's output begins.
		if s.starts || s.startsUnseen && !r.CanRestart {
			outcome.Halted, outcome.Unfenced = false, s.startsUnseen
			if s.gate == "" {
				r.starting()
			}
		}
		if s.args != nil {
			if err := s.run(ctx, r, b); err != nil {
				return Outcome{}, err
			}
		}
		if s.check != nil {
			if err := s.check(ctx); err != nil {
				return Outcome{}, err
			}
		}
		outcome.Verified = cmp.Or(s.proof, outcome.Verified)
	}
	return outcome, nil
}

func (s step) run(ctx context.Context, r Request, b batch) error {
	r.logf("$ %s", quoteWords(s.args))
	command := host.Command{Args: s.args, Dir: b.dir}
	release := func() {}
	if s.gate != "" {
		input, gate, err := os.Pipe()
		if err != nil {
			return err
		}
		defer input.Close()
		defer gate.Close()
		command.Stdin = input
		release = func() {
			r.starting()
			fmt.Fprintln(gate)
		}
	}
	output, sink := io.Pipe()
	command.Stdout, command.Stderr = sink, sink
	var exit host.Exit
	var err error
	go func() {
		exit, err = host.Run(ctx, command)
		sink.Close()
	}()
	seen := s.watch(output, r, b.failures, release)

	name := filepath.Base(s.args[0])
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", name, context.Cause(ctx))
	case err != nil:
		return err
	case !exit.OK():
		return fmt.Errorf("%s failed (%s): %s", name, exit, seen.cause())
	case seen.failure != "":
		return fmt.Errorf("%s exited 0, but failed: %s", name, seen.failure)
	case !seen.needed:
		return fmt.Errorf("%s exited 0 without printing %q: %s", name, s.needs, seen.cause())
	}
	return nil
}

// sighting is what mattered in a program's output.
type sighting struct {
	failure, complaint, last string
	needed                   bool
}

func (s sighting) cause() string {
	return cmp.Or(s.failure, s.complaint, s.last, "it printed nothing")
}

// watch reads a program's output to its end.
func (s step) watch(output io.Reader, r Request, failures []string, release func()) sighting {
	const longestLine, longestCause = 32 << 10, 300
	seen := sighting{needed: s.needs == ""}
	lines := bufio.NewScanner(output)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexAny(data, "\r\n"); i >= 0 { // a progress bar ends in CR
			return i + 1, data[:i], nil
		} else if len(data) > 0 && (atEOF || len(data) >= longestLine) {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		line := strings.TrimSpace(ansi.Strip(lines.Text()))
		if line == "" {
			continue
		}
		r.logf("%s", line)
		short, lower := line[:min(len(line), longestCause)], strings.ToLower(line)
		seen.last = short
		seen.needed = seen.needed || strings.Contains(line, s.needs)
		if slices.ContainsFunc(failures, func(text string) bool { return strings.Contains(line, text) }) {
			seen.failure = cmp.Or(seen.failure, short)
		} else if strings.Contains(lower, "error") || strings.Contains(lower, "fail") {
			seen.complaint = cmp.Or(seen.complaint, short)
		}
		if percent, ok := percentIn(line); ok && r.Firmware != nil {
			r.progress(s.stage, int(percent*float64(r.Firmware.Size())/100), r.Firmware.Size())
		}
		if line == s.gate {
			release()
		}
	}
	return seen
}

// percentIn finds the last figure such as "42%" or "42.5 %" in a line.
func percentIn(line string) (float64, bool) {
	before := strings.TrimRight(line[:max(strings.LastIndexByte(line, '%'), 0)], " ")
	percent, err := strconv.ParseFloat(before[len(strings.TrimRight(before, "0123456789.")):], 64)
	return percent, err == nil && percent <= 100
}

func quoteWords(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'$;\\") {
			quoted[i] = strconv.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}
