package trace

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/captures"
	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/fixtures/frames"
)

const (
	sender = "10.0.0.1"
	feed   = "239.1.1.1"
	ms     = time.Millisecond
	sec    = time.Second
)

func analyse(t testing.TB, file *frames.File, options Options) *Trace {
	t.Helper()
	result, err := Analyse(t.Context(), []string{file.Save(t)}, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func udp(payload []byte) []byte { return frames.UDP(sender, feed+":5004", payload) }

func rtp(n int) []byte { return udp(frames.RTP(7, uint16(n), uint32(n*900), 8)) }

func TestRTPAgreesWithTshark(t *testing.T) {
	t.Parallel()
	file, random := frames.Ethernet("eth0"), rand.New(rand.NewPCG(1, 2))
	for i, to := range []string{"239.1.1.1:5004", "239.1.1.2:5004", "[ff15::1]:5004"} {
		for n := range 3000 {
			if n > 2 && n < 2999 && random.IntN(100) < 3*i {
				continue
			}
			payload := frames.RTP(uint32(i), uint16(64000+n), math.MaxUint32-90000+uint32(n*900), 100) // both wrap
			file.Add(0, time.Duration(n)*10*ms+time.Duration(random.IntN(3000*(i+1)))*time.Microsecond, frames.UDP([]string{sender, sender, "fd00::1"}[i], to, payload))
		}
	}
	var want [][]string
	for _, line := range frames.Tshark(t, file.Save(t), "-d", "udp.port==5004,rtp", "-q", "-z", "rtp,streams") {
		if fields := strings.Fields(strings.TrimSuffix(strings.TrimSpace(line), "X")); strings.Contains(line, " 5004 ") {
			want = append(want, fields)
		}
	}
	got := analyse(t, file, Options{}).Streams
	if len(got) != 3 || len(want) != 3 {
		t.Fatalf("%d streams, and tshark has %d", len(got), len(want))
	}
	for _, s := range got {
		row := want[slices.IndexFunc(want, func(row []string) bool { return row[4] == s.Group.String() })]
		// From the end: packets, lost, share, three deltas and three jitters.
		for back, value := range map[int]float64{9: float64(s.Packets), 8: float64(s.Lost), 4: 1000 * s.LongestSilence, 2: s.JitterMS, 1: s.MaxJitterMS} {
			if theirs, _ := strconv.ParseFloat(row[len(row)-back], 64); math.Abs(theirs-value) > 0.002 {
				t.Errorf("%s: got %v where tshark has %v in %v", s.Group, value, theirs, row)
			}
		}
	}
}

func TestEveryNumbering(t *testing.T) {
	stamp := func(n int) []byte { return be.AppendUint32(be.AppendUint32(nil, 1700000000), uint32(n*10000)) }
	for name, test := range map[string]struct {
		payload func(n int) []byte
		field   Field
		lost    uint64
	}{
		"rtp":    {func(n int) []byte { return frames.RTP(1, uint16(n), 0, 0) }, Field{}, 3},
		"iperf":  {func(n int) []byte { return append(be.AppendUint32(nil, uint32(n+1)), stamp(n)...) }, Field{}, 3},
		"iperf3": {func(n int) []byte { return be.AppendUint32(stamp(n), uint32(n+1)) }, Field{}, 3},
		"seq":    {func(n int) []byte { return []byte{9, 9, byte(n + 250), byte((n + 250) >> 8)} }, Field{2, 2, true}, 3},
		"moldudp64": {func(n int) []byte {
			return append(be.AppendUint64([]byte("SESSION 01"), uint64(1+2*n)), 0, 2, 0, 1, 'a', 0, 2, 'b', 'c')
		}, Field{}, 6},
		"probe": {func(n int) []byte { // the capture began after the burst did, but saw its end
			return captures.Probe{Sequence: uint32(n + 5), Count: 57, Sent: time.Unix(1, 0)}.Append(nil, 64)
		}, Field{}, 5},
		Unnumbered: {func(n int) []byte { return append(be.AppendUint32(nil, uint32(n)), make([]byte, 20)...) }, Field{}, 0},
	} {
		file := frames.Ethernet("eth0")
		for n := range 50 {
			if n != 1 && n != 20 && n != 21 {
				file.Add(0, time.Duration(n)*10*ms, udp(test.payload(n)))
			}
		}
		file.Add(0, sec, frames.Query(sender, 125))
		if s := analyse(t, file, Options{Sequence: test.field}).Streams[0]; s.Numbering != name || s.Lost != test.lost || s.Packets != 47 {
			t.Errorf("%s: got %+v, want %d lost", name, s, test.lost)
		}
	}
}

func TestRandomPayloadsHaveNoNumbering(t *testing.T) {
	file, random := frames.Ethernet("eth0"), rand.NewChaCha8([32]byte{})
	for n := range 20000 {
		payload := make([]byte, 40)
		_, _ = random.Read(payload)
		file.Add(0, time.Duration(n)*ms, udp(payload))
	}
	if result := analyse(t, file, Options{}); result.Streams[0].Numbering != Unnumbered || len(result.Findings) > 0 {
		t.Errorf("got %s, %v", result.Streams[0].Numbering, result.Findings)
	}
}

func TestCounterAgreesWithASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := counter{bits: rapid.SampledFrom([]int{8, 16, 32, 64}).Draw(t, "bits")}
		base := rapid.Uint64().Draw(t, "base") >> 2
		numbers := append([]uint64{0}, rapid.SliceOfN(rapid.Uint64Range(1, 100), 0, 60).Draw(t, "numbers")...)
		for i, n := range numbers {
			if wrapped := (base + n) << (64 - c.bits) >> (64 - c.bits); i == 0 {
				c.start(wrapped, 1, 0)
			} else {
				c.add(wrapped, 1, 0)
			}
		}
		unique := slices.Compact(slices.Sorted(slices.Values(numbers)))
		want := Tally{Expected: slices.Max(numbers) + 1, Duplicates: uint64(len(numbers) - len(unique)), Reordered: c.Reordered}
		want.Lost = want.Expected - uint64(len(unique))
		for i := 1; i < len(unique); i++ {
			want.Gaps += min(1, unique[i]-unique[i-1]-1)
		}
		if c.Tally != want {
			t.Fatalf("got %+v, want %+v", c.Tally, want)
		}
	})
}

