package meter

import (
	"math"
	"strings"
	"testing"
	"time"

	"periph.io/x/conn/v3/i2c/i2ctest"
	"pgregory.net/rapid"

	"hilrig/devices"
)

func at(ms int) time.Time { return time.UnixMilli(int64(ms)) }

func TestAWindowKeepsPeaksAndCharge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(2, 5*MaxSpans).Draw(t, "count")
		spike, pace := rapid.IntRange(0, count-1).Draw(t, "spike"), rapid.IntRange(1, 9).Draw(t, "pace")
		var w Window
		var last devices.Reading
		var coulombs float64
		for i, ms := 0, 0; i < count; i, ms = i+1, ms+1+i%pace {
			r := devices.Reading{Time: at(ms), Amps: float64(i%5) / 1000, Volts: 3.3}
			if i == spike {
				r.Amps, r.Volts = 2, 2.9
			}
			if w.Add(r); i > 0 {
				coulombs += (r.Amps + last.Amps) / 2 * r.Time.Sub(last.Time).Seconds()
			}
			last = r
		}
		total := w.Total()
		got := total.Mean() * total.Last.Sub(total.First).Seconds()
		if len(w.Series) > MaxSpans || total.Count != count || total.Max != 2 || total.MinVolts != 2.9 || math.Abs(got-coulombs) > 1e-5*coulombs {
			t.Fatalf("%d spans sum up to %+v, with %g C; want %g C", len(w.Series), total, got, coulombs)
		}
	})
}

func TestARangeIncludesBothEndsOnce(t *testing.T) {
	h := History{Keep: 50 * time.Millisecond}
	for ms := range 101 {
		h.Add(devices.Reading{Time: at(ms), Amps: float64(ms)})
	}
	for _, c := range [][4]int{{60, 70, 60, 11}, {70, 70, 70, 1}, {0, 100, 50, 51}} {
		if got := h.Between(at(c[0]), at(c[1])).Total(); got.Min != float64(c[2]) || got.Max != float64(c[1]) || got.Count != c[3] {
			t.Errorf("%d to %d ms gives %+v", c[0], c[1], got)
		}
	}
}

func TestINA219(t *testing.T) {
	read := func(register byte, value uint16) i2ctest.IO {
		return i2ctest.IO{Addr: 0x40, W: []byte{register}, R: []byte{byte(value >> 8), byte(value)}}
	}
	m := &INA{Chip: INA219, Address: 0x40, Ohms: 0.1, Bus: &i2ctest.Playback{Ops: []i2ctest.IO{
		read(0, 0x399f), read(0xff, 0), {Addr: 0x40, W: []byte{0, 0x39, 0x9f}}, read(0, 0x399f),
		read(1, 0xfc18), read(2, 1250<<3|2), // -10 mV and 5 V
		read(1, 32000), read(2, 0),
	}}}
	if r, err := m.Read(t.Context()); err != nil || math.Abs(r.Amps+0.1) > 1e-9 || math.Abs(r.Volts-5) > 1e-9 {
		t.Errorf("read %+v, %v", r, err)
	}
	if _, err := m.Read(t.Context()); err == nil || !strings.Contains(err.Error(), "beyond the 3.2 A") {
		t.Errorf("a full scale gave %v", err)
	}
}
