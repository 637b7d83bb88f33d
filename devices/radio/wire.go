package radio

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
)

const (
	// patience is how long a radio has to answer.
	patience = 10 * time.Second
	// backlog is how many frames may wait for a tap's reader.
	backlog = 1 << 14
	// maxRecord is above the longest line or KISS frame.
	maxRecord = 4096
)

// wire is a radio at the end of a byte stream, which carries both frames and replies.
type wire struct {
	conn    console.Conn
	hangUp  func() error
	talking sync.Mutex // for one request and its reply
	replies chan []byte
	tap     atomic.Pointer[wireTap]

	ended chan struct{} // closed once err is set
	err   error
}

// connect gives take each record that ends in a separator. It must not keep one.
func (w *wire) connect(ctx context.Context, dial console.Dial, separator byte, take func(record []byte, arrived time.Time)) (err error) {
	if w.conn, err = dial(ctx); err != nil {
		return err
	}
	w.hangUp, w.replies, w.ended = sync.OnceValue(w.conn.Close), make(chan []byte, 1), make(chan struct{})
	go func() {
		defer close(w.ended)
		for in := bufio.NewReaderSize(w.conn, maxRecord); ; {
			record, err := in.ReadSlice(separator)
			for errors.Is(err, bufio.ErrBufferFull) {
				record = nil
				_, err = in.ReadSlice(separator)
			}
			if err != nil {
				w.err = fmt.Errorf("the radio went away (%w); check its cable", cmp.Or(w.hangUp(), err))
				return
			} else if record == nil {
				w.lose(1)
			} else {
				take(record[:len(record)-1], time.Now())
			}
		}
	}()
	return nil
}

func (w *wire) Close() error {
	_ = w.hangUp() // whatever went wrong has been told
	<-w.ended
	return nil
}

func (w *wire) reply(data []byte) {
	select {
	case w.replies <- data:
	default: // nobody asked
	}
}

func (w *wire) write(data []byte) error {
	_ = w.conn.SetWriteDeadline(time.Now().Add(patience)) // Write says what is wrong
	_, err := w.conn.Write(data)
	select {
	case <-w.ended:
		return w.err
	default:
		return err
	}
}

// ask writes a request, and waits for a reply. A silent radio gets the advice.
func (w *wire) ask(ctx context.Context, request []byte, limit time.Duration, advice string) ([]byte, error) {
	w.talking.Lock()
	defer w.talking.Unlock()
	if len(w.replies) > 0 {
		<-w.replies
	}
	if err := w.write(request); err != nil {
		return nil, err
	}
	select {
	case reply := <-w.replies:
		return reply, nil
	case <-w.ended:
		return nil, w.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(limit):
		return nil, fmt.Errorf("no answer in %v; %s", limit, advice)
	}
}

// heard gives a frame to the tap, if there is one.
func (w *wire) heard(f devices.Frame) {
	if t := w.tap.Load(); t != nil {
		f.Length = len(f.Data)
		select {
		case t.frames <- f:
		default:
			t.lost.Add(1)
		}
	}
}

func (w *wire) lose(frames int) {
	if t := w.tap.Load(); t != nil {
		t.lost.Add(uint64(frames))
	}
}

// listen starts a tap. At its end it calls alive, whose answer follows the last
// frame down the wire and shows that a silence was the air's.
func (w *wire) listen(linkType uint16, alive func(context.Context) error) devices.Tap {
	t := &wireTap{wire: w, linkType: linkType, alive: alive, frames: make(chan devices.Frame, backlog)}
	w.tap.Store(t)
	return t
}

type wireTap struct {
	wire     *wire
	linkType uint16
	alive    func(context.Context) error
	frames   chan devices.Frame
	lost     atomic.Uint64
}

func (t *wireTap) LinkType() uint16 { return t.linkType }

func (t *wireTap) Close() error {
	t.wire.tap.CompareAndSwap(t, nil)
	return nil
}

func (t *wireTap) Frames(ctx context.Context, each func(devices.Frame) error) (lost uint64, err error) {
	for live := true; live; {
		select {
		case f := <-t.frames:
			if err := each(f); err != nil {
				return t.lost.Load(), err
			}
		case <-t.wire.ended:
			live, err = false, t.wire.err
		case <-ctx.Done():
			live, err = false, t.alive(context.WithoutCancel(ctx))
		}
	}
	for range len(t.frames) {
		if err := each(<-t.frames); err != nil {
			return t.lost.Load(), err
		}
	}
	return t.lost.Load(), err
}
