package captures

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/fixtures/frames"
	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cable is a silent veth pair, from a to b, in a namespace of its own.
type cable struct {
	t     *testing.T
	netns string
}

func newCable(t *testing.T) cable {
	c := cable{t, strings.ReplaceAll(t.Name(), "/", "-")}
	check(t, exec.Command("ip", "netns", "add", c.netns).Run())
	t.Cleanup(func() { check(t, exec.Command("ip", "netns", "del", c.netns).Run()) })
	c.plug()
	c.ip("link set dev b up")
	return c
}

// plug makes the pair, and leaves b down.
func (c cable) plug() {
	c.ip("link add name a type veth peer name b", "link set dev a addrgenmode none", "link set dev b addrgenmode none", "link set dev a up")
}

func (c cable) ip(commands ...string) string {
	c.t.Helper()
	cmd := exec.Command("ip", "-d", "-n", c.netns, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("ip %v: %v: %s", commands, err, out)
	}
	return string(out)
}

func (c cable) tap(name string, options TapOptions) *Tap {
	c.t.Helper()
	tap, err := OpenTap(c.netns+":"+name, options)
	check(c.t, err)
	c.t.Cleanup(func() { check(c.t, tap.Close()) })
	return tap
}

// send puts frames on a, once the kernel has seen its carrier.
func (c cable) send(all ...[]byte) {
	c.t.Helper()
	c.until(func() bool { return strings.Contains(c.ip("link show dev a"), "state UP") })
	check(c.t, host.InNetNS(c.netns, func() error {
		a, err := net.InterfaceByName("a")
		if err != nil {
			return err
		}
		socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		defer unix.Close(socket)
		for _, frame := range all {
			err = errors.Join(err, unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: a.Index}))
		}
		return err
	}))
}

func (c cable) until(done func() bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 30*time.Second)
	defer cancel()
	check(c.t, host.Until(ctx, done))
}

// collect reads a tap in the background, until the function that it returns is called.
func collect(t *testing.T, tap *Tap) func() ([]devices.Frame, uint64) {
	ctx, stop := context.WithCancel(t.Context())
	var got []devices.Frame
	var lost uint64
	ended := make(chan error)
	go func() {
		var err error
		lost, err = tap.Frames(ctx, func(f devices.Frame) error {
			f.Data = bytes.Clone(f.Data)
			got = append(got, f)
			return nil
		})
		ended <- err
	}()
	return func() ([]devices.Frame, uint64) {
		stop()
		check(t, <-ended)
		return got, lost
	}
}

func datagram() []byte { return frames.UDP("10.0.0.1", "239.1.1.1:5000", []byte("hello")) }

func TestTapGivesFramesAsTheyWereOnTheWire(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	taps := map[devices.Way]*Tap{devices.Outbound: c.tap("a", TapOptions{}), devices.Inbound: c.tap("b", TapOptions{})}
	tagged := frames.Tag(datagram(), packet.TypeVLAN, 0x6000|42)
	sent := [][]byte{datagram(), tagged, frames.Tag(tagged, packet.TypeQinQ, 7), frames.Tag(datagram(), packet.TypeVLAN, 0)}
	before := time.Now()
	c.send(sent...) // before anything reads: a tap is live once it is open
	after := time.Now()
	for way, tap := range taps {
		got, lost := collect(t, tap)()
		if len(got) != len(sent) || lost != 0 {
			t.Fatalf("way %d: got %d frames and lost %d, want %d and 0", way, len(got), lost, len(sent))
		}
		for i, f := range got {
			if !bytes.Equal(f.Data, sent[i]) || f.Length != len(sent[i]) || f.Way != way || f.Time.Before(before) || f.Time.After(after) {
				t.Errorf("way %d: frame %d is %+v, want %v between %v and %v", way, i, f, sent[i], before, after)
			}
		}
	}
}

func TestTapIsPromiscuousOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	for want, promiscuous := range []bool{false, true} {
		c.tap("b", TapOptions{Promiscuous: promiscuous})
		if link := c.ip("link show dev b"); !strings.Contains(link, fmt.Sprint("promiscuity ", want)) {
			t.Errorf("promiscuous %v gave %s", promiscuous, link)
		}
	}
}

func TestTapCountsWhatItLoses(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	tap := c.tap("b", TapOptions{Ring: MinRing})
	const sent = 3000
	c.send(slices.Repeat([][]byte{frames.UDP("10.0.0.1", "239.1.1.1:5000", make([]byte, 1400))}, sent)...)
	if got, lost := collect(t, tap)(); lost == 0 || len(got)+int(lost) != sent {
		t.Errorf("got %d and lost %d of %d", len(got), lost, sent)
	}
}

func TestTapOutlivesALinkFlapAndAReplug(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	c.ip("link set dev b down")
	tap := c.tap("b", TapOptions{Promiscuous: true})
	end := collect(t, tap)
	for range 2 {
		c.ip("link set dev b down", "link set dev b up")
		c.send(datagram())
	}
	c.ip("link del dev a")
	c.plug()
	c.until(func() bool { return strings.Contains(c.ip("link show dev b"), "promiscuity 1") })
	c.ip("link set dev b up")
	c.send(datagram())
	if got, _ := end(); len(got) != 3 {
		t.Errorf("got %d frames, want 3", len(got))
	}
}

