package captures

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"hilrig/captures/pcap"
)

// MaxLine is the longest line in one record. A longer one takes several.
const MaxLine = 4096

const (
	// promptPause is longer than the 16 ms for which a USB serial adapter may hold bytes back.
	promptPause = 20 * time.Millisecond
	// erase is how a shell takes its prompt away, to print a log line there.
	erase = "\x1b[J"
)

// Text records lines, such as a console's or the rig's own events. Its first
// error is kept, and Close returns it too.
type Text struct {
	recorder *Recorder
	spool    *spool

	mu            sync.Mutex
	err           error
	closed        bool
	partial       []byte    // the line that has not ended yet
	began, last   time.Time // when it began, and when its latest byte came
	data, records []byte
	count         int
}

// Text starts a source of lines. Sources of one name become one interface.
func (r *Recorder) Text(name string) (*Text, error) {
	s, err := r.newSpool(pcap.Interface{Name: name, LinkType: pcap.LinkText})
	if err != nil {
		return nil, err
	}
	t := &Text{recorder: r, spool: s}
	r.started(s, t.Close)
	return t, nil
}

// Line records one line at the given time, unless it is empty.
func (t *Text) Line(at time.Time, line string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for part := range slices.Chunk([]byte(line), MaxLine) {
		t.add(at, part)
	}
	return t.flush()
}

// Write records a byte stream, cut anywhere, as lines. A line has the time at
// which its first byte was written, or the first after a pause or an erasure,
// since a prompt comes long before the rest. Colour and cursor sequences, and
// empty lines, are left out.
func (t *Text) Write(b []byte) (int, error) { return t.WriteTimed(time.Now(), b) }

// WriteTimed is Write for bytes that came at an earlier time.
func (t *Text) WriteTimed(now time.Time, b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for rest := b; len(rest) > 0; {
		had := len(t.partial)
		part, _, ended := bytes.Cut(rest[:min(len(rest), MaxLine-had)], []byte{'\n'})
		t.partial, rest = append(t.partial, part...), rest[len(part):]
		if had == 0 || now.Sub(t.last) > promptPause && len(bytes.TrimSpace(part)) > 0 ||
			bytes.Contains(t.partial[max(0, had-len(erase)+1):], []byte(erase)) {
			t.began = now
		}
		t.last = now
		if ended {
			rest = rest[1:]
		}
		if ended || len(t.partial) == MaxLine {
			t.endLine()
		}
	}
	if err := t.flush(); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (t *Text) endLine() {
	line := t.partial
	if bytes.IndexByte(line, ansi.ESC) >= 0 {
		line = []byte(ansi.Strip(string(line)))
	}
	if line = bytes.Trim(line, "\r"); len(line) > 0 {
		t.add(t.began, line)
	}
	t.partial = t.partial[:0]
}

func (t *Text) add(at time.Time, line []byte) {
	t.data = pcap.AppendText(t.data[:0], line)
	t.records = pcap.AppendRecord(t.records, &pcap.Record{Time: at.UnixNano(), Data: t.data})
	t.count++
}

func (t *Text) flush() error {
	records, count := t.records, t.count
	t.records, t.count = t.records[:0], 0
	if t.closed {
		return cmp.Or(t.err, os.ErrClosed)
	}
	if t.err == nil && count > 0 {
		t.err = t.spool.write(batch{records: records, count: count})
	}
	return t.err
}

// Close records an unfinished line and ends the source. It can be called again.
func (t *Text) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.endLine()
		t.err = errors.Join(t.flush(), t.recorder.finish(t.spool))
		t.closed = true
	}
	return t.err
}
