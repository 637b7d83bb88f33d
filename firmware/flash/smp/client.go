package smp

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Command is a group, and a command in it.
type Command struct {
	Group uint16
	ID    byte
}

// The commands that flashing needs.
var (
	Reset      = Command{0, 5}
	Parameters = Command{0, 6}
	State      = Command{1, 0}
	Upload     = Command{1, 1}
)

// ErrSilent means that a request got no reply, however often it was sent.
var ErrSilent = errors.New("the board does not answer SMP")

// Refusal is a device's error code.
type Refusal int

func (r Refusal) Error() string {
	words := map[Refusal]string{
		1: "an unknown error", 2: "out of memory", 3: "an invalid value, such as an image too large for its slot", 5: "no such entry",
		6: "a bad state, such as an earlier image that is pending or unconfirmed", 8: "not supported", 10: "busy",
	}
	return fmt.Sprintf("the board answered rc=%d (%s)", int(r), cmp.Or(words[r], "an error of its own"))
}

// GroupError is a group's own error code, in version 2 of the protocol.
type GroupError struct {
	Group uint16 `cbor:"group"`
	Code  int    `cbor:"rc"`
}

// ErrUntried is a server's refusal to confirm an image that has not run yet.
var ErrUntried = GroupError{1, 32}

func (e GroupError) Error() string {
	words := map[GroupError]string{
		{1, 9}:  "no slot is free, as when the running image is on trial; reset the board, or set reset_first",
		{1, 12}: "its flash cannot be written", {1, 13}: "its flash cannot be erased", {1, 25}: "the image is for another address",
		{1, 27}: "it runs a newer version", {1, 28}: "an image is pending already", {1, 30}: "the image is too large for its slot",
	}
	return fmt.Sprintf("the board answered error %d of group %d (%s)", e.Code, e.Group, cmp.Or(words[e], "an error of its own"))
}

// Line is a serial port.
type Line interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

// Client makes one request at a time.
type Client struct {
	// Timeout is how long each sending of an ordinary request waits for a reply.
	Timeout time.Duration

	line     Line
	replies  *Decoder
	sequence byte
	version  byte
}

// NewClient talks over line, which the caller closes.
func NewClient(line Line) *Client {
	return &Client{Timeout: 3 * time.Second, line: line, replies: NewDecoder(bufio.NewReader(line))}
}

const tries = 3

