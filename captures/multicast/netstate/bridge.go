package netstate

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Bridge holds the settings of a Linux bridge that bear on multicast.
type Bridge struct {
	Snooping      bool `json:"snooping"`
	Querier       bool `json:"querier"` // the bridge's own
	OtherQuerier4 bool `json:"other_querier4,omitempty"`
	OtherQuerier6 bool `json:"other_querier6,omitempty"`
	IGMPVersion   int  `json:"igmp_version"`
	MLDVersion    int  `json:"mld_version"`
	VLANFiltering bool `json:"vlan_filtering,omitempty"`

	QueryInterval      time.Duration `json:"query_interval"`
	ResponseInterval   time.Duration `json:"response_interval"`
	MembershipInterval time.Duration `json:"membership_interval"`
}

// Port holds the settings of one bridge port.
type Port struct {
	State     string `json:"state"` // in the spanning tree
	Isolated  bool   `json:"isolated,omitempty"`
	Locked    bool   `json:"locked,omitempty"`
	Flood     bool   `json:"mcast_flood"`
	Router    bool   `json:"mcast_router,omitempty"` // always gets every group
	Groups    int    `json:"groups,omitempty"`
	MaxGroups int    `json:"max_groups,omitempty"`
	VLANs     []VLAN `json:"vlans,omitempty"`
}

// VLAN is one VLAN that a port belongs to.
type VLAN struct {
	ID       int  `json:"id"`
	PVID     bool `json:"pvid,omitempty"`
	Untagged bool `json:"untagged,omitempty"`
}

// Attribute numbers from linux/if_link.h and linux/if_bridge.h.
const (
	bridgeQuerierState = 47
	querierOtherTimer4 = 3
	querierOtherTimer6 = 7
	portLocked         = 39
	portGroups         = 41
	portMaxGroups      = 42
	mdbEntries         = 1
	mdbRouters         = 2
	mdbSource          = 4
	mdbEntrySize       = 28
	mdbBlocked         = 1 << 3
	permanentRouter    = 2
)

func parseBridge(a Attrs) *Bridge {
	interval := func(kind uint16) time.Duration { return time.Duration(a.Get(kind).Int()) * 10 * time.Millisecond }
	return &Bridge{
		Snooping:           a.Get(unix.IFLA_BR_MCAST_SNOOPING).Int() != 0,
		Querier:            a.Get(unix.IFLA_BR_MCAST_QUERIER).Int() != 0,
		OtherQuerier4:      a.Get(bridgeQuerierState, querierOtherTimer4).Int() != 0,
		OtherQuerier6:      a.Get(bridgeQuerierState, querierOtherTimer6).Int() != 0,
		IGMPVersion:        a.Get(unix.IFLA_BR_MCAST_IGMP_VERSION).Int(),
		MLDVersion:         a.Get(unix.IFLA_BR_MCAST_MLD_VERSION).Int(),
		VLANFiltering:      a.Get(unix.IFLA_BR_VLAN_FILTERING).Int() != 0,
		QueryInterval:      interval(unix.IFLA_BR_MCAST_QUERY_INTVL),
		ResponseInterval:   interval(unix.IFLA_BR_MCAST_QUERY_RESPONSE_INTVL),
		MembershipInterval: interval(unix.IFLA_BR_MCAST_MEMBERSHIP_INTVL),
	}
}

func parsePort(a Attrs) *Port {
	states := []string{"disabled", "listening", "learning", "forwarding", "blocking", "unknown"}
	return &Port{
		State:     states[min(a.Get(unix.IFLA_BRPORT_STATE).Int(), len(states)-1)],
		Isolated:  a.Get(unix.IFLA_BRPORT_ISOLATED).Int() != 0,
		Locked:    a.Get(portLocked).Int() != 0,
		Flood:     a.Get(unix.IFLA_BRPORT_MCAST_FLOOD).Int() != 0,
		Router:    a.Get(unix.IFLA_BRPORT_MULTICAST_ROUTER).Int() == permanentRouter,
		Groups:    a.Get(portGroups).Int(),
		MaxGroups: a.Get(portMaxGroups).Int(),
	}
}

// ReadVLANs fills in the VLANs of every bridge port.
func (l Links) ReadVLANs() error {
	byLink, err := netlink.BridgeVlanList()
	if err != nil {
		return fmt.Errorf("list bridge VLANs: %w", err)
	}
	for _, link := range l {
		if link.Port == nil {
			continue
		}
		for _, v := range byLink[int32(link.Index)] {
			link.Port.VLANs = append(link.Port.VLANs, VLAN{ID: int(v.Vid), PVID: v.PortVID(), Untagged: v.EngressUntag()})
		}
	}
	return nil
}

// MDBEntry says that a bridge forwards a group to a port.
type MDBEntry struct {
	Port    int        `json:"port"`
	Source  netip.Addr `json:"source,omitzero"`
	Blocked bool       `json:"blocked,omitempty"`
	// Router marks a port behind which a multicast router was heard. It gets every group.
	Router bool `json:"router,omitempty"`
}

// ReadMDB lists the ports, of any bridge, that a group is registered on.
func ReadMDB(group netip.Addr) ([]MDBEntry, error) {
	const header = 8
	answers, err := Dump(unix.NETLINK_ROUTE, unix.RTM_GETMDB, []byte{unix.AF_BRIDGE, header - 1: 0})
	if err != nil {
		return nil, fmt.Errorf("read the bridge's mdb: %w", err)
	}
	var entries []MDBEntry
	for _, answer := range answers {
		a := Attrs(answer).After(header)
		for _, router := range a.Get(mdbRouters).All() {
			entries = append(entries, MDBEntry{Port: router.field(0, 4), Router: true})
		}
		for _, ports := range a.Get(mdbEntries).All() {
			for _, e := range ports.All() {
				if len(e) < mdbEntrySize || (e[24:26].BigEndian() == unix.ETH_P_IP) != group.Is4() {
					continue
				}
				if addr, _ := netip.AddrFromSlice(e[8 : 8+group.BitLen()/8]); addr == group {
					source, _ := netip.AddrFromSlice(e.After(mdbEntrySize).Get(mdbSource))
					entries = append(entries, MDBEntry{Port: e.field(0, 4), Source: source, Blocked: e[5]&mdbBlocked != 0})
				}
			}
		}
	}
	return entries, nil
}

// ReadFDB maps each MAC address that a bridge has learned to its port.
func ReadFDB() (map[string]int, error) {
	answers, err := Dump(unix.NETLINK_ROUTE, unix.RTM_GETNEIGH, []byte{unix.AF_BRIDGE, unix.SizeofNdMsg - 1: 0})
	if err != nil {
		return nil, fmt.Errorf("read the bridge's fdb: %w", err)
	}
	ports := map[string]int{}
	for _, answer := range answers {
		message := Attrs(answer)
		a := message.After(unix.SizeofNdMsg)
		if a.Get(unix.NDA_MASTER) != nil && message.field(8, 2)&unix.NUD_PERMANENT == 0 {
			ports[net.HardwareAddr(a.Get(unix.NDA_LLADDR)).String()] = message.field(4, 4)
		}
	}
	return ports, nil
}
