package report

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hilrig/captures/air"
	"hilrig/captures/trace"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

// What a timeline holds. Past maxMarks a lane keeps as many again from around
// problems, and otherwise only counts.
const (
	maxRecordings = 20
	maxLanes      = 64
	maxMarks      = 3000
	maxPoints     = 8000
	maxBuckets    = 1024
)

// recording is one run's timeline. Its times are seconds from Start.
type recording struct {
	Run     string    `json:"run"`
	Name    string    `json:"name"`
	Start   time.Time `json:"start"`
	Seconds float64   `json:"seconds"`
	Lanes   []*lane   `json:"lanes"`

	index    map[[2]string]*lane
	problems []float64 // when each job that went wrong ended, in order
	notes    []string
	traffic  *trace.Trace
}

// laneKinds is the order in which lanes are drawn.
var laneKinds = []string{"jobs", "actions", "power", "line", "current", "console", "packets", "radio"}

type lane struct {
	Name  string `json:"name"`
	Kind  string `json:"kind"`
	Marks []mark `json:"marks,omitempty"`
	// Curve has the time, and the least, mean and greatest value until the next point.
	// A point whose least is above its greatest starts a gap.
	Curve [][4]float64 `json:"curve,omitempty"`
	// Counts has the number of records in each Width seconds, for a lane that could not mark them all.
	Counts []int   `json:"counts,omitempty"`
	Width  float64 `json:"width,omitempty"`
	total  int
}

type mark struct {
	At      float64    `json:"at"`
	Seconds float64    `json:"for,omitempty"`
	Text    string     `json:"text"`
	Status  rig.Status `json:"status,omitempty"`
}

