package qemu_test

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"hilrig/devices/nic"
	"hilrig/fixtures/firmware"
)

func TestEachImageMisbehavesAsItsNameSays(t *testing.T) {
	for image, pattern := range map[string]string{
		"fail.elf":       `Assertion failed at suite.c:\d+: test_crc.*\n FAIL - test_crc(?s:.*)PROJECT EXECUTION FAILED`,
		"fault.elf":      `START - test_crc\r\nE: \*+ USAGE FAULT(?s:.*)ZEPHYR FATAL ERROR 0(?s:.*)Halting system`,
		"reboot.elf":     `START - test_crc\r\n\*\*\* Booting`,
		"late-crash.elf": `PROJECT EXECUTION SUCCESSFUL\r\nE: \*+ USAGE FAULT`,
		"run-id.elf":     "RunID: " + firmware.RunID + "\r\nPROJECT EXECUTION SUCCESSFUL",
	} {
		t.Run(image, func(t *testing.T) {
			u := open(t, lm3s, nil)
			u.run(image)
			u.expect(pattern)
		})
	}
}

func TestEarlyAckLosesWhatItAcknowledged(t *testing.T) {
	u := open(t, lm3s, nil)
	u.run("early-ack.elf")
	u.expect("ready\r\n")
	u.ask("store 1", "stored 1")
	u.ask("store 2", "stored 2")
	u.ask("load", "value 2")
	u.ask("store 4294967296", "error: use store N")
	u.power(false)
	u.power(true)
	u.expect("ready\r\n")
	u.ask("load", "value 1")
}

func TestSlowBootTakesRealTime(t *testing.T) {
	u := open(t, lm3s, nil)
	u.power(true)
	u.flash("slow-boot.elf", true)
	began := time.Now()
	must(t, u.Reset(t.Context()))
	u.expect("Booting")
	if took := time.Since(began); took < 50*time.Millisecond {
		t.Errorf("it booted in %s", took)
	}
}

func TestIdleFirmwareCostsNoCPU(t *testing.T) {
	for image, last := range map[string]string{"multicast.elf": "ready", "hang.elf": "START - test_crc"} {
		u := open(t, lm3s, nil)
		u.run(image)
		u.expect(last)
		if share := u.idleShare(); share > 0.1 {
			t.Errorf("%s used %.2f of a core", image, share)
		}
	}
}

// The host's kernel checks every checksum, in both directions.
func TestMulticastOverAVirtualNIC(t *testing.T) {
	n, err := nic.Open(t.Context(), "dut0", nic.Config{Virtual: true}, nil)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	dut0, err := net.InterfaceByName(n.Interface())
	must(t, err)
	group := &net.UDPAddr{IP: net.IPv4(239, 1, 1, 1), Port: 5000}
	listen := func(network, address string) *ipv4.PacketConn {
		conn, err := net.ListenPacket(network, address)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		p := ipv4.NewPacketConn(conn)
		must(t, p.SetMulticastInterface(dut0))
		must(t, p.SetMulticastLoopback(false))
		must(t, p.SetDeadline(time.Now().Add(patience)))
		return p
	}
	receive := func(p *ipv4.PacketConn) []byte {
		t.Helper()
		data := make([]byte, 2000)
		size, _, _, err := p.ReadFrom(data)
		must(t, err)
		return data[:size]
	}
	send := func(p *ipv4.PacketConn, data []byte, to net.Addr) {
		t.Helper()
		_, err := p.WriteTo(data, nil, to)
		must(t, err)
	}
	member, igmp, sender := listen("udp4", group.String()), listen("ip4:2", "0.0.0.0"), listen("udp4", "192.0.2.2:0")
	must(t, member.JoinGroup(dut0, group))
	must(t, igmp.JoinGroup(dut0, group))
	echoes := func(payload []byte, to net.Addr) {
		t.Helper()
		send(sender, payload, to)
		if got := receive(sender); !bytes.Equal(got, payload) {
			t.Fatalf("sent %q and got %q", payload, got)
		}
	}
	reports := func() {
		t.Helper()
		if got := receive(igmp); !bytes.Equal(got, []byte{0x16, 0, 0xf9, 0xfc, 239, 1, 1, 1}) {
			t.Fatalf("not a report: %x", got)
		}
	}

	u := open(t, lm3s, n.Cable())
	u.run("multicast.elf")
	u.expect(`joined 239.1.1.1(?s:.*)SUCCESSFUL\r\nready\r\n`)
	reports()
	u.ask("send 2", "sent 2")
	for want := byte(1); want <= 7; want++ {
		if got := receive(member); got[3] != want || !bytes.HasSuffix(got, []byte("rig demo")) {
			t.Fatalf("datagram %d is %q", want, got)
		}
	}
	send(igmp, []byte{0x11, 100, 0xee, 0x9b, 0, 0, 0, 0}, &net.IPAddr{IP: net.IPv4allsys})
	reports()
	for _, size := range []int{0, 1, 2, 3, 4, 1472} {
		echoes([]byte(strings.Repeat("x", size)), group)
	}
	echoes([]byte("needs ARP"), &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 5000})

	for i := range 100 {
		send(sender, fmt.Append(nil, i), group)
	}
	for i := range 100 {
		if got := string(receive(sender)); got != fmt.Sprint(i) {
			t.Fatalf("echo %d of a burst is %q", i, got)
		}
	}

	must(t, n.SetUp(t.Context(), false))
	must(t, n.SetUp(t.Context(), true))
	echoes([]byte("after a flap"), group)

	// Each unheard datagram is followed by one whose echo would come second.
	u.ask("leave 239.1.1.1", "left 239.1.1.1")
	u.ask("join 239.2.2.2", "joined 239.2.2.2")
	send(sender, []byte("after leaving"), group)
	echoes([]byte("another group"), &net.UDPAddr{IP: net.IPv4(239, 2, 2, 2), Port: 5000})
	u.power(false)
	send(sender, []byte("with the power off"), group)
	u.power(true)
	u.expect("ready\r\n")
	echoes([]byte("after a power cycle"), group)
}
