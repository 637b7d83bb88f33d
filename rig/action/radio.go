package action

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"hilrig/rig"
)

// Radio changes a radio of the bench. With only a name, it reads it. The
// settings come first, then the frames.
type Radio struct {
	Name string `json:"name" yaml:"name" is:"device"`
	// State is on or off.
	State   string `json:"state,omitempty" yaml:"state"`
	Monitor *bool  `json:"monitor,omitempty" yaml:"monitor"`
	Channel *int   `json:"channel,omitempty" yaml:"channel"`
	// Frequency is in MHz, and TxPower in dBm.
	Frequency float64  `json:"frequency,omitempty" yaml:"frequency"`
	TxPower   *float64 `json:"tx_power,omitempty" yaml:"tx_power"`
	// Send is a frame in hex, without its checksum, to transmit Count times.
	Send     string       `json:"send,omitempty" yaml:"send"`
	Count    int          `json:"count,omitempty" yaml:"count"`
	Interval rig.Duration `json:"interval,omitempty" yaml:"interval"`
}

// MaxFrames limits Radio.Count.
const MaxFrames = 100_000

func (Radio) ShortKey() string { return "name" }

// Frame returns what Send spells.
func (r Radio) Frame() ([]byte, error) { return unhex(r.Send) }

func (r Radio) Check() error {
	frame, badHex := r.Frame()
	switch {
	case r.Name == "":
		return errors.New("name is missing")
	case r.State == "off" && r != Radio{Name: r.Name, State: r.State}:
		return errors.New("a radio that is off takes no other change")
	case r.Channel != nil && r.Frequency != 0:
		return errors.New("give channel or frequency, not both")
	case r.Channel != nil && (*r.Channel < 0 || *r.Channel > 255):
		return errors.New("channel must be from 0 to 255")
	case r.Frequency != 0 && !(r.Frequency >= 100 && r.Frequency <= 7200):
		return errors.New("frequency is in MHz, from 100 to 7200")
	case r.TxPower != nil && !(*r.TxPower >= -60 && *r.TxPower <= 40):
		return errors.New("tx_power is in dBm, from -60 to 40")
	case r.Send != "" && !open(r.Send) && (badHex != nil || len(frame) == 0):
		return fmt.Errorf("send must be pairs of hex digits, such as 41 88 0a, not %q", r.Send)
	case r.Send == "" && (r.Count != 0 || r.Interval != 0):
		return errors.New("count and interval need send")
	case r.Count < 0 || r.Count > MaxFrames:
		return fmt.Errorf("count must be from 1 to %d", MaxFrames)
	}
	return oneOf("state", r.State, "", "on", "off")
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
	// Current, in a suite's capture, stands for the meters of its boards.
	Current = "current"
)

func (Measure) ShortKey() string { return "for" }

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
