package radio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/usb"
)

// WiFi is an IEEE 802.11 adapter, driven by nl80211. To be tuned, to listen or
// to send, it turns on and becomes a monitor.
type WiFi struct {
	netdev
	undo[wifiState]
	kill rfkill
}

type wifiState struct {
	Blocked, Up    bool
	Phy, Type, MHz int
	DBm            *float64
	PowerSet       bool // since this state
}

// OpenWiFi finds the adapter.
func OpenWiFi(keys Netdev, capture Capture) (*WiFi, error) {
	name, err := keys.find(usb.NIC, "/sys/class/net/*/phy80211", "Wi-Fi")
	w := &WiFi{netdev: netdev{Netdev: keys, name: name, capture: capture}, kill: rfkillIn("/sys/class/net/" + name + "/phy80211")}
	w.identity = keys.Identity()
	return w, err
}

// Examine reports what would keep this user from changing the radio.
func (w *WiFi) Examine() error {
	if w.kill.number("hard") == 1 {
		return explain("use the radio", unix.ERFKILL)
	}
	return w.mayChange()
}

func (w *WiFi) read() (wifiState, error) {
	a, err := askOf("nl80211", w.name, unix.NL80211_CMD_GET_INTERFACE, attributes{})
	s := wifiState{
		Blocked: w.kill.blocked(), Up: isUp(w.name),
		Phy: a.number(unix.NL80211_ATTR_WIPHY), Type: a.number(unix.NL80211_ATTR_IFTYPE), MHz: a.number(unix.NL80211_ATTR_WIPHY_FREQ),
	}
	// The power of a radio that is on no channel is a stale figure.
	if dBm := float64(a.number(unix.NL80211_ATTR_WIPHY_TX_POWER_LEVEL)) / 100; a[unix.NL80211_ATTR_WIPHY_TX_POWER_LEVEL] != nil && s.Up && s.MHz != 0 && math.Abs(dBm) < 100 {
		s.DBm = &dBm
	}
	return s, explain("read the radio", err)
}

func (s wifiState) isMonitor() bool { return s.Type == unix.NL80211_IFTYPE_MONITOR }

func (s wifiState) tuning() devices.Tuning {
	t := devices.Tuning{On: &s.Up, Monitor: new(s.isMonitor()), MHz: float64(s.MHz), DBm: s.DBm}
	if channel := WiFiChannel(s.MHz); channel > 0 {
		t.Channel = &channel
	}
	return t
}

// WiFiChannel returns the number of the channel at a frequency, or -1.
func WiFiChannel(mhz int) int {
	switch {
	case mhz == 2484:
		return 14
	case mhz == 5935:
		return 2
	case mhz >= 2412 && mhz < 2484:
		return (mhz - 2407) / 5
	case mhz > 5000 && mhz < 5935:
		return (mhz - 5000) / 5
	case mhz > 5950 && mhz <= 7115:
		return (mhz - 5950) / 5
	}
	return -1
}

// wifiMHz leaves out the 6 GHz band, which uses the same numbers again.
func wifiMHz(channel int) int {
	switch {
	case channel < 14:
		return 2407 + 5*channel
	case channel == 14:
		return 2484
	}
	return 5000 + 5*channel
}

// become moves the radio to a state, all but its power.
func (w *WiFi) become(want wifiState) error {
	now, err := w.read()
	if err != nil {
		return err
	}
	if want.Type != now.Type {
		if err := setUp(w.name, false); err != nil {
			return err
		} else if _, err := askOf("nl80211", w.name, unix.NL80211_CMD_SET_INTERFACE, attributes{unix.NL80211_ATTR_IFTYPE: u32(want.Type)}); err != nil {
			return explain("change its mode", err)
		}
	}
	if err := w.kill.block(want.Blocked); err != nil {
		return err
	} else if err := setUp(w.name, want.Up); err != nil || !want.Up || !want.isMonitor() || want.MHz == 0 {
		return err
	}
	_, err = askOf("nl80211", w.name, unix.NL80211_CMD_SET_CHANNEL, attributes{unix.NL80211_ATTR_WIPHY_FREQ: u32(want.MHz)})
	return explain(fmt.Sprintf("tune to %d MHz", want.MHz), err)
}

