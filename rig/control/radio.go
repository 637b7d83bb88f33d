package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/captures/air"
	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// heldRadio opens a radio at its first use, and lets one action at a time use it.
type heldRadio struct {
	mu sync.Mutex
	devices.Radio
}

// withRadio lends a held radio. Except by hand, it is tuned as the bench file says.
func (h *Hold) withRadio(ctx context.Context, name string, use func(devices.Radio) error) error {
	entry, err := h.controller.bench.Radio(name)
	if err != nil {
		return err
	} else if !h.holds(name) {
		return fmt.Errorf("radio %s is not held here", name)
	}
	stored, _ := h.radios.LoadOrStore(name, &heldRadio{})
	held := stored.(*heldRadio)
	held.mu.Lock()
	defer held.mu.Unlock()
	if held.Radio == nil {
		if held.Radio, err = h.openRadio(ctx, name, entry); err != nil {
			return blame(ctx, rig.Prepare, fmt.Errorf("%s: %w", name, err))
		}
	}
	return use(held.Radio)
}

func (h *Hold) openRadio(ctx context.Context, name string, entry *bench.Device[devices.Radio]) (devices.Radio, error) {
	radio, err := entry.Open(ctx, h.site())
	if err != nil {
		return nil, err
	}
	if lasting, is := radio.(devices.Lasting); is {
		began := time.Now()
		if undone, err := lasting.Restore(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("undo the changes of a killed run: %w", err), radio.Close())
		} else if undone {
			h.observe(rig.Observation{Action: "radio", Device: name, Started: began, Summary: "undid the changes of a killed run"})
		}
	}
	if preset, has := entry.Keys.(bench.Preset); has && !h.request.ByHand {
		if _, err := radio.Tune(ctx, preset.Tuning()); err != nil {
			return nil, errors.Join(err, closeRadio(radio, false))
		}
	}
	h.onRelease(func() error {
		if err := closeRadio(radio, h.request.ByHand); err != nil {
			return fmt.Errorf("%s: restore: %w", name, err)
		}
		return nil
	})
	return radio, nil
}

func closeRadio(radio devices.Radio, keep bool) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), releaseLimit)
	defer cancel()
	if lasting, is := radio.(devices.Lasting); is && keep {
		err = lasting.Keep()
	} else if is {
		_, err = lasting.Restore(ctx)
	}
	return errors.Join(err, radio.Close())
}

