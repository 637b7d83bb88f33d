package main

import (
	"errors"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
)

func linkCommand() *cobra.Command {
	var a control.Link
	c := &cobra.Command{
		Use:     "link NIC [up|down]",
		Short:   "Change one of the bench's NICs, or read it",
		Example: "  rig link dut0 up --address 192.0.2.2/24 --carrier on\n  rig link dut0 --power cycle",
		Args:    exactly("NIC", "[STATE]"),
	}
	flags := c.Flags()
	flags.StringVar(&a.Power, "power", "", "switch a USB NIC to this `state`: on, off or cycle")
	flags.IntVar(&a.MTU, "mtu", 0, "set the MTU, in `bytes`")
	flags.StringVar(&a.Address, "address", "", "add this `address/length`")
	flags.StringVar(&a.RemoveAddress, "remove-address", "", "remove this `address/length`")
	flags.IntVar(&a.VLAN, "vlan", 0, "add an interface for the VLAN with this `id`")
	flags.IntVar(&a.RemoveVLAN, "remove-vlan", 0, "remove the interface that rig added for the VLAN with this `id`")
	flags.Var(onOffFlag{&a.Multicast}, "multicast", "set the MULTICAST flag")
	flags.Var(onOffFlag{&a.AllMulticast}, "all-multicast", "receive every group, joined or not")
	flags.Var(onOffFlag{&a.Promiscuous}, "promiscuous", "receive every frame")
	flags.Var(onOffFlag{&a.Carrier}, "carrier", "wait for a carrier, or for none")
	withinFlag(c, &a.Within)
	return runVerb(c, func(args []string) (control.Action, control.Request, error) {
		a.NIC, a.State = args[0], optional(args, 1)
		return control.Action{Link: &a}, control.Request{Devices: []string{a.NIC}}, nil
	})
}

// onOffFlag is a flag that is on, off, or not given.
type onOffFlag struct{ value **bool }

func (f onOffFlag) Set(text string) error {
	if text != "on" && text != "off" {
		return errors.New("use on or off")
	}
	*f.value = new(text == "on")
	return nil
}

func (onOffFlag) Type() string { return "on|off" }

func (onOffFlag) String() string { return "" }
