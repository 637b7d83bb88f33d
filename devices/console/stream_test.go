package console

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestFollowsAPortThatReturnsUnderAnotherName(t *testing.T) {
	w := newWire(t)
	gaps := make(chan Gap, 1)
	s := Follow(w.dial, Options{Wait: patience}, func(g Gap) { gaps <- g })
	defer s.Close()
	r := s.From(s.Now())
	w.print("before\n")
	expect(t, s, Query{Want: "before"})
	w.unplug()
	must(t, s.Gone(t.Context(), 1))
	w.plug()
	w.print("after\n")
	expect(t, s, Query{Want: "after"})

	var story string
	for c, got := r.Pending(); got; c, got = r.Pending() {
		if story += string(c.Data); c.Gap != nil {
			story += "<gap>"
		}
	}
	if gap := <-gaps; story != "before\n<gap>after\n" || gap.Expected || !gap.To.After(gap.From) {
		t.Fatalf("read %q, with the gap %+v", story, gap)
	}
}

func TestAnAbsentConsoleIsNeverASilentBoard(t *testing.T) {
	for name, wait := range map[string]time.Duration{"lost": time.Millisecond, "still awaited": patience} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			s := w.follow(Options{Wait: wait})
			w.unplug()
			must(t, s.Gone(t.Context(), 1))
			for _, q := range []Query{{Want: "x"}, {Never: "x"}} {
				q.Within = 50 * time.Millisecond
				if _, err := s.Expect(t.Context(), q); err == nil || !strings.Contains(err.Error(), "went away") {
					t.Errorf("%+v gave %v", q, err)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if _, err := s.From(s.Now()).Next(ctx); err == nil || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a reader got %v", err)
			}
		})
	}
}

func TestChildrenDoNotInheritAPort(t *testing.T) {
	w := newWire(t)
	list := func() string {
		out, err := exec.Command("ls", "/proc/self/fd").Output()
		must(t, err)
		return string(out)
	}
	before := list()
	w.follow(Options{})
	if after := list(); after != before {
		t.Fatalf("a child had descriptors %q, and now has %q", before, after)
	}
}

func TestAPortWorksPastDescriptor1023(t *testing.T) {
	w := newWire(t)
	for fd := 0; fd < 1024; {
		var err error
		fd, err = unix.Open(os.DevNull, unix.O_CLOEXEC, 0)
		must(t, err)
		defer unix.Close(fd)
	}
	s := w.follow(Options{})
	w.print("hello\n")
	expect(t, s, Query{Want: "hello"})
}

func TestAWriteThatNobodyReadsEnds(t *testing.T) {
	s := newWire(t).follow(Options{Wait: 20 * time.Millisecond})
	if err := s.Write(t.Context(), make([]byte, 1<<20)); err == nil || !strings.Contains(err.Error(), "takes no input") {
		t.Fatalf("got %v", err)
	}
	s = newWire(t).follow(Options{Wait: time.Hour})
	time.AfterFunc(10*time.Millisecond, s.Close)
	if s.Write(t.Context(), make([]byte, 1<<20)) == nil {
		t.Fatal("a write outlived Close")
	}
}

func TestPacedInput(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{Pace: 5 * time.Millisecond, Newline: "crlf"})
	began := time.Now()
	must(t, s.Send(t.Context(), "abcdef"))
	got := make([]byte, 8)
	_, err := io.ReadFull(w.far, got)
	if took := time.Since(began); err != nil || string(got) != "abcdef\r\n" || took < 35*time.Millisecond {
		t.Fatalf("sent %q in %v: %v", got, took, err)
	}
}

func TestTCPConsoleReconnects(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	s := Follow(func(ctx context.Context) (Conn, error) { return OpenTCP(ctx, l.Addr().String()) }, Options{Wait: patience}, nil)
	defer s.Close()
	for _, text := range []string{"first", "second"} {
		conn, err := l.Accept()
		must(t, err)
		_, err = io.WriteString(conn, text+"\n")
		must(t, errors.Join(err, conn.Close()))
		expect(t, s, Query{Want: text})
	}
}

func TestCommandConsole(t *testing.T) {
	follow := func(script string, wait time.Duration) *Stream {
		s := Follow(func(context.Context) (Conn, error) { return OpenCommand([]string{"sh", "-c", script}, "") }, Options{Newline: "lf", Wait: wait}, nil)
		t.Cleanup(s.Close)
		return s
	}
	s := follow(`test -t 1 && while read line; do echo "$line"; echo "got $line"; done`, patience)
	expect(t, s, Query{Send: new("ping"), Want: "^got ping$"})

	s = follow(`echo no probe >&2; exit 4`, time.Millisecond)
	if _, err := s.Expect(t.Context(), Query{Want: "x", Within: patience}); err == nil || !strings.Contains(err.Error(), `exit status 4: "no probe"`) {
		t.Fatalf("got %v", err)
	}
}

// Each port gets 3 s of 1 Mbaud as fast as it will take it, and one gets more than the history holds.
func TestThirtyTwoConsolesLoseNoByte(t *testing.T) {
	var all sync.WaitGroup
	for i := range 32 {
		size := 300_000
		if i == 0 {
			size = HistoryBytes + 1<<20
		}
		w := newWire(t)
		s := w.follow(Options{})
		r, sent := s.From(s.Now()), make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(sent)
		all.Go(func() { w.print(string(sent)) })
		all.Go(func() {
			sum := sha256.New()
			for n := 0; n < size; {
				c, err := r.Next(t.Context())
				if err != nil {
					t.Error(err)
					return
				}
				n += len(c.Data)
				sum.Write(c.Data)
			}
			if want := sha256.Sum256(sent); !bytes.Equal(sum.Sum(nil), want[:]) {
				t.Errorf("console %d changed its bytes", i)
			}
		})
	}
	all.Wait()
}

func TestForgottenOutputIsNeverCalledClean(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	w.print("FAULT\n" + strings.Repeat(strings.Repeat(".", 999)+"\n", HistoryBytes/900))
	if _, err := s.Expect(t.Context(), Query{Never: "FAULT"}); !errors.Is(err, ErrOverrun) {
		t.Fatalf("got %v", err)
	}
}

func TestReplugsLeakNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	w := newWire(t)
	s := Follow(w.dial, Options{Wait: patience}, nil)
	for i := 1; i < 20; i++ {
		s.Suspend()
		s.Resume()
		must(t, s.Connected(t.Context(), i))
	}
	r := s.From(s.Now())
	s.Close()
	if _, err := r.Next(t.Context()); !errors.Is(err, io.EOF) {
		t.Fatalf("after Close: %v", err)
	}
}

func TestSendingToABoardThatIsOffEnds(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{Wait: 10 * time.Millisecond})
	s.Excuse(true)
	w.unplug()
	must(t, s.Gone(t.Context(), 1))
	if err := s.Send(t.Context(), "hello"); err == nil || !strings.Contains(err.Error(), "the board is off") {
		t.Fatalf("got %v", err)
	}
}
