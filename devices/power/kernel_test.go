package power_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"hilrig/devices/gpio"
	"hilrig/devices/power"
	"hilrig/devices/usb"
	"hilrig/fixtures/emulated"
	"hilrig/fixtures/guest"
	"hilrig/fixtures/usbip"
)

func TestOnAKernel(t *testing.T) {
	machine := guest.Machine{
		Modules:  []string{"vhci-hcd", "usbhid", "hid-generic", "hid-cp2112", "ch341"},
		Packages: []string{"usbrelay"},
		Hubs:     []guest.Hub{{Switches: true}, {}},
		Serials:  []guest.Serial{{Port: "1-1.2", Serial: "FT1"}},
	}
	guest.Run(t, machine, func(t *testing.T) {
		leaksNothing(t)
		t.Run("hub twins", testHubTwins) // first, to get ports that the kernel pairs
		t.Run("dcttech", testDcttech)
		t.Run("ykush", func(t *testing.T) { testYKUSH(t, 0x04d8_f2f7, usb.Raw) })
		t.Run("ykush3", func(t *testing.T) { testYKUSH(t, 0x04d8_f11b, usb.HIDRaw) })
		t.Run("lcus", func(t *testing.T) { testLCUS(t, emulated.LCUS, usb.TTY) })
		t.Run("lcus hid", func(t *testing.T) { testLCUS(t, emulated.LCUSHID, usb.HIDRaw) })
		t.Run("gpio", testGPIO)
		t.Run("hub by requests", testHubByRequests)
		t.Run("hub refusals", testHubRefusals)
		t.Run("hub with a device", testHubWithDevice)
	})
}

func unplug(t *testing.T, port *usbip.Port, d usb.Device) func() {
	return func() {
		port.Unplug()
		must(t, d.WaitGone(t.Context()))
	}
}

func testDcttech(t *testing.T) {
	outputs := &emulated.Outputs{}
	port, d := usbip.Plug(t, emulated.Dcttech(outputs, 4), usb.HIDRaw)
	guest.Tool(t, "usbrelay", "RIG01_3=1")
	closed := &power.Dcttech{Selector: port.Selector(), Relay: 4, NormallyClosed: true}
	must(t, closed.Set(t.Context(), false))
	if said := guest.Tool(t, "usbrelay"); !strings.Contains(said, "RIG01_2=0\nRIG01_3=1\nRIG01_4=1") || !outputs.On(3) {
		t.Errorf("usbrelay says %s", said)
	}
	fails(t, (&power.Dcttech{Selector: port.Selector(), Relay: 5}).Set(t.Context(), true), "has 4 relays")
	fails(t, (&power.YKUSH{Selector: port.Selector(), Output: 1}).Set(t.Context(), true), "found 16c0:05df USBRelay4")
	t.Parallel()
	conform(t, subject{outputs: outputs, remove: unplug(t, port, d), driver: func(n int) power.Driver {
		return &power.Dcttech{Selector: port.Selector(), Relay: n}
	}})
}

func testYKUSH(t *testing.T, id usb.ID, kind usb.Kind) {
	outputs := &emulated.Outputs{}
	port, d := usbip.Plug(t, emulated.YKUSH(outputs, id, id.String()), kind)
	t.Parallel()
	conform(t, subject{outputs: outputs, remove: unplug(t, port, d), driver: func(n int) power.Driver {
		return &power.YKUSH{Selector: usb.Selector{Serial: d.Serial}, Output: n}
	}})
}

func testLCUS(t *testing.T, play func(*emulated.Outputs) *usbip.Device, kind usb.Kind) {
	outputs := &emulated.Outputs{}
	port, d := usbip.Plug(t, play(outputs), kind)
	t.Parallel()
	conform(t, subject{outputs: outputs, blind: true, remove: unplug(t, port, d), driver: func(n int) power.Driver {
		return &power.LCUS{Selector: port.Selector(), Relay: n}
	}})
}

func testGPIO(t *testing.T) {
	outputs := &emulated.Outputs{}
	bridge := &emulated.CP2112{Changed: func(pin int, high bool) { outputs.Force(pin, !high) }}
	port, d := usbip.Plug(t, bridge.Device("CP1"), usb.GPIO)
	relay := func(n int) power.Driver {
		return &power.GPIO{Config: gpio.Config{Selector: port.Selector(), Line: fmt.Sprint(n), Active: "low"}}
	}
	_, err := relay(3).Get(t.Context())
	fails(t, err, "cannot report its state")
	t.Parallel()
	conform(t, subject{outputs: outputs, remove: unplug(t, port, d), driver: relay})
}

