package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// pair returns an endpoint that listens, and a peer for it, on a NATS with no network.
func pair(t *testing.T) (*Endpoint, Peer) {
	s, err := natsd.NewServer(&natsd.Options{DontListen: true, NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(s.Shutdown)
	open := func(name string) *Endpoint {
		conn, err := nats.Connect("", nats.InProcessServer(s), nats.ReconnectWait(time.Millisecond), nats.ReconnectBufSize(-1), nats.Timeout(time.Minute))
		if err != nil {
			t.Fatal(err)
		}
		e, err := Open(conn, Party{"user", name})
		if err = errors.Join(err, e.Listen()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { e.Fail(nil) })
		return e
	}
	to := open("to")
	return to, Peer{From: open("from"), To: Address{Party: to.Party}, Patience: time.Minute}
}

func TestAnAnswerSurvivesLostConnections(t *testing.T) {
	e, peer := pair(t)
	want := make([]byte, 5*maxPiece+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var calls atomic.Int32
	e.Handle("get", func(_ context.Context, _ Request, w *Answer) error {
		calls.Add(1)
		_ = peer.From.conn.ForceReconnect() // so that the request is sent again
		_, err := io.Copy(w, io.LimitReader(bytes.NewReader(want), int64(len(want))))
		return err
	})
	r, err := Stream(t.Context(), peer, "get", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	var got bytes.Buffer
	for err == nil {
		_, err = io.CopyN(&got, r, 2*maxPiece)
		_ = peer.From.conn.ForceReconnect()
	}
	if !errors.Is(err, io.EOF) || !bytes.Equal(got.Bytes(), want) || calls.Load() != 1 {
		t.Errorf("got %d of %d bytes from %d calls, and %v", got.Len(), len(want), calls.Load(), err)
	}
}

func TestClosingACallEndsItsHandler(t *testing.T) {
	e, peer := pair(t)
	ended := make(chan struct{})
	e.Handle("flood", func(_ context.Context, _ Request, w *Answer) (err error) {
		for err == nil {
			_, err = w.Write(make([]byte, 1<<16))
		}
		close(ended)
		return err
	})
	r, err := Stream(t.Context(), peer, "flood", 0)
	if err == nil {
		_, err = io.CopyN(io.Discard, r, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	select {
	case <-ended:
	case <-time.After(Memory / 2):
		t.Error("the handler went on")
	}
	if _, err := Stream(t.Context(), peer, "flood", make([]byte, MaxRequest)); err == nil {
		t.Error("a request over the limit was sent")
	}
}
