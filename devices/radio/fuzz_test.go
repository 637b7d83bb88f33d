package radio

import (
	"bytes"
	"testing"

	"hilrig/devices"
)

func FuzzHCIMonitor(f *testing.F) {
	f.Add([]byte("\x03\x00\x01\x00\x03\x00\x0e\x01\x00"), make([]byte, 32))
	f.Add([]byte("\x01\x00\x01\x00\x00\x00"), []byte{})
	f.Fuzz(func(t *testing.T, record, control []byte) {
		record = bytes.Clone(record)
		_ = (&hciTap{index: 1}).pass(record, stampOf(control), func(f devices.Frame) error {
			if len(f.Data) != len(record)-2 || be.Uint16(f.Data) != 1 || f.Way == devices.UnknownWay {
				t.Errorf("got %+v", f)
			}
			return nil
		})
	})
}

func FuzzKISSFraming(f *testing.F) {
	f.Add([]byte("\x00\xc0\xdb\xdc\xdb\xdd"))
	f.Fuzz(func(t *testing.T, content []byte) {
		frame := kissFrame(content...)
		inside := frame[1 : len(frame)-1]
		if again, whole := kissContent(inside); !whole || !bytes.Equal(again, content) || bytes.Contains(inside, []byte(kissEnd)) {
			t.Errorf("%x is framed as %x, and read as %x", content, frame, again)
		}
	})
}