// becomeAt is become with a power, which is left to the kernel if there is none.
// A monitor takes a new power only as it is raised.
func (w *WiFi) becomeAt(want wifiState, dBm *float64) error {
	if want.isMonitor() {
		if err := setUp(w.name, false); err != nil {
			return err
		}
	}
	request := attributes{unix.NL80211_ATTR_WIPHY: u32(want.Phy), unix.NL80211_ATTR_WIPHY_TX_POWER_SETTING: u32(unix.NL80211_TX_POWER_AUTOMATIC)}
	if dBm != nil {
		request[unix.NL80211_ATTR_WIPHY_TX_POWER_SETTING] = u32(unix.NL80211_TX_POWER_FIXED)
		request[unix.NL80211_ATTR_WIPHY_TX_POWER_LEVEL] = u32(100 * int(math.Round(*dBm)))
	}
	_, refused := ask("nl80211", unix.NL80211_CMD_SET_WIPHY, request)
	return cmp.Or(w.become(want), explain("set the transmit power", refused))
}

func (w *WiFi) Tune(_ context.Context, change devices.Tuning) (devices.Tuning, error) {
	now, err := w.read()
	if err != nil || change == (devices.Tuning{}) {
		return now.tuning(), err
	}
	want, tunes := now, change.Channel != nil || change.MHz != 0
	if want.MHz = cmp.Or(int(change.MHz), now.MHz); change.Channel != nil {
		want.MHz = wifiMHz(*change.Channel)
	}
	switch {
	case isNot(change.Monitor) && tunes:
		return now.tuning(), Cannot("only a monitor can be tuned; otherwise the network chooses the channel")
	case isNot(change.Monitor) && w.taps.Load() > 0:
		return now.tuning(), errCapturing
	case isNot(change.Monitor) && now.isMonitor():
		want.Type = unix.NL80211_IFTYPE_STATION
	case is(change.Monitor) || tunes:
		want.Type, want.Up, want.Blocked = unix.NL80211_IFTYPE_MONITOR, true, false
	}
	if change.On != nil {
		want.Up, want.Blocked = *change.On, !*change.On
	}
	if want == now && change.DBm == nil {
		return now.tuning(), taken(change, now.tuning())
	}
	if err = w.mayChange(); err == nil {
		err = w.note(now, func(before *wifiState) { before.PowerSet = before.PowerSet || change.DBm != nil })
	}
	if err == nil && change.DBm != nil {
		err = w.becomeAt(want, change.DBm)
	} else if err == nil {
		err = w.become(want)
	}
	if err == nil {
		now, err = w.read()
	}
	return now.tuning(), cmp.Or(err, taken(change, now.tuning()))
}

// Restore takes the power to have been automatic, unless that gives another
// level: the kernel does not say which it is.
func (w *WiFi) Restore(context.Context) (bool, error) {
	return w.play(func(before wifiState) error {
		if !before.PowerSet {
			return w.become(before)
		} else if err := w.becomeAt(before, nil); err != nil && !errors.Is(err, errors.ErrUnsupported) { // then it was never set
			return err
		}
		now, err := w.read()
		if err == nil && taken(devices.Tuning{DBm: before.DBm}, now.tuning()) != nil {
			err = w.becomeAt(before, before.DBm)
		}
		return err
	})
}

// txFlags is the bit of radiotap's that only a frame sent from here has.
const txFlags = 1 << 15

func (w *WiFi) Listen(ctx context.Context) (devices.Tap, error) {
	const linkRadiotap = 127
	if _, err := w.Tune(ctx, devices.Tuning{Monitor: new(true)}); err != nil {
		return nil, err
	}
	// A frame that was sent comes back as a report of its fate, which would pass for one that was heard.
	return w.listen(w.name, linkRadiotap, func(f *devices.Frame) bool {
		return f.Way == devices.Outbound || len(f.Data) < 8 || le.Uint32(f.Data[4:])&txFlags == 0
	})
}

func (w *WiFi) Send(ctx context.Context, frame []byte) error {
	const channel, noAck, keepSequence, shortest, longest = 1 << 3, 0x08, 0x10, 10, 1400
	if len(frame) < shortest || len(frame) > longest {
		return Cannot(fmt.Sprintf("a Wi-Fi frame to send has %d to %d bytes, not %d", shortest, longest, len(frame)))
	}
	state, err := w.Tune(ctx, devices.Tuning{Monitor: new(true)})
	if err != nil {
		return err
	}
	header := le.AppendUint16(le.AppendUint32(le.AppendUint32([]byte{0, 0, 14, 0}, channel|txFlags), uint32(state.MHz)), noAck|keepSequence)
	return w.transmit(w.name, slices.Concat(header, frame))
}
