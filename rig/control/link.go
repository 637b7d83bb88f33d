package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"hilrig/devices/console"
	"hilrig/devices/nic"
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

func (a Link) Checks() bool { return a.Carrier != nil }

func (a Link) Check() error {
	switch {
	case a.NIC == "":
		return errors.New("nic is missing")
	case a.Within != 0 && a.Carrier == nil:
		return errors.New("within needs carrier")
	case a.Power == "off" && a != Link{NIC: a.NIC, Power: a.Power}:
		return errors.New("a NIC with its power off takes no other change")
	}
	return cmp.Or(oneOf("state", a.State, "", "up", "down"), oneOf("power", a.Power, "", "on", "off", "cycle"))
}

func (a *Link) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	change := nic.Change{
		MTU: a.MTU, VLAN: a.VLAN, RemoveVLAN: a.RemoveVLAN,
		Addresses: strings.Fields(a.Address), RemoveAddresses: strings.Fields(a.RemoveAddress),
		Multicast: a.Multicast, AllMulticast: a.AllMulticast, Promiscuous: a.Promiscuous,
	}
	if a.State != "" {
		change.Up = new(a.State == "up")
	}
	entry, err := h.controller.bench.NIC(a.NIC)
	if err = cmp.Or(err, change.Check()); err != nil {
		return err
	}
	if entry.Virtual && h.request.ByHand {
		return fmt.Errorf("%s is a virtual NIC, which exists only during a run", a.NIC)
	}
	o.Device, o.Summary = a.NIC, askedOfLink(a)
	n, err := h.nic(ctx, a.NIC)
	if err != nil {
		return err
	}
	fault := func(reason rig.Reason, err error) error { return blame(ctx, reason, fmt.Errorf("%s: %w", a.NIC, err)) }
	if err := powerLink(ctx, n, a.Power, entry.OffTime); err != nil {
		return fault(rig.Power, err)
	} else if a.Power == "off" {
		return nil
	}
	if err := n.Apply(ctx, change); err != nil {
		return fault(rig.Prepare, err)
	}
	if a.Carrier != nil {
		within := cmp.Or(a.Within, DefaultWithin)
		late := fmt.Errorf("waited %s", within)
		limited, cancel := context.WithTimeoutCause(ctx, time.Duration(within), late)
		defer cancel()
		if err := n.AwaitCarrier(limited, *a.Carrier); errors.Is(err, late) {
			return fault(rig.Timeout, err)
		} else if err != nil {
			return fault(rig.Prepare, err)
		}
	}
	state, err := n.State()
	if err != nil {
		return fault(rig.Prepare, err)
	}
	o.Summary, o.Values = strings.TrimPrefix(o.Summary+"; "+describeLink(state), "; "), linkValues(state)
	return nil
}

func powerLink(ctx context.Context, n *nic.NIC, power string, offTime time.Duration) error {
	switch power {
	case "":
		return nil
	case "cycle":
		if err := n.SetPower(ctx, false); err != nil {
			return err
		}
		console.Pause(ctx, offTime)
	}
	return n.SetPower(ctx, power != "off")
}

// askedOfLink words the changes that an action asks for.
func askedOfLink(a *Link) string {
	var asked []string
	add := func(given bool, what string) {
		if given {
			asked = append(asked, what)
		}
	}
	add(a.Power != "", "power "+a.Power)
	add(a.State != "", "link "+a.State)
	add(a.MTU != 0, fmt.Sprint("mtu ", a.MTU))
	add(a.RemoveVLAN != 0, fmt.Sprint("remove vlan ", a.RemoveVLAN))
	add(a.VLAN != 0, fmt.Sprint("add vlan ", a.VLAN))
	add(a.RemoveAddress != "", "remove "+a.RemoveAddress)
	add(a.Address != "", "add "+a.Address)
	for i, flag := range []*bool{a.Multicast, a.AllMulticast, a.Promiscuous} {
		add(flag != nil, []string{"multicast ", "all-multicast ", "promiscuous "}[i]+onOff(flag != nil && *flag))
	}
	return strings.Join(asked, ", ")
}

// describeLink never says "up", which in a trace marks the moment of raising.
func describeLink(s nic.State) string {
	condition := "has a carrier"
	if !s.Up {
		condition = "is down"
	} else if !s.Carrier {
		condition = "has no carrier"
	}
	parts := append([]string{s.Interface + " " + condition, fmt.Sprint("mtu ", s.MTU)}, s.Addresses...)
	for _, id := range s.VLANs {
		parts = append(parts, fmt.Sprint("vlan ", id))
	}
	for i, unusual := range []bool{!s.Multicast, s.AllMulticast, s.Promiscuous, s.DefaultRoute} {
		if unusual {
			parts = append(parts, []string{"no multicast", "all-multicast", "promiscuous", "the default route"}[i])
		}
	}
	c := s.Counters
	parts = append(parts, fmt.Sprintf("%d packets in and %d out", c.RxPackets, c.TxPackets))
	if dropped, errs := c.RxDropped+c.TxDropped, c.RxErrors+c.TxErrors; dropped+errs > 0 {
		parts = append(parts, fmt.Sprintf("%d dropped, %d errors", dropped, errs))
	}
	return strings.Join(parts, ", ")
}

func linkValues(s nic.State) map[string]string {
	values := map[string]string{
		"interface": s.Interface, "netns": s.NetNS, "mac": s.MAC, "mtu": fmt.Sprint(s.MTU),
		"addresses": strings.Join(s.Addresses, " "), "vlans": strings.Trim(fmt.Sprint(s.VLANs), "[]"),
	}
	for name, on := range map[string]bool{
		"up": s.Up, "carrier": s.Carrier, "default_route": s.DefaultRoute,
		"multicast": s.Multicast, "all_multicast": s.AllMulticast, "promiscuous": s.Promiscuous,
	} {
		values[name] = fmt.Sprint(on)
	}
	c := s.Counters
	for name, count := range map[string]uint64{
		"rx_packets": c.RxPackets, "rx_bytes": c.RxBytes, "rx_errors": c.RxErrors, "rx_dropped": c.RxDropped, "rx_multicast": c.RxMulticast,
		"tx_packets": c.TxPackets, "tx_bytes": c.TxBytes, "tx_errors": c.TxErrors, "tx_dropped": c.TxDropped,
	} {
		values[name] = fmt.Sprint(count)
	}
	return values
}

// recoverNICs undoes what killed runs left changed, and tells the observer. A
// failure does not stop this hold: opening the NIC concerned will meet it again.
func (h *Hold) recoverNICs() {
	began := time.Now()
	restored, err := nic.Recover()
	for _, name := range restored {
		h.observe(rig.Observation{Action: "link", Device: name, Started: began, Summary: "undid the changes of a killed run"})
	}
	if err != nil {
		h.observe(rig.Observation{Action: "link", Started: began, Summary: err.Error()})
	}
}