// tapRadio reports how the radio is tuned, which a capture with no frames would not show.
func (h *Hold) tapRadio(ctx context.Context, name string) (tap devices.Tap, err error) {
	err = h.withRadio(ctx, name, func(radio devices.Radio) (err error) {
		if tap, err = radio.Listen(ctx); err != nil {
			return err
		}
		state, err := radio.Tune(ctx, devices.Tuning{})
		if err != nil {
			return errors.Join(err, tap.Close())
		}
		h.observe(rig.Observation{
			Action: "radio", Device: name, Started: time.Now(), Values: tuningValues(state),
			Summary: strings.TrimSuffix("capturing; "+describeTuning(state), "; "),
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return tap, nil
}

// Radio changes a radio of the bench. With only a name, it reads it. The
// settings come first, then the frames.
type Radio struct {
	Name string `json:"name" yaml:"name" is:"device"`
	// State is on or off.
	State   string `json:"state,omitempty" yaml:"state"`
	Monitor *bool  `json:"monitor,omitempty" yaml:"monitor"`
	Channel *int   `json:"channel,omitempty" yaml:"channel"`
	// Frequency is in MHz, and TxPower in dBm.
	Frequency float64  `json:"frequency,omitempty" yaml:"frequency"`
	TxPower   *float64 `json:"tx_power,omitempty" yaml:"tx_power"`
	// Send is a frame in hex, without its checksum, to transmit Count times.
	Send     string       `json:"send,omitempty" yaml:"send"`
	Count    int          `json:"count,omitempty" yaml:"count"`
	Interval rig.Duration `json:"interval,omitempty" yaml:"interval"`
}

// MaxFrames limits Radio.Count.
const MaxFrames = 100_000

func (Radio) ShortKey() string { return "name" }

// Frame returns what Send spells.
func (a Radio) Frame() ([]byte, error) { return unhex(a.Send) }

func (a Radio) Check() error {
	frame, badHex := a.Frame()
	switch {
	case a.Name == "":
		return errors.New("name is missing")
	case a.State == "off" && a != Radio{Name: a.Name, State: a.State}:
		return errors.New("a radio that is off takes no other change")
	case a.Channel != nil && a.Frequency != 0:
		return errors.New("give channel or frequency, not both")
	case a.Channel != nil && (*a.Channel < 0 || *a.Channel > 255):
		return errors.New("channel must be from 0 to 255")
	case a.Frequency != 0 && !(a.Frequency >= 100 && a.Frequency <= 7200):
		return errors.New("frequency is in MHz, from 100 to 7200")
	case a.TxPower != nil && !(*a.TxPower >= -60 && *a.TxPower <= 40):
		return errors.New("tx_power is in dBm, from -60 to 40")
	case a.Send != "" && !unfilled(a.Send) && (badHex != nil || len(frame) == 0):
		return fmt.Errorf("send must be pairs of hex digits, such as 41 88 0a, not %q", a.Send)
	case a.Send == "" && (a.Count != 0 || a.Interval != 0):
		return errors.New("count and interval need send")
	case a.Count < 0 || a.Count > MaxFrames:
		return fmt.Errorf("count must be from 1 to %d", MaxFrames)
	}
	return oneOf("state", a.State, "", "on", "off")
}

func (a *Radio) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	change := devices.Tuning{Monitor: a.Monitor, Channel: a.Channel, MHz: a.Frequency, DBm: a.TxPower}
	if a.State != "" {
		change.On = new(a.State == "on")
	}
	o.Device, o.Summary = a.Name, cmp.Or(describeTuning(change), "radio")
	return h.withRadio(ctx, a.Name, func(radio devices.Radio) error {
		changes := change != devices.Tuning{}
		if _, lasts := radio.(devices.Lasting); changes && !lasts && h.request.ByHand {
			return fmt.Errorf("%s keeps no setting between commands; use the bench file, a radio step or rig capture --channel", a.Name)
		}
		state, err := radio.Tune(ctx, change)
		if changes { // so that packets does not look back on the old channel
			h.Cause()
		}
		if err == nil && a.Send != "" {
			if err = transmit(ctx, radio, a); err == nil {
				state, err = radio.Tune(ctx, devices.Tuning{})
			}
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("%s: %w", a.Name, err)
		} else if err != nil {
			return blame(ctx, rig.Prepare, fmt.Errorf("%s: %w", a.Name, err))
		}
		if o.Summary, o.Values = describeTuning(state), tuningValues(state); a.Send != "" {
			o.Summary = fmt.Sprintf("sent %d; %s", max(a.Count, 1), o.Summary)
		}
		return nil
	})
}

func transmit(ctx context.Context, radio devices.Radio, a *Radio) error {
	frame, _ := a.Frame() // checked
	began := time.Now()
	for i := range max(a.Count, 1) {
		console.Pause(ctx, time.Until(began.Add(time.Duration(i)*time.Duration(a.Interval))))
		if err := context.Cause(ctx); err != nil {
			return err
		} else if err := radio.Send(ctx, frame); err != nil {
			return fmt.Errorf("send frame %d: %w", i+1, err)
		}
	}
	return nil
}

func tuningValues(t devices.Tuning) map[string]string {
	values := map[string]string{}
	if t.On != nil {
		values["state"] = onOff(*t.On)
	}
	if t.Monitor != nil {
		values["monitor"] = onOff(*t.Monitor)
	}
	if t.Channel != nil {
		values["channel"] = fmt.Sprint(*t.Channel)
	}
	if t.MHz != 0 {
		values["frequency"] = fmt.Sprint(t.MHz)
	}
	if t.DBm != nil {
		values["tx_power"] = fmt.Sprint(*t.DBm)
	}
	return values
}

func describeTuning(t devices.Tuning) string {
	var parts []string
	values := tuningValues(t)
	for _, form := range [][2]string{{"state", "radio %s"}, {"monitor", "monitor %s"}, {"channel", "channel %s"}, {"frequency", "%s MHz"}, {"tx_power", "%s dBm"}} {
		if value, has := values[form[0]]; has {
			parts = append(parts, fmt.Sprintf(form[1], value))
		}
	}
	return strings.Join(parts, ", ")
}

// checkHearing refuses a never that would pass because the radio is deaf to those frames.
func (h *Hold) checkHearing(ctx context.Context, a *Packets) error {
	entry := h.controller.bench.Radios[a.On]
	if !a.Never || entry == nil {
		return nil
	}
	needsScan := entry.Driver == "hci" && (a.Source != "" || strings.EqualFold(a.Type, "advertising_report"))
	return h.withRadio(ctx, a.On, func(radio devices.Radio) error {
		switch state, err := radio.Tune(ctx, devices.Tuning{}); {
		case err != nil:
			return blame(ctx, rig.Capture, fmt.Errorf("%s: %w", a.On, err))
		case state.On != nil && !*state.On:
			return rig.Faultf(rig.Capture, "%s is off, so it cannot show that no frame was sent", a.On)
		case needsScan && (state.Monitor == nil || !*state.Monitor):
			return rig.Faultf(rig.Capture, "%s may not be scanning, so it cannot show that nothing advertised; give it monitor: true", a.On)
		case a.Channel != nil && state.Channel != nil && *a.Channel != *state.Channel:
			return rig.Faultf(rig.Capture, "%s is on channel %d, so it cannot show that no frame was sent on %d", a.On, *state.Channel, *a.Channel)
		}
		return nil
	})
}

// checkRadioKeys refuses those that no frame of a radio's link type could match.
func checkRadioKeys(a *Packets, linkType uint16) error {
	types := air.Types(linkType)
	switch {
	case a.Protocol != "" || a.Group != "" || a.Port != 0 || a.VLAN != 0:
		return fmt.Errorf("%s is a radio, so protocol, group, port and vlan do not apply", a.On)
	case a.Channel != nil && !air.HasChannel(linkType):
		return fmt.Errorf("the frames of %s give no channel", a.On)
	case a.Type != "" && !slices.Contains(types, strings.ToLower(a.Type)):
		return fmt.Errorf("%s has no frames of type %q; use one of %s", a.On, a.Type, strings.Join(types, ", "))
	}
	for _, address := range []string{a.Source, a.Dest} {
		if fits, examples := air.AddressForm(linkType, address); !fits && address != "" {
			return fmt.Errorf("%q is no address on %s; write one as %s", address, a.On, examples)
		}
	}
	return nil
}
