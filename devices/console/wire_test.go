package console

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"
)

// patience is how long a test waits for what must happen.
const patience = time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wire is a serial port whose far end the test holds. Each plug makes a new
// terminal behind the same path, as udev's by-id links do.
type wire struct {
	t    testing.TB
	path string
	far  *os.File
}

func newWire(t testing.TB) *wire {
	w := &wire{t: t, path: filepath.Join(t.TempDir(), "port")}
	w.plug()
	return w
}

func (w *wire) plug() {
	far, near, err := pty.Open()
	must(w.t, err)
	w.t.Cleanup(func() { far.Close(); near.Close() })
	_, err = term.MakeRaw(int(near.Fd()))
	must(w.t, err)
	w.far = far
	must(w.t, os.Symlink(near.Name(), w.path))
}

func (w *wire) unplug() {
	must(w.t, os.Remove(w.path))
	w.far.Close()
}

func (w *wire) print(text string) {
	if _, err := w.far.WriteString(text); err != nil {
		w.t.Error(err)
	}
}

func (w *wire) dial(context.Context) (Conn, error) { return (&Serial{Path: w.path}).Open() }

func (w *wire) follow(options Options) *Stream {
	s := Follow(w.dial, options, nil)
	w.t.Cleanup(s.Close)
	return s
}

// answer plays a board that replies to each line, until the port is closed.
func (w *wire) answer(reply func(line string) string) {
	far := w.far
	go func() {
		buffer, held := make([]byte, 4096), ""
		for {
			n, err := far.Read(buffer)
			if err != nil {
				return
			}
			for held += string(buffer[:n]); strings.Contains(held, "\r"); {
				var line string
				line, held, _ = strings.Cut(held, "\r")
				_, _ = far.WriteString(reply(line))
			}
		}
	}()
}

func expect(t testing.TB, s *Stream, q Query) Match {
	t.Helper()
	q.Within = patience
	m, err := s.Expect(t.Context(), q)
	must(t, err)
	return m
}
