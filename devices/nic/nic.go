// Package nic controls the host's network interfaces through netlink, and
// makes virtual ones for emulated boards. What it changes it puts back, even
// if the process is killed: see Recover.
package nic

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// NIC is one interface, held by this process. It is safe for concurrent use.
// Its errors leave its name in the bench file for the caller to add.
type NIC struct {
	name   string
	config Config
	power  devices.Switch // or nil
	lease  *host.Lease
	cable  *cable // of a virtual NIC

	mu       sync.Mutex
	at       place // with no name while a NIC that was found off stays so
	foundOff bool
	undo     *record // nil until something is changed
	prepared bool
	// hadCarrier is true if there was a carrier when the NIC was lowered, moved or switched off.
	hadCarrier bool
	lowered    map[int]holding // what it held when it was last lowered
}

// Open finds the interface, and first undoes what a killed process left of
// its changes. It changes nothing else, except that a virtual NIC is made and
// prepared. The switch may be nil, and stays the caller's.
func Open(ctx context.Context, name string, config Config, power devices.Switch) (*NIC, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	n := &NIC{name: name, config: config, power: power}
	var err error
	if n.lease, err = host.Lock(ctx, undoLock(config.Identity(name))); err != nil {
		return nil, err
	}
	if config.Virtual {
		err = n.create(ctx)
	} else {
		err = n.claim(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *NIC) create(ctx context.Context) (err error) {
	n.at.Name = interfaceName(n.name)
	if n.cable, err = newCable(ctx, n.at.Name); err != nil {
		return err
	}
	return n.Prepare(ctx)
}

func (n *NIC) claim(ctx context.Context) (err error) {
	if n.undo, err = leftBy(n.config.Identity(n.name)); err != nil {
		return err
	}
	if n.undo != nil {
		return n.takeOver(ctx)
	}
	if n.power != nil {
		if on, unknown := n.power.Get(ctx); !on && unknown == nil {
			n.foundOff = true
			return nil
		}
	}
	n.at, err = n.config.locate()
	if n.power != nil && (errors.Is(err, errAbsent) || errors.Is(err, usb.ErrAbsent)) {
		return nil // it may come with its power
	}
	return err
}

// Interface is the name to capture and send on: the VLAN's, if the bench gives one.
func (n *NIC) Interface() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	name := n.at.Name
	if id := n.workingVLAN(); id != 0 {
		_ = n.at.visit(func(l links) error { // if it is gone, using the name says so
			if vlan := l.vlans[id]; vlan != nil {
				name = vlan.Attrs().Name
			}
			return nil
		})
	}
	return name
}

// NetNS is the named network namespace that the interface is in, or "" for this process's.
func (n *NIC) NetNS() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.at.NetNS
}

// Cable is a virtual NIC's far end, a datagram socket with one Ethernet frame
// to a message. It is nil for any other NIC.
func (n *NIC) Cable() *os.File {
	if n.cable == nil {
		return nil
	}
	return n.cable.plug
}

// Prepare powers the interface, and sets it up as the bench file says. A second call does nothing.
func (n *NIC) Prepare(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.prepared {
		return nil
	}
	if n.power != nil && !n.at.present() {
		if err := n.wake(ctx); err != nil {
			return err
		}
	}
	n.prepared = true
	err := n.setUp(ctx)
	n.prepared = err == nil
	return err
}

func (n *NIC) setUp(ctx context.Context) error {
	if n.config.Namespace && n.at.NetNS != ownNamespace(n.name) {
		if err := n.enterNamespace(); err != nil {
			return err
		}
	}
	return n.apply(ctx, n.config.setUp())
}

func (n *NIC) workingVLAN() int {
	if n.prepared {
		return n.config.VLAN
	}
	return 0
}

// SetUp raises or lowers the interface.
func (n *NIC) SetUp(ctx context.Context, up bool) error { return n.Apply(ctx, Change{Up: &up}) }

// Apply makes a change. An interface that is lowered and raised again gets back
// the routes and addresses that the kernel dropped, and if it had a carrier,
// that is given a few seconds to return.
func (n *NIC) Apply(ctx context.Context, change Change) error {
	if err := change.Check(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cable != nil && change.VLAN != 0 {
		return errors.New("a virtual NIC takes no vlan")
	}
	return n.apply(ctx, change)
}

func (n *NIC) apply(ctx context.Context, change Change) error {
	err := n.at.visit(func(l links) error {
		steps, err := l.plan(change, n.workingVLAN())
		if err != nil || len(steps) == 0 {
			return err
		}
		if err := n.beforeChange(l, func(r *record) { r.willApply(change, l, n.workingVLAN()) }); err != nil {
			return err
		}
		if change.Up != nil && !*change.Up && l.has(unix.IFF_UP) {
			n.hadCarrier = l.carrier()
			if n.lowered, err = l.holdings(); err != nil {
				return err
			}
		}
		if n.lowered != nil && len(change.RemoveAddresses) > 0 {
			n.lowered[n.workingVLAN()] = n.lowered[n.workingVLAN()].without(change.RemoveAddresses)
		}
		return perform(steps)
	})
	if err != nil || change.Up == nil || !*change.Up {
		return err
	}
	if held := n.lowered; held != nil {
		n.lowered = nil
		if err := n.at.visit(func(l links) error { return l.regain(held) }); err != nil {
			return err
		}
	}
	if n.hadCarrier {
		const negotiation = 5 * time.Second
		ctx, cancel := context.WithTimeout(ctx, negotiation)
		defer cancel()
		_ = n.at.awaitCarrier(ctx, true) // the other end may be off by now, and State will say so
		n.hadCarrier = false
	}
	return nil
}

// beforeChange refuses to disturb the default route, and puts the way back on record.
func (n *NIC) beforeChange(l links, edit func(*record)) error {
	if err := n.config.mayDisturb(l); err != nil {
		return err
	}
	if n.cable != nil {
		return nil // Close removes it, and so does the death of this process
	}
	if n.undo == nil || n.undo.Held == nil {
		held, err := l.holdings()
		if err != nil {
			return err
		}
		return n.note(func(r *record) { r.Held = held; edit(r) })
	}
	return n.note(edit)
}

// note edits the undo record, and saves it.
func (n *NIC) note(edit func(*record)) error {
	if n.undo == nil {
		n.undo = &record{Identity: n.config.Identity(n.name), World: world(), Home: n.at, Switched: n.power != nil}
	}
	edit(n.undo)
	return n.undo.save()
}

// AwaitCarrier waits until the interface has a carrier, or until it has none.
func (n *NIC) AwaitCarrier(ctx context.Context, want bool) error {
	n.mu.Lock()
	at := n.at
	n.mu.Unlock()
	return at.awaitCarrier(ctx, want)
}

// Keep makes the changes so far permanent, as a command given by hand means them to be.
func (n *NIC) Keep() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.undo == nil || n.prepared { // a run's set-up is always undone
		return nil
	}
	err := n.undo.discard()
	n.undo = nil
	return err
}

// Close puts back all that was changed, and removes a virtual NIC.
func (n *NIC) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer func() { n.lease.Release(); n.lease, n.undo = nil, nil }()
	switch {
	case n.lease == nil:
		return nil
	case n.cable != nil:
		return n.cable.close()
	case n.undo == nil:
		return nil
	}
	return n.restore()
}
