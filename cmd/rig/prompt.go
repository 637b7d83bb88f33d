package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"hilrig/rig"
	"hilrig/rig/qualify"
)

// dialogue puts questions to a person on standard error, and between them
// shows on one line what a run is doing.
type dialogue struct {
	lines   *bufio.Scanner
	pending chan bool // of a read that outlived its question

	mu     sync.Mutex
	staged bool // the line holds a stage
}

func (d *dialogue) Stage(_, text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.staged = isTerminal(os.Stderr); d.staged {
		width, _, _ := term.GetSize(int(os.Stderr.Fd()))
		fmt.Fprint(os.Stderr, "\r", ansi.EraseLineRight, ansi.Truncate("Testing: "+oneLine(text), max(width-1, 39), "…"))
	} else if strings.HasPrefix(text, "waiting") {
		fmt.Fprintln(os.Stderr, oneLine(text))
	}
}

func (*dialogue) Finished(string, []rig.Result) {}

// clear takes the stage off the screen.
func (d *dialogue) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.staged {
		fmt.Fprint(os.Stderr, "\r", ansi.EraseLineRight)
	}
	d.staged = false
}

// ask returns the next line that is not blank, as a scanner may send CR and LF.
// It returns io.EOF once the input has ended.
func (d *dialogue) ask(ctx context.Context, question string) (string, error) {
	d.clear()
	typed := term.IsTerminal(int(os.Stdin.Fd()))
	if typed {
		// What was typed or scanned before a question is no answer to it.
		_ = unix.IoctlSetInt(int(os.Stdin.Fd()), unix.TCFLSH, unix.TCIFLUSH)
	}
	for {
		fmt.Fprint(os.Stderr, paletteFor(os.Stderr).bold(oneLine(question)), " ")
		line, err := d.read(ctx)
		if !typed || err != nil {
			fmt.Fprintln(os.Stderr, oneLine(line))
		}
		if line != "" || err != nil {
			return line, err
		}
	}
}

func (d *dialogue) read(ctx context.Context) (string, error) {
	if d.lines == nil {
		d.lines = bufio.NewScanner(os.Stdin)
	}
	if d.pending == nil {
		d.pending = make(chan bool, 1)
		go func(got chan<- bool) { got <- d.lines.Scan() }(d.pending)
	}
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case got := <-d.pending:
		if d.pending = nil; got {
			return strings.TrimSpace(d.lines.Text()), nil
		} else if err := d.lines.Err(); err != nil {
			return "", fmt.Errorf("read the answer: %w", err)
		}
		return "", io.EOF
	}
}

// label asks for a name or a serial number. A person is asked again after a bad
// one; piped answers could then go to the wrong questions, so there it is an error.
func (d *dialogue) label(ctx context.Context, question string) (string, error) {
	for {
		line, err := d.ask(ctx, question)
		if err != nil {
			return "", err
		}
		label, err := qualify.Label(line)
		if err == nil || !term.IsTerminal(int(os.Stdin.Fd())) {
			return label, err
		}
		fmt.Fprintf(os.Stderr, "That will not do: %v.\n", err)
	}
}

func (d *dialogue) confirm(ctx context.Context, question string) (bool, error) {
	for {
		answer, err := d.ask(ctx, question+" [y/n]")
		switch answer = strings.ToLower(answer); {
		case errors.Is(err, io.EOF):
			return false, errors.New("the input ended")
		case err != nil:
			return false, err
		case answer == "y" || answer == "yes" || answer == "n" || answer == "no":
			return answer[0] == 'y', nil
		case !term.IsTerminal(int(os.Stdin.Fd())):
			return false, fmt.Errorf("%q is neither y nor n", answer)
		}
	}
}
