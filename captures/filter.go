package captures

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"hilrig/captures/packet"
)

// maxFilterValues keeps a filter's program within the kernel's size for one.
const maxFilterValues = 64

// Filter chooses frames in the kernel. A frame must match one value of each list
// that is not empty, so the zero Filter keeps everything. IGMP and MLD pass
// Groups and Ports, since they explain what happens to a group, and so do later
// fragments pass Ports, since they have none.
type Filter struct {
	Groups    []netip.Addr // destination addresses
	Ports     []uint16     // UDP or TCP, source or destination
	Protocols []string     // arp, icmp, icmp6, igmp, mld, pim, tcp, udp
}

// ipProtocols gives the number of each protocol that is told by it alone.
func ipProtocols() map[string]uint32 {
	return map[string]uint32{
		"icmp": packet.ICMP, "icmp6": packet.ICMPv6, "igmp": packet.IGMP,
		"pim": packet.PIM, "tcp": packet.TCP, "udp": packet.UDP,
	}
}

func (f Filter) empty() bool { return len(f.Groups)+len(f.Ports)+len(f.Protocols) == 0 }

func (f Filter) keeps(protocol string) bool {
	return len(f.Protocols) == 0 || slices.Contains(f.Protocols, protocol)
}

// Check reports a filter that cannot be used.
func (f Filter) Check() error {
	known := append(slices.Collect(maps.Keys(ipProtocols())), "arp", "mld")
	slices.Sort(known)
	for _, name := range f.Protocols {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown protocol %q; use %s", name, strings.Join(known, ", "))
		}
	}
	if len(f.Ports) > 0 && !f.keeps("udp") && !f.keeps("tcp") {
		return fmt.Errorf("%s has no ports; add the protocol udp or tcp, or leave the port out", f.Protocols[0])
	}
	if max(len(f.Groups), len(f.Ports), len(f.Protocols)) > maxFilterValues {
		return fmt.Errorf("a filter takes at most %d groups and %[1]d ports", maxFilterValues)
	}
	return nil
}

// String describes the filter for a capture file. It names igmp and mld exactly
// when they are kept, which tells a reader whether their absence means anything.
func (f Filter) String() string {
	if f.empty() {
		return ""
	}
	var groups, ports, parts []string
	for _, group := range f.Groups {
		groups = append(groups, "dst "+group.String())
	}
	for _, port := range f.Ports {
		ports = append(ports, "port "+strconv.Itoa(int(port)))
	}
	for _, list := range [][]string{groups, ports, f.Protocols} {
		if len(list) > 0 {
			parts = append(parts, "("+strings.Join(list, " or ")+")")
		}
	}
	text := strings.Join(parts, " and ")
	for _, protocol := range []string{"igmp", "mld"} {
		if f.keeps(protocol) && len(f.Groups)+len(f.Ports) > 0 {
			text += " or " + protocol
		}
	}
	return text
}
