package radio

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/devices"
	"hilrig/devices/console"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plug plays a radio on a pseudo-terminal. answer is given each record, and returns the reply.
func plug(t *testing.T, separator byte, answer func(record string) string) (far *os.File, dial console.Dial) {
	far, port, err := console.OpenPTY()
	must(t, err)
	t.Cleanup(func() { far.Close(); port.Close() })
	go func() {
		for in := bufio.NewReader(far); ; {
			record, err := in.ReadString(separator)
			if err != nil {
				return
			}
			_, _ = far.WriteString(answer(record[:len(record)-1]))
		}
	}()
	return far, func(context.Context) (console.Conn, error) {
		return console.OpenSerial(port.Name(), console.DefaultBaud)
	}
}

// finish ends a capture, and has tshark print some fields of its frames.
func finish(t *testing.T, tap devices.Tap, fields ...string) (text string, lost uint64, err error) {
	file := le.AppendUint32(slices.Concat([]byte("\xd4\xc3\xb2\xa1\x02\x00\x04\x00"), make([]byte, 8), []byte{0, 0, 1, 0}), uint32(tap.LinkType()))
	ended, end := context.WithCancel(t.Context())
	end()
	lost, err = tap.Frames(ended, func(f devices.Frame) error {
		file = append(le.AppendUint32(le.AppendUint32(le.AppendUint64(file, 0), uint32(len(f.Data))), uint32(f.Length)), f.Data...)
		return nil
	})
	if len(fields) > 0 {
		args := []string{"-r-", "-Tfields", "-Eseparator=,"}
		for _, field := range append(fields, "_ws.malformed") {
			args = append(args, "-e", field)
		}
		tshark := exec.Command("tshark", args...)
		tshark.Stdin = bytes.NewReader(file)
		output, failure := tshark.Output()
		must(t, failure)
		text = string(output)
	}
	return text, lost, err
}

const prompt = "\x1b[1;32muart:~$ \x1b[m"

// plugNordic echoes and prompts as a Zephyr shell does.
func plugNordic(t *testing.T) (*Nordic, *os.File, func(channel string)) {
	var mu sync.Mutex
	channel := "11"
	set := func(to string) { mu.Lock(); channel = to; mu.Unlock() }
	far, dial := plug(t, '\n', func(line string) string {
		if to, given := strings.CutPrefix(strings.TrimSpace(line), "channel "); given {
			set(to)
		}
		mu.Lock()
		defer mu.Unlock()
		if line == "channel\r" {
			line += "\n" + channel + "\r"
		}
		return line + "\n" + prompt
	})
	n, err := OpenNordic(t.Context(), dial)
	must(t, err)
	t.Cleanup(func() { n.Close() })
	return n, far, set
}

func TestNordic(t *testing.T) {
	t.Parallel()
	n, far, _ := plugNordic(t)
	_, err := n.Tune(t.Context(), devices.Tuning{Channel: new(15)})
	must(t, err)
	tap, err := n.Listen(t.Context())
	must(t, err)
	_, err = io.WriteString(far, "\x1b[8D\x1b[Jreceived: 418807cdabffff0100006899ff power: -61 lqi: 180 time: 2147483647\r\n"+prompt+
		"received: 418808cdabffff0100006899ff power: -62 lqi: 180 time: -2147483000\r\n"+
		"received: 418809cdabff power: -6\r\n"+ // cut short
		"received: 41880areceived: 02000a0000 power: -40 lqi: 255 time: 0\r\n"+ // run together
		strings.Repeat("x", 3*maxRecord)+"\r\n")
	must(t, err)
	_, err = n.Tune(t.Context(), devices.Tuning{Channel: new(26)})
	must(t, err)
	_, err = io.WriteString(far, "received: 02000b0000 power: -41 lqi: 255 time: 9999999999999\r\n")
	must(t, err)
	got, lost, err := finish(t, tap, "wpan-tap.ch_num", "wpan-tap.rss", "wpan.seq_no", "wpan.src16")
	if want := "15,-61,7,0x0001,\n15,-62,8,0x0001,\n15,-40,10,,\n26,-41,11,,\n"; got != want || lost != 3 || err != nil {
		t.Errorf("lost %d, %v; tshark shows\n%s", lost, err, got)
	}
}

