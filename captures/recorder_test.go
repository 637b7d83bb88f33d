package captures

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"hilrig/captures/pcap"
	"hilrig/devices"
	"hilrig/fixtures/frames"
)

// replay is a tap that has one datagram at each of its times, in seconds.
type replay struct {
	times  []int64
	lost   uint64
	err    error
	closed bool
}

func (*replay) LinkType() uint16 { return pcap.LinkEthernet }

func (r *replay) Close() error { r.closed = true; return nil }

func (r *replay) Frames(ctx context.Context, each func(devices.Frame) error) (uint64, error) {
	data := datagram()
	for _, at := range r.times {
		if err := each(devices.Frame{Time: time.Unix(at, 1), Data: data, Way: devices.Inbound}); err != nil {
			return 0, err
		}
	}
	if r.err == nil {
		<-ctx.Done()
	}
	return r.lost, r.err
}

func readFile(t testing.TB, path string) (interfaces []pcap.Interface, records []pcap.Record) {
	t.Helper()
	b, err := os.ReadFile(path)
	check(t, err)
	reader, err := pcap.NewReader(bytes.NewReader(b))
	check(t, err)
	for {
		var r pcap.Record
		if err = reader.Next(&r); errors.Is(err, io.EOF) {
			return reader.Interfaces, records
		}
		check(t, err)
		r.Data = bytes.Clone(r.Data)
		records = append(records, r)
	}
}

func inTimeOrder(records []pcap.Record) bool {
	return slices.IsSortedFunc(records, func(a, b pcap.Record) int { return int(a.Time - b.Time) })
}

func newRecorder(t *testing.T) (r *Recorder, trace string) {
	folder := t.TempDir()
	return NewRecorder(filepath.Join(folder, "spool")), filepath.Join(folder, "trace.pcapng")
}

func TestWiresharkReadsAMergedTrace(t *testing.T) {
	t.Parallel()
	r, trace := newRecorder(t)
	for _, tap := range []*replay{{times: []int64{1, 4, 3}, lost: 2}, {times: []int64{6}, lost: 5}} {
		recording, err := r.Record("dut0", tap)
		check(t, err)
		counts, err := recording.Stop()
		if want := (Counts{uint64(len(tap.times)), tap.lost}); counts != want || err != nil || !tap.closed {
			t.Errorf("Stop gave %+v, %v, closed %v; want %+v", counts, err, tap.closed, want)
		}
	}
	console, err := r.Text("dk1 console")
	check(t, err)
	check(t, errors.Join(console.Line(time.Unix(5, 0), "<3> 100%s é"), console.Line(time.Unix(2, 0), "joined"), r.Merge(trace)))

	want := []string{
		"1.000000001|dut0|0x00000001|40000 → 5000 Len=5|", "2.000000000|dk1 console||joined|", "3.000000001|dut0|0x00000001|40000 → 5000 Len=5|",
		"4.000000001|dut0|0x00000001|40000 → 5000 Len=5|", "5.000000000|dk1 console||USER.INFO: <3> 100%s é|", "6.000000001|dut0|0x00000001|40000 → 5000 Len=5|",
	}
	got := frames.Fields(t, trace, "frame.time_epoch", "frame.interface_name", "frame.packet_flags_direction", "_ws.col.Info", "_ws.malformed")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if interfaces, _ := readFile(t, trace); len(interfaces) != 2 || interfaces[0].Lost != 7 {
		t.Errorf("interfaces %+v, want dut0 once with 7 lost", interfaces)
	}
	if _, err := os.Stat(r.folder); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the spool folder is left: %v", err)
	}
	if console.Line(time.Now(), "late") == nil {
		t.Error("a line after the merge was taken silently")
	}
}