func TestLoopbackShowsEachFrameOnce(t *testing.T) {
	t.Parallel()
	c := newCable(t)
	c.ip("link set lo up")
	tap := c.tap("lo", TapOptions{})
	check(t, host.InNetNS(c.netns, func() error {
		conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
		if err != nil {
			return err
		}
		_, err = conn.WriteTo([]byte("x"), conn.LocalAddr())
		return errors.Join(err, conn.Close())
	}))
	if got, _ := collect(t, tap)(); len(got) != 1 {
		t.Errorf("got %d frames, want 1", len(got))
	}
}

func TestFilterInTheKernel(t *testing.T) {
	t.Parallel()
	later4 := frames.UDP("10.0.0.1", "239.1.1.1:9", nil)
	later4[21] = 100
	udp6 := frames.UDP("fd00::1", "[ff15::1]:5000", nil)
	fragment6 := func(offset byte, rest []byte) []byte {
		return frames.IP("fd00::1", "ff15::1", layers.IPProtocolIPv6Fragment, gopacket.Payload(append([]byte{packet.UDP, 0, offset, 1, 0, 0, 0, 1}, rest...)))
	}
	arp := datagram()
	arp[13] = 6
	samples := map[string][]byte{
		"udp4": datagram(), "later4": later4, "udp6": udp6, "arp": arp,
		"first6": fragment6(0, udp6[54:]), "later6": fragment6(1, make([]byte, 8)),
		"qinq":   frames.Tag(frames.Tag(datagram(), packet.TypeVLAN, 1), packet.TypeQinQ, 2),
		"port":   frames.UDP("10.0.0.1", "239.1.1.1:5001", nil),
		"group4": frames.UDP("10.0.0.1", "239.1.1.2:5000", nil),
		"group6": frames.UDP("fd00::1", "[ff15::2]:5000", nil),
		"igmp":   frames.Query("10.0.0.1", 125),
		"mld":    frames.Report("fe80::1", packet.ToExclude, "ff15::1"),
	}
	groups := []netip.Addr{netip.MustParseAddr("239.1.1.1"), netip.MustParseAddr("ff15::1")}
	many := slices.Concat(slices.Repeat([]netip.Addr{netip.MustParseAddr("ff15::9")}, maxFilterValues-1), groups[:1])
	cases := []struct {
		filter Filter
		want   string
	}{
		{Filter{Groups: groups}, "first6 igmp later4 later6 mld port qinq udp4 udp6"},
		{Filter{Groups: many, Protocols: []string{"udp"}}, "later4 port qinq udp4"},
		{Filter{Ports: []uint16{5001}}, "igmp later4 later6 mld port"},
		{Filter{Groups: groups, Ports: []uint16{1, 5000}, Protocols: []string{"udp"}}, "first6 later4 later6 qinq udp4 udp6"},
		{Filter{Groups: groups[1:], Ports: []uint16{40000}, Protocols: []string{"udp", "igmp"}}, "first6 igmp later6 udp6"},
		{Filter{Protocols: []string{"mld", "arp"}}, "arp mld"},
		{Filter{Protocols: []string{"icmp6", "tcp"}}, "mld"},
	}
	c := newCable(t)
	var taps []*Tap
	for _, test := range cases { // tags are in the frame on the way out, and beside it on the way in
		taps = append(taps, c.tap("a", TapOptions{Filter: test.filter}), c.tap("b", TapOptions{Filter: test.filter}))
	}
	names := map[string]string{}
	for name, frame := range samples {
		names[string(frame)] = name
		c.send(frame)
	}
	for i, tap := range taps {
		var kept []string
		got, _ := collect(t, tap)()
		for _, f := range got {
			kept = append(kept, names[string(f.Data)])
		}
		if slices.Sort(kept); strings.Join(kept, " ") != cases[i/2].want {
			t.Errorf("%s on %s kept %v, want %s", cases[i/2].filter, tap.name, kept, cases[i/2].want)
		}
	}
}

func TestOpenTapSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, open := range map[string]func() (*Tap, error){
		`no interface "eth9" (found lo`: func() (*Tap, error) { return OpenTap("eth9", TapOptions{}) },
		"nowhere":                       func() (*Tap, error) { return OpenTap("nowhere:lo", TapOptions{}) },
		`unknown protocol "rtp"`:        func() (*Tap, error) { return OpenTap("lo", TapOptions{Filter: Filter{Protocols: []string{"rtp"}}}) },
		"outside 1 MiB":                 func() (*Tap, error) { return OpenTap("lo", TapOptions{Ring: 1}) },
	} {
		if _, err := open(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNoPermissionIsAMissingPrerequisite(t *testing.T) {
	failed := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread ends with its capabilities
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
		if err == nil {
			_, err = OpenTap("lo", TapOptions{})
		}
		failed <- err
	}()
	if err := <-failed; !errors.Is(err, devices.ErrPrerequisite) || !strings.Contains(err.Error(), "setcap cap_net_raw") {
		t.Errorf("got %v", err)
	}
}

func TestRadioMonitorsHaveTheirLinkTypes(t *testing.T) {
	for hardware, want := range map[uint16]uint16{803: 127, 805: 195, unix.ARPHRD_CAN: pcap.LinkCooked} {
		if got := linkTypeOf(hardware); got != want {
			t.Errorf("hardware type %d gave link type %d, want %d", hardware, got, want)
		}
	}
}
