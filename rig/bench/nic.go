package bench

import (
	"cmp"
	"time"

	"hilrig/devices"
	"hilrig/devices/nic"
	"hilrig/profiles/yamlfile"
)

// NIC is one of the host's network interfaces.
type NIC struct {
	Name string
	nic.Config
	// Power switches a USB NIC, or is nil.
	Power *Device[devices.Switch]
	// OffTime is how long its power cycle stays off.
	OffTime time.Duration
	At      yamlfile.At
}

type nicKeys struct {
	nic.Config `yaml:",inline"`
	Power      yamlfile.Raw `yaml:"power"`
}

func loadNIC(name string, raw yamlfile.Raw, table drivers) (*NIC, error) {
	var keys nicKeys
	if err := yamlfile.Into(raw, &keys); err != nil {
		return nil, err
	}
	if err := keys.Check(); err != nil {
		return nil, raw.Errorf("NIC %s: %v", name, err)
	}
	var shared powerOptions
	power, err := device("power", keys.Power, table.switches, &shared)
	return &NIC{name, keys.Config, power, cmp.Or(time.Duration(shared.OffTime), DefaultOffTime), raw.At}, err
}

func (n *NIC) locks(path string) []string {
	var power []Checked
	if n.Power != nil {
		power = append(power, n.Power.Keys)
	}
	return append(lockNames(path, "nic "+n.Name, power...), n.Identity(n.Name))
}
