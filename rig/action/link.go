package action

import "errors"

// Link changes a NIC of the bench, or reads it.
type Link struct {
	NIC string `json:"nic" yaml:"nic"`
	// State is up or down.
	State string `json:"state,omitempty" yaml:"state"`
}

func (l Link) Check() error {
	if l.NIC == "" {
		return errors.New("nic is missing")
	}
	return oneOf("state", l.State, "", "up", "down")
}