// call sends a request up to count times. A damaged request gets no reply.
func call[Reply, Request any](c *Client, op byte, command Command, request Request, wait time.Duration, count int) (reply Reply, err error) {
	body, err := cbor.Marshal(request)
	if err != nil {
		return reply, err
	}
	c.sequence++
	lines := Encode(Message{op | c.version, command.Group, c.sequence, command.ID, body})
	for range count {
		if err = c.line.SetDeadline(time.Now().Add(wait)); err == nil {
			_, err = c.line.Write(lines)
		}
		for err == nil {
			var m Message
			if m, err = c.replies.Next(); m.Op == op+1 && m.Sequence == c.sequence && (Command{m.Group, m.ID}) == command {
				return decode[Reply](m.Body)
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return reply, err
		}
	}
	return reply, ErrSilent
}

func decode[Reply any](body []byte) (reply Reply, err error) {
	var status struct {
		Code Refusal    `cbor:"rc"`
		Err  GroupError `cbor:"err"`
	}
	switch err = cmp.Or(cbor.Unmarshal(body, &status), cbor.Unmarshal(body, &reply)); {
	case err != nil:
		err = fmt.Errorf("the board's reply is not valid: %w", err)
	case status.Code != 0:
		err = status.Code
	case status.Err.Code != 0:
		err = status.Err
	}
	return reply, err
}

// Greet asks until the device answers, which also catches a bootloader that
// listens only briefly. It returns the device's buffer size, or 0 if it does not say.
func (c *Client) Greet() (int, error) {
	const count = 30
	reply, err := call[struct {
		Size int `cbor:"buf_size"`
	}](c, Read, Parameters, struct{}{}, 2*c.Timeout/count, count)
	if _, refused := errors.AsType[Refusal](err); refused {
		return 0, nil
	}
	c.version = version2 // which older bootloaders, that lack this command too, would not answer
	return reply.Size, err
}

// Slot is a valid image on the device. Slot 0 is the one that runs.
type Slot struct {
	Image     int    `cbor:"image,omitempty"`
	Slot      int    `cbor:"slot"`
	Version   string `cbor:"version"`
	Hash      []byte `cbor:"hash,omitempty"`
	Active    bool   `cbor:"active,omitempty"`
	Pending   bool   `cbor:"pending,omitempty"`
	Confirmed bool   `cbor:"confirmed,omitempty"`
}

// SlotList is the reply to State.
type SlotList struct {
	Slots []Slot `cbor:"images"`
}

// Slots lists the device's images. A bootloader checks each one first.
func (c *Client) Slots() ([]Slot, error) {
	reply, err := call[SlotList](c, Read, State, struct{}{}, 5*c.Timeout, tries)
	return reply.Slots, err
}

// Choice asks for an image to run. Without Confirm, it runs for one boot.
type Choice struct {
	Hash    []byte `cbor:"hash,omitempty"`
	Confirm bool   `cbor:"confirm"`
}

// Choose sends a Choice.
func (c *Client) Choose(choice Choice) error {
	_, err := call[struct{}](c, Write, State, choice, c.Timeout, tries)
	return err
}

// Reset restarts the device, a moment after it has answered. It is sent once,
// as a second could reach the new firmware.
func (c *Client) Reset() error {
	_, err := call[struct{}](c, Write, Reset, struct{}{}, c.Timeout, 1)
	return err
}

// Chunk is a piece of an upload. Only the first has Image, Length and SHA.
type Chunk struct {
	Image  int    `cbor:"image,omitempty"`
	Length int    `cbor:"len,omitempty"`
	SHA    []byte `cbor:"sha,omitempty"`
	Offset int    `cbor:"off"`
	Data   []byte `cbor:"data"`
}

// Receipt is the reply to a Chunk.
type Receipt struct {
	Offset int `cbor:"off"`
	// Match says whether the whole upload has the SHA, on devices that check.
	Match *bool `cbor:"match,omitempty"`
}

// twoLines is the largest message that Zephyr's server is sure to get. By default
// it has room for two lines, and drops those that USB brings faster than it decodes them.
const twoLines = 2 * lineWidth / 4 * 3

// Upload sends an image in messages that fit a buffer of size bytes, or in
// messages of two lines once a longer one has gone unanswered.
func (c *Client) Upload(image int, data []byte, size int, progress func(done int)) error {
	const maxSetbacks = 8
	sum := sha256.Sum256(data)
	for offset, setbacks := 0, 0; offset < len(data); {
		chunk, wait, limit, count := Chunk{Offset: offset}, c.Timeout, size, tries
		if offset == 0 { // which may erase the whole slot
			chunk, wait, limit = Chunk{Image: image, Length: len(data), SHA: sum[:]}, 10*c.Timeout, min(size, twoLines)
		} else if size > twoLines {
			count = 1
		}
		empty, _ := cbor.Marshal(chunk)
		// Two more bytes hold the data's length, and flash is written in aligned units.
		room := (limit - Overhead - len(empty) - 2) &^ 7
		chunk.Data = data[offset:min(offset+room, len(data))]
		reply, err := call[Receipt](c, Write, Upload, chunk, wait, count)
		if count == 1 && errors.Is(err, ErrSilent) {
			size = twoLines
			continue
		}
		if reply.Offset <= offset {
			setbacks++
		}
		switch {
		case err != nil:
			return fmt.Errorf("at offset %d: %w", offset, err)
		case reply.Match != nil && !*reply.Match:
			return errors.New("the board's hash of the upload is wrong")
		case reply.Offset < 0 || reply.Offset > len(data) || setbacks > maxSetbacks:
			return fmt.Errorf("at offset %d: the board keeps asking for offset %d", offset, reply.Offset)
		}
		offset = reply.Offset
		progress(offset)
	}
	return nil
}
