package multicast

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/captures"
)

// Auto, as an interface name, leaves the choice to the routing table.
const Auto = "auto"

// Endpoint is an interface in a network namespace. An empty NetNS is rig's own.
type Endpoint struct{ NetNS, Interface string }

// ParseEndpoint reads "[NETNS:]IF".
func ParseEndpoint(text string) (Endpoint, error) {
	netns, name := captures.SplitInterface(text)
	if name == "" {
		return Endpoint{}, fmt.Errorf("%q names no interface; write it as eth0 or NETNS:eth0", text)
	}
	return Endpoint{netns, name}, nil
}

func (e Endpoint) String() string { return strings.TrimPrefix(e.NetNS+":"+e.Interface, ":") }

// Flow says which datagrams are meant.
type Flow struct {
	Group netip.AddrPort `json:"group"`
	// Source makes a join source-specific, and leaves other senders out.
	Source netip.Addr `json:"source,omitzero"`
	// Wanted, without a Source, leaves out the senders that the application does not ask for.
	Wanted []netip.Addr `json:"wanted,omitempty"`
	// Burst, unless 0, leaves out all but the probes that carry this id.
	Burst uint32 `json:"burst,omitempty"`
}

// ParseFlow reads a group as "ADDR:PORT", and a source address that may be empty.
func ParseFlow(group, source string) (f Flow, err error) {
	if f.Group, err = netip.ParseAddrPort(group); err != nil || f.Group.Port() == 0 {
		return f, fmt.Errorf("group %q is not an address and a port; write it as 239.1.1.1:5000 or [ff15::1]:5000", group)
	}
	addr := f.Group.Addr().Unmap().WithZone("")
	if f.Group = netip.AddrPortFrom(addr, f.Group.Port()); !addr.IsMulticast() {
		return f, fmt.Errorf("group %s is not a multicast address; those are in 224.0.0.0/4 and ff00::/8", addr)
	}
	if source == "" {
		return f, nil
	}
	from, err := netip.ParseAddr(source)
	if f.Source = from.Unmap().WithZone(""); err != nil || f.Source.IsMulticast() || f.Source.IsUnspecified() || f.Source.Is4() != addr.Is4() {
		return f, fmt.Errorf("source %q is not a host's address in the family of %s", source, addr)
	}
	return f, nil
}

// WithNewBurst returns the flow narrowed to a burst id that nobody else uses.
func (f Flow) WithNewBurst() Flow { return f.withBurst(rand.Uint32()) }

func (f Flow) withBurst(id uint32) Flow {
	f.Burst = id | 1
	return f
}

func (f Flow) ipv4() bool { return f.Group.Addr().Is4() }

// family picks the text that goes with the group's address family.
func (f Flow) family(ipv4, ipv6 string) string {
	if f.ipv4() {
		return ipv4
	}
	return ipv6
}

// headerSize is the length of the IP header.
func (f Flow) headerSize() int {
	if f.ipv4() {
		return 20
	}
	return 40
}

// sourceSpecific reports whether the group is in 232.0.0.0/8 or ff3x::/32.
func (f Flow) sourceSpecific() bool {
	a := f.Group.Addr().AsSlice()
	return a[0] == 232 || !f.ipv4() && a[1]>>4 == 3 && a[2] == 0 && a[3] == 0
}

// snooped reports whether a switch may hold the group back until it is joined.
func (f Flow) snooped() bool {
	group := f.Group.Addr()
	return group != netip.IPv6LinkLocalAllNodes() && (!f.ipv4() || !group.IsLinkLocalMulticast())
}

// sources lists the senders that the flow is narrowed to.
func (f Flow) sources() []netip.Addr {
	if f.Source.IsValid() {
		return []netip.Addr{f.Source}
	}
	return f.Wanted
}

func (f Flow) wants(source netip.Addr) bool {
	sources := f.sources()
	return len(sources) == 0 || slices.Contains(sources, source)
}

// carries reports whether a datagram to the group and port belongs to the flow.
func (f Flow) carries(source netip.Addr, payload []byte) bool {
	if f.Burst == 0 {
		return f.wants(source)
	}
	probe, ok := captures.ParseProbe(payload)
	return ok && probe.Burst == f.Burst
}

// Burst says what to send.
type Burst struct {
	Count    int           `json:"count"`
	Size     int           `json:"size"` // of the UDP payload
	Interval time.Duration `json:"interval"`
	TTL      int           `json:"ttl"`
	// NoLoop keeps the kernel from looping a copy back to members on the sending host.
	NoLoop bool `json:"no_loop,omitempty"`

	// mixed makes every second datagram as small as a probe can be.
	mixed bool
}

// DefaultBurst is small enough for any network, and does not pass a router.
func DefaultBurst() Burst { return Burst{Count: 20, Size: 64, Interval: time.Millisecond, TTL: 1} }

// DefaultWait is the usual time between joining and sending.
const DefaultWait = 100 * time.Millisecond

// Limits on a burst.
const (
	MaxCount    = 100_000
	MaxSize     = 65_507
	MinInterval = 100 * time.Microsecond
	MaxInterval = time.Minute
)

// Check reports a burst that is outside the limits.
func (b Burst) Check() error {
	return cmp.Or(
		within("count", b.Count, 1, MaxCount), within("size", b.Size, captures.ProbeSize, MaxSize),
		within("ttl", b.TTL, 0, 255), within("interval", b.Interval, MinInterval, MaxInterval))
}

func within[T cmp.Ordered](name string, value, low, high T) error {
	if value < low || value > high {
		return fmt.Errorf("%s %v is outside %v to %v", name, value, low, high)
	}
	return nil
}

// Errno is the name of a system call's error, such as ENODEV. It is empty for none.
type Errno string

func errnoOf(err error) Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return Errno(unix.ErrnoName(errno))
	} else if err != nil {
		return Errno(err.Error())
	}
	return ""
}
