package nic

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
)

// cable joins a host interface to an emulator, with no need for /dev/net/tun.
// The interface is one end of a veth pair. The other end is alone in a
// namespace that only a packet socket holds, so the pair goes when rig does.
// Frames are relayed between that socket and a pair of datagram sockets.
type cable struct {
	name    string
	far     *os.File // the packet socket
	ours    *os.File
	plug    *os.File // the emulator's
	relays  sync.WaitGroup
	dropped atomic.Uint64
}

// interfaceName is the NIC's own name, if the kernel would take that.
func interfaceName(nic string) string {
	if validName(nic) {
		return nic
	}
	return fmt.Sprintf("rig%08x", crc32.ChecksumIEEE([]byte(nic)))
}

func newCable(ctx context.Context, name string) (*cable, error) {
	if !host.Isolated() {
		return nil, devices.Missing("a virtual NIC is made only in rig's own network namespace, which a lab's agent never has; for a local run, set `isolate: true` in the bench file and, if that is refused, " + host.AllowUserNS)
	}
	// The pair of a process that was killed takes the kernel a moment to remove.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if host.Until(ctx, func() bool { return !place{Name: name}.present() }) != nil {
		return nil, fmt.Errorf("there is already an interface called %s; give the virtual NIC another name", name)
	}
	c := &cable{name: name}
	if err := c.connect(); err != nil {
		_ = c.close() // there may be nothing to remove
		if errors.Is(err, unix.EOPNOTSUPP) {
			return nil, devices.Missing("make the virtual NIC: the kernel has no veth driver; run: sudo modprobe veth")
		}
		return nil, fmt.Errorf("make the virtual NIC: %w", err)
	}
	c.relays.Go(func() { relay(c.far, c.ours, &c.dropped) })
	c.relays.Go(func() { relay(c.ours, c.far, new(atomic.Uint64)) })
	return c, nil
}

func (c *cable) connect() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	c.ours, c.plug = os.NewFile(uintptr(pair[0]), "cable"), os.NewFile(uintptr(pair[1]), "plug")
	if err := unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_SNDBUF, burst); err != nil {
		return err
	}
	if err := inNewNamespace(c.makePair); err != nil {
		return err
	}
	near, err := netlink.LinkByName(c.name)
	if err != nil {
		return err
	}
	return errors.Join(silence(near), computeChecksums(pair[0], c.name))
}

// burst is the buffer to ask for. The kernel cuts it to net.core.wmem_max or rmem_max.
const burst = 4 << 20

func (c *cable) makePair(home *os.File) error {
	far := netlink.NewVeth(netlink.NewLinkAttrs())
	far.Name, far.PeerName, far.PeerNamespace = "far", c.name, netlink.NsFd(home.Fd())
	if err := netlink.LinkAdd(far); err != nil {
		return err
	}
	if err := errors.Join(silence(far), netlink.LinkSetUp(far)); err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	c.far = os.NewFile(uintptr(fd), "far end")
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	return errors.Join(
		// A queue drops frames for up to a second after the carrier returns.
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, burst),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: far.Index}),
	)
}

// silence leaves an interface with no IPv6 address of its own making, so that
// a capture holds only the test's traffic.
func silence(link netlink.Link) error {
	const none = 1 // IN6_ADDR_GEN_MODE_NONE
	if err := netlink.LinkSetIP6AddrGenMode(link, none); !errors.Is(err, unix.EAFNOSUPPORT) {
		return err
	}
	return nil
}

// computeChecksums turns transmit offload off. A veth leaves checksums and
// segmentation to hardware that is not there.
func computeChecksums(anySocket int, name string) error {
	value := struct{ command, on uint32 }{command: unix.ETHTOOL_STXCSUM}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&value)}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(anySocket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return fmt.Errorf("turn checksum offload off: %w", errno)
	}
	return nil
}

// relay never waits for room. As on a wire, a frame that the other end cannot
// take is lost, and is not delivered to a later boot.
func relay(from, to *os.File, dropped *atomic.Uint64) {
	out, err := to.SyscallConn()
	if err != nil {
		return
	}
	frame := make([]byte, 2048)
	for {
		n, err := from.Read(frame)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		if err == nil {
			_ = out.Control(func(fd uintptr) { _, err = unix.Write(int(fd), frame[:n]) }) // fails once closed
		}
		if err != nil {
			dropped.Add(1)
		}
	}
}

func (c *cable) close() error {
	// Each of these waits for the kernel, so they wait together.
	c.relays.Go(func() { c.far.Close() })
	err := place{Name: c.name}.visit(func(l links) error { return netlink.LinkDel(l.self) })
	c.ours.Close()
	c.plug.Close()
	c.relays.Wait()
	if err != nil && !errors.Is(err, errAbsent) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the virtual NIC: %w", err)
	}
	return nil
}