func TestLongSourcesFromManyGoroutinesMergeInOrder(t *testing.T) {
	t.Parallel()
	r, trace := newRecorder(t)
	var all sync.WaitGroup
	for source := range int64(8) {
		all.Go(func() {
			tap := &replay{}
			for i := range int64(2000) {
				tap.times = append(tap.times, 1+source*700+i^3) // nearly in order
			}
			if _, err := r.Record("nic", tap); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	check(t, r.Merge(trace))
	if _, records := readFile(t, trace); len(records) != 16000 || !inTimeOrder(records) {
		t.Errorf("%d records, in order: %v", len(records), inTimeOrder(records))
	}
}

func TestSpoolsOfAKilledRunMerge(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	r, trace := newRecorder(t)
	_, err := r.Record("b", c.tap("b", TapOptions{}))
	check(t, err)
	c.send(datagram(), datagram())
	var spooled []byte
	c.until(func() bool { // with no Stop
		spooled, _ = os.ReadFile(filepath.Join(r.folder, "000001.pcapng"))
		return bytes.Count(spooled, datagram()) == 2
	})
	check(t, r.Merge(trace))

	left := t.TempDir()
	for name, b := range map[string][]byte{"1": spooled, "2": spooled[:len(spooled)-5], "3": nil} {
		check(t, os.WriteFile(filepath.Join(left, name+".pcapng"), b, 0o666))
	}
	check(t, MergeSpools(left, trace))
	if _, records := readFile(t, trace); len(records) != 3 {
		t.Errorf("%d records, want 3", len(records))
	}
}

func TestStopReportsATapThatFailed(t *testing.T) {
	r, _ := newRecorder(t)
	recording, err := r.Record("sniffer", &replay{times: []int64{1}, err: io.ErrUnexpectedEOF})
	check(t, err)
	if counts, err := recording.Stop(); counts.Packets != 1 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %+v, %v", counts, err)
	}
}

func TestTextIsTheSameHoweverItIsCut(t *testing.T) {
	stream := "one\r\n\x1b[m\r\n\x1b[1;31mtwo\x1b[0m\n" + strings.Repeat("x", MaxLine+1) + "\n\x00\xff\n<14>prompt> "
	want := []string{"one", "two", strings.Repeat("x", MaxLine), "x", "\x00\xff", "<14>prompt> "}
	r, _ := newRecorder(t)
	rapid.Check(t, func(rt *rapid.T) {
		text, err := r.Text("console")
		check(t, err)
		for rest := stream; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(rt, "cut")
			_, err = io.WriteString(text, rest[:n])
			check(t, err)
			rest = rest[n:]
		}
		check(t, text.Close())
		var got []string
		_, records := readFile(t, text.spool.file.Name())
		for _, record := range records {
			line, _ := pcap.Text(record.Data)
			got = append(got, string(line))
		}
		if !slices.Equal(got, want) {
			rt.Fatalf("got %q", got)
		}
	})
}

func TestProbeLayout(t *testing.T) {
	probe := Probe{Burst: 1, Sequence: 2, Count: 3, Sent: time.Unix(0, 4)}
	b := probe.Append(nil, 26)
	if want := "RIGP\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00"; string(b) != want {
		t.Errorf("got %q", b)
	}
	if got, ok := ParseProbe(b); !ok || got != probe {
		t.Errorf("got %+v", got)
	}
	if _, ok := ParseProbe(b[:ProbeSize-1]); ok {
		t.Error("a short payload parsed")
	}
}

func TestALineAfterAPromptHasItsOwnTime(t *testing.T) {
	t.Parallel()
	r, trace := newRecorder(t)
	text, err := r.Text("console")
	check(t, err)
	for _, read := range []struct {
		ms   int64
		data string
	}{{1, "slow"}, {5, " line"}, {100, "\r\n$ "}, {200, "typed\n$ "}, {203, "\x1b[2D\x1b"}, {204, "[Jlogged\n"}} {
		_, err := text.WriteTimed(time.UnixMilli(read.ms), []byte(read.data))
		check(t, err)
	}
	check(t, r.Merge(trace))
	if diff := cmp.Diff([]string{"0.001000000", "0.200000000", "0.204000000"}, frames.Fields(t, trace, "frame.time_epoch")); diff != "" {
		t.Error(diff)
	}
}
