package multicast

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"hilrig/captures"
)

// socket is a socket in a flow's family. The net package is no use here: it
// binds a group's listener to every address, and hides the errors that are evidence.
type socket struct {
	flow Flow
	fd   int
	file *os.File
	read chan struct{} // closed when the reader has ended; nil if there is none
}

// socketBuffer holds a whole burst, so that a busy machine loses none of it.
const socketBuffer = 16 << 20

// newSocket makes one in the calling thread's namespace.
func newSocket(flow Flow, kind int) (*socket, error) {
	family := unix.AF_INET6
	if flow.ipv4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_UDP)
	if err != nil {
		return nil, fmt.Errorf("make an %s socket: %w", flow.family("IPv4", "IPv6"), err)
	}
	for forced, capped := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, socketBuffer) // as much as this user may have
		}
	}
	s := &socket{flow: flow, fd: fd, file: os.NewFile(uintptr(fd), "socket")}
	return s.unless(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1))
}

// unless returns the socket, or closes it and returns the error.
func (s *socket) unless(err error) (*socket, error) {
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *socket) close() {
	if s != nil {
		s.stop()
		s.file.Close()
	}
}

func (s *socket) level() int {
	if s.flow.ipv4() {
		return unix.IPPROTO_IP
	}
	return unix.IPPROTO_IPV6
}

// set sets whichever of two options belongs to the socket's family.
func (s *socket) set(ipv4, ipv6, value int) error {
	if s.flow.ipv4() {
		return unix.SetsockoptInt(s.fd, s.level(), ipv4, value)
	}
	return unix.SetsockoptInt(s.fd, s.level(), ipv6, value)
}

func sockaddr(a netip.AddrPort, link int) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Port: int(a.Port()), Addr: a.Addr().As4()}
	}
	return &unix.SockaddrInet6{Port: int(a.Port()), Addr: a.Addr().As16(), ZoneId: uint32(link)}
}

func addrPort(a unix.Sockaddr) netip.AddrPort {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}

func (s *socket) local() netip.AddrPort {
	a, _ := unix.Getsockname(s.fd) // cannot fail on an open socket
	return addrPort(a)
}

// newGroupSocket binds the group's address and port. It shares the port with
// other sockets that allow it, and can take no unicast from them.
func newGroupSocket(flow Flow, link int) (*socket, error) {
	s, err := newSocket(flow, unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		s.set(unix.IP_MULTICAST_ALL, unix.IPV6_MULTICAST_ALL, 0),
		unix.Bind(s.fd, sockaddr(flow.Group, link)))
	if errnoOf(err) == "EADDRINUSE" {
		err = fmt.Errorf("another program holds UDP port %d for itself; choose another port, or diagnose that program with rig multicast listen", flow.Group.Port())
	} else if err != nil {
		err = fmt.Errorf("bind %s: %w", flow.Group, err)
	}
	return s.unless(err)
}

// membership joins or leaves the group. Link 0 follows the routing table.
func (s *socket) membership(join bool, link int, source netip.Addr) error {
	// struct group_req and group_source_req: an index, then sockaddr_storages.
	request := make([]byte, unsafe.Sizeof(uintptr(0)))
	binary.NativeEndian.PutUint32(request, uint32(link))
	option := map[bool]int{true: unix.MCAST_JOIN_GROUP, false: unix.MCAST_LEAVE_GROUP}[join]
	addresses := []netip.Addr{s.flow.Group.Addr()}
	if source.IsValid() && join {
		option, addresses = unix.MCAST_JOIN_SOURCE_GROUP, append(addresses, source)
	}
	for _, addr := range addresses {
		var storage [128]byte
		family, at := uint16(unix.AF_INET6), 8
		if addr.Is4() {
			family, at = unix.AF_INET, 4
		}
		binary.NativeEndian.PutUint16(storage[:], family)
		copy(storage[at:], addr.AsSlice())
		request = append(request, storage[:]...)
	}
	return unix.SetsockoptString(s.fd, s.level(), option, string(request))
}

// aim sets the way out for multicast. Link 0 follows the routing table.
func (s *socket) aim(link int, b Burst) error {
	loop := 1
	if b.NoLoop {
		loop = 0
	}
	err := cmp.Or(s.set(unix.IP_MULTICAST_TTL, unix.IPV6_MULTICAST_HOPS, b.TTL), s.set(unix.IP_MULTICAST_LOOP, unix.IPV6_MULTICAST_LOOP, loop))
	if s.flow.ipv4() {
		return cmp.Or(err, unix.SetsockoptIPMreqn(s.fd, s.level(), unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(link)}))
	}
	return cmp.Or(err, unix.SetsockoptInt(s.fd, s.level(), unix.IPV6_MULTICAST_IF, link))
}

// send sends the flow's numbered probes. A refusal is evidence, so the only
// error is the context's.
func (s *socket) send(ctx context.Context, b Burst) (Sent, error) {
	sent := Sent{Start: time.Now()}
	var payload []byte
	for n := range b.Count {
		if err := pause(ctx, time.Until(sent.Start.Add(time.Duration(n)*b.Interval)), nil); err != nil {
			return sent, err
		}
		size := b.Size
		if b.mixed && n%2 == 1 {
			size = captures.ProbeSize
		}
		payload = captures.Probe{Burst: s.flow.Burst, Sequence: uint32(n), Count: uint32(b.Count), Sent: time.Now()}.Append(payload[:0], size)
		if err := unix.Sendto(s.fd, payload, 0, sockaddr(s.flow.Group, 0)); err != nil {
			sent.Error = cmp.Or(sent.Error, errnoOf(err))
		} else {
			sent.Count++
		}
	}
	sent.Source = s.local()
	return sent, nil
}

// arrival is one datagram read. Its data is only the start, and is reused.
type arrival struct {
	at   time.Time // by the kernel
	from netip.AddrPort
	data []byte
	size int
}

// start calls each, on a goroutine of its own, for all that arrives until stop.
func (s *socket) start(each func(arrival)) {
	s.read = make(chan struct{})
	data, control := make([]byte, 128), make([]byte, 64)
	next := func() (a arrival, ok bool) {
		n, controls, _, from, err := unix.Recvmsg(s.fd, data, control, unix.MSG_TRUNC)
		if err != nil || controls < unix.CmsgLen(int(unsafe.Sizeof(unix.Timespec{}))) {
			return a, false
		}
		stamp := (*unix.Timespec)(unsafe.Pointer(&control[unix.CmsgLen(0)]))
		a = arrival{time.Unix(stamp.Unix()), addrPort(from), data[:min(n, len(data))], n}
		each(a)
		return a, true
	}
	// drain reads what is there now, even if more keeps coming.
	drain := func() (empty bool) {
		for now := time.Now(); ; {
			if a, ok := next(); !ok || a.at.After(now) {
				return !ok
			}
		}
	}
	go func() {
		defer close(s.read)
		raw, err := s.file.SyscallConn()
		for err == nil {
			err = raw.Read(func(uintptr) bool { return !drain() })
		}
		drain()
	}()
}

// stop returns once all that has arrived has been passed on.
func (s *socket) stop() {
	if s != nil && s.read != nil {
		_ = s.file.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
		<-s.read
	}
}

// overflowed counts the datagrams that came faster than they were read.
func (s *socket) overflowed() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_SOCKET, unix.SO_MEMINFO, // cannot fail on an open socket
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return int(info[unix.SK_MEMINFO_DROPS])
}

// pause waits for a time, or until early is closed.
func pause(ctx context.Context, d time.Duration, early <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-early:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
