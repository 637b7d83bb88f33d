package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"hilrig/devices"
	"hilrig/devices/meter"
	"hilrig/rig"
)

const (
	// journalEvery is how much of a recorded current one observation holds.
	journalEvery = time.Minute
	// backwards is the negative current, in amperes, that a meter's offset cannot explain.
	backwards = 0.002
)

// metering reads a board's meter for all who want it, since a meter has one reader.
type metering struct {
	stop  func()
	ended chan struct{} // closed once err is set
	err   error

	began    time.Time
	users    int         // under the board's lock
	recorded atomic.Bool // its readings go into the journal

	mu      sync.Mutex
	history meter.History
	windows map[*meter.Window]bool
}

// useMeter starts the readings unless they are running, and waits for the first.
func (b *board) useMeter(ctx context.Context) (m *metering, done func(), err error) {
	if b.Meter == nil {
		return nil, nil, b.lacks("meter", "a meter key")
	}
	b.metered.Lock()
	defer b.metered.Unlock()
	if b.metering == nil {
		if b.metering, err = b.startMeter(ctx); err != nil {
			return nil, nil, b.meterFault(ctx, err)
		}
	}
	m = b.metering
	m.users++
	return m, func() {
		b.metered.Lock()
		defer b.metered.Unlock()
		if m.users--; m.users == 0 {
			m.stop()
			b.metering = nil
		}
	}, nil
}

func (b *board) meterFault(ctx context.Context, err error) error {
	return blame(ctx, rig.Capture, fmt.Errorf("%s: meter: %w", b.Name, err))
}

func (b *board) startMeter(ctx context.Context) (*metering, error) {
	device, err := b.Meter.Open(ctx, b.hold.site())
	if err != nil {
		return nil, err
	}
	first, err := device.Read(ctx)
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	reading, cancel := context.WithCancel(context.Background())
	m := &metering{ended: make(chan struct{}), began: first.Time, windows: map[*meter.Window]bool{}}
	m.history.Keep, m.stop = time.Duration(MaxLast)+time.Second, func() { cancel(); <-m.ended }
	m.add(first) // now, so that the shortest window has it
	go func() {
		defer close(m.ended)
		defer device.Close()
		for m.err == nil {
			var r devices.Reading
			if r, m.err = device.Read(reading); m.err == nil {
				m.add(r)
			}
		}
	}()
	return m, nil
}

func (m *metering) add(r devices.Reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history.Add(r)
	for w := range m.windows {
		w.Add(r)
	}
}

// watch gathers readings until take is called, which with more goes straight on to the next window.
func (m *metering) watch(from time.Time) (take func(more bool) *meter.Window) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.history.Between(from, time.Now())
	m.windows[w] = true
	return func(more bool) *meter.Window {
		m.mu.Lock()
		defer m.mu.Unlock()
		taken := *w
		if *w = (meter.Window{}); !more {
			delete(m.windows, w)
		}
		return &taken
	}
}

// wait lets time pass, and returns what ended the readings meanwhile.
func (m *metering) wait(ctx context.Context, d time.Duration) error {
	select {
	case <-m.ended:
	case <-ctx.Done():
	case <-time.After(d):
	}
	select {
	case <-m.ended:
		return m.err
	default:
		return context.Cause(ctx)
	}
}

// Measure reads a board's meter over a window of time.
type Measure struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// For is a window that starts now.
	For rig.Duration `json:"for,omitempty" yaml:"for"`
	// Last is a window that ends now, in a current that is being recorded.
	Last rig.Duration `json:"last,omitempty" yaml:"last"`
}

const (
	// DefaultWindow is how long a Measure lasts when it names no time.
	DefaultWindow = rig.Duration(time.Second)
	// MaxLast limits Measure.Last.
	MaxLast = rig.Duration(time.Minute)
	// CurrentCapture, in a suite's capture, stands for the meters of its boards.
	CurrentCapture = "current"
)

func (Measure) ShortKey() string { return "for" }

func (Measure) onlyWatches() {}

// Window is the length of the window.
func (m Measure) Window() time.Duration { return time.Duration(cmp.Or(m.For, m.Last, DefaultWindow)) }

func (m Measure) Check() error {
	switch {
	case m.For != 0 && m.Last != 0:
		return errors.New("give for or last, not both")
	case m.Last > MaxLast:
		return errors.New("last can be at most 1m; measure a longer window with for")
	}
	return nil
}

func (m Measure) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, m.Board, &m, o, (*board).doMeasure)
}

