// Package devices says what hardware can do. Drivers are in the packages below it.
package devices

import (
	"context"
	"errors"
	"io"
	"time"
)

// ErrUnreadable is returned by a device that cannot report its state.
var ErrUnreadable = errors.New("this device cannot report its state")

// ErrPrerequisite marks a missing tool, permission or kernel feature. Work
// that meets it is blocked, not failed. The message says how to mend it.
var ErrPrerequisite = errors.New("missing prerequisite")

// Missing returns an error with the given text that is an ErrPrerequisite.
func Missing(text string) error { return missing(text) }

type missing string

func (m missing) Error() string { return string(m) }

func (missing) Is(target error) bool { return target == ErrPrerequisite }

// Switch turns power on and off. Close leaves the power as it is, where the
// device allows that.
type Switch interface {
	// Set returns once the device has taken the change.
	Set(ctx context.Context, on bool) error
	// Get reads the state from the device, or returns ErrUnreadable.
	Get(ctx context.Context) (on bool, err error)
	io.Closer
}

// Line is one digital signal. True is active, so an active-low line is true
// when it is low.
type Line interface {
	// Set drives the line. It never passes through the other level first.
	Set(active bool) error
	// Get reads the line without changing its direction.
	Get() (active bool, err error)
	// Edge waits for an input to change.
	Edge(ctx context.Context) (active bool, at time.Time, err error)
	io.Closer
}

// Console is one open connection to a board's byte stream. Read fails once
// the device is gone, and Close releases a blocked Read or Write.
type Console interface {
	io.ReadWriteCloser
}

// Resetter restarts a board and leaves its power alone.
type Resetter interface {
	Reset(ctx context.Context) error
}

// Link is a network interface that can be raised and lowered.
type Link interface {
	SetUp(ctx context.Context, up bool) error
}

// Frame is one captured packet. Data belongs to the Tap, and is valid only
// during the call that is given it.
type Frame struct {
	Time   time.Time
	Data   []byte
	Length int // on the wire; more than len(Data) if it was cut
	Way    Way
}

// Way is a frame's direction, as the capturing interface sees it.
type Way uint8

const (
	UnknownWay Way = iota
	Inbound
	Outbound
)

// Tap is a source of frames. It is live from the moment it is opened.
type Tap interface {
	// LinkType is the pcap link type of its frames.
	LinkType() uint16
	// Frames calls each for every frame until ctx ends, then for those that had
	// arrived by then. It returns how many frames the source lost.
	Frames(ctx context.Context, each func(Frame) error) (lost uint64, err error)
	io.Closer
}

// Reading is what a meter measured at one moment.
type Reading struct {
	Time        time.Time
	Amps, Volts float64
}

// Meter measures what a board draws.
type Meter interface {
	// Read waits for the next reading, at the meter's own pace. One that is
	// beyond the meter's range is an error.
	Read(ctx context.Context) (Reading, error)
	io.Closer
}

// Tuning is a radio's settings. In a change, a zero field stays as it is. In a
// state, it is one that the radio lacks or cannot tell.
type Tuning struct {
	On *bool `json:"on,omitempty"`
	// Monitor is whether it takes every frame, in place of being part of a network.
	Monitor *bool    `json:"monitor,omitempty"`
	Channel *int     `json:"channel,omitempty"`
	MHz     float64  `json:"frequency,omitempty"`
	DBm     *float64 `json:"tx_power,omitempty"`
}

// Radio is a transceiver or a sniffer. Only Send makes it transmit.
type Radio interface {
	// Tune makes a change, which may be empty, and returns the state that it then reads.
	Tune(ctx context.Context, change Tuning) (Tuning, error)
	// Listen starts a capture. The tap is closed before the radio is.
	Listen(ctx context.Context) (Tap, error)
	// Send transmits one frame. The radio adds the checksum.
	Send(ctx context.Context, frame []byte) error
	io.Closer
}

// Lasting is a Radio whose settings outlive its Close.
type Lasting interface {
	// Restore undoes the changes that were not kept, those of a killed process
	// too, and reports whether there were any.
	Restore(ctx context.Context) (undone bool, err error)
	// Keep lets the changes so far stand.
	Keep() error
}
