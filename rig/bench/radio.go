package bench

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"hilrig/captures"
	"hilrig/captures/extcap"
	"hilrig/devices"
	"hilrig/devices/radio"
	"hilrig/devices/usb"
	"hilrig/profiles/yamlfile"
)

// Radio returns the radio of that name.
func (b *Bench) Radio(name string) (*Device[devices.Radio], error) {
	if found := b.Radios[name]; found != nil {
		return found, nil
	}
	return nil, errors.New(yamlfile.Unknown("radio", name, slices.Sorted(maps.Keys(b.Radios))))
}

// Preset is the keys of a radio that a run tunes before it uses it.
type Preset interface{ Tuning() devices.Tuning }

// tuned is the settings of a radio that the kernel drives. One that is left out stays as it is.
type tuned struct {
	Channel *int     `yaml:"channel"`
	TxPower *float64 `yaml:"tx_power"`
}

func (t tuned) check(frequency float64) error {
	switch {
	case t.Channel != nil && frequency != 0:
		return errors.New("give channel or frequency, not both")
	case t.Channel != nil && (*t.Channel < 0 || *t.Channel > 255):
		return errors.New("channel must be from 0 to 255")
	case frequency != 0 && !(frequency >= 2400 && frequency <= 7200):
		return errors.New("frequency is in MHz, from 2400 to 7200")
	case t.TxPower != nil && !(*t.TxPower >= -60 && *t.TxPower <= 40):
		return errors.New("tx_power is in dBm, from -60 to 40")
	}
	return nil
}

func captureInterface(name string) (devices.Tap, error) {
	return captures.OpenTap(name, captures.TapOptions{})
}

// examineOpened asks a radio that is only found by being opened.
func examineOpened[R interface{ Examine() error }](r R, err error) error {
	if err != nil {
		return err
	}
	return r.Examine()
}

type wifiRadio struct {
	radio.Netdev `yaml:",inline"`
	Tuned        tuned   `yaml:",inline"`
	Frequency    float64 `yaml:"frequency"`
}

func (k *wifiRadio) Check() error { return cmp.Or(k.Netdev.Check(), k.Tuned.check(k.Frequency)) }

func (k *wifiRadio) Tuning() devices.Tuning {
	return devices.Tuning{Channel: k.Tuned.Channel, MHz: k.Frequency, DBm: k.Tuned.TxPower}
}

func (k *wifiRadio) Open(context.Context, Site) (devices.Radio, error) {
	return radio.OpenWiFi(k.Netdev, captureInterface)
}

func (k *wifiRadio) Examine(context.Context, Site) error {
	return examineOpened(radio.OpenWiFi(k.Netdev, nil))
}

type wpanRadio struct {
	radio.Netdev `yaml:",inline"`
	Tuned        tuned `yaml:",inline"`
}

func (k *wpanRadio) Check() error { return cmp.Or(k.Netdev.Check(), k.Tuned.check(0)) }

func (k *wpanRadio) Tuning() devices.Tuning {
	return devices.Tuning{Channel: k.Tuned.Channel, DBm: k.Tuned.TxPower}
}

func (k *wpanRadio) Open(context.Context, Site) (devices.Radio, error) {
	return radio.OpenWPAN(k.Netdev, captureInterface)
}

func (k *wpanRadio) Examine(context.Context, Site) error {
	return examineOpened(radio.OpenWPAN(k.Netdev, nil))
}

type hciRadio struct {
	radio.Adapter `yaml:",inline"`
	Monitor       *bool `yaml:"monitor"`
}

func (k *hciRadio) Tuning() devices.Tuning { return devices.Tuning{Monitor: k.Monitor} }

func (k *hciRadio) Open(context.Context, Site) (devices.Radio, error) {
	return radio.OpenHCI(k.Adapter)
}

func (k *hciRadio) Examine(context.Context, Site) error {
	return examineOpened(radio.OpenHCI(k.Adapter))
}

// wiredRadio is the keys of a radio at the end of a byte stream.
type wiredRadio struct {
	Wire wire `yaml:",inline"`
}

func (k *wiredRadio) Identity() string { return k.Wire.Identity() }

func (k *wiredRadio) OnNetwork() bool { return OnNetwork(k.Wire.chosen()) }

func (k *wiredRadio) Examine(ctx context.Context, site Site) error {
	err := k.Wire.chosen().Examine(ctx, site)
	if _, unchecked := errors.AsType[Unchecked](err); unchecked {
		return Unchecked("connecting could cut off another client; try rig radio")
	}
	return err
}

type nordicRadio struct {
	wiredRadio `yaml:",inline"`
	Channel    int `yaml:"channel"`
}

func (k *nordicRadio) Check() error {
	return cmp.Or(k.Wire.check(), radio.CheckNordicChannel(k.Channel))
}

func (k *nordicRadio) Tuning() devices.Tuning { return devices.Tuning{Channel: &k.Channel} }

func (k *nordicRadio) Open(ctx context.Context, site Site) (devices.Radio, error) {
	return radio.OpenNordic(ctx, k.Wire.dial(site))
}

type kissRadio struct {
	wiredRadio `yaml:",inline"`
	radio.LoRa `yaml:",inline"`
}

func (k *kissRadio) Check() error { return cmp.Or(k.Wire.check(), k.LoRa.Check()) }

func (k *kissRadio) Open(ctx context.Context, site Site) (devices.Radio, error) {
	return radio.OpenKISS(ctx, k.Wire.dial(site), cmp.Or(k.Identity(), site.Dir+" "+k.Wire.label()), k.LoRa)
}

// portVar, in an extcap radio's interface, stands for the serial port of its USB device.
const portVar = "${port}"

type extcapRadio struct {
	Run          []string `yaml:"run"`
	Interface    string   `yaml:"interface"`
	usb.Selector `yaml:",inline"`
	Channel      *int `yaml:"channel"`
}

func (k *extcapRadio) Check() error {
	switch {
	case len(k.Run) == 0 || k.Interface == "":
		return errors.New("give run, the program and its options, and interface, one that it lists with --extcap-interfaces")
	case strings.Contains(k.Interface, portVar) || k.Given():
		return k.Validate()
	}
	return nil
}

func (k *extcapRadio) Identity() string { return k.String() }

func (k *extcapRadio) Tuning() devices.Tuning { return devices.Tuning{Channel: k.Channel} }

func (k *extcapRadio) Open(_ context.Context, site Site) (_ devices.Radio, err error) {
	p := &extcap.Program{Args: k.Run, Dir: site.Dir, Interface: k.Interface}
	if strings.Contains(k.Interface, portVar) {
		device, node, err := k.FindNode(usb.TTY, usb.FirstInterface)
		if err != nil {
			return nil, err
		}
		p.Interface = strings.ReplaceAll(k.Interface, portVar, node.Path())
		return p, device.Access(node)
	} else if k.Given() {
		_, err = k.Find()
	}
	return p, err
}

// Examine does not ask the program for its interfaces: some find them by writing to every serial port.
func (k *extcapRadio) Examine(ctx context.Context, site Site) error {
	_, absent := k.Open(ctx, site)
	_, missing := extcap.Find(k.Run[0], site.Dir)
	return cmp.Or(missing, absent)
}
