package radio

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"hilrig/devices"
	"hilrig/devices/usb"
)

// The commands and attributes of nl802154, which has no public header.
const (
	wpanGetPhy       = 1
	wpanGetInterface = 5
	wpanNewInterface = 7
	wpanDelInterface = 8
	wpanSetChannel   = 9
	wpanSetPower     = 12

	wpanPhy     = 1
	wpanName    = 4
	wpanType    = 5
	wpanPage    = 7
	wpanChannel = 8
	wpanPower   = 11

	wpanMonitorType = 1
)

// WPAN is an IEEE 802.15.4 transceiver, driven by nl802154. An interface cannot
// change its type, so to listen or to send it is lowered, and a monitor is added.
type WPAN struct {
	netdev
	undo[wpanState]
	phy     int
	monitor string // the same as name, if that is a monitor

	mu    sync.Mutex
	tuned []wpanTuned // for frames that are still on their way; the first is in force
}

type wpanState struct {
	Up, Monitor   bool
	Page, Channel int
	MBm           *int
}

type wpanTuned struct {
	since time.Time
	wpanState
}

// OpenWPAN finds the transceiver.
func OpenWPAN(keys Netdev, capture Capture) (*WPAN, error) {
	name, err := keys.find(usb.WPAN, "/sys/class/ieee802154/*/net/*", "802.15.4")
	if err != nil {
		return nil, err
	}
	a, err := askOf("nl802154", name, wpanGetInterface, attributes{})
	w := &WPAN{netdev: netdev{Netdev: keys, name: name, capture: capture}, phy: a.number(wpanPhy), monitor: name}
	if w.identity = keys.Identity(); a.number(wpanType) != wpanMonitorType {
		w.monitor = fmt.Sprint("wpanmon", w.phy)
	}
	return w, explain("read the radio", err)
}

// Examine reports what would keep this user from changing the radio.
func (w *WPAN) Examine() error { return w.mayChange() }

func (w *WPAN) ask(command uint8, request attributes) (attributes, error) {
	request[wpanPhy] = u32(w.phy)
	return ask("nl802154", command, request)
}

func (w *WPAN) read() (wpanState, error) {
	a, err := w.ask(wpanGetPhy, attributes{})
	_, absent := net.InterfaceByName(w.monitor)
	s := wpanState{Up: isUp(w.name) || isUp(w.monitor), Monitor: absent == nil, Page: a.number(wpanPage), Channel: a.number(wpanChannel)}
	if a[wpanPower] != nil {
		s.MBm = new(a.number(wpanPower))
	}
	return s, explain("read the radio", err)
}

func (s wpanState) tuning() devices.Tuning {
	t := devices.Tuning{On: &s.Up, Monitor: &s.Monitor, Channel: &s.Channel}
	if s.MBm != nil {
		t.DBm = new(float64(*s.MBm) / 100)
	}
	return t
}

func (w *WPAN) become(want wpanState) error {
	now, err := w.read()
	if err != nil {
		return err
	}
	if want.Channel != now.Channel {
		if _, err := w.ask(wpanSetChannel, attributes{wpanPage: {byte(want.Page)}, wpanChannel: {byte(want.Channel)}}); err != nil {
			return explain(fmt.Sprint("tune to channel ", want.Channel), err)
		}
		w.mu.Lock()
		if w.taps.Load() > 0 {
			w.tuned = append(w.tuned, wpanTuned{time.Now(), want})
		}
		w.mu.Unlock()
	}
	if want.MBm != nil && (now.MBm == nil || *want.MBm != *now.MBm) {
		if _, err := w.ask(wpanSetPower, attributes{wpanPower: u32(*want.MBm)}); err != nil {
			return explain("set the transmit power", err)
		}
	}
	switch {
	case want.Monitor && !now.Monitor:
		if err = setUp(w.name, false); err == nil {
			_, err = w.ask(wpanNewInterface, attributes{wpanName: []byte(w.monitor + "\x00"), wpanType: u32(wpanMonitorType)})
		}
	case now.Monitor && !want.Monitor:
		_, err = askOf("nl802154", w.monitor, wpanDelInterface, attributes{})
	}
	if err != nil {
		return explain("change its mode", err)
	} else if want.Monitor {
		return setUp(w.monitor, want.Up)
	}
	return setUp(w.name, want.Up)
}

func (w *WPAN) Tune(_ context.Context, change devices.Tuning) (devices.Tuning, error) {
	now, err := w.read()
	switch err = cmp.Or(Only(change, "state", "monitor", "channel", "tx_power"), err); {
	case err != nil:
		return now.tuning(), err
	case isNot(change.Monitor) && w.taps.Load() > 0:
		return now.tuning(), errCapturing
	case isNot(change.Monitor) && w.monitor == w.name:
		return now.tuning(), Cannot(w.name + " is a monitor interface, and can be nothing else")
	}
	want := now
	want.Monitor, want.Up = or(change.Monitor, now.Monitor), or(change.On, now.Up || is(change.Monitor))
	if change.Channel != nil {
		want.Channel = *change.Channel
	}
	if change.DBm != nil {
		want.MBm = new(int(math.Round(*change.DBm * 100)))
	}
	if want == now {
		return now.tuning(), nil
	}
	if err = w.mayChange(); err == nil {
		err = w.note(now, nil)
	}
	if err == nil {
		err = w.become(want)
	}
	if err == nil {
		now, err = w.read()
	}
	return now.tuning(), cmp.Or(err, taken(change, now.tuning()))
}

func (w *WPAN) Restore(context.Context) (bool, error) { return w.play(w.become) }

// Listen gives each frame its channel. The kernel passes on no signal strength.
func (w *WPAN) Listen(ctx context.Context) (devices.Tap, error) {
	if _, err := w.Tune(ctx, devices.Tuning{Monitor: new(true)}); err != nil {
		return nil, err
	}
	now, err := w.read()
	if err != nil {
		return nil, err
	}
	w.tuned = []wpanTuned{{wpanState: now}}
	var buffer []byte
	return w.listen(w.monitor, linkWPANTap, func(f *devices.Frame) bool {
		on, checksum := w.tunedAt(f.Time), uint32(1)
		if f.Way == devices.Outbound { // which has none yet
			checksum = 0
		}
		buffer = appendWPANTap(buffer[:0], [3]uint32{tapChecksum, 1, checksum}, [3]uint32{tapChannel, 3, uint32(on.Channel | on.Page<<16)})
		f.Length += len(buffer)
		buffer = append(buffer, f.Data...)
		f.Data = buffer
		return true
	})
}

func (w *WPAN) tunedAt(t time.Time) wpanState {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.tuned) > 1 && !t.Before(w.tuned[1].since) {
		w.tuned = w.tuned[1:]
	}
	return w.tuned[0].wpanState
}

func (w *WPAN) Send(ctx context.Context, frame []byte) error {
	const shortest, longest = 3, 125
	if len(frame) < shortest || len(frame) > longest {
		return Cannot(fmt.Sprintf("an 802.15.4 frame has %d to %d bytes before its checksum, not %d", shortest, longest, len(frame)))
	}
	if _, err := w.Tune(ctx, devices.Tuning{Monitor: new(true)}); err != nil {
		return err
	}
	return w.transmit(w.monitor, frame)
}
