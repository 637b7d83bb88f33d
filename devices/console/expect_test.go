package console

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func unmet(t *testing.T, s *Stream, q Query, says string) (forbidden bool) {
	t.Helper()
	if q.Within == 0 {
		q.Within = 30 * time.Millisecond
	}
	m, err := s.Expect(t.Context(), q)
	u, ok := errors.AsType[*Unmet](err)
	if !ok || !strings.Contains(u.Text, says) {
		t.Fatalf("%+v gave %+v, %v; want it unmet, with %q", q, m, err, says)
	}
	return u.Forbidden
}

func TestEachMatchUsesUpItsText(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	w.print("\x00a=1 b=2\r\n\x1b[1;31mred\x1b[0m text\r\n\x1b[1;32muart:~$ \x1b[m")
	for _, want := range []string{"^a=1", "b=2$", "^red text$", `uart:~\$ `} {
		expect(t, s, Query{Want: want})
	}
	unmet(t, s, Query{Want: "a=1|uart"}, "the board printed nothing")
	w.print("other\n")
	s.Now()
	unmet(t, s, Query{Want: "missing"}, `saw "other"`)
	expect(t, s, Query{Want: "other"}) // a wait that failed used nothing up
}

func TestNothingFromBeforeARestartMatches(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	for range 50 {
		w.print("ready\nrea")
		s.Restart(s.Now())
		w.print("dy\nnew\n")
		expect(t, s, Query{Want: "new", Never: "ready"})
	}
}

func TestAGroupWaitsForTheRestOfItsNumber(t *testing.T) {
	s := &Stream{history: history{readers: map[*Reader]bool{}}}
	// Its time is ahead, so that the line cannot seem settled on a slow machine.
	s.add(Chunk{Time: time.Now().Add(patience / 2), Data: []byte("count=12")})
	time.AfterFunc(20*time.Millisecond, func() { s.update(func() { s.add(Chunk{Time: time.Now(), Data: []byte("34")}) }) })
	if m := expect(t, s, Query{Want: `count=(?P<n>\d+)`}); m.Groups["n"] != "1234" {
		t.Fatalf("got %+v", m)
	}
}

func TestWholeLineWaitsForItsEndButNotForAPrompts(t *testing.T) {
	s := &Stream{history: history{readers: map[*Reader]bool{}}}
	s.add(Chunk{Time: time.Now().Add(patience / 2), Data: []byte("version 1.")}) // ahead, as above
	time.AfterFunc(20*time.Millisecond, func() { s.update(func() { s.add(Chunk{Time: time.Now(), Data: []byte("2\n$ ")}) }) })
	if m := expect(t, s, Query{Want: "version", WholeLine: true}); m.Line != "version 1.2" {
		t.Fatalf("got %+v", m)
	}
	began := time.Now()
	if expect(t, s, Query{Want: `\$ `, WholeLine: true, Within: patience}); time.Since(began) >= patience {
		t.Fatal("the prompt matched only at the deadline")
	}
}

func TestSendSeesOnlyWhatFollowsItsEcho(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	w.answer(func(line string) string {
		half := len(line) / 2 // a shell wraps at its width
		return "OK stale\r\n$ " + line[:half] + "\r\n" + line[half:] + "\r\ndone\r\n"
	})
	expect(t, s, Query{Send: new("say OK please"), Want: "done", Never: "OK"})

	w = newWire(t)
	s = w.follow(Options{})
	w.answer(func(line string) string { return line + "\r\ndone\r\n" })
	must(t, s.Send(t.Context(), "say OK"))
	expect(t, s, Query{Want: "done", Never: "OK"})
}

func TestABoardWithNoEcho(t *testing.T) {
	for _, echo := range []bool{true, false} {
		w := newWire(t)
		s := w.follow(Options{Echo: &echo})
		w.answer(func(string) string { return "pong\n" })
		if q := (Query{Send: new("ping"), Want: "pong"}); echo {
			unmet(t, s, q, "echo: false")
		} else {
			expect(t, s, q)
		}
	}
}