// recordingsOf reads the journal and the trace of each run that has one.
func recordingsOf(dir string, report *rig.Report) (recordings []*recording) {
	for i := range report.Runs {
		run := &report.Runs[i]
		input := filepath.Join(dir, run.Input)
		if len(recordings) == maxRecordings {
			break
		} else if run.Input != "" && !filepath.IsLocal(run.Input) {
			continue
		}
		r := &recording{Run: run.ID, Name: cmp.Or(run.Name, run.ID), Start: run.Started, Seconds: run.Seconds, index: map[[2]string]*lane{}}
		if exists(filepath.Join(input, evidence.JournalFile)) {
			r.readJournal(input, report.Results)
			if path := filepath.Join(input, evidence.TraceFile); exists(path) {
				r.readTrace(path)
			}
		} else if isCapture(headOf(input)) {
			r.readTrace(input)
		}
		if r.finish(); len(r.Lanes) > 0 {
			recordings = append(recordings, r)
		}
	}
	return recordings
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// at returns a time on the recording's clock, to the microsecond.
func (r *recording) at(t time.Time) float64 {
	if r.Start.IsZero() {
		r.Start = t
	}
	seconds := float64(t.Sub(r.Start).Microseconds()) / 1e6
	r.Seconds = max(r.Seconds, seconds)
	return seconds
}

func (r *recording) lane(kind, name string) *lane {
	key := [2]string{kind, name}
	if r.index[key] == nil {
		r.index[key] = &lane{Kind: kind, Name: name}
		r.Lanes = append(r.Lanes, r.index[key])
	}
	return r.index[key]
}

func (l *lane) add(m mark) {
	if l.total++; len(l.Marks) < maxMarks || m.Status != "" && m.Status.Bad() && len(l.Marks) < 2*maxMarks {
		m.Text, m.Seconds = visible(shortened(m.Text, maxLineBytes)), math.Round(m.Seconds*1e6)/1e6
		l.Marks = append(l.Marks, m)
	}
}

func (r *recording) readJournal(dir string, rows []rig.Result) {
	worst := map[string]*rig.Result{}
	for i := range rows {
		if row := &rows[i]; row.Run == r.Run && (worst[row.Job] == nil || row.Status.Rank() > worst[row.Job].Status.Rank()) {
			worst[row.Job] = row
		}
	}
	started := map[string]float64{}
	for event, err := range evidence.Outline(dir) {
		if err != nil {
			r.notes = append(r.notes, "the journal is damaged, and is drawn up to there")
			return
		}
		at := r.at(event.Time)
		began, wasStarted := started[event.JobID]
		switch row := worst[event.JobID]; {
		case event.Type == rig.JobStarted:
			started[event.JobID] = at
		case event.Type == rig.JobFinished && wasStarted && row != nil:
			r.lane("jobs", row.Target).add(mark{began, at - began, event.JobID, row.Status})
			if row.Status.Bad() {
				r.problems = append(r.problems, at)
			}
		case event.Observation != nil:
			r.observe(event.Observation)
		}
	}
}

func (r *recording) observe(o *rig.Observation) {
	m := mark{At: r.at(o.Started), Seconds: o.Seconds, Text: o.Summary}
	if image, _, _ := strings.Cut(strings.TrimPrefix(o.Summary, "flash "), ", "); o.Action == "flash" && filepath.IsAbs(image) {
		m.Text = strings.Replace(m.Text, image, filepath.Base(image), 1) // a bar has no room for its folder
	}
	if o.Fault != nil {
		m.Status, m.Text = o.Fault.Reason.Status(), m.Text+": "+firstLine(o.Fault.Detail)
	}
	switch words := strings.Fields(o.Summary); {
	case len(o.Series) > 0:
		l := r.lane("current", o.Device+" current")
		l.add(m)
		for _, s := range o.Series {
			l.Curve = append(l.Curve, [4]float64{r.at(s.Time), s.Min, s.Mean, s.Max})
		}
		l.Curve = append(l.Curve, [4]float64{max(m.At+m.Seconds, l.Curve[len(l.Curve)-1][0]), 1, 0, 0})
	case o.Action == "power":
		r.lane("power", o.Device+" power").switched(m, o, strings.Contains(o.Summary, "cycle"))
	case o.Action == "line" && len(words) > 1:
		r.lane("line", o.Device+" "+words[1]).switched(m, o, words[len(words)-1] == "pulse")
	default:
		r.lane("actions", joined(" ", o.Device, "actions")).add(m)
	}
}

// switched draws the state that an action left. A pulse is in the other state while it lasts.
func (l *lane) switched(m mark, o *rig.Observation, pulse bool) {
	l.add(m)
	level, known := map[string]float64{"off": 0, "on": 1}[o.Values["state"]]
	end := m.At + m.Seconds
	if !known || o.Fault != nil {
		l.Curve = append(l.Curve, [4]float64{end, 1, 0, 0})
		return
	}
	if pulse {
		l.Curve = append(l.Curve, [4]float64{m.At, 1 - level, 1 - level, 1 - level})
	}
	l.Curve = append(l.Curve, [4]float64{end, level, level, level})
}

func (r *recording) readTrace(path string) {
	packets := false
	notes, err := trace.Walk(context.Background(), []string{path}, trace.Options{}, func(e trace.Entry) error {
		line, isText := e.Text()
		kind := "packets"
		switch {
		case isText && e.Interface == "rig": // the journal has these
			return nil
		case isText:
			kind = "console"
		case air.Radio(e.LinkType) != "":
			kind = "radio"
		default:
			packets = true
		}
		l, at := r.lane(kind, e.Interface), r.at(e.Time)
		if l.count(at); len(l.Marks) < maxMarks || len(l.Marks) < 2*maxMarks && r.nearProblem(at) {
			if !isText {
				line = e.Summary()
			}
			l.Marks = append(l.Marks, mark{At: at, Text: logText([]byte(line))})
		}
		return nil
	})
	if err == nil && packets {
		r.traffic, err = trace.Analyse(context.Background(), []string{path}, trace.Options{})
	}
	if err != nil {
		notes = append(notes, err.Error())
	}
	for _, note := range notes {
		r.notes = append(r.notes, strings.ReplaceAll(note, path, filepath.Base(path)))
	}
}

// nearProblem reports whether a job went wrong within the next two seconds.
func (r *recording) nearProblem(at float64) bool {
	i, _ := slices.BinarySearch(r.problems, at)
	return i < len(r.problems) && r.problems[i]-at < 2
}

// count adds a record to its bucket, and widens the buckets when they run out.
func (l *lane) count(at float64) {
	l.total++
	for l.Width = max(l.Width, 0.001); at >= l.Width*maxBuckets; l.Width *= 2 {
		wider := make([]int, (len(l.Counts)+1)/2)
		for i, n := range l.Counts {
			wider[i/2] += n
		}
		l.Counts = wider
	}
	bucket := max(0, int(at/l.Width))
	l.Counts = append(l.Counts, make([]int, max(0, bucket+1-len(l.Counts)))...)
	l.Counts[bucket]++
}

func (r *recording) finish() {
	slices.SortFunc(r.Lanes, func(a, b *lane) int {
		return cmp.Or(slices.Index(laneKinds, a.Kind)-slices.Index(laneKinds, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	if len(r.Lanes) > maxLanes {
		r.notes = append(r.notes, fmt.Sprintf("only the first %d of %d lanes are drawn", maxLanes, len(r.Lanes)))
		r.Lanes = r.Lanes[:maxLanes]
	}
	for _, l := range r.Lanes {
		if l.total == len(l.Marks) {
			l.Counts, l.Width = nil, 0
		} else {
			r.notes = append(r.notes, fmt.Sprintf("%s lists %s of its %s records", l.Name, Grouped(len(l.Marks)), Grouped(l.total)))
		}
		slices.SortStableFunc(l.Curve, func(a, b [4]float64) int { return cmp.Compare(a[0], b[0]) })
		if len(l.Curve) > maxPoints {
			l.Curve = thinned(l.Curve)
		}
	}
}

// thinned joins neighbouring points, and keeps their extremes and the gaps.
func thinned(curve [][4]float64) (thin [][4]float64) {
	isGap := func(p [4]float64) bool { return p[1] > p[3] }
	step, joined := len(curve)/maxPoints+1, 0
	for _, p := range curve {
		if last := len(thin) - 1; last >= 0 && joined < step && !isGap(p) && !isGap(thin[last]) {
			joined++
			t := &thin[last]
			t[1], t[2], t[3] = min(t[1], p[1]), t[2]+(p[2]-t[2])/float64(joined), max(t[3], p[3])
		} else {
			thin, joined = append(thin, p), 1
		}
	}
	return thin
}
