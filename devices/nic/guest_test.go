package nic_test

import (
	"slices"
	"strings"
	"testing"

	"hilrig/devices/nic"
	"hilrig/devices/power"
	"hilrig/devices/usb"
	"hilrig/fixtures/guest"
)

// These need a USB stack and the 8021q module, which a host may lack.
func TestInGuest(t *testing.T) {
	machine := guest.Machine{
		Modules: []string{"cdc_ether", "8021q"},
		Hubs:    []guest.Hub{{Switches: true}},
		Host: func(testing.TB, string) []string {
			return []string{"-netdev", "hubport,id=wire,hubid=0", "-device", "usb-net,bus=usb.0,port=1.3,netdev=wire"}
		},
	}
	guest.Run(t, machine, func(t *testing.T) {
		_, node, err := usbNIC.WaitNode(t.Context(), usb.NIC, usb.FirstInterface)
		must(t, err)
		t.Run("vlan", func(t *testing.T) { testVLAN(t, node.Name) })
		t.Run("power", func(t *testing.T) { testPower(t, node.Name) })
		t.Run("rename", func(t *testing.T) { testRename(t, node.Name) })
	})
}

var usbNIC = usb.Selector{Port: "1-1.3"}

func testVLAN(t *testing.T, name string) {
	sh(t, "ip link add link "+name+" name theirs type vlan id 5")
	defer sh(t, "ip link del dev theirs")
	before := picture(t, name)
	n := open(t, nic.Config{USB: usbNIC, VLAN: 10, Addresses: []string{"192.0.2.2/24"}}, nil)
	must(t, n.Prepare(t.Context()))
	if got := sh(t, "ip -d addr show up dev "+n.Interface()); !strings.Contains(got, "802.1Q id 10") || !strings.Contains(got, "192.0.2.2/24") {
		t.Errorf("the run works on:\n%s", got)
	}
	if err := n.Apply(t.Context(), nic.Change{RemoveVLAN: 5}); err == nil || !slices.Equal(state(t, n).VLANs, []int{5, 10}) {
		t.Errorf("removing another's VLAN gave %v", err)
	}
	sh(t, "ip route add default via 192.0.2.1")
	if err := n.SetUp(t.Context(), false); err == nil {
		t.Error("it was lowered under the default route's VLAN")
	}
	must(t, n.Close())
	restored(t, name, before)
}

func testPower(t *testing.T, name string) {
	sh(t, "ip link set "+name+" up mtu 1400; ip addr add 198.51.100.2/24 dev "+name+"; ip route add 224.0.0.0/4 dev "+name)
	before := picture(t, name)
	port := &power.USBHub{Hub: "1-1", Port: 3}
	n := open(t, nic.Config{USB: usbNIC, Namespace: true, Addresses: []string{"192.0.2.2/24"}}, port)
	must(t, n.Prepare(t.Context()))
	must(t, n.SetPower(t.Context(), false))
	if _, err := n.State(); err == nil {
		t.Error("it has a state with its power off")
	}
	must(t, n.SetPower(t.Context(), true))
	if s := state(t, n); !s.Up || s.NetNS != "rig-dut0" || !slices.Contains(s.Addresses, "192.0.2.2/24") {
		t.Errorf("it came back as %+v", s)
	}
	must(t, n.SetPower(t.Context(), false))
	must(t, n.Close())
	restored(t, name, before)
}

// The test plays udev, which renames an interface after it has appeared.
func testRename(t *testing.T, name string) {
	sh(t, "mkdir -p /run/udev/data; touch /run/udev/control")
	port := &power.USBHub{Hub: "1-1", Port: 3}
	must(t, port.Set(t.Context(), false))
	n := open(t, nic.Config{USB: usbNIC}, port)
	prepared := make(chan error)
	go func() { prepared <- n.Prepare(t.Context()) }()
	_, _, err := usbNIC.WaitNode(t.Context(), usb.NIC, usb.FirstInterface)
	must(t, err)
	sh(t, "ip link set "+name+" name enx0; touch /run/udev/data/n$(cat /sys/class/net/enx0/ifindex)")
	if must(t, <-prepared); n.Interface() != "enx0" {
		t.Errorf("the interface is taken for %s", n.Interface())
	}
	must(t, n.Close())
}
