package bench

import (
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
	At    yamlfile.At
}

func loadNIC(name string, raw yamlfile.Raw, table drivers) (*NIC, error) {
	var keys struct {
		nic.Config `yaml:",inline"`
		Power      yamlfile.Raw `yaml:"power"`
	}
	if err := yamlfile.Into(raw, &keys); err != nil {
		return nil, err
	}
	if err := keys.Check(); err != nil {
		return nil, raw.Errorf("NIC %s: %v", name, err)
	}
	power, err := device("power", keys.Power, table.switches, &struct{}{})
	return &NIC{name, keys.Config, power, raw.At}, err
}

func (n *NIC) locks(path string) []string {
	var power []Checked
	if n.Power != nil {
		power = append(power, n.Power.Keys)
	}
	return append(lockNames(path, "nic "+n.Name, power...), n.Identity(n.Name))
}
