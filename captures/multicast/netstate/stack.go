package netstate

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// procNet returns the fields of each line of a file in /proc/net. A kernel
// without the file has nothing to list in it.
func procNet(name string) ([][]string, error) {
	text, err := os.ReadFile("/proc/thread-self/net/" + name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var lines [][]string
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 0 {
			lines = append(lines, fields)
		}
	}
	return lines, nil
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func hexAddr(text string) netip.Addr {
	raw, _ := hex.DecodeString(strings.TrimPrefix(text, "0x"))
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

// Counters are the kernel's protocol counters, by the names that nstat prints.
type Counters map[string]int

// ReadCounters reads the IP and UDP counters of both families.
func ReadCounters() (Counters, error) {
	counters := Counters{}
	for _, name := range []string{"snmp", "netstat"} {
		lines, err := procNet(name)
		if err != nil {
			return nil, err
		}
		for ; len(lines) >= 2; lines = lines[2:] {
			names, values := lines[0], lines[1]
			for i := 1; i < min(len(names), len(values)); i++ {
				counters[strings.TrimSuffix(names[0], ":")+names[i]] = number(values[i])
			}
		}
	}
	lines, err := procNet("snmp6")
	for _, line := range lines {
		counters[line[0]] = number(line[len(line)-1])
	}
	return counters, err
}

// Since returns the counters that have risen, and by how much.
func (c Counters) Since(before Counters) Counters {
	risen := Counters{}
	for name, value := range c {
		if value > before[name] {
			risen[name] = value - before[name]
		}
	}
	return risen
}

// Sysctl reads a number under /proc/sys, such as "net/ipv4/conf/eth0/rp_filter".
// One that the kernel does not have reads as 0.
func Sysctl(path string) int {
	text, _ := os.ReadFile("/proc/sys/" + path)
	return number(strings.TrimSpace(string(text)))
}

// LegacyTables lists the iptables-legacy tables in use, if this user may know.
func LegacyTables(ipv4 bool) []string {
	lines, _ := procNet(map[bool]string{true: "ip_tables_names", false: "ip6_tables_names"}[ipv4])
	return slices.Concat(lines...)
}

// Membership is one group that the host has joined on one interface.
type Membership struct {
	Link  int        `json:"link"`
	Group netip.Addr `json:"group"`
	// Include lists the sources of source-specific joins, and Exclude those blocked.
	Include []netip.Addr `json:"include,omitempty"`
	Exclude []netip.Addr `json:"exclude,omitempty"`
	// AnySource is the least number of sockets that have joined for any source.
	AnySource int `json:"any_source,omitempty"`
}

// ReadMemberships lists the joined groups of one address family.
func ReadMemberships(ipv4 bool) ([]Membership, error) {
	groupFile, filterFile := "igmp6", "mcfilter6"
	if ipv4 {
		groupFile, filterFile = "igmp", "mcfilter"
	}
	groups, err := procNet(groupFile)
	if err != nil {
		return nil, err
	}
	filters, err := procNet(filterFile)
	return parseMemberships(groups, filters), err
}

func parseMemberships(groups, filters [][]string) []Membership {
	var all []Membership
	link := 0
	for _, line := range groups {
		switch {
		case len(line) == 6 && len(line[2]) == 32:
			all = append(all, Membership{Link: number(line[0]), Group: hexAddr(line[2]), AnySource: number(line[3])})
		case len(line[0]) == 8 && len(line) > 1: // under its interface's line, in the host's byte order
			n, _ := strconv.ParseUint(line[0], 16, 32)
			group, _ := netip.AddrFromSlice(binary.NativeEndian.AppendUint32(nil, uint32(n)))
			all = append(all, Membership{Link: link, Group: group, AnySource: number(line[1])})
		default:
			link = number(line[0])
		}
	}
	type key struct {
		link  int
		group netip.Addr
	}
	byKey := map[key]*Membership{}
	for i, m := range all {
		byKey[key{m.Link, m.Group}] = &all[i]
	}
	for _, line := range filters {
		if len(line) != 6 {
			continue
		}
		switch m := byKey[key{number(line[0]), hexAddr(line[2])}]; {
		case m == nil:
		case number(line[4]) > 0:
			m.Include, m.AnySource = append(m.Include, hexAddr(line[3])), max(m.AnySource-number(line[4]), 0)
		case number(line[5]) > 0:
			m.Exclude = append(m.Exclude, hexAddr(line[3]))
		}
	}
	return all
}

// Route is the routing table's answer for one address. Link is 0 if it has none.
type Route struct {
	Link    int        `json:"link,omitempty"`
	Gateway netip.Addr `json:"gateway,omitzero"`
}

// RouteTo asks which way a packet to addr would go.
func RouteTo(addr netip.Addr) Route {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return Route{}
	}
	gateway, _ := netip.AddrFromSlice(routes[0].Gw)
	return Route{Link: routes[0].LinkIndex, Gateway: gateway.Unmap()}
}
