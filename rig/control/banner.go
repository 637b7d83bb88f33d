package control

import (
	"bytes"
	"context"
	"time"

	"hilrig/devices/console"
)

const (
	banner = "*** Booting "
	// A boot that began within freshBoot of the flasher's end is the new image's:
	// no tool could have written an image since.
	freshBoot = 250 * time.Millisecond
	// lateBoot is how long after an older boot a new one is waited for.
	lateBoot = time.Second
	// endOfFlash is where output counts from when there is no sign of a boot.
	endOfFlash = "the end of the flash"
)

// findBoot finds where new firmware's output starts, when a flasher has started
// it at a moment of its own. The flash began at from, and has just ended.
func findBoot(ctx context.Context, s *console.Stream, from console.Position) (start console.Position, how string) {
	ended, end := time.Now(), s.Now()
	f := bootFinder{reader: s.From(from)}
	defer f.reader.Close()
	for c, got := f.reader.Pending(); got; c, got = f.reader.Pending() {
		f.feed(c)
	}
	if f.how == "" {
		// The banner may be arriving just now.
		if tail := f.tail[bytes.LastIndexByte(f.tail, '\n')+1:]; len(tail) > 0 && bytes.HasPrefix([]byte(banner), tail) {
			end = f.reader.Back(len(tail))
		}
		return end, endOfFlash
	}
	// An older boot may be the old image's, which the tool restarted as it attached.
	limited, cancel := context.WithTimeout(ctx, lateBoot)
	defer cancel()
	for ended.Sub(f.at) > freshBoot {
		c, err := f.reader.Next(limited)
		if err != nil {
			break
		}
		f.feed(c)
	}
	return f.start, f.how
}

// latestBoot moves the start of a board's output on to its last boot, if it
// shows one. The stream is nil for a board with no console.
func latestBoot(ctx context.Context, s *console.Stream, start console.Position) console.Position {
	if s == nil {
		return start
	}
	if found, how := findBoot(ctx, s, start); how != endOfFlash {
		start = found
		s.Restart(start)
	}
	return start
}

// bootFinder remembers the last sign of a boot: a banner, or a console's return.
type bootFinder struct {
	reader *console.Reader
	tail   []byte
	start  console.Position
	at     time.Time
	how    string
}

func (f *bootFinder) feed(c console.Chunk) {
	if c.Gap != nil {
		f.tail, f.start, f.at, f.how = nil, f.reader.Back(0), c.Time, "the return of its console"
	}
	text := append(f.tail, c.Data...)
	if i := bytes.LastIndex(text, []byte(banner)); i >= 0 {
		f.start, f.at, f.how = f.reader.Back(len(text)-i), c.Time, "its last boot banner"
	}
	f.tail = text[max(0, len(text)-len(banner)+1):]
}
