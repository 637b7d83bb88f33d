package host

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Blocks lie below the kernel's usual range for ports that it picks itself.
const (
	firstPort = 20000
	lastPort  = 32767
	// MaxPorts is the size of the largest block.
	MaxPorts = 1024
)

// LeasePorts waits for a block of count ports that no other run holds and
// nothing is bound to, and returns the first.
func LeasePorts(ctx context.Context, count int) (*Lease, int, error) {
	l, err := openLease("ports")
	if err != nil {
		return nil, 0, err
	}
	first := 0
	err = Until(ctx, func() bool {
		bound := map[int]bool{}
		for _, s := range sockets() {
			bound[s.port] = true
		}
		free := 0
		for port := firstPort; port <= lastPort; port++ {
			if free++; bound[port] {
				free = 0
			}
			if free == count {
				if first = port - count + 1; l.try(unix.F_WRLCK, first, count) {
					return true
				}
				free = 0
			}
		}
		return false
	})
	if err != nil {
		l.Release()
		return nil, 0, err
	}
	return l, first, nil
}

// Listening returns the ports that the process tree is serving on right now.
func (p *Process) Listening() []int {
	p.mu.Lock()
	k := p.keeper
	p.mu.Unlock()
	if k == nil {
		return nil
	}
	owned := map[string]bool{}
	for _, stat := range descendants(k.pid) {
		if proc, err := procfs.NewProc(stat.PID); err == nil {
			targets, _ := proc.FileDescriptorTargets() // it may have just ended
			for _, target := range targets {
				owned[target] = true
			}
		}
	}
	var ports []int
	for _, s := range sockets() {
		if s.serving && owned[fmt.Sprintf("socket:[%d]", s.inode)] {
			ports = append(ports, s.port)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keeper == nil { // the keeper may have moved on to another program
		return nil
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

type socket struct {
	port    int
	inode   uint64
	serving bool
}

// sockets lists TCP and UDP sockets. A UDP socket is serving unless the
// kernel may have picked its port, as it does for a client.
func sockets() (all []socket) {
	fs, err := procfs.NewFS("/proc/thread-self")
	if err != nil {
		return nil
	}
	const listen = 10
	for _, read := range []func() (procfs.NetTCP, error){fs.NetTCP, fs.NetTCP6} { //nolint:staticcheck // its successor needs the inet_diag module, which a kernel may lack
		table, _ := read() // there may be no IPv6
		for _, s := range table {
			all = append(all, socket{int(s.LocalPort), s.Inode, s.St == listen})
		}
	}
	var low, high uint64
	picked, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	_, _ = fmt.Sscan(string(picked), &low, &high)
	for _, read := range []func() (procfs.NetUDP, error){fs.NetUDP, fs.NetUDP6} {
		table, _ := read()
		for _, s := range table {
			all = append(all, socket{int(s.LocalPort), s.Inode, s.LocalPort < low || s.LocalPort > high})
		}
	}
	return all
}
