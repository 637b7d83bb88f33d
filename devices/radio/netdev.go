package radio

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/mdlayher/netlink"
	links "github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/nic"
)

// Netdev is the bench file's keys for a radio that is a network interface.
type Netdev struct {
	Adapter `yaml:",inline"`
	// AllowDefaultRoute permits changes that may cut the machine off.
	AllowDefaultRoute bool `yaml:"allow_default_route"`
}

// Capture opens a tap on a network interface.
type Capture func(name string) (devices.Tap, error)

// netdev is what Wi-Fi and IEEE 802.15.4 radios have in common.
type netdev struct {
	Netdev
	name    string
	capture Capture
	socket  int // for sending; 0 until it is needed
	taps    atomic.Int32
}

func (n *netdev) mayChange() error {
	if err := privileged(); err != nil {
		return err
	}
	return nic.Config{AllowDefaultRoute: n.AllowDefaultRoute}.MayDisturb(n.name)
}

func (n *netdev) transmit(name string, frame []byte) error {
	in, err := net.InterfaceByName(name)
	if err == nil && n.socket <= 0 {
		n.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	}
	if err == nil {
		err = unix.Sendto(n.socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: in.Index})
	}
	return explain("transmit", err)
}

func (n *netdev) Close() error {
	if n.socket <= 0 {
		return nil
	}
	return unix.Close(n.socket)
}

// listen captures an interface. edit may change each frame, or drop it.
func (n *netdev) listen(name string, linkType uint16, edit func(*devices.Frame) bool) (devices.Tap, error) {
	tap, err := n.capture(name)
	if err != nil {
		return nil, err
	}
	n.taps.Add(1)
	return &editedTap{tap, n, name, linkType, edit}, nil
}

type editedTap struct {
	devices.Tap
	radio    *netdev
	name     string
	linkType uint16
	edit     func(*devices.Frame) bool
}

func (t *editedTap) LinkType() uint16 { return t.linkType }

func (t *editedTap) Frames(ctx context.Context, each func(devices.Frame) error) (uint64, error) {
	before, err := net.InterfaceByName(t.name)
	if err != nil {
		return 0, err
	}
	lost, err := t.Tap.Frames(ctx, func(f devices.Frame) error {
		if !t.edit(&f) {
			return nil
		}
		return each(f)
	})
	// One that is plugged in again has forgotten its mode and its channel.
	if after, gone := net.InterfaceByName(t.name); err == nil && (gone != nil || after.Index != before.Index) {
		err = fmt.Errorf("%s went away during the capture; check its cable", t.name)
	}
	return lost, err
}

func (t *editedTap) Close() error {
	t.radio.taps.Add(-1)
	return t.Tap.Close()
}

func isUp(name string) bool {
	in, err := net.InterfaceByName(name)
	return err == nil && in.Flags&net.FlagUp != 0
}

func setUp(name string, up bool) error {
	link := &links.Device{LinkAttrs: links.LinkAttrs{Name: name}}
	switch {
	case isUp(name) == up:
		return nil
	case up:
		return explain("raise "+name, links.LinkSetUp(link))
	}
	return explain("lower "+name, links.LinkSetDown(link))
}

// attributes are those of a generic netlink message.
type attributes map[uint16][]byte

func u32(n int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(n)) }

// number reads a signed attribute of four bytes or an unsigned one of one, and is 0 for none.
func (a attributes) number(kind uint16) int {
	if len(a[kind]) == 1 {
		return int(a[kind][0])
	}
	return int(int32(binary.NativeEndian.Uint32(append(a[kind], 0, 0, 0, 0))))
}

// ask makes one request of a generic netlink family.
func ask(family string, command uint8, request attributes) (attributes, error) {
	const header = 4
	known, err := links.GenlFamilyGet(family)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", family, err)
	}
	conn, err := netlink.Dial(unix.NETLINK_GENERIC, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	encoder := netlink.NewAttributeEncoder()
	for kind, value := range request {
		encoder.Bytes(kind, value)
	}
	body, _ := encoder.Encode() // of a few short values
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(known.ID), Flags: netlink.Request | netlink.Acknowledge},
		Data:   append([]byte{command, 1, 0, 0}, body...),
	})
	if refusal, known := errors.AsType[unix.Errno](err); known {
		return nil, refusal
	} else if err != nil || len(replies) == 0 || replies[0].Header.Type == netlink.Error {
		return nil, err
	}
	list, err := netlink.UnmarshalAttributes(replies[0].Data[header:])
	reply := attributes{}
	for _, a := range list {
		reply[a.Type] = a.Data
	}
	return reply, err
}

// askOf is ask about one interface. Both families give its index the type 3.
func askOf(family, name string, command uint8, request attributes) (attributes, error) {
	in, err := net.InterfaceByName(name)
	if err != nil {
		return nil, fmt.Errorf("%s has gone; check its cable", name)
	}
	request[unix.NL80211_ATTR_IFINDEX] = u32(in.Index)
	return ask(family, command, request)
}
