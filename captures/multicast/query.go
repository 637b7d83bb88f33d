package multicast

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
)

// MaxAnswerTime is the longest time that Query can give members.
const MaxAnswerTime = 12700 * time.Millisecond

// Query sends one general query, as a router would: IGMPv3 for an IPv4 group and
// MLDv2 for an IPv6 one. Hosts of older versions answer those too.
func Query(from Endpoint, group netip.Addr, answerWithin time.Duration) error {
	if err := within("the time to answer", answerWithin, 100*time.Millisecond, MaxAnswerTime); err != nil {
		return err
	}
	err := host.InNetNS(from.NetNS, func() error {
		_, link, err := findLink(from.Interface, Flow{Group: netip.AddrPortFrom(group, 0)})
		if err != nil {
			return err
		} else if group.Is4() {
			return queryIGMP(link.Index, answerWithin)
		}
		return queryMLD(link.Index, answerWithin)
	})
	if errors.Is(err, unix.EPERM) {
		err = devices.Missing("that needs CAP_NET_RAW; grant it with: sudo setcap cap_net_raw,cap_net_admin+ep $(command -v rig)")
	}
	if err != nil {
		return fmt.Errorf("send a query from %s: %w", from, err)
	}
	return nil
}

// The defaults of RFC 3376 and RFC 3810, which members adopt from a query.
const (
	usualRobustness = 2
	usualInterval   = 125
)

func queryIGMP(link int, answerWithin time.Duration) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_IGMP)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	tenths := uint16(answerWithin / (100 * time.Millisecond))
	message := make([]byte, 12)
	first, last := 0x11<<8|tenths, uint16(usualRobustness<<8|usualInterval)
	binary.BigEndian.PutUint16(message, first)
	binary.BigEndian.PutUint16(message[2:], ^(first + last)) // too small to carry
	binary.BigEndian.PutUint16(message[8:], last)
	const routerAlert = "\x94\x04\x00\x00"
	if err := cmp.Or(
		unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, routerAlert),
		unix.SetsockoptIPMreqn(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(link)}),
		unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_LOOP, 0),
	); err != nil {
		return err
	}
	return unix.Sendto(fd, message, 0, &unix.SockaddrInet4{Addr: [4]byte{224, 0, 0, 1}})
}

func queryMLD(link int, answerWithin time.Duration) error {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	message := make([]byte, 28) // the kernel adds the checksum
	message[0], message[24], message[25] = 130, usualRobustness, usualInterval
	binary.BigEndian.PutUint16(message[4:], uint16(answerWithin.Milliseconds()))
	const routerAlert = "\x00\x00\x05\x02\x00\x00\x01\x00"
	if err := cmp.Or(
		unix.SetsockoptString(fd, unix.IPPROTO_IPV6, unix.IPV6_HOPOPTS, routerAlert),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
	); err != nil {
		return err
	}
	return unix.Sendto(fd, message, 0, sockaddr(netip.AddrPortFrom(netip.IPv6LinkLocalAllNodes(), 0), link))
}