// plugHub waits until the kernel has powered the hub's ports.
func plugHub(t *testing.T, hub *emulated.Hub) (*usbip.Port, usb.Device) {
	port, _ := usbip.Plug(t, hub.Device())
	settles(t, func() error {
		if d, _ := usb.At(port.Path); d.Ports == 0 || !hub.On(4) {
			return fmt.Errorf("the kernel has not taken %s for a hub", d)
		}
		return nil
	})
	d, _ := usb.At(port.Path)
	return port, d
}

// Hiding the ports' folders makes the kernel look like one from before 6.0.
func testHubByRequests(t *testing.T) {
	hub := &emulated.Hub{}
	port, d := plugHub(t, hub)
	dirs, _ := filepath.Glob(filepath.Join(d.Dir(), "*", "*-port[12]"))
	if len(dirs) != 2 {
		t.Fatalf("found the ports %v", dirs)
	}
	for _, dir := range dirs {
		must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	t.Parallel()
	conform(t, subject{outputs: &hub.Outputs, remove: unplug(t, port, d), driver: func(n int) power.Driver {
		return &power.USBHub{Hub: d.Port, Port: n}
	}})
}

// The hubs are of one make, with one container id, and one of them is on a USB 2 cable.
func testHubTwins(t *testing.T) {
	slow, fast, lone := &emulated.Hub{Container: 7}, &emulated.Hub{Container: 7, Super: true}, &emulated.Hub{Container: 7}
	port, d := plugHub(t, slow)
	_, fastDevice := plugHub(t, fast)
	guest.Tool(t, "uhubctl", "-l", d.Port, "-p", "3", "-a", "off")
	if slow.On(3) || fast.On(3) {
		t.Error("uhubctl did not take the emulated hubs for twins")
	}
	_, loneDevice := plugHub(t, lone)

	must(t, (&power.USBHub{Hub: fastDevice.Port, Port: 4}).Set(t.Context(), false))
	must(t, (&power.USBHub{Hub: loneDevice.Port, Port: 1}).Set(t.Context(), false))
	if slow.On(4) || fast.On(4) || !lone.On(4) || !slow.On(1) || !fast.On(1) || lone.On(1) {
		t.Error("the wrong hubs were switched")
	}
	fast.Force(4, true)
	if on, err := (&power.USBHub{Hub: d.Port, Port: 4}).Get(t.Context()); !on || err != nil {
		t.Errorf("with one half on, Get gave %t, %v", on, err)
	}
	fast.Lag.Store(2)
	must(t, (&power.USBHub{Hub: d.Port, Port: 4}).Set(t.Context(), false))
	fast.Lag.Store(0)
	t.Parallel()
	conform(t, subject{outputs: &fast.Outputs, remove: unplug(t, port, d), driver: func(n int) power.Driver {
		return &power.USBHub{Hub: d.Port, Port: n}
	}})
}

func testHubRefusals(t *testing.T) {
	ganged := &emulated.Hub{Ganged: true}
	_, gangedDevice := plugHub(t, ganged)
	_, half := plugHub(t, &emulated.Hub{Container: 1, Super: true, Shorted: 2})
	for want, hub := range map[string]*power.USBHub{
		"is ganged":             {Hub: gangedDevice.Port, Port: 1},
		"has no power switches": {Hub: "1-2", Port: 1},
		"has ports 1 to 4":      {Hub: "1-1", Port: 5},
		"is not a hub":          {Hub: "1-1.2", Port: 1},
		"as twin":               {Hub: half.Port, Port: 1},
	} {
		fails(t, hub.Set(t.Context(), false), want)
	}
	if !ganged.On(1) {
		t.Error("the ganged hub was switched")
	}
	fails(t, (&power.USBHub{Hub: half.Port, Port: 2, Twin: "none"}).Set(t.Context(), true), "over-current")
}

func testHubWithDevice(t *testing.T) {
	hub := &power.USBHub{Hub: "1-1", Port: 2}
	board := usb.Selector{Serial: "FT1", Port: hub.USBPort()}
	before, err := board.Find()
	must(t, err)
	must(t, hub.Set(t.Context(), false))
	if said := guest.Tool(t, "uhubctl", "-l", "1-1", "-p", "2"); before.Present() || !strings.Contains(said, "Port 2: 0000 off") {
		t.Errorf("the device is present: %t, and uhubctl says %s", before.Present(), said)
	}
	must(t, hub.Set(t.Context(), true))
	_, err = board.Wait(t.Context(), before)
	must(t, err)
}
