package multicast

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// count writes "1 query" or "2 queries".
func count(n int, noun string) string {
	if n != 1 {
		noun = strings.Replace(noun, "query", "querie", 1) + "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func listed[T netip.Addr | string](items []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ", ")
}

func rounded(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Millisecond)
}

// when returns text if the condition holds, and otherwise nothing.
func when(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// shellWord quotes text, if need be, so that a shell reads it as one word.
func shellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:=@+,"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// command writes a command to run in the host's namespace. The format is split
// into words before the arguments go in, so that a name stays one word.
func (h *Host) command(format string, args ...any) string {
	var words []string
	if strings.Contains(h.NetNS, "/") {
		words = []string{"nsenter", "--net=" + h.NetNS}
	} else if h.NetNS != "" {
		words = []string{"ip", "netns", "exec", h.NetNS}
	}
	for _, word := range strings.Fields(format) {
		n := strings.Count(word, "%")
		words, args = append(words, fmt.Sprintf(word, args[:n]...)), args[n:]
	}
	for i, word := range words {
		words[i] = shellWord(word)
	}
	return strings.Join(words, " ")
}

// sysctl writes the command that sets one of an interface's settings. Slashes
// keep a dot in its name from being read as a separator.
func (h *Host) sysctl(family, link, setting string, value int) string {
	if strings.Contains(link, ".") {
		return h.command("sysctl -w net/%s/conf/%s/%s=%d", family, link, setting, value)
	}
	return h.command("sysctl -w net.%s.conf.%s.%s=%d", family, link, setting, value)
}

// routeGroup writes the command that routes the group to a link.
func (h *Host) routeGroup(flow Flow, link string) string {
	if flow.ipv4() {
		return h.command("ip route replace %s/32 dev %s", flow.Group.Addr(), link)
	}
	return h.command("ip -6 route replace multicast %s/128 dev %s table local", flow.Group.Addr(), link)
}

// describeDrops puts drop events into one line, or none.
func (h *Host) describeDrops(all []drops.Drop) string {
	var parts []string
	for _, d := range all[:min(len(all), 3)] {
		parts = append(parts, fmt.Sprintf("%s as %s", count(d.Count, string(d.What)), d.Reason)+
			when(d.Function != "", " in %s", d.Function)+when(h.Links.At(d.Link).Index != 0, " on %s", h.Links.At(d.Link).Name))
	}
	return when(len(parts) > 0, "the kernel dropped %s", strings.Join(parts, ", and "))
}

// describeCounter says how far a counter rose, if it did.
func (h *Host) describeCounter(name string) string {
	return when(h.Counters[name] > 0, "the counter %s rose by %d", name, h.Counters[name])
}

// addresses lists a link's addresses in the flow's family.
func addresses(link netstate.Link, flow Flow) string {
	var all []string
	for _, a := range link.Addresses {
		if a.Prefix.Addr().Is4() == flow.ipv4() {
			all = append(all, a.Prefix.String()+when(a.Tentative, " (tentative)"))
		}
	}
	if len(all) == 0 {
		return "no " + flow.family("IPv4", "IPv6") + " address"
	}
	return strings.Join(all, ", ")
}

func (h *Host) describeSocket(s netstate.Socket) string {
	return "socket " + s.Local.String() + when(s.PID != 0, " of %s (pid %d)", s.Name, s.PID) +
		when(s.Device != 0, ", bound to device %s", h.Links.At(s.Device).Name) + when(s.Peer.IsValid(), ", connected to %s", s.Peer)
}
