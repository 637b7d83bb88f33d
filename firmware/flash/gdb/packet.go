// Package gdb is a client for the GDB remote protocol.
package gdb

import (
	"bufio"
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

const (
	replyTimeout = 10 * time.Second
	// slowTimeout is for requests that erase, program or sum whole ranges.
	slowTimeout = 3 * time.Minute
	maxPacket   = 1 << 20
	maxResends  = 3
)

// ErrUnsupported means that the server does not know a request.
var ErrUnsupported = errors.New("the GDB server does not support it")

// Client is one session with a GDB server. It is not for concurrent use.
type Client struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	conn     io.ReadWriteCloser
	in       *bufio.Reader
	log      io.Writer
	sent     []byte
	noAck    bool
	features map[string]string
	room     int // for the data of one packet
}

// Open starts a session, and owns conn from then on. Ending ctx closes it. The
// server's console output goes to log.
func Open(ctx context.Context, conn io.ReadWriteCloser, log io.Writer) (*Client, error) {
	c := &Client{conn: conn, in: bufio.NewReaderSize(conn, 16<<10), log: log, features: map[string]string{}}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { conn.Close() })
	if err := c.greet(); err != nil {
		c.Close()
		return nil, fmt.Errorf("greet the GDB server: %w", err)
	}
	return c, nil
}

func (c *Client) greet() error {
	if _, err := c.conn.Write([]byte("+")); err != nil { // OpenOCD waits for one
		return err
	}
	reply, err := c.ask("qSupported")
	if err != nil && !errors.Is(err, ErrUnsupported) {
		return err
	}
	for feature := range strings.SplitSeq(string(reply), ";") {
		name, value, _ := strings.Cut(feature, "=")
		c.features[name] = value
	}
	const overhead, smallest = 48, 128 // a request's name, address and framing
	size, err := strconv.ParseUint(c.features["PacketSize"], 16, 32)
	if err != nil {
		size = 400
	}
	c.room = int(min(max(size, smallest), 64<<10)) - overhead
	if c.has("QStartNoAckMode") {
		err := c.do("QStartNoAckMode", replyTimeout)
		c.noAck = err == nil
		return err
	}
	return nil
}

func (c *Client) has(feature string) bool {
	_, ok := c.features[feature+"+"]
	return ok
}

// Close drops the connection without detaching, which leaves QEMU halted.
func (c *Client) Close() {
	c.conn.Close()
	c.cancel(nil)
}

func (c *Client) ask(request string) ([]byte, error) { return c.exchange(request, replyTimeout) }

// do makes a request whose answer is OK.
func (c *Client) do(request string, timeout time.Duration) error {
	reply, err := c.exchange(request, timeout)
	if err == nil && string(reply) != "OK" {
		return fmt.Errorf("the GDB server answered %.40q", reply)
	}
	return err
}

// exchange sends a request and returns its reply, passing over console output
// and stop reports that it did not ask for.
func (c *Client) exchange(request string, timeout time.Duration) ([]byte, error) {
	timer := time.AfterFunc(timeout, func() {
		c.cancel(fmt.Errorf("the GDB server did not answer in %v; check that no other debugger is attached to it", timeout))
	})
	defer timer.Stop()
	wantsStop := request == "?" || strings.HasPrefix(request, "vAttach")
	err := c.send(request)
	for err == nil {
		var reply []byte
		if reply, err = c.receive(); err != nil {
			break
		}
		switch {
		case len(reply) == 0:
			return nil, ErrUnsupported
		case isError(reply):
			return nil, fmt.Errorf("the GDB server refused it (%.80s)", reply)
		case reply[0] == 'O' && string(reply) != "OK":
			text, _ := hex.AppendDecode(nil, reply[1:])
			_, _ = c.log.Write(text) // a lost log line must not fail a flash
		case wantsStop || !isStop(reply):
			return reply, nil
		}
	}
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	return nil, fmt.Errorf("the connection to the GDB server failed: %w", err)
}

// isError tells E01 from data in hex, which has an even length.
func isError(reply []byte) bool {
	return reply[0] == 'E' && (len(reply) == 1 || len(reply) == 3 || bytes.HasPrefix(reply, []byte("E.")))
}

func isStop(reply []byte) bool {
	if len(reply) < 3 || reply[0] != 'S' && reply[0] != 'T' {
		return false
	}
	_, err := strconv.ParseUint(string(reply[1:3]), 16, 8)
	return err == nil
}

func (c *Client) send(request string) error {
	c.sent = append(append(c.sent[:0], '$'), request...)
	c.sent = fmt.Appendf(c.sent, "#%02x", checksum(c.sent[1:]))
	_, err := c.conn.Write(c.sent)
	return err
}

// receive reads one packet. It resends the request if the server asks.
func (c *Client) receive() ([]byte, error) {
	for faults := 0; faults <= maxResends; {
		b, err := c.in.ReadByte()
		if err == nil && b == '-' && !c.noAck {
			faults++
			_, err = c.conn.Write(c.sent)
		}
		if err != nil {
			return nil, err
		}
		if b != '$' {
			continue
		}
		body, intact, err := c.readBody()
		if err == nil && !c.noAck {
			_, err = c.conn.Write([]byte(map[bool]string{true: "+", false: "-"}[intact]))
		}
		switch {
		case intact: // even if the server hung up before the acknowledgement
			return expand(body)
		case err != nil:
			return nil, err
		case c.noAck:
			return nil, errDamaged
		}
		faults++
	}
	return nil, errDamaged
}

var errDamaged = errors.New("packets arrive damaged")

func (c *Client) readBody() (body []byte, intact bool, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(body) < maxPacket; {
		var part []byte
		part, err = c.in.ReadSlice('#')
		body = append(body, part...)
	}
	var digits [2]byte
	if err == nil {
		_, err = io.ReadFull(c.in, digits[:])
	}
	if err != nil {
		return nil, false, err
	}
	body = body[:len(body)-1]
	sum, err := strconv.ParseUint(string(digits[:]), 16, 8)
	return body, err == nil && byte(sum) == checksum(body), nil
}

func checksum(body []byte) (sum byte) {
	for _, b := range body {
		sum += b
	}
	return sum
}

// expand undoes escapes and run-length coding.
func expand(body []byte) ([]byte, error) {
	if !bytes.ContainsAny(body, "}*") {
		return body, nil
	}
	var out []byte
	for i := 0; i < len(body); i++ {
		switch b := body[i]; {
		case b != '}' && b != '*':
			out = append(out, b)
		case i+1 == len(body), b == '*' && (len(out) == 0 || body[i+1] < 29), len(out) > maxPacket:
			return nil, errDamaged
		case b == '}':
			i++
			out = append(out, body[i]^0x20)
		default:
			i++
			out = append(out, bytes.Repeat(out[len(out)-1:], int(body[i])-29)...)
		}
	}
	return out, nil
}

// escape returns as many whole 16-byte groups of data as fit in room bytes once
// escaped, and how many bytes of data that is.
func escape(data []byte, room int) (escaped []byte, taken int) {
	const group = 16
	for taken < len(data) && len(escaped)+2*group <= room {
		for _, b := range data[taken:min(taken+group, len(data))] {
			if b == '#' || b == '$' || b == '}' || b == '*' {
				escaped, b = append(escaped, '}'), b^0x20
			}
			escaped = append(escaped, b)
			taken++
		}
	}
	return escaped, taken
}
