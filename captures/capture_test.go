package captures

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"hilrig/captures/pcap"
	"hilrig/fixtures/frames"
)

// captureAll records sources of the given numbers of frames, whose times interleave.
func captureAll(t *testing.T, out Output, counts ...int) (Summary, error) {
	var sources []Source
	for i, count := range counts {
		tap := &replay{lost: uint64(i)}
		for n := range count {
			tap.times = append(tap.times, int64(1+n*len(counts)+i))
		}
		sources = append(sources, Source{string(rune('a' + i)), tap})
	}
	ctx, stop := context.WithCancel(t.Context())
	return Capture(ctx, sources, out, stop)
}

func TestCaptureWritesSourcesInTimeOrder(t *testing.T) {
	out := Output{Path: filepath.Join(t.TempDir(), "a.pcapng")}
	summary, err := captureAll(t, out, 3000, 2000)
	check(t, err)
	interfaces, records := readFile(t, out.Path)
	if summary.Counts != (Counts{5000, 1}) || len(records) != 5000 || !inTimeOrder(records) || interfaces[1].Name != "b" || interfaces[1].Lost != 1 {
		t.Errorf("summary %+v, interfaces %+v, %d records, in order: %v", summary, interfaces, len(records), inTimeOrder(records))
	}
	if info, _ := os.Stat(out.Path); info.Size() != summary.Bytes || info.Mode().Perm() != 0o600 {
		t.Errorf("file of %d bytes and mode %v, summary %d bytes", info.Size(), info.Mode(), summary.Bytes)
	}
}

func TestCaptureLimits(t *testing.T) {
	for name, test := range map[string]struct {
		out         Output
		limit       string
		files, last int // and the last frame's number; 0 for any
	}{
		"count":          {Output{Count: 77}, "count", 1, 77},
		"cap":            {Output{MaxSize: 5000}, "size", 1, 0},
		"rotation":       {Output{RotateSize: 8192}, "", 7, 500},
		"keep":           {Output{RotateSize: 4096, Keep: 3}, "", 3, 500},
		"keep under cap": {Output{RotateSize: 4096, Keep: 2, MaxSize: 8192}, "", 2, 500},
		"rotation cap":   {Output{RotateSize: 4096, MaxSize: 8200}, "size", 2, 0},
	} {
		folder, out := t.TempDir(), test.out
		out.Path = filepath.Join(folder, "a.pcapng")
		summary, err := captureAll(t, out, 500)
		check(t, err)
		paths, _ := filepath.Glob(filepath.Join(folder, "*"))
		var all []pcap.Record
		var size int64
		for _, path := range paths {
			_, records := readFile(t, path)
			info, _ := os.Stat(path)
			if all, size = append(all, records...), size+info.Size(); out.RotateSize > 0 && info.Size() > out.RotateSize {
				t.Errorf("%s: a file of %d bytes", name, info.Size())
			}
		}
		first, last := int(all[0].Time/1e9), int(all[len(all)-1].Time/1e9)
		if summary.Limit != test.limit || len(paths) != test.files || !slices.Equal(paths, summary.Files) || size != summary.Bytes ||
			out.MaxSize > 0 && size > out.MaxSize || len(all) != last-first+1 || test.last != 0 && last != test.last || uint64(last) != summary.Packets {
			t.Errorf("%s: frames %d to %d, %d of them, %d bytes in %v; summary %+v", name, first, last, len(all), size, paths, summary)
		}
	}
}

func TestCaptureRotatesByTimeInSilence(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	out := Output{Path: filepath.Join(t.TempDir(), "a.pcapng"), RotateTime: time.Millisecond, MaxSize: 800}
	summary, err := Capture(t.Context(), []Source{{"b", c.tap("b", TapOptions{})}}, out, func() {})
	if err != nil || len(summary.Files) < 3 || summary.Bytes > out.MaxSize {
		t.Errorf("got %+v, %v", summary, err)
	}
}

func TestInterfacesStartTogether(t *testing.T) {
	t.Parallel()
	c, frame := newCable(t), frames.UDP("10.0.0.1", "239.1.1.1:5000", nil)
	options := TapOptions{Filter: Filter{Protocols: []string{"udp"}}}
	first := c.tap("b", options)
	c.send(frame, frame)
	ctx, stop := context.WithCancel(t.Context())
	out := Output{Path: filepath.Join(t.TempDir(), "a.pcapng")}
	summary, err := Capture(ctx, []Source{{"first", first}, {"late", c.tap("b", options)}}, out, func() { c.send(frame); stop() })
	if err != nil || summary.Interfaces[0].Packets != 1 || summary.Interfaces[1].Packets != 1 {
		t.Errorf("got %+v, %v", summary, err)
	}
}

func TestCaptureLeavesExistingFilesAlone(t *testing.T) {
	for existing, rotate := range map[string]int64{"a.pcapng": 0, "a-00007.pcapng": 4096} {
		folder := t.TempDir()
		check(t, os.WriteFile(filepath.Join(folder, existing), []byte("precious"), 0o666))
		out := Output{Path: filepath.Join(folder, "a.pcapng"), RotateSize: rotate}
		_, err := captureAll(t, out, 1)
		if b, _ := os.ReadFile(filepath.Join(folder, existing)); !errors.Is(err, os.ErrExist) || string(b) != "precious" {
			t.Errorf("%s holds %q after %v", existing, b, err)
		}
		out.Overwrite = true
		summary, err := captureAll(t, out, 1)
		if paths, _ := filepath.Glob(filepath.Join(folder, "*")); err != nil || !slices.Equal(paths, summary.Files) {
			t.Errorf("overwriting left %v, %v", paths, err)
		}
	}
}

func TestAFullDiskIsAnError(t *testing.T) {
	if _, err := captureAll(t, Output{Path: "/dev/full", Overwrite: true}, 1); err == nil {
		t.Error("no error")
	}
}

func TestLossIsInTheFileBeforeTheCaptureEnds(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	tap := c.tap("b", TapOptions{Ring: MinRing})
	c.send(slices.Repeat([][]byte{frames.UDP("10.0.0.1", "239.1.1.1:5000", make([]byte, 1400))}, 2000)...)
	out := Output{Path: filepath.Join(t.TempDir(), "a.pcapng"), Count: 1}
	summary, err := Capture(t.Context(), []Source{{"b", tap}}, out, func() {})
	check(t, err)
	file, err := os.Open(out.Path)
	check(t, err)
	defer file.Close()
	reader, err := pcap.NewReader(file)
	check(t, err)
	check(t, reader.Next(&pcap.Record{}))
	if got := reader.Interfaces[0].Lost; got == 0 || got != summary.Lost {
		t.Errorf("before its first frame the file says %d lost; the summary says %d", got, summary.Lost)
	}
}
