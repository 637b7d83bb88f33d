package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// line opens a line. With lasting, the state that it is given outlives the hold.
func (b *board) line(ctx context.Context, name string, lasting bool) (devices.Line, error) {
	entry := b.Lines[name]
	if entry == nil {
		return nil, b.lacks("line named "+name, "one under lines")
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	site, err := b.site(ctx)
	line := b.lines[name]
	if err != nil || line != nil {
		return line, b.lineFault(ctx, name, err)
	}
	k, err := b.keep(ctx, "line "+name, entry.Keys, !lasting)
	if line = (keptLine{k}); k == nil && err == nil {
		line, err = entry.Open(ctx, site)
	}
	if err == nil {
		b.lines[name] = line
	}
	return line, b.lineFault(ctx, name, err)
}

func (b *board) lineFault(ctx context.Context, name string, err error) error {
	return b.fault(ctx, rig.Power, "line "+name+": ", err)
}

func (b *board) setLine(ctx context.Context, name string, active bool) error {
	line, err := b.line(ctx, name, false)
	if err != nil {
		return err
	}
	return b.lineFault(ctx, name, line.Set(active))
}

// pulse makes a line active for a time, or for the bench's if that is 0. It
// calls ending just before the line is let go, which it is even if ctx ends.
func (b *board) pulse(ctx context.Context, name string, width time.Duration, ending func()) error {
	if err := b.setLine(ctx, name, true); err != nil {
		return err
	}
	console.Pause(ctx, cmp.Or(width, b.Lines[name].Pulse))
	ending()
	return cmp.Or(b.setLine(ctx, name, false), b.lineFault(ctx, name, context.Cause(ctx)))
}

// Line drives one of a board's lines, or watches it. With only a name, it reads the line.
type Line struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	Name  string `json:"name" yaml:"name"`
	// State is on (active), off or pulse.
	State string `json:"state,omitempty" yaml:"state"`
	// For is the width of a pulse, in place of the bench's.
	For rig.Duration `json:"for,omitempty" yaml:"for"`
	// Expect waits for the line to be on or off.
	Expect string `json:"expect,omitempty" yaml:"expect"`
	// Edges waits for that many changes, and times them.
	Edges  int          `json:"edges,omitempty" yaml:"edges"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
}

// MaxEdges limits Line.Edges.
const MaxEdges = 100_000

func (Line) ShortKey() string { return "name" }

func (l Line) Checks() bool { return l.Expect != "" || l.Edges != 0 }

func (l Line) Check() error {
	waits := l.Checks()
	switch {
	case l.Name == "":
		return errors.New("name is missing")
	case l.State != "" && waits, l.Expect != "" && l.Edges != 0:
		return errors.New("give only one of state, expect and edges")
	case l.For != 0 && l.State != "pulse":
		return errors.New("for applies only to a pulse")
	case l.Within != 0 && !waits:
		return errors.New("within needs expect or edges")
	case l.Edges < 0 || l.Edges > MaxEdges:
		return errors.New("edges must be from 1 to 100000")
	}
	return cmp.Or(oneOf("state", l.State, "", "on", "off", "pulse"), oneOf("expect", l.Expect, "", "on", "off"))
}

func (l Line) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, l.Board, &l, o, (*board).doLine)
}

func (b *board) doLine(ctx context.Context, a *Line, o *rig.Observation) error {
	o.Summary = "line " + a.Name
	line, err := b.line(ctx, a.Name, b.hold.request.ByHand && (a.State == "on" || a.State == "off"))
	if err != nil {
		return err
	}
	if a.State != "" {
		o.Summary, o.Values = o.Summary+" "+a.State, map[string]string{"state": onOff(a.State == "on")}
		letGo := func() {
			if a.Name == bench.ResetLine && !b.hold.request.ByHand {
				b.mark(b.stream.Load())
			}
		}
		switch a.State {
		case "pulse":
			return b.pulse(ctx, a.Name, time.Duration(a.For), letGo)
		case "off":
			letGo()
		}
		return b.setLine(ctx, a.Name, a.State == "on")
	}
	limited, cancel := context.WithTimeout(ctx, within(a.Within))
	defer cancel()
	if a.Edges > 0 {
		return b.timeEdges(limited, line, a, o)
	}
	var active bool
	late := host.Until(limited, func() bool {
		active, err = line.Get()
		return err != nil || a.Expect == "" || a.Expect == onOff(active)
	})
	if err != nil {
		return b.lineFault(ctx, a.Name, err)
	}
	o.Summary, o.Values = o.Summary+" is "+onOff(active), map[string]string{"state": onOff(active)}
	if late != nil {
		return blame(ctx, rig.Timeout, fmt.Errorf("%s: wanted line %s %s within %v; it stayed %s", b.Name, a.Name, a.Expect, within(a.Within), onOff(active)))
	}
	return nil
}

// timeEdges measures the time to the first edge, and the mean time spent in each state after it.
func (b *board) timeEdges(ctx context.Context, line devices.Line, a *Line, o *rig.Observation) error {
	var last time.Time
	spent, spells := map[bool]time.Duration{}, map[bool]int{}
	for seen := 0; seen < a.Edges; {
		active, at, err := line.Edge(ctx)
		switch {
		case err != nil && errors.Is(err, ctx.Err()):
			return blame(ctx, rig.Timeout, fmt.Errorf("%s: wanted %d edges on line %s within %v; saw %d", b.Name, a.Edges, a.Name, within(a.Within), seen))
		case err != nil:
			return b.lineFault(ctx, a.Name, err)
		case at.Before(o.Started):
			continue // queued by the kernel since an earlier action
		case seen == 0:
			o.Measurements = []rig.Measurement{{Name: a.Name + ".first_edge", Value: at.Sub(o.Started).Seconds(), Unit: "s"}}
		default:
			spent[!active] += at.Sub(last)
			spells[!active]++
		}
		seen++
		last, o.Values = at, map[string]string{"state": onOff(active), "edges": strconv.Itoa(seen)}
	}
	for _, state := range []bool{true, false} {
		if spells[state] > 0 {
			o.Measurements = append(o.Measurements, rig.Measurement{Name: a.Name + "." + onOff(state) + "_time", Value: spent[state].Seconds() / float64(spells[state]), Unit: "s"})
		}
	}
	o.Summary += fmt.Sprintf(" changed %d times", a.Edges)
	return nil
}
