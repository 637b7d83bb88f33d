package captures

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hilrig/captures/pcap"
)

// MinFileSize is the least that a size limit can be.
const MinFileSize = 4 << 10

// ErrOutput marks a capture that did not start because of where it was to go.
var ErrOutput = errors.New("cannot write the capture")

// Output is where a capture goes, and its limits. A zero limit is none.
type Output struct {
	// Path names the file, which only its owner can read. With rotation,
	// "a.pcapng" becomes "a-00001.pcapng" and so on.
	Path string
	// Stream, if set, is written in place of a file.
	Stream io.Writer
	// Overwrite allows replacing files of those names.
	Overwrite bool

	Count   uint64 // packets
	MaxSize int64  // bytes in all the files that are kept

	RotateSize int64
	RotateTime time.Duration
	Keep       int // the newest files; older ones of this capture are removed
}

func (o Output) rotates() bool { return o.RotateSize > 0 || o.RotateTime > 0 }

func (o Output) pathOf(number int) string {
	if !o.rotates() {
		return o.Path
	}
	suffix := filepath.Ext(o.Path)
	return fmt.Sprintf("%s-%05d%s", strings.TrimSuffix(o.Path, suffix), number, suffix)
}

// earlier returns the files that an earlier rotating capture left under this name.
func (o Output) earlier() (paths []string) {
	suffix := filepath.Ext(o.Path)
	entries, _ := os.ReadDir(filepath.Dir(o.Path)) // making the first file reports a bad folder
	for _, entry := range entries {
		number, named := strings.CutPrefix(entry.Name(), strings.TrimSuffix(filepath.Base(o.Path), suffix)+"-")
		if number, typed := strings.CutSuffix(number, suffix); named && typed && len(number) == 5 && strings.Trim(number, "0123456789") == "" {
			paths = append(paths, filepath.Join(filepath.Dir(o.Path), entry.Name()))
		}
	}
	return paths
}

// files writes records to a series of files. After an error or at a limit it
// calls stop, and takes no more.
type files struct {
	Output
	stop    func()
	err     error
	summary Summary
	sizes   []int64 // of summary.Files, or of the stream

	header  []byte
	closing int64 // room kept for the statistics at the end of a file
	number  int
	file    *os.File
	opened  time.Time
	here    []Counts // by source, in the current file
}

func openFiles(out Output, sources []Source, stop func()) (*files, error) {
	f := &files{Output: out, stop: stop, header: pcap.AppendSection(nil), here: make([]Counts, len(sources))}
	f.summary.Files = []string{}
	for _, source := range sources {
		f.header = pcap.AppendInterface(f.header, describe(source.Name, source.Tap))
		f.closing += int64(len(f.statistics(0, 1)))
		f.summary.Interfaces = append(f.summary.Interfaces, SourceDone{Name: source.Name})
	}
	if out.rotates() {
		for _, path := range out.earlier() {
			if !out.Overwrite {
				return nil, fmt.Errorf("%w: %s: %w", ErrOutput, path, os.ErrExist)
			} else if err := os.Remove(path); err != nil {
				return nil, fmt.Errorf("%w: %w", ErrOutput, err)
			}
		}
	}
	if f.begin(); f.err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOutput, f.err)
	}
	return f, nil
}

func (f *files) ended() bool { return f.err != nil || f.summary.Limit != "" }

func (f *files) fail(err error) {
	if f.err = cmp.Or(f.err, err); err != nil {
		f.stop()
	}
}

func (f *files) reach(limit string) {
	f.summary.Limit = limit
	f.stop()
}

func (f *files) size() int64 { return f.sizes[len(f.sizes)-1] }

