package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"hilrig/rig"
)

// progress shows a run on standard error: a line for each job that has ended
// and, on a terminal, a live one for each that is running.
type progress struct {
	mu      sync.Mutex
	palette palette
	live    bool
	running []*stage
	counts  rig.Summary
	began   time.Time
	pending strings.Builder // ended jobs that the next frame will show
	drawn   int             // live lines on the screen
	stop    chan struct{}
}

type stage struct {
	job, text string
	began     time.Time
}

func newProgress() *progress {
	p := &progress{palette: paletteFor(os.Stderr), live: isTerminal(os.Stderr), began: time.Now(), stop: make(chan struct{})}
	if p.live {
		go p.animate()
	}
	return p
}

func (p *progress) Stage(job, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.running, func(s *stage) bool { return s.job == job }); i >= 0 {
		p.running[i].text = text
	} else {
		p.running = append(p.running, &stage{job, text, time.Now()})
	}
	// A log should say why nothing is happening.
	if !p.live && (text == "building" || strings.HasPrefix(text, "waiting")) {
		fmt.Fprintf(os.Stderr, "%-7s %s: %s\n", "", oneLine(job), oneLine(text))
	}
}

func (p *progress) Finished(job string, rows []rig.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var facts []string
	if i := slices.IndexFunc(p.running, func(s *stage) bool { return s.job == job }); i >= 0 {
		facts = []string{brief(time.Since(p.running[i].began).Seconds())}
		p.running = slices.Delete(p.running, i, i+1)
	}
	if len(rows) == 0 {
		return
	}
	var counts rig.Summary
	worst := &rows[0]
	for i := range rows {
		counts.Add(rows[i].Status)
		p.counts.Add(rows[i].Status)
		if rows[i].Status.Rank() > worst.Status.Rank() {
			worst = &rows[i]
		}
	}
	if len(rows) > 1 {
		facts = slices.Insert(facts, 0, tally(counts))
	}
	line := p.palette.word(worst.Status) + " " + oneLine(strings.TrimSuffix(job, "@"+worst.Target))
	if worst.Target != "" && worst.Target != string(rig.Host) {
		line += " on " + oneLine(worst.Target)
	}
	if worst.Status.Bad() {
		line += ": " + string(worst.Reason)
	}
	if len(facts) > 0 {
		line += p.palette.dim(" (" + strings.Join(facts, ", ") + ")")
	}
	if p.live {
		p.pending.WriteString(line + "\n")
	} else {
		fmt.Fprintln(os.Stderr, line)
	}
}

func (p *progress) animate() {
	frames := time.NewTicker(80 * time.Millisecond)
	defer frames.Stop()
	for frame := 0; ; frame++ {
		select {
		case <-p.stop:
			return
		case <-frames.C:
			p.draw(p.liveLines(frame))
		}
	}
}

func (p *progress) liveLines(frame int) (lines []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	width, height, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	for _, s := range p.running[:min(len(p.running), max(height/2, 1))] {
		lines = append(lines, fmt.Sprintf("%c       %s %s", spinner[frame%len(spinner)], oneLine(s.job),
			p.palette.dim(oneLine(s.text)+", "+time.Since(s.began).Truncate(time.Second).String())))
	}
	if so := tally(p.counts); so != "" {
		lines = append(lines, p.palette.dim("        "+so+" in "+time.Since(p.began).Truncate(time.Second).String()))
	}
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, width-1, "…") // a wrapped line could not be erased
	}
	return lines
}

// draw replaces the live lines, and puts the jobs that have ended above them.
func (p *progress) draw(lines []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	frame := "\r"
	if p.drawn > 0 {
		frame += ansi.CursorUp(p.drawn)
	}
	frame += ansi.EraseScreenBelow + p.pending.String()
	for _, line := range lines {
		frame += line + "\n"
	}
	p.pending.Reset()
	p.drawn = len(lines)
	fmt.Fprint(os.Stderr, frame)
}

// Close leaves only the ended jobs on the screen.
func (p *progress) Close() {
	if p.live {
		p.stop <- struct{}{}
		p.draw(nil)
	}
	fmt.Fprintln(os.Stderr)
}
