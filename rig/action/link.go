package action

import (
	"cmp"
	"errors"

	"hilrig/rig"
)

// Link changes a NIC of the bench. With only a NIC, it reads it. Power comes
// first, then the settings, then the wait for the carrier.
type Link struct {
	NIC string `json:"nic" yaml:"nic" is:"device"`
	// Power is on, off or cycle, for a USB NIC that has a switch.
	Power string `json:"power,omitempty" yaml:"power"`
	// State is up or down.
	State string `json:"state,omitempty" yaml:"state"`
	MTU   int    `json:"mtu,omitempty" yaml:"mtu"`
	// Address is added, with its prefix length.
	Address       string `json:"address,omitempty" yaml:"address"`
	RemoveAddress string `json:"remove_address,omitempty" yaml:"remove_address"`
	VLAN          int    `json:"vlan,omitempty" yaml:"vlan"`
	RemoveVLAN    int    `json:"remove_vlan,omitempty" yaml:"remove_vlan"`
	Multicast     *bool  `json:"multicast,omitempty" yaml:"multicast"`
	AllMulticast  *bool  `json:"all_multicast,omitempty" yaml:"all_multicast"`
	Promiscuous   *bool  `json:"promiscuous,omitempty" yaml:"promiscuous"`
	// Carrier waits for there to be one, or none.
	Carrier *bool        `json:"carrier,omitempty" yaml:"carrier"`
	Within  rig.Duration `json:"within,omitempty" yaml:"within"`
}

func (Link) ShortKey() string { return "nic" }

func (l Link) Checks() bool { return l.Carrier != nil }

func (l Link) Check() error {
	switch {
	case l.NIC == "":
		return errors.New("nic is missing")
	case l.Within != 0 && l.Carrier == nil:
		return errors.New("within needs carrier")
	case l.Power == "off" && l != Link{NIC: l.NIC, Power: l.Power}:
		return errors.New("a NIC with its power off takes no other change")
	}
	return cmp.Or(oneOf("state", l.State, "", "up", "down"), oneOf("power", l.Power, "", "on", "off", "cycle"))
}