// begin starts the next file, and then removes the oldest if there are too many.
func (f *files) begin() {
	if f.number++; f.Stream == nil || f.file != nil {
		mode := os.O_EXCL
		if f.Overwrite {
			mode = os.O_TRUNC
		}
		file, err := os.OpenFile(f.pathOf(f.number), os.O_WRONLY|os.O_CREATE|mode, 0o600)
		if f.fail(err); err != nil {
			return
		}
		f.file, f.Stream, f.summary.Files = file, file, append(f.summary.Files, file.Name())
	}
	f.sizes, f.opened = append(f.sizes, 0), time.Now()
	clear(f.here)
	if f.put(f.header); f.Keep > 0 && len(f.sizes) > f.Keep {
		if err := os.Remove(f.summary.Files[0]); !errors.Is(err, os.ErrNotExist) {
			f.fail(err)
		}
		f.summary.Bytes -= f.sizes[0]
		f.summary.Files, f.sizes = f.summary.Files[1:], f.sizes[1:]
	}
}

func (f *files) put(b []byte) {
	if f.err != nil || len(b) == 0 {
		return
	}
	if _, err := f.Stream.Write(b); err != nil {
		if f.fail(err); f.file != nil {
			_ = f.file.Truncate(f.size()) // back to a whole record, if the disk allows
		}
		return
	}
	f.sizes[len(f.sizes)-1] += int64(len(b))
	f.summary.Bytes += int64(len(b))
}

func (f *files) statistics(source int, end int64) []byte {
	in := pcap.Interface{Lost: f.here[source].Lost, Start: f.opened.UnixNano(), End: end}
	return pcap.AppendStatistics(nil, source, in, f.here[source].Packets)
}

func (f *files) finish() {
	for source := range f.here {
		f.put(f.statistics(source, time.Now().UnixNano()))
	}
	if f.file != nil {
		f.fail(f.file.Close())
	}
}

// room is how many more bytes of records fit under a limit.
func (f *files) room(limit, used int64) int64 { return cmp.Or(limit, math.MaxInt64) - used - f.closing }

// rotate moves to a new file, unless that and its first record would pass MaxSize.
func (f *files) rotate(first int) {
	used := f.summary.Bytes + f.closing + int64(len(f.header)+first)
	if len(f.sizes) == f.Keep {
		used -= f.sizes[0]
	}
	if f.room(f.MaxSize, used) < 0 {
		f.reach("size")
	} else if f.finish(); f.err == nil {
		f.begin()
	}
}

// tick rotates by time.
func (f *files) tick() {
	if !f.ended() && f.RotateTime > 0 && time.Since(f.opened) >= f.RotateTime {
		f.rotate(0)
	}
}

func (f *files) write(records []byte) {
	for len(records) > 0 && !f.ended() {
		inFile, inAll := f.room(f.RotateSize, f.size()), f.room(f.MaxSize, f.summary.Bytes)
		_, first, _ := pcap.Peek(records)
		switch {
		case int64(first) > inFile && f.size() > int64(len(f.header)):
			f.rotate(first)
		case int64(first) > inAll:
			f.reach("size")
		default: // a frame too large for any file gets one to itself
			records = records[f.writeUpTo(records, max(int64(first), min(inFile, inAll))):]
		}
	}
}

// writeUpTo writes the records that fit in room and within Count, and returns their size.
func (f *files) writeUpTo(records []byte, room int64) int {
	end, left := 0, cmp.Or(f.Count, math.MaxUint64)-f.summary.Packets
	for ; end < len(records) && left > 0; left-- {
		source, size, _ := pcap.Peek(records[end:])
		if int64(end+size) > room {
			break
		}
		end += size
		f.here[source].Packets++
		f.summary.Interfaces[source].Packets++
		f.summary.Packets++
	}
	if f.put(records[:end]); left == 0 {
		f.reach("count")
	}
	return end
}

// lose takes a source's total of lost frames, and puts a rise in the file at
// once, so that a kill cannot hide it.
func (f *files) lose(source int, total uint64) {
	known := &f.summary.Interfaces[source].Lost
	if f.ended() || total <= *known {
		return
	}
	f.here[source].Lost += total - *known
	f.summary.Lost += total - *known
	*known = total
	if b := f.statistics(source, 0); int64(len(b)) <= min(f.room(f.RotateSize, f.size()), f.room(f.MaxSize, f.summary.Bytes)) {
		f.put(b)
	}
}

func (f *files) close() (Summary, error) {
	f.finish()
	return f.summary, f.err
}