func (b *board) doMeasure(ctx context.Context, a *Measure, o *rig.Observation) error {
	window := a.Window()
	o.Summary = fmt.Sprint("current over ", window)
	m, done, err := b.useMeter(ctx)
	if err != nil {
		return err
	}
	defer done()
	recorded := m.recorded.Load()
	from := o.Started.Add(-time.Duration(a.Last))
	switch {
	case a.Last == 0:
		from = slices.MaxFunc([]time.Time{from, m.began}, time.Time.Compare)
	case !recorded:
		return fmt.Errorf("last looks back, but the current of %s is not being recorded; use for, or give the suite capture: [current]", b.Name)
	case from.Before(m.began):
		return rig.Faultf(rig.Prepare, "%s: wanted the last %v of current; the recording began %v ago", b.Name, window, o.Started.Sub(m.began).Round(time.Millisecond))
	}
	take := m.watch(from)
	err = m.wait(ctx, time.Until(from.Add(window)))
	w := take(false)
	if err == nil && len(w.Series) == 0 {
		err = fmt.Errorf("it gave no reading in %v; measure for longer", window)
	}
	if err != nil {
		return b.meterFault(ctx, err)
	}
	total := w.Total()
	gap := max(w.Gap, total.First.Sub(from), from.Add(window).Sub(total.Last))
	o.Summary += fmt.Sprintf(", from %d readings at most %v apart", total.Count, gap.Round(100*time.Microsecond))
	o.Values, o.Measurements = meterFigures(total, window, gap)
	if !recorded {
		o.Series = seriesOf(w)
	}
	// Any current would pass an upper limit if it were read backwards.
	if total.Max < 0 && total.Mean() < -backwards {
		return b.meterFault(ctx, fmt.Errorf("the current flows backwards, at %.3g A; swap the wires at the shunt", total.Mean()))
	}
	return nil
}

func meterFigures(total meter.Span, window, gap time.Duration) (map[string]string, []rig.Measurement) {
	return map[string]string{"readings": fmt.Sprint(total.Count), "gap": fmt.Sprintf("%.6f", gap.Seconds())}, []rig.Measurement{
		{Name: "current", Value: total.Mean(), Unit: "A"},
		{Name: "peak_current", Value: max(total.Max, -total.Min), Unit: "A"},
		{Name: "charge", Value: total.Mean() * window.Seconds(), Unit: "C"},
		{Name: "voltage", Value: total.Volts(), Unit: "V"},
		{Name: "min_voltage", Value: total.MinVolts, Unit: "V"},
	}
}

// Takes names all that a limit may apply to.
func (Measure) Takes() (names []string) {
	values, measurements := meterFigures(meter.Span{}, 0, 0)
	for _, m := range measurements {
		names = append(names, m.Name)
	}
	return slices.AppendSeq(names, maps.Keys(values))
}

func seriesOf(w *meter.Window) []rig.Sample {
	series := make([]rig.Sample, len(w.Series))
	for i, s := range w.Series {
		series[i] = rig.Sample{Time: s.First, Min: s.Min, Mean: s.Mean(), Max: s.Max}
	}
	return series
}

// RecordCurrent reports the current of each held board that has a meter, until
// stop. That is called before Release, after an error too, and returns what cut
// a recording short. Errors are *rig.Faults.
func (h *Hold) RecordCurrent(ctx context.Context) (stop func() error, err error) {
	recording, cancel := context.WithCancel(context.Background())
	var all errgroup.Group
	stop = func() error { cancel(); return all.Wait() }
	if !slices.ContainsFunc(h.boards, func(b *board) bool { return b.Meter != nil }) {
		return stop, rig.Faultf(rig.MissingPrerequisite, "no board of this suite has a meter; give it a meter key in the bench file")
	}
	for _, b := range h.boards {
		if b.Meter == nil {
			continue
		}
		m, done, err := b.useMeter(ctx)
		if err != nil {
			return stop, err
		}
		m.recorded.Store(true)
		all.Go(func() error {
			defer done()
			return b.journalCurrent(recording, m)
		})
	}
	return stop, nil
}

func (b *board) journalCurrent(ctx context.Context, m *metering) (err error) {
	for take := m.watch(m.began); err == nil; {
		err = m.wait(ctx, journalEvery)
		if w := take(err == nil); len(w.Series) > 0 {
			total := w.Total()
			b.hold.observe(rig.Observation{
				Action: "measure", Device: b.Name, Started: total.First, Seconds: total.Last.Sub(total.First).Seconds(),
				Summary: fmt.Sprintf("current recorded: mean %.4g A, peak %.4g A", total.Mean(), total.Max), Series: seriesOf(w),
			})
		}
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return b.meterFault(context.Background(), err)
}
