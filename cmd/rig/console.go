package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"hilrig/rig"
	"hilrig/rig/control"
)

// quitKey is Ctrl-], as in telnet.
const quitKey = 0x1d

var errQuit = errors.New("quit")

// terminal joins the standard streams to a board's console.
type terminal struct {
	board      string
	span       rig.Duration
	stamps     bool
	reset      bool
	log        string
	raw        bool // the keyboard is in raw mode, so a line feed alone does not return the carriage
	midLine    bool
	afterCR    bool
	logWriter  io.Writer
	keyboardOn bool
}

func consoleCommand() *cobra.Command {
	var t terminal
	c := &cobra.Command{
		Use:   "console BOARD",
		Short: "Open a terminal on a board's console",
		Long:  "Open a terminal on a board's console. Ctrl-] ends it; every other key goes to the board.\nIt follows a port that goes away and comes back.",
		Args:  exactly("BOARD"),
	}
	r := reachFlags(c).withLabFlag(c)
	view := c.Flags().Bool("view", false, "with --lab, only watch what the board prints for whoever holds it")
	c.Flags().Var(spanFlag{&t.span}, "for", "end after this time")
	c.Flags().BoolVar(&t.reset, "reset", false, "reset the board first, to see it boot")
	c.Flags().BoolVar(&t.stamps, "timestamps", false, "start each line with this machine's time")
	c.Flags().StringVar(&t.log, "log", "", "add the board's exact output to this `file`")
	c.RunE = func(c *cobra.Command, args []string) error {
		t.board, t.logWriter = args[0], io.Discard
		if t.log != "" {
			f, err := os.OpenFile(t.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
			if err != nil {
				return err
			}
			defer f.Close()
			t.logWriter = f
		}
		if *view {
			return r.viewInLab(c.Context(), &t)
		}
		return r.session(c.Context(), onBoards(t.board), func(s control.Session) error { return t.run(c.Context(), s) })
	}
	return c
}

func (t *terminal) run(ctx context.Context, s control.Session) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if t.span > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(t.span))
		defer cancel()
	}
	if keyboard := int(os.Stdin.Fd()); term.IsTerminal(keyboard) {
		fmt.Fprintf(os.Stderr, "console of %s; Ctrl-] ends it\n", t.board)
		saved, err := term.MakeRaw(keyboard)
		if err != nil {
			return err
		}
		t.raw = true
		defer fmt.Fprintln(os.Stderr)
		defer term.Restore(keyboard, saved) //nolint:errcheck // it fails only if the terminal is gone
	}
	err := s.Watch(ctx, t.board, func(chunk control.Chunk) error {
		if !t.keyboardOn {
			t.keyboardOn = true
			go func() {
				if err := t.forward(ctx, s); err != nil {
					end(err)
				}
			}()
		}
		return t.show(chunk)
	})
	if fault, failed := errors.AsType[*rig.Fault](context.Cause(ctx)); failed {
		return fault
	}
	return err
}

// forward sends standard input to the board. The end of a pipe leaves the console open.
func (t *terminal) forward(ctx context.Context, s control.Session) error {
	if t.reset {
		if _, err := s.Do(ctx, control.Action{Reset: &control.Reset{Board: t.board}}); err != nil {
			return err
		}
	}
	buffer := make([]byte, 4096)
	for {
		n, err := os.Stdin.Read(buffer)
		if err != nil {
			return nil
		}
		keys, quit := buffer[:n], false
		if t.raw {
			keys, _, quit = bytes.Cut(keys, []byte{quitKey})
		}
		if len(keys) > 0 {
			err = s.Type(ctx, t.board, keys)
		}
		if quit {
			return errQuit
		} else if err != nil {
			return err
		}
	}
}

func (t *terminal) show(chunk control.Chunk) error {
	if chunk.Gap != nil {
		t.midLine = false
		fmt.Fprintf(os.Stderr, "\r\n[%v]\r\n", chunk.Gap)
	}
	var out []byte
	for _, char := range chunk.Data {
		if t.stamps && !t.midLine {
			out = chunk.Time.AppendFormat(out, "15:04:05.000 ")
		}
		if t.raw && char == '\n' && !t.afterCR && isTerminal(os.Stdout) {
			out = append(out, '\r')
		}
		out, t.midLine, t.afterCR = append(out, char), char != '\n', char == '\r'
	}
	if _, err := t.logWriter.Write(chunk.Data); err != nil {
		return err
	}
	_, err := os.Stdout.Write(out)
	return err
}