func TestRestartsAndOutages(t *testing.T) {
	for name, test := range map[string]struct {
		from  int // the number after 1000 to 1099
		pause time.Duration
		want  Tally
	}{
		"restart at a lower number":  {0, 0, Tally{Expected: 200, Restarts: 1}},
		"restart at the same number": {1000, 2 * sec, Tally{Expected: 200, Restarts: 1}},
		"restart far ahead":          {30000, 0, Tally{Expected: 200, Restarts: 1}},
		"pause":                      {1100, time.Hour, Tally{Expected: 200}},
		"outage":                     {6100, 5 * sec, Tally{Expected: 5200, Lost: 5000, Gaps: 1}},
		"outage past half a wrap":    {41100, 40 * sec, Tally{Expected: 40200, Lost: 40000, Gaps: 1}},
	} {
		file := frames.Ethernet("eth0")
		for n := range 100 {
			file.Add(0, time.Duration(n)*ms, rtp(1000+n))
			file.Add(0, time.Duration(100+n)*ms+test.pause, rtp(test.from+n))
		}
		if got := analyse(t, file, Options{}).Streams[0].Tally; got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestOneStreamOnTwoInterfaces(t *testing.T) {
	file := frames.Ethernet("up", "down")
	for n := range 1000 {
		if file.Add(0, time.Duration(n)*10*ms, rtp(n)); n/10 != 50 {
			file.Add(1, time.Duration(n)*10*ms+2*ms, frames.Tag(rtp(n), packet.TypeVLAN, 30))
		}
	}
	result := analyse(t, file, Options{})
	if got, want := result.Comparisons[0].Seen[1], (Sighting{Place{"down", 30, 0}, "", 990, 10, 10, 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if f := result.Findings; len(f) != 1 || !strings.Contains(f[0].Detail, "up lost 0") {
		t.Errorf("findings %+v", f)
	}
	s := result.Streams[1]
	var sum Bucket
	for _, b := range s.Series {
		sum = Bucket{sum.Bytes + b.Bytes, sum.Packets + b.Packets, sum.Lost + b.Lost}
	}
	lossy := s.Series[s.Missing[0].Time.Sub(result.SeriesStart)/result.BucketWidth]
	if sum != (Bucket{s.Bytes, 990, 10}) || lossy.Lost != 10 || len(s.Series) > MaxBuckets || len(s.Series) != len(result.Streams[0].Series) || s.Missing[0].From != 500 {
		t.Errorf("%d buckets sum to %+v; missing %v", len(s.Series), sum, s.Missing)
	}
}

func TestTimeRangeIncludesBothEnds(t *testing.T) {
	file := frames.Ethernet("eth0")
	for n := range 10 {
		file.Add(0, time.Duration(n)*sec, rtp(n))
	}
	for want, ends := range map[uint64][2]string{
		4: {"2s", "5"}, 0: {"5s", "2s"}, 1: {"2024-01-01T01:00:03+01:00", "2024-01-01 00:00:03"}, 3: {"1704067207", "1h"}, 2: {"0.000000001", "2.999999999"},
	} {
		since, err1 := ParseBound(ends[0])
		until, err2 := ParseBound(ends[1])
		if got := analyse(t, file, Options{Since: since, Until: until}).Packets; got != want || err1 != nil || err2 != nil {
			t.Errorf("%v: got %d packets, want %d (%v, %v)", ends, got, want, err1, err2)
		}
	}
}

func TestLimitsAreStated(t *testing.T) {
	file := frames.Ethernet("eth0")
	for n := range MaxStreams + 5 {
		file.Add(0, 0, frames.UDP(sender, fmt.Sprint(feed, ":", n), nil))
	}
	if r := analyse(t, file, Options{}); len(r.Streams) != MaxStreams || r.Packets != MaxStreams+5 || !strings.HasPrefix(r.Notes[0], "5 packets are in more streams") {
		t.Errorf("%d streams, %d packets, notes %q", len(r.Streams), r.Packets, r.Notes)
	}
}

func TestRadioSummary(t *testing.T) {
	file := &frames.File{Interfaces: []pcap.Interface{{Name: "sniffer", LinkType: pcap.LinkWPANTap}}}
	for i, number := range []byte{254, 255, 255, 0, 3, 4} {
		signal := [][]byte{{0, 0, 0x70, 0xc2}, {0, 0, 0xa0, 0xc2}}[i%2] // -60 and -80
		file.Add(0, 0, slices.Concat([]byte{0, 0, 20, 0, 3, 0, 3, 0, 15, 0, 0, 0, 1, 0, 4, 0}, signal, []byte{0x61, 0x88, number, 1, 1, 0, 0, 2, 0}))
	}
	r := analyse(t, file, Options{}).Radios[0]
	r.Signal.Mean = math.Round(r.Signal.Mean)
	if want := (RadioCounts{Frames: 6, Retries: 1, Gaps: 1, Missed: 2, Signal: Signal{6, -80, -70, -60}}); r.RadioCounts != want ||
		r.Types["data"] != 6 || r.Channels[0].Channel != 15 || r.Addresses[0].Address != "0x0002" || r.Addresses[1].Received != 6 {
		t.Errorf("got %+v", r)
	}
}

func FuzzAnalyse(f *testing.F) {
	file := frames.Ethernet("a", "b")
	for n, frame := range [][]byte{frames.Query(sender, 1), join(), rtp(1), rtp(2), rtp(3), rtp(5), frames.Query(sender, 1), join()} {
		file.Add(n/5, time.Duration(n)*sec, frame)
	}
	f.Add(file.Bytes())
	path := filepath.Join(f.TempDir(), "fuzz")
	f.Fuzz(func(t *testing.T, b []byte) {
		defer os.Remove(path) // ext4 flushes a file that is written over
		if err := os.WriteFile(path, b, 0o666); err != nil {
			t.Fatal(err)
		}
		var walked uint64
		_, _ = Walk(t.Context(), []string{path}, Options{}, func(e Entry) error { walked++; _ = e.Summary(); return nil })
		if result, err := Analyse(t.Context(), []string{path}, Options{Unicast: true}); err == nil && result.Packets != walked {
			t.Fatalf("analysed %d packets, walked %d", result.Packets, walked)
		}
	})
}
