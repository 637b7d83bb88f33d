package nic

import (
	"context"
	"errors"
)

// restore plays the undo record, and removes it if that worked.
func (n *NIC) restore() error {
	ctx, cancel := context.WithTimeout(context.Background(), enumeration)
	defer cancel()
	if err := n.undo.leaveNamespace(); err != nil {
		return err
	}
	n.at.NetNS, _ = n.config.place()
	var err error
	switch {
	case n.power != nil && n.undo.PowerOff:
		err = n.power.Set(ctx, false)
	case n.undo.Held == nil: // it was given power, and nothing more
	default:
		if n.power != nil {
			err = n.powerOn(ctx)
		}
		if err == nil {
			n.undo.Home = n.at
			err = n.undo.play()
		}
	}
	if err == nil {
		err, n.undo = n.undo.discard(), nil
	}
	return err
}

// takeOver undoes the changes of a killed process. If it cannot, their record
// stays for the next try.
func (n *NIC) takeOver(ctx context.Context) error {
	r := n.undo
	defer func() { n.undo = nil }()
	if err := r.leaveNamespace(); err != nil {
		return r.stuck(err)
	}
	// A NIC with a switch may be off, and may take a new address at each power-on.
	if n.power == nil {
		at, err := n.config.locate()
		if n.at = at; err != nil || at.MAC != r.Home.MAC { // it is not the one that was changed
			return errors.Join(err, r.discard())
		}
	}
	if err := n.restore(); err != nil {
		return r.stuck(err)
	}
	return n.claim(ctx)
}
