package action

import (
	"cmp"
	"errors"
	"strings"

	"hilrig/rig"
)

// Power switches a board's power, or reads it.
type Power struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// State is on, off, cycle or status.
	State string `json:"state" yaml:"state"`
	// For is how long a cycle stays off, in place of the bench's off_time.
	For rig.Duration `json:"for,omitempty" yaml:"for"`
}

func (Power) ShortKey() string { return "state" }

func (p Power) Check() error {
	if p.For != 0 && p.State != "cycle" {
		return errors.New("for applies only to a cycle")
	}
	return oneOf("state", p.State, "on", "off", "cycle", "status")
}

// Reset restarts a board.
type Reset struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// Mode names a line, such as boot, that is held active through the reset.
	Mode string `json:"mode,omitempty" yaml:"mode"`
}

func (Reset) ShortKey() string { return "board" }

func (Reset) Check() error { return nil }

// Flash writes firmware to a board, and starts it.
type Flash struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// Firmware is the path of an image or a build folder, on the controller's machine.
	Firmware string `json:"firmware" yaml:"firmware" is:"path"`
	// Address places an image that holds none.
	Address *uint64 `json:"address,omitempty" yaml:"address"`
}

func (Flash) ShortKey() string { return "firmware" }

func (f Flash) Check() error {
	if f.Firmware == "" {
		return errors.New("firmware is missing")
	}
	return nil
}

// Send types a line on a board's console. Its patterns see only what follows the line's echo.
type Send struct {
	Board  string `json:"board,omitempty" yaml:"board" is:"board"`
	Line   string `json:"line" yaml:"line"`
	Expect string `json:"expect,omitempty" yaml:"expect" is:"pattern"`
	Never  string `json:"never,omitempty" yaml:"never" is:"pattern"`
	// Every sends the line again at that interval, until Expect matches.
	Every  rig.Duration `json:"every,omitempty" yaml:"every"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
}

func (Send) ShortKey() string { return "line" }

func (s Send) Checks() bool { return s.Expect != "" || s.Never != "" }

func (s Send) Check() error {
	if strings.ContainsAny(s.Line, "\r\n") {
		return errors.New("the line holds a line break; send one line at a time")
	}
	if s.Expect == "" && s.Never == "" && (s.Every != 0 || s.Within != 0) {
		return errors.New("every and within need expect or never")
	}
	return nil
}

// Expect waits for a line on a board's console.
type Expect struct {
	Board  string `json:"board,omitempty" yaml:"board" is:"board"`
	Output string `json:"output,omitempty" yaml:"output" is:"pattern"`
	// Never must not appear before Output does or, with no Output, for all of Within.
	Never  string       `json:"never,omitempty" yaml:"never" is:"pattern"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
	// Time names a measurement: the seconds from the last power-on or reset to Output.
	Time string `json:"time,omitempty" yaml:"time"`
}

func (Expect) ShortKey() string { return "output" }

func (Expect) Checks() bool { return true }

func (e Expect) Check() error {
	if e.Output == "" && e.Never == "" {
		return errors.New("give output, never, or both")
	} else if e.Output == "" && e.Time != "" {
		return errors.New("time needs output")
	}
	return nil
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
