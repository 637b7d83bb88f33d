package discover

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"hilrig/devices/usb"
	"hilrig/rig/bench"
)

type lines struct{ strings.Builder }

// add writes one line. Devices choose their own names, so it keeps those from
// breaking the line.
func (l *lines) add(format string, args ...any) {
	l.WriteString(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, fmt.Sprintf(format, args...)) + "\n")
}

func (f Found) selector() string {
	if f.byPort {
		return "usb_port: " + strconv.Quote(f.Port)
	}
	return "usb_serial: " + strconv.QuoteToASCII(f.Serial)
}

// role is the keys of the device's driver.
func (f Found) role() string {
	return "{" + strings.TrimSuffix(fmt.Sprintf("driver: %s, %s, %s", f.Driver, f.selector(), f.model.keys), ", ") + "}"
}

func (f Found) nodes(kind usb.Kind) []usb.Node {
	return slices.DeleteFunc(slices.Clone(f.Nodes), func(n usb.Node) bool { return n.Kind != kind })
}

func draft(found []Found) string {
	var l lines
	l.add("# Drafted by rig discover. Name each board, give its platform, and run rig doctor.")
	if len(found) == 0 {
		l.add("# No USB device is plugged in.")
	}
	section := func(kind Kind, heading string, write func(n int, f Found)) {
		n := 0
		for _, f := range found {
			if f.Kind != kind {
				continue
			}
			if n++; n == 1 {
				l.add("")
				l.add("%s", heading)
			}
			write(n, f)
		}
	}
	offer := func(role string) func(int, Found) {
		return func(_ int, f Found) {
			l.add("#   %s", f)
			l.add("#     "+role, f.role())
		}
	}
	list := func(_ int, f Found) { l.add("#   %s", f) }

	section(Board, "boards:", func(n int, f Found) { l.board(fmt.Sprint("board", n), f) })
	section(NIC, "nics:", func(n int, f Found) {
		l.add("  # %s, now %s", f, f.nodes(usb.NIC)[0].Name)
		l.add("  nic%d: {%s}", n, f.selector())
	})
	section(Radio, "radios:", func(n int, f Found) {
		l.add("  # %s", f)
		l.add("  radio%d: %s", n, f.role())
	})
	section(Relay, "# Relays. Copy a line to the board that each one feeds:", offer("power: %s"))
	section(GPIO, "# GPIO adapters. Copy a line to the board that each pin is wired to:", offer("lines: {reset: %s}"))
	section(Meter, "# Meters that rig has no driver for:", list)
	section(Hub, "# Hubs. rig doctor tells whether a port that a board names has its own switch:", list)
	section(Other, "# Not used:", list)
	return l.String()
}

func (l *lines) board(name string, f Found) {
	l.add("  # %s", f)
	if f.model.note != "" {
		l.add("  # "+f.model.note, f.selector())
	}
	l.add("  %s:", name)
	l.add("    platform: %s  # its Zephyr board name, such as nrf52840dk/nrf52840", bench.UnknownPlatform)
	ttys := f.nodes(usb.TTY)
	switch {
	case len(ttys) == 0:
		l.add("    # console: {driver: serial, %s}  # it has no serial port now", f.selector())
	case len(ttys) == 1:
		l.add("    console: {driver: serial, %s, baud: 115200}  # now %s", f.selector(), ttys[0].Name)
	}
	for i := 0; len(ttys) > 1 && i < len(ttys); i++ {
		key := "# console"
		if i == 0 {
			key = "console"
		}
		l.add("    %s: {driver: serial, %s, interface: %d, baud: 115200}  # now %s", key, f.selector(), ttys[i].Interface, ttys[i].Name)
	}
	if f.Driver != "" {
		l.add("    flash: %s", f.role())
	}
	if hub, port := f.Above(); len(f.Chain()) > 1 {
		l.add("    # power: {driver: usbhub, hub: %q, port: %d}  # if the hub can switch, and nothing else feeds the board", hub, port)
	}
}
