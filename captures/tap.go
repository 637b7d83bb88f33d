// Package captures records network interfaces, radios and lines of text into
// pcapng, on one clock.
package captures

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"hilrig/captures/pcap"
	"hilrig/devices"
	"hilrig/devices/host"
)

// Sizes of the kernel's buffer for one tap.
const (
	SmallRing = 4 << 20
	LargeRing = 16 << 20
	MinRing   = 1 << 20
	MaxRing   = 1 << 30
)

// TapOptions is how to tap an interface. The zero value suits a run.
type TapOptions struct {
	Filter Filter
	// Promiscuous also takes frames that the NIC would filter out. The rest of
	// the host then gets them too, which hides faults of that filter.
	Promiscuous bool
	// Ring is the size of the kernel's buffer; SmallRing if zero.
	Ring int
}

// Tap captures one network interface, in both directions. It is a devices.Tap.
// It carries on through the link going down, and through the interface being
// removed and made again under its name, as a USB NIC is by a power cycle.
type Tap struct {
	spec, name string
	options    TapOptions
	socket     int
	linkType   uint16
	ring       ring
	close      func() error
}

// SplitInterface splits "[NETNS:]IF". The namespace is empty for rig's own.
func SplitInterface(spec string) (netns, name string) {
	at := strings.LastIndexByte(spec, ':')
	return spec[:max(at, 0)], spec[at+1:]
}

// OpenTap starts capturing the interface "[NETNS:]IF", which may be down.
func OpenTap(spec string, options TapOptions) (*Tap, error) {
	if err := options.Filter.Check(); err != nil {
		return nil, err
	}
	netns, name := SplitInterface(spec)
	t := &Tap{spec: spec, name: name, options: options, socket: -1}
	t.close = sync.OnceValue(func() error { return errors.Join(t.ring.unmap(), unix.Close(t.socket)) })
	if err := host.InNetNS(netns, t.open); err != nil {
		_ = t.Close() // the first error is the cause
		return nil, fmt.Errorf("%s: open capture: %w", spec, err)
	}
	return t, nil
}

// linkTypeOf maps a hardware type to the link type of its frames. The kernel
// strips the header of any other, and the tap puts a cooked one in its place.
func linkTypeOf(hardware uint16) uint16 {
	switch hardware {
	case unix.ARPHRD_ETHER, unix.ARPHRD_LOOPBACK:
		return pcap.LinkEthernet
	case unix.ARPHRD_NONE, unix.ARPHRD_RAWIP:
		return pcap.LinkRaw
	case unix.ARPHRD_IEEE80211:
		return pcap.LinkWiFi
	case unix.ARPHRD_IEEE80211_RADIOTAP:
		return pcap.LinkRadiotap
	case unix.ARPHRD_IEEE802154:
		return pcap.LinkWPANNoFCS
	case unix.ARPHRD_IEEE802154_MONITOR:
		return pcap.LinkWPAN
	}
	return pcap.LinkCooked
}

func (t *Tap) open() error {
	hardware, err := hardwareType(t.name)
	if err != nil {
		return err
	}
	kind := unix.SOCK_RAW
	if t.linkType = linkTypeOf(hardware); t.linkType == pcap.LinkCooked {
		kind = unix.SOCK_DGRAM
	}
	// With protocol 0 nothing arrives before the bind.
	t.socket, err = unix.Socket(unix.AF_PACKET, kind|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, os.ErrPermission) {
		program, _ := os.Executable()
		return devices.Missing("capturing needs CAP_NET_RAW; run: sudo setcap cap_net_raw,cap_net_admin+ep " + cmp.Or(program, "rig"))
	} else if err != nil {
		return fmt.Errorf("make a packet socket: %w", err)
	}
	if hardware == unix.ARPHRD_LOOPBACK { // where each frame would show twice
		if err := unix.SetsockoptInt(t.socket, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1); err != nil {
			return fmt.Errorf("ignore outgoing frames: %w", err)
		}
	}
	if err := t.attachFilter(); err != nil {
		return err
	}
	if err := t.ring.open(t.socket, cmp.Or(t.options.Ring, SmallRing)); err != nil {
		return err
	}
	return t.bind()
}

func (t *Tap) attachFilter() error {
	switch {
	case t.options.Filter.empty():
		return nil
	case t.linkType == pcap.LinkEthernet, t.linkType == pcap.LinkRaw, t.linkType == pcap.LinkCooked:
		return attach(t.socket, t.options.Filter.compile(t.linkType == pcap.LinkEthernet))
	}
	return errors.New("its radio frames have no group, port or protocol to filter by; leave the filter out")
}

// hardwareType needs no privilege, so a wrong name is told before a missing permission.
func hardwareType(name string) (uint16, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("make a socket: %w", err)
	}
	defer unix.Close(socket)
	request, err := askInterface(socket, name, unix.SIOCGIFHWADDR)
	if err == nil {
		return request.Uint16(), nil
	}
	all, listErr := net.Interfaces()
	if listErr != nil {
		return 0, err
	}
	var names []string
	for _, in := range all {
		names = append(names, in.Name)
	}
	return 0, fmt.Errorf("no interface %q (found %s)", name, strings.Join(names, ", "))
}

// askInterface asks about an interface in the socket's own namespace.
func askInterface(socket int, name string, question uint) (*unix.Ifreq, error) {
	request, err := unix.NewIfreq(name)
	if err == nil {
		err = unix.IoctlIfreq(socket, question, request)
	}
	return request, err
}

func (t *Tap) bind() error {
	request, err := askInterface(t.socket, t.name, unix.SIOCGIFINDEX)
	if err != nil {
		return fmt.Errorf("find the interface: %w", err)
	}
	index := int(request.Uint32())
	all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	if err := unix.Bind(t.socket, &unix.SockaddrLinklayer{Protocol: all, Ifindex: index}); err != nil {
		return fmt.Errorf("bind: %w", err)
	}
	if t.options.Promiscuous {
		mode := unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_PROMISC}
		if err := unix.SetsockoptPacketMreq(t.socket, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &mode); err != nil {
			return fmt.Errorf("go promiscuous: %w", err)
		}
	}
	return nil
}

// follow looks after an interface that went down. It binds to a new one of the
// same name, and reports whether that was already up, so may have had frames.
func (t *Tap) follow() (up, missed bool, err error) {
	flags, err := askInterface(t.socket, t.name, unix.SIOCGIFFLAGS)
	if err != nil {
		return false, false, nil // still away
	}
	address, err := unix.Getsockname(t.socket)
	if link, ok := address.(*unix.SockaddrLinklayer); !ok || link.Ifindex > 0 {
		return flags.Uint16()&unix.IFF_UP != 0, false, err
	}
	if err = t.bind(); err == nil {
		flags, err = askInterface(t.socket, t.name, unix.SIOCGIFFLAGS)
	}
	if errors.Is(err, unix.ENODEV) {
		return false, false, nil
	}
	up = err == nil && flags.Uint16()&unix.IFF_UP != 0
	return up, up, err
}

func (t *Tap) LinkType() uint16 { return t.linkType }

// Close must not be called while Frames runs. The kernel takes some tens of
// milliseconds over it, so close several taps at once.
func (t *Tap) Close() error { return t.close() }
