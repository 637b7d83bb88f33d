// Package client is a person's or a pipeline's end of a lab: its runs and its leases.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// Client is one connection to a lab. It has at most one run.
type Client struct {
	// Server is the peer for the server's verbs.
	Server wire.Peer
	shelf  *lab.Shelf
	// moving limits the files that are on their way at once.
	moving   chan struct{}
	uploaded sync.Map // of a blob to the func() error that uploads it once

	observing sync.Mutex
	following sync.Once
	mu        sync.Mutex
	jobs      map[string]*tracked
	run       *Run
	over      *rig.Fault // set once the server has ended the run
}

// Dial connects by a lab file, or by lab.Local.
func Dial(path string) (*Client, error) {
	pass, err := lab.ReadPass(path)
	if err != nil {
		return nil, err
	}
	e, err := pass.Dial()
	if err != nil {
		return nil, err
	}
	c := New(e)
	if pass.Certificate == "" { // an existing cluster runs whether or not the lab's server does
		quick := c.Server
		quick.Patience = 15 * time.Second
		if _, err := lab.Time.Ask(e.Context(), quick, lab.None{}); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// New makes a client of an endpoint.
func New(e *wire.Endpoint) *Client {
	return &Client{Server: lab.ToServer(e), shelf: lab.NewShelf(e), moving: make(chan struct{}, 16), jobs: map[string]*tracked{}}
}

// Close ends the connection. What the client still has in the lab lapses.
func (c *Client) Close() {
	c.Server.From.Conn().Close() // which first sends what is waiting
	c.Server.From.Fail(context.Canceled)
}

// State returns the lab as it is now.
func (c *Client) State(ctx context.Context) (lab.State, error) {
	return lab.GetState.Ask(ctx, c.Server, lab.None{})
}

// tracked is a job as the server last described it. The client's lock guards it.
type tracked struct {
	update  lab.Update
	changed chan struct{} // closed at the next update
	// lease is true once the server has accepted it as a person's lease.
	lease bool
}

func (t *tracked) set(u lab.Update) {
	if t.update.Ending == nil {
		close(t.changed)
		t.update, t.changed = u, make(chan struct{})
	}
}

// submit returns the job's id, even with an error: the server may have it all the same.
func (c *Client) submit(ctx context.Context, j lab.Job) (string, error) {
	j.ID = rand.Text()[:12]
	t := &tracked{changed: make(chan struct{})}
	c.mu.Lock()
	c.jobs[j.ID] = t
	c.mu.Unlock()
	c.following.Do(func() { go c.follow() })
	_, err := lab.Submit.Ask(ctx, c.Server, j)
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.lease = j.Run == ""; err != nil {
		delete(c.jobs, j.ID)
	} else if c.over != nil {
		t.set(lab.Update{Ending: &lab.Ending{Fault: c.over}})
	}
	return j.ID, err
}

// follow fetches the news, which also tells the server that this process lives.
func (c *Client) follow() {
	e := c.Server.From
	for asked := (lab.Following{}); ; {
		c.mu.Lock()
		if asked.Leases = nil; c.run != nil {
			asked.Run = c.run.id
		} else {
			for id, t := range c.jobs {
				if t.lease && t.update.Ending == nil {
					asked.Leases = append(asked.Leases, id)
				}
			}
		}
		crowded := len(c.jobs) > 100
		c.mu.Unlock()
		news, err := lab.Follow.Ask(e.Context(), c.Server, asked)
		if err != nil {
			e.Fail(err)
			return
		}
		asked.Cursor = news.Cursor
		if c.hear(news); crowded {
			<-time.After(50 * time.Millisecond) // news of many jobs is cheaper in batches
		}
	}
}

func (c *Client) hear(news lab.News) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range news.Jobs {
		if t := c.jobs[u.ID]; t != nil {
			t.set(u)
		}
	}
	if news.Stop != "" {
		c.run.stop(rig.Faultf(rig.Interrupted, "%s", news.Stop))
	}
	if news.Over {
		c.over = rig.Faultf(rig.Interrupted, "%s", cmp.Or(news.Stop, "the lab has ended this run"))
		for _, t := range c.jobs {
			t.set(lab.Update{JobState: t.update.JobState, Ending: &lab.Ending{Fault: c.over}})
		}
	}
}

// await shows a job's updates to enough, until that is true or the job has ended.
func (c *Client) await(ctx context.Context, id string, enough func(lab.Update) bool) (lab.Update, error) {
	c.mu.Lock()
	t := c.jobs[id]
	c.mu.Unlock()
	for connected := c.Server.From.Context(); ; {
		c.mu.Lock()
		u, changed := t.update, t.changed
		c.mu.Unlock()
		if u.Ending != nil || enough(u) {
			return u, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return u, context.Cause(ctx)
		case <-connected.Done():
			return u, context.Cause(connected)
		}
	}
}

// upload gives the lab the files of some firmware that it does not have yet.
func (c *Client) upload(ctx context.Context, f *firmware.Firmware) (lab.Parcel, error) {
	return lab.Wrap(f, func(path string) (lab.Blob, error) {
		b, err := lab.BlobOf(path)
		if err != nil {
			return b, err
		}
		send, _ := c.uploaded.LoadOrStore(b, sync.OnceValue(func() error {
			defer c.shelf.Lend(b, path)()
			_, err := lab.Upload.Ask(ctx, c.Server, b)
			return err
		}))
		if err = send.(func() error)(); err != nil {
			c.uploaded.Delete(b)
		}
		return b, err
	})
}

// download unpacks the answer to a verb into a folder of its own.
func (c *Client) download(ctx context.Context, verb lab.Verb[string, lab.Bytes], id, dir string) error {
	c.moving <- struct{}{}
	defer func() { <-c.moving }()
	return wire.Retry(ctx, lab.Patience, func() error {
		r, err := verb.Stream(ctx, c.Server, id)
		if err != nil {
			return err
		}
		defer r.Close()
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		return lab.Unpack(dir, r)
	})
}

// Await waits for a run to end. It tells each how the run stands meanwhile.
func (c *Client) Await(ctx context.Context, id string, each func(lab.RunState)) (lab.RunState, error) {
	for {
		r, err := lab.GetRun.Ask(ctx, c.Server, id)
		if err != nil || !r.Ended.IsZero() {
			return r, err
		}
		each(r)
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// Fetch puts the folder of a run that has ended at dir, which must be new or empty.
func (c *Client) Fetch(ctx context.Context, id, dir string) error {
	dir = filepath.Clean(dir)
	if entries, _ := os.ReadDir(dir); len(entries) > 0 { // a folder that cannot be read fails below
		return fmt.Errorf("%s is not empty; give --out a new or empty folder", dir)
	} else if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	partial := filepath.Join(dir, ".partial-"+rand.Text())
	defer os.RemoveAll(partial)
	if err := c.download(ctx, lab.GetFolder, id, partial); err != nil {
		return err
	}
	entries, err := os.ReadDir(partial)
	// The results come last, since they make the folder read as whole.
	for _, last := range []bool{false, true} {
		for _, entry := range entries {
			if err == nil && last == (entry.Name() == evidence.ResultsFile) {
				err = os.Rename(filepath.Join(partial, entry.Name()), filepath.Join(dir, entry.Name()))
			}
		}
	}
	return err
}

// Overhear copies what a board, named AGENT/BOARD, prints under any holder, until ctx ends. It needs no lease.
func Overhear(ctx context.Context, e *wire.Endpoint, board string, w io.Writer) error {
	agent, own, _ := strings.Cut(board, "/")
	if err := lab.CheckWord("agent's name", agent); err != nil {
		return err
	}
	r, err := lab.Overhear.Stream(ctx, lab.ToAgent(e, agent), own)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := io.Copy(w, r); ctx.Err() == nil {
		return err
	}
	return nil
}
