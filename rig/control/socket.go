package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// A connection carries one request and then its replies, each a line of JSON.
// The client cancels a request by hanging up.

const maxRequestBytes = 1 << 20

// viaFolder calls use with a short name for path, since a socket's is limited to 107 bytes.
func viaFolder[T any](path string, use func(short string) (T, error)) (made T, err error) {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return made, err
	}
	defer folder.Close()
	made, err = use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path)))
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = fmt.Errorf("%s: %w", path, failed.Err)
	}
	return made, err
}

// listen leaves the socket's file for the caller to remove.
func listen(path string) (*net.UnixListener, error) {
	return viaFolder(path, func(short string) (*net.UnixListener, error) {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
		if err == nil {
			l.SetUnlinkOnClose(false)
		}
		return l, err
	})
}

// serve answers requests until the listener is closed, then cancels those in
// progress and waits for them.
func serve[Q, R any](l net.Listener, answer func(ctx context.Context, request Q, reply func(R) error)) {
	var answering sync.WaitGroup
	defer answering.Wait()
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		answering.Go(func() {
			ctx, cancel := context.WithCancel(serving)
			defer cancel()
			context.AfterFunc(ctx, func() { conn.Close() })
			var request Q
			if json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&request) != nil {
				return
			}
			answering.Go(func() {
				_, _ = io.Copy(io.Discard, conn)
				cancel()
			})
			replies := json.NewEncoder(conn)
			answer(ctx, request, func(r R) error { return replies.Encode(r) })
		})
	}
}

// call is a request that has been sent, whose replies are each an R.
type call[R any] struct {
	conn    net.Conn
	replies *json.Decoder
}

func send[R, Q any](path string, request Q) (*call[R], error) {
	conn, err := viaFolder(path, func(short string) (net.Conn, error) { return net.Dial("unix", short) })
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		conn.Close()
		return nil, err
	}
	return &call[R]{conn, json.NewDecoder(conn)}, nil
}

// next waits for a reply. If ctx ends first, so does the call.
func (c *call[R]) next(ctx context.Context) (reply R, err error) {
	defer context.AfterFunc(ctx, c.hangUp)()
	if err = c.replies.Decode(&reply); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (c *call[R]) hangUp() { c.conn.Close() }

// ask makes a request that has one reply.
func ask[R, Q any](ctx context.Context, path string, request Q) (reply R, err error) {
	c, err := send[R](path, request)
	if err != nil {
		return reply, err
	}
	defer c.hangUp()
	return c.next(ctx)
}
