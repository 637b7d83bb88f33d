package usb_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/devices"
	"hilrig/devices/usb"
	"hilrig/fixtures/sysfs"
)

func plugged(t *testing.T) {
	sysfs.Use(t)
	sysfs.Plug(t, usb.Device{Port: "usb1", ID: 0x1d6b_0002, Serial: "0000:00:14.0", Ports: 12})
	sysfs.Plug(t, usb.Device{Port: "1-10", ID: 0x16c0_05df, Product: "USBRelay2"}, "1.0/0003:16C0:05DF.0001/hidraw/hidraw3")
	sysfs.Plug(t, usb.Device{Port: "1-2", ID: 0x2109_2817, Ports: 4})
	sysfs.Plug(t, usb.Device{Port: "1-2.1", ID: 0x1366_1051, Serial: "00068A", Product: "J-Link"},
		"1.10/tty/ttyACM0", "1.2/tty/ttyACM1", "1.5/host0/target0:0:0/0:0:0:0/block/sda")
	sysfs.Plug(t, usb.Device{Port: "1-2.2", ID: 0x10c4_ea60, Serial: "0001"}, "1.0/ttyUSB0/tty/ttyUSB0")
	sysfs.Plug(t, usb.Device{Port: "1-2.3", ID: 0x10c4_ea60, Serial: "0001"}, "1.0/ttyUSB1/tty/ttyUSB1")
}

func TestList(t *testing.T) {
	plugged(t)
	all, err := usb.List()
	var places []string
	for _, d := range all {
		hub, port := d.Above()
		places = append(places, fmt.Sprint(d.Port, "<", hub, "#", port))
	}
	if want := []string{"usb1<#0", "1-2<usb1#2", "1-2.1<1-2#1", "1-2.2<1-2#2", "1-2.3<1-2#3", "1-10<usb1#10"}; err != nil || !slices.Equal(places, want) {
		t.Errorf("got %v, %v", places, err)
	}
	usb.Root += "/absent"
	if all, err := usb.List(); all != nil || err != nil {
		t.Errorf("with no USB: %v, %v", all, err)
	}
}

func TestFindNode(t *testing.T) {
	plugged(t)
	for _, c := range []struct {
		usb.Selector
		kind   usb.Kind
		number int
		want   string
		absent bool
	}{
		{usb.Selector{Serial: "00068a"}, usb.TTY, usb.FirstInterface, "/dev/ttyACM1", false},
		{usb.Selector{Serial: "00068A"}, usb.TTY, 10, "/dev/ttyACM0", false},
		{usb.Selector{Port: "1-2.1"}, usb.Disk, usb.FirstInterface, "/dev/sda", false},
		{usb.Selector{Port: "1-10"}, usb.HIDRaw, 0, "/dev/hidraw3", false},
		{usb.Selector{Serial: "0001", Port: "1-2.3"}, usb.TTY, 0, "/dev/ttyUSB1", false},
		{usb.Selector{Serial: "0001"}, usb.TTY, 0, "2 USB devices have the serial number 0001 (port 1-2.2, port 1-2.3)", false},
		{usb.Selector{Serial: "68A"}, usb.TTY, 0, "no USB serial device 68A (found 1366:1051 J-Link 00068A on port 1-2.1, 10c4", true},
		{usb.Selector{Serial: "00068A", Port: "1-2.2"}, usb.TTY, 0, "no USB serial device 00068A on port 1-2.2", true},
		{usb.Selector{Serial: "00068A"}, usb.TTY, 0, "(found ttyACM1 on interface 2, ttyACM0 on interface 10)", true},
		{usb.Selector{Port: "1-2"}, usb.TTY, 0, "has no tty node", true},
		{usb.Selector{Port: "../1-2"}, usb.TTY, 0, "is not a USB port path", false},
		{usb.Selector{}, usb.TTY, 0, "give usb_serial or usb_port", false},
	} {
		_, node, err := c.FindNode(c.kind, c.number)
		got := node.Path()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) || errors.Is(err, usb.ErrAbsent) != c.absent {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWaitPassesOverTheOldDevice(t *testing.T) {
	plugged(t)
	probe := usb.Selector{Serial: "00068A"}
	old, err := probe.Find()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := probe.Wait(ctx, old); err == nil || !strings.Contains(err.Error(), "never disconnected") {
		t.Errorf("Wait gave %v", err)
	}
	if err := old.WaitGone(ctx); err == nil || !strings.Contains(err.Error(), "still connected") {
		t.Errorf("WaitGone gave %v", err)
	}
	sysfs.Plug(t, old)
	if d, err := probe.Wait(t.Context(), old); err != nil || d.Number == old.Number || old.WaitGone(t.Context()) != nil {
		t.Errorf("after a replug: %v, %v", d, err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := (usb.Selector{Serial: "none"}).Wait(stopped, old); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted Wait gave %v", err)
	}
}

func TestExplain(t *testing.T) {
	err := usb.Device{ID: 0x16c0_05df}.Explain(usb.Node{Kind: usb.HIDRaw, Name: "hidraw3"}, fs.ErrPermission)
	const rule = `SUBSYSTEM=="hidraw", ATTRS{idVendor}=="16c0", ATTRS{idProduct}=="05df", GROUP="plugdev", MODE="0660"`
	if !errors.Is(err, devices.ErrPrerequisite) || !strings.HasSuffix(err.Error(), rule) {
		t.Errorf("got %v", err)
	}
}
