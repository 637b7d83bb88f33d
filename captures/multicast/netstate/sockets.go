package netstate

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Socket is one bound UDP socket.
type Socket struct {
	Inode  int            `json:"inode"`
	Local  netip.AddrPort `json:"local"`
	Peer   netip.AddrPort `json:"peer,omitzero"`    // set by connect
	Device int            `json:"device,omitempty"` // set by SO_BINDTODEVICE
	V6Only bool           `json:"v6only,omitempty"`
	Queued int            `json:"queued"` // bytes
	Buffer int            `json:"buffer"`
	Drops  int            `json:"drops"`
	PID    int            `json:"pid,omitempty"`
	Name   string         `json:"name,omitempty"` // of the process
}

// ReadSockets lists the UDP sockets of both families.
func ReadSockets() ([]Socket, error) {
	const requestSize, answerSize = 56, 72
	var sockets []Socket
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := [requestSize]byte{family, unix.IPPROTO_UDP, 1 << (netlink.INET_DIAG_SKMEMINFO - 1), 0, 0xff, 0xff, 0xff, 0xff}
		answers, err := Dump(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY, request[:])
		if err != nil {
			return nil, fmt.Errorf("list UDP sockets (the kernel needs udp_diag): %w", err)
		}
		for _, answer := range answers {
			m := Attrs(answer)
			if len(m) < answerSize {
				continue
			}
			end := func(addr, port int) netip.AddrPort {
				ip := netip.AddrFrom16([16]byte(m[addr:])).Unmap()
				if family == unix.AF_INET {
					ip = netip.AddrFrom4([4]byte(m[addr:]))
				}
				return netip.AddrPortFrom(ip, uint16(m[port:port+2].BigEndian()))
			}
			memory := m.After(answerSize).Get(netlink.INET_DIAG_SKMEMINFO)
			s := Socket{
				Inode:  m.field(68, 4),
				Local:  end(8, 4),
				Device: m.field(40, 4),
				V6Only: m.After(answerSize).Get(netlink.INET_DIAG_SKV6ONLY).Int() != 0,
				Queued: memory.field(4*unix.SK_MEMINFO_RMEM_ALLOC, 4),
				Buffer: memory.field(4*unix.SK_MEMINFO_RCVBUF, 4),
				Drops:  memory.field(4*unix.SK_MEMINFO_DROPS, 4),
			}
			if peer := end(24, 6); !peer.Addr().IsUnspecified() {
				s.Peer = peer
			}
			sockets = append(sockets, s)
		}
	}
	return sockets, nil
}

// ProcessName returns the command name of a process, or "" if there is none.
func ProcessName(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name))
}

// Claim marks the sockets that a process holds as its own.
func Claim(sockets []Socket, pid int) error {
	folder := fmt.Sprintf("/proc/%d/fd/", pid)
	files, err := os.ReadDir(folder)
	held := map[string]bool{}
	for _, file := range files {
		target, _ := os.Readlink(folder + file.Name()) // it may have closed since
		held[target] = true
	}
	for i, s := range sockets {
		if held["socket:["+strconv.Itoa(s.Inode)+"]"] {
			sockets[i].PID, sockets[i].Name = pid, ProcessName(pid)
		}
	}
	return err
}

// FindOwners names the process behind each socket, where this user may see it.
func FindOwners(sockets []Socket) {
	if len(sockets) == 0 {
		return
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid := number(entry.Name()); pid > 0 {
			_ = Claim(sockets, pid) // another user's, or gone
		}
	}
}
