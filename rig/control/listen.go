package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"hilrig/devices"
	"hilrig/rig"
)

const (
	// listenBytes is how much of a device's latest traffic the packets action can look back on.
	listenBytes   = 16 << 20
	frameOverhead = 80
)

// listener is a tap that keeps its latest frames, while another records them.
type listener struct {
	devices.Tap

	mu      sync.Mutex
	frames  []devices.Frame
	first   int // the number of frames[0]
	size    int
	dropped time.Time     // of the last frame that was forgotten
	ended   error         // why no more will come
	changed chan struct{} // closed at the next change; nil while nobody waits
	// used is the time of the last frame that each description has matched.
	used map[string]time.Time
}

// listen keeps a tap's frames, or the reason why there is no tap, if the request asks for that.
func (h *Hold) listen(name string, tap devices.Tap, err error) (devices.Tap, error) {
	if !slices.ContainsFunc(h.request.Listen, func(given string) bool { return h.Device(given) == name }) {
		return tap, err
	}
	l := &listener{Tap: tap, ended: err, used: map[string]time.Time{}}
	if h.listeners.Store(name, l); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *listener) Frames(ctx context.Context, each func(devices.Frame) error) (lost uint64, err error) {
	lost, err = l.Tap.Frames(ctx, func(f devices.Frame) error {
		l.update(func() { l.keep(f) })
		return each(f)
	})
	l.update(func() {
		l.ended = fmt.Errorf("the capture has ended: %w", cmp.Or(err, errors.New("its source closed")))
	})
	return lost, err
}

func (l *listener) keep(f devices.Frame) {
	f.Data = slices.Clone(f.Data)
	l.frames, l.size = append(l.frames, f), l.size+len(f.Data)+frameOverhead
	for l.size > listenBytes {
		l.size, l.dropped = l.size-len(l.frames[0].Data)-frameOverhead, l.frames[0].Time
		l.frames[0] = devices.Frame{}
		l.frames, l.first = l.frames[1:], l.first+1
	}
}

func (l *listener) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change(); l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// use keeps frames from meeting one description twice, as one frame could then pass a whole loop.
func (l *listener) use(wanted string, last time.Time) { l.update(func() { l.used[wanted] = last }) }

// unused returns the time, no earlier than cause, from which frames can meet a description.
func (l *listener) unused(wanted string, cause time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.used, func(_ string, last time.Time) bool { return last.Before(cause) })
	if last, found := l.used[wanted]; found {
		return last.Add(time.Nanosecond)
	}
	return cause
}

// scan shows see the frames from since on, until it returns true or stop fires.
func (l *listener) scan(ctx context.Context, since time.Time, stop <-chan time.Time, see func(devices.Frame) bool) error {
	for next, last := 0, false; ; {
		l.mu.Lock()
		if next < l.first && !l.dropped.Before(since) {
			l.mu.Unlock()
			return rig.Faultf(rig.Capture, "over %d MiB of frames went by before they could be looked at", listenBytes>>20)
		}
		fresh := l.frames[max(next-l.first, 0):]
		at, _ := slices.BinarySearchFunc(fresh, since.Add(-time.Second), func(f devices.Frame, t time.Time) int { return f.Time.Compare(t) }) // nearly sorted
		found := slices.ContainsFunc(fresh[at:], func(f devices.Frame) bool { return !f.Time.Before(since) && see(f) })
		if next = l.first + len(l.frames); l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed, ended := l.changed, l.ended
		l.mu.Unlock()
		switch {
		case found:
			return nil
		case ended != nil || last:
			return ended
		}
		select {
		case <-changed:
		case <-stop:
			last = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