func TestADeafSnifferIsNoSilence(t *testing.T) {
	for want, mishap := range map[string]func(*os.File, func(string)){
		"went away":     func(far *os.File, _ func(string)) { far.Close() },
		"has restarted": func(_ *os.File, tune func(string)) { tune("11") },
	} {
		n, far, tune := plugNordic(t)
		_, err := n.Tune(t.Context(), devices.Tuning{Channel: new(15)})
		must(t, err)
		tap, err := n.Listen(t.Context())
		must(t, err)
		if mishap(far, tune); want == "went away" {
			<-n.ended
		}
		if _, _, err := finish(t, tap); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// modem plays MeshCore's KISS firmware.
type modem struct {
	mu          sync.Mutex
	radio, sent []byte
	power       byte
}

func (m *modem) answer(record string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := []byte{6, 0xf0}
	switch c, _ := kissContent([]byte(record)); {
	case len(c) == 0:
		return ""
	case c[0] == 0:
		m.sent, reply = []byte(record[1:]), []byte{6, 0xf8, 1}
	case c[1] == 0x09:
		m.radio = c[2:]
	case c[1] == 0x0a:
		m.power = min(c[2], 22)
	case c[1] == 0x0b:
		reply = append([]byte{6, 0x8b}, m.radio...)
	case c[1] == 0x0c:
		reply = []byte{6, 0x8c, m.power}
	}
	return string(kissFrame(reply...))
}

func (m *modem) String() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return fmt.Sprintf("%d %d %x %d %x", le.Uint32(m.radio), le.Uint32(m.radio[4:]), m.radio[8:], m.power, m.sent)
}

func TestKISS(t *testing.T) {
	t.Setenv("RIG_STATE", t.TempDir())
	m := &modem{radio: append(le.AppendUint32(le.AppendUint32(nil, 869_618_000), 62_500), 8, 8), power: 14}
	far, dial := plug(t, 0xc0, m.answer)
	keys := LoRa{Dialect: "meshcore", Frequency: 868.1, Bandwidth: 125, SpreadingFactor: 7, TxPower: new(2.0)}
	k, err := OpenKISS(t.Context(), dial, "modem", keys)
	must(t, err)
	_, err = k.Tune(t.Context(), keys.Tuning())
	must(t, err)
	tap, err := k.Listen(t.Context())
	must(t, err)
	must(t, k.Send(t.Context(), []byte{1, 0xc0, 0xdb}))
	if got := m.String(); got != "868100000 125000 0708 2 01dbdcdbdd" {
		t.Errorf("the modem has %s", got)
	}
	_, err = io.WriteString(far, "\xc0\x00a\xdb\xdc\xc0\xc0\x06\xf9\x14\xb0\xc0"+"\xc0\x00bad\xdbx\xc0"+"\xc0\x00b\xc0")
	must(t, err)
	got, lost, err := finish(t, tap, "loratap.channel.frequency", "loratap.channel.sf", "loratap.rssi.packet", "data.data")
	if want := "868100000,7,255,01c0db,\n868100000,7,59,61c0,\n868100000,7,255,62,\n"; got != want || lost != 1 || err != nil {
		t.Errorf("lost %d, %v; tshark shows\n%s", lost, err, got)
	}
	if _, err := k.Tune(t.Context(), devices.Tuning{DBm: new(30.0)}); err == nil || !strings.Contains(err.Error(), "22 dBm after it was set to 30") {
		t.Errorf("too much power gave %v", err)
	}

	// It is closed with no Restore, as by a kill, and the next to open it undoes the changes.
	must(t, k.Close())
	k, err = OpenKISS(t.Context(), dial, "modem", keys)
	must(t, err)
	defer k.Close()
	undone, err := k.Restore(t.Context())
	left, _ := filepath.Glob(os.Getenv("RIG_STATE") + "/*undo")
	if got := m.String(); !undone || err != nil || left != nil || !strings.HasPrefix(got, "869618000 62500 0808 14 ") {
		t.Errorf("undone is %t, %v; the modem has %s, and %v is left", undone, err, got, left)
	}
}

func TestKISSFramingRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.SliceOf(rapid.SampledFrom([]byte{0, 0xc0, 0xdb, 0xdc, 0xdd})).Draw(t, "content")
		framed := kissFrame(content...)
		if got, whole := kissContent(framed[1 : len(framed)-1]); !whole || !bytes.Equal(got, content) || bytes.Count(framed, []byte{0xc0}) != 2 {
			t.Fatalf("%x came back as %x", framed, got)
		}
	})
}

func FuzzRecords(f *testing.F) {
	for _, seed := range []string{"received: 02000a0000 power: -40 lqi: 255 time: 1", "uart:~$ 15\r", "\x00\xdb\xdc", "\x06\xf9\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		n, k, now := &Nordic{}, &KISS{synced: true}, time.Now()
		for w, take := range map[*wire]func([]byte, time.Time){&n.wire: n.take, &k.wire: k.take} {
			tap := &wireTap{frames: make(chan devices.Frame, 1)}
			w.tap.Store(tap)
			if take(record, now); len(tap.frames) > 0 && !(<-tap.frames).Time.Equal(now) {
				t.Error("a first frame is not dated at its arrival")
			}
		}
	})
}
