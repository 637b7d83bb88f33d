package dfu

import (
	"testing"

	"hilrig/devices/usb"
)

// fading reports some states, and then refuses every request.
type fading struct {
	usb.Handle
	states []byte
}

func (d *fading) Control(_, request uint8, _, _ uint16, data []byte) (int, error) {
	if len(d.states) == 0 {
		return 0, usb.ErrStall
	} else if request == GetStatus {
		data[4], d.states = d.states[0], d.states[1:]
	}
	return len(data), nil
}

func TestOnlyAnIntolerantDeviceMayFallSilentOnceItHasTheImage(t *testing.T) {
	for _, c := range []struct {
		states       []byte
		tolerant, ok bool
	}{
		{[]byte{Manifest}, false, true},
		{[]byte{Manifest, WaitReset}, false, true},
		{[]byte{Manifest, Failed}, false, false},
		{[]byte{ManifestSync}, false, false},
		{[]byte{Manifest}, true, false},
	} {
		client := Client{Handle: &fading{states: c.states}, Function: Function{Tolerant: c.tolerant}}
		if err := client.Finish(t.Context(), 1); (err == nil) != c.ok {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
