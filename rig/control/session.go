package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"hilrig/devices/host"
	"hilrig/rig"
)

// The variables by which a program under a run or a lease finds its boards.
const (
	// SocketVar is the path of the hold's socket.
	SocketVar = "RIG_CONTROL"
	// BoardsVar lists the names of the held boards, with spaces between.
	BoardsVar = "RIG_BOARDS"
)

// Session is what a hold offers alike in its own process and to a Client.
type Session interface {
	Do(ctx context.Context, a Action) (rig.Observation, error)
	// Watch passes on what a board prints until ctx ends, which is no error. The
	// first chunk is empty, and says that the watch has begun.
	Watch(ctx context.Context, board string, each func(Chunk) error) error
	// Type sends bytes to a board's console as they are.
	Type(ctx context.Context, board string, data []byte) error
}

// Call is one use of a Session as data: Do if it has an Action, Type if it has
// Data, and otherwise Watch.
type Call struct {
	Action *Action `json:"action,omitempty"`
	Board  string  `json:"board,omitempty"`
	Data   []byte  `json:"data,omitempty"`
}

// Reply answers a Call. The one that has no Chunk is the last.
type Reply struct {
	Chunk       *Chunk          `json:"chunk,omitempty"`
	Observation rig.Observation `json:"observation,omitzero"`
	Fault       *rig.Fault      `json:"fault,omitempty"`
	Mistake     string          `json:"mistake,omitempty"`
}

// Err returns the error that the call ended with, if any.
func (r *Reply) Err() error {
	switch {
	case r.Fault != nil:
		return r.Fault
	case r.Mistake != "":
		return errors.New(r.Mistake)
	}
	return nil
}

// Answer makes a call on a session, for any transport to carry.
func Answer(ctx context.Context, h Session, c Call, reply func(Reply) error) {
	var last Reply
	var err error
	switch {
	case c.Action != nil:
		last.Observation, err = h.Do(ctx, *c.Action)
	case c.Data != nil:
		err = h.Type(ctx, c.Board, c.Data)
	default:
		err = h.Watch(ctx, c.Board, func(chunk Chunk) error { return reply(Reply{Chunk: &chunk}) })
	}
	if last.Fault, _ = errors.AsType[*rig.Fault](err); last.Fault == nil && err != nil {
		last.Mistake = err.Error()
	}
	_ = reply(last) // the caller may have gone
}

// Watch is as Session says.
func (h *Hold) Watch(ctx context.Context, board string, each func(Chunk) error) error {
	c, err := h.Console(ctx, board)
	if err != nil {
		return err
	}
	defer c.Close()
	var chunk Chunk
	for ; err == nil; chunk, err = c.Next(ctx) {
		if err := each(chunk); err != nil {
			return err
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}

// Type is as Session says.
func (h *Hold) Type(ctx context.Context, board string, data []byte) error {
	b, err := h.board(board)
	if err != nil {
		return err
	}
	_, err = h.record("send", b.Name, func(o *rig.Observation) error {
		o.Summary = fmt.Sprintf("type %q", data)
		s, err := b.console(ctx)
		if err != nil {
			return err
		}
		return b.fault(ctx, rig.Console, "", s.Write(ctx, data))
	})
	return err
}

// Serve offers the hold on a Unix socket that only this user can reach, until
// Release. It returns the variables to give a program, as KEY=VALUE pairs.
func (h *Hold) Serve() (env []string, err error) {
	var names []string
	for _, b := range h.boards {
		names = append(names, b.Name)
	}
	env, stop, err := Serve(h, names)
	if err == nil {
		h.onRelease(stop)
	}
	return env, err
}

// Serve is Hold.Serve for any session on the named boards, until stop.
func Serve(s Session, names []string) (env []string, stop func() error, err error) {
	dir, err := host.TempDir("rig-control-")
	if err != nil {
		return nil, nil, rig.Faultf(rig.Prepare, "make the control socket: %v", err)
	}
	path := filepath.Join(dir, "socket")
	l, err := listen(path)
	if err != nil {
		os.RemoveAll(dir)
		return nil, nil, rig.Faultf(rig.Prepare, "make the control socket: %v", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		serve(l, func(ctx context.Context, c Call, reply func(Reply) error) { Answer(ctx, s, c, reply) })
	}()
	stop = func() error {
		l.Close()
		<-done
		return os.RemoveAll(dir)
	}
	return []string{SocketVar + "=" + path, BoardsVar + "=" + strings.Join(names, " ")}, stop, nil
}

// Client is a Session with the hold that is served at this path.
type Client string

func (c Client) Do(ctx context.Context, a Action) (rig.Observation, error) {
	reply, err := ask[Reply](ctx, string(c), Call{Action: &a})
	return reply.Observation, c.outcome(ctx, reply, err)
}

func (c Client) Type(ctx context.Context, board string, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	reply, err := ask[Reply](ctx, string(c), Call{Board: board, Data: data})
	return c.outcome(ctx, reply, err)
}

func (c Client) Watch(ctx context.Context, board string, each func(Chunk) error) error {
	watch, err := send[Reply](string(c), Call{Board: board})
	if err != nil {
		return c.outcome(ctx, Reply{}, err)
	}
	defer watch.hangUp()
	for {
		reply, err := watch.next(ctx)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil
		case reply.Chunk == nil:
			return c.outcome(ctx, reply, err)
		}
		if err := each(*reply.Chunk); err != nil {
			return err
		}
	}
}

func (c Client) outcome(ctx context.Context, reply Reply, err error) error {
	switch {
	case err == nil:
		return reply.Err()
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return rig.Faultf(rig.NoBoard, "the run or lease that %s names has ended (%v); unset that variable to work on the bench directly", SocketVar, err)
}