func TestEverySendsAgain(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	asked := 0
	w.answer(func(line string) string {
		asked++
		return line + "\n" + strings.Repeat("*", asked) + "\n"
	})
	expect(t, s, Query{Send: new("peers"), Every: time.Millisecond, Want: `^\*{3}$`, Never: "peers"})
}

func TestNever(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	w.print("fine\n")
	_, err := s.Expect(t.Context(), Query{Never: "FAULT", Within: 20 * time.Millisecond})
	must(t, err)
	w.print("USAGE FAULT 7")
	s.Now()
	if !unmet(t, s, Query{Never: `FAULT \d+`}, "USAGE FAULT 7") {
		t.Fatal("it was taken for a timeout")
	}
}

func TestAnEndlessLine(t *testing.T) {
	w := newWire(t)
	s := w.follow(Options{})
	go w.print(strings.Repeat("x", 1<<20) + "needle" + strings.Repeat("x", 1<<20) + "n=5;" + strings.Repeat("x", 1<<20) + "end")
	for _, want := range []string{"needle", `n=\d+`, "end"} {
		if m := expect(t, s, Query{Want: want}); len(m.Line) > maxLine+maxRead {
			t.Fatalf("kept %d bytes of the line", len(m.Line))
		}
	}
}

func TestBadPatterns(t *testing.T) {
	for _, bad := range []string{"(", `done\r\n`} {
		if _, err := compile(bad); !errors.Is(err, ErrPattern) {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

// agrees checks that the search for needles never hides a match.
func agrees(t interface{ Fatalf(string, ...any) }, expression string, text []byte) {
	p, err := compile(expression)
	if err != nil || p == nil {
		return
	}
	if got, want := p.find(text), regexp.MustCompile(expression).FindSubmatchIndex(text); !slices.Equal(got, want) {
		t.Fatalf("%q in %q: got %v, want %v", expression, text, got, want)
	}
}

func TestNeedlesHideNoMatch(t *testing.T) {
	join := func(t *rapid.T, label string, parts ...string) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 7).Draw(t, label), "")
	}
	rapid.Check(t, func(t *rapid.T) {
		expression := join(t, "pattern", "ab", "k", "S", "é", "|", "(a|bc)", "(?i)", "?", "*", "+", "{0,2}", "{2}", ".", `\d`, "^", "$", "\uFFFD")
		for range 20 {
			agrees(t, expression, []byte(join(t, "text", "a", "b", "B", "c", "K", "\u212a", "s", "ſ", "É", "1", "\xff")))
		}
	})
}

func FuzzPattern(f *testing.F) {
	f.Add(`(?i)id=(\w+)|ok`, []byte("ID=7"))
	f.Fuzz(func(t *testing.T, expression string, text []byte) { agrees(t, expression, text) })
}

func TestWhereOutputIsCutMakesNoDifference(t *testing.T) {
	matches := func(t *rapid.T, pieces []string) (found []string) {
		s := &Stream{history: history{readers: map[*Reader]bool{}}}
		for _, piece := range pieces {
			s.add(Chunk{Data: []byte(piece)})
		}
		for {
			m, err := s.Expect(t.Context(), Query{Want: `v=(?P<v>\d+)`})
			if err != nil {
				return found
			}
			found = append(found, m.Groups["v"])
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"v=", "1", "23", " ", "\r\n", "\n", "\x1b[0m", "\xff"})).Draw(t, "text"), "")
		var pieces []string
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "cut")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		var want []string
		for _, m := range regexp.MustCompile(`v=(\d+)`).FindAllStringSubmatch(strings.ReplaceAll(text, "\x1b[0m", ""), -1) {
			want = append(want, m[1])
		}
		if got := matches(t, pieces); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
