package action

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"hilrig/rig"
)

// Multicast sends numbered datagrams to a group, and counts those that a board
// sends back. With Query it asks who is a member instead.
type Multicast struct {
	From string `json:"from" yaml:"from" is:"device"`
	// Group is ADDRESS:PORT.
	Group    string       `json:"group" yaml:"group"`
	Count    int          `json:"count,omitempty" yaml:"count"`
	Size     int          `json:"size,omitempty" yaml:"size"`
	Interval rig.Duration `json:"interval,omitempty" yaml:"interval"`
	TTL      int          `json:"ttl,omitempty" yaml:"ttl"`
	MaxLost  int          `json:"max_lost,omitempty" yaml:"max_lost"`
	// Never turns the check round: no datagram may come back.
	Never bool `json:"never,omitempty" yaml:"never"`
	// Within is how long to wait after the last datagram, or how long a query gives members to answer.
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
	// Query sends one general IGMP or MLD query, in the group's family.
	Query bool `json:"query,omitempty" yaml:"query"`
}

// DefaultCount is how many datagrams a Multicast sends when it names no number.
const DefaultCount = 20

func (m Multicast) Checks() bool { return !m.Query }

func (m Multicast) Check() error {
	group, err := netip.ParseAddrPort(m.Group)
	switch {
	case m.From == "":
		return errors.New("from is missing; name the NIC to send from")
	case !open(m.Group) && (err != nil || !group.Addr().IsMulticast() || group.Port() == 0):
		return fmt.Errorf("group must be a multicast address and a port, such as 239.1.1.1:5000, not %q", m.Group)
	case m.Query && m != Multicast{From: m.From, Group: m.Group, Within: m.Within, Query: true}:
		return errors.New("a query takes only from, group and within")
	case min(m.Count, m.Size, m.TTL, m.MaxLost) < 0:
		return errors.New("count, size, ttl and max_lost cannot be negative")
	case m.Never && m.MaxLost > 0:
		return errors.New("give never or max_lost, not both")
	case m.MaxLost >= cmp.Or(m.Count, DefaultCount):
		return errors.New("max_lost must be below count, or the step could not fail")
	}
	return nil
}

// Packets waits for frames on a NIC or a radio that is being captured. It sees
// those since the last action that did something, apart from any that the same
// keys have matched. An empty key matches any frame.
type Packets struct {
	On string `json:"on" yaml:"on" is:"device"`
	// Way is in (the default), out or any, as this machine sees it.
	Way      string `json:"way,omitempty" yaml:"way"`
	Protocol string `json:"protocol,omitempty" yaml:"protocol"`
	// Type is query, report or leave on a NIC, and the frame's type on a radio.
	Type string `json:"type,omitempty" yaml:"type"`
	// Source and Dest are IP, MAC or radio addresses.
	Source string `json:"source,omitempty" yaml:"source"`
	Dest   string `json:"dest,omitempty" yaml:"dest"`
	// Group is what a membership message is about, or where any other packet goes.
	Group   string `json:"group,omitempty" yaml:"group"`
	Port    uint16 `json:"port,omitempty" yaml:"port"`
	VLAN    uint16 `json:"vlan,omitempty" yaml:"vlan"`
	Channel *int   `json:"channel,omitempty" yaml:"channel"`
	// Text and Hex are bytes that the frame holds.
	Text string `json:"text,omitempty" yaml:"text"`
	Hex  string `json:"hex,omitempty" yaml:"hex"`

	Count int  `json:"count,omitempty" yaml:"count"`
	Never bool `json:"never,omitempty" yaml:"never"`
	// Fresh leaves out the frames from before this action.
	Fresh  bool         `json:"fresh,omitempty" yaml:"fresh"`
	Within rig.Duration `json:"within,omitempty" yaml:"within"`
}

func (Packets) Checks() bool { return true }

// Bytes returns what Hex spells.
func (p Packets) Bytes() ([]byte, error) { return unhex(p.Hex) }

func unhex(text string) ([]byte, error) {
	return hex.DecodeString(strings.NewReplacer(" ", "", ":", "").Replace(text))
}

func (p Packets) Check() error {
	group, badGroup := netip.ParseAddr(p.Group)
	_, badHex := p.Bytes()
	switch {
	case p.On == "":
		return errors.New("on is missing; name a NIC or a radio")
	case p.Count < 0 || p.Never && p.Count > 0:
		return errors.New("count must be above 0, and cannot go with never")
	case p.Group != "" && !open(p.Group) && (badGroup != nil || !group.IsMulticast()):
		return fmt.Errorf("group must be a multicast address with no port, such as 239.1.1.1, not %q", p.Group)
	case badHex != nil && !open(p.Hex):
		return fmt.Errorf("hex must be pairs of digits, such as 41 88 0a, not %q", p.Hex)
	}
	return cmp.Or(oneOf("way", p.Way, "", "in", "out", "any"), oneOf("protocol", p.Protocol, "", "arp", "icmp", "icmp6", "igmp", "mld", "tcp", "udp"))
}
