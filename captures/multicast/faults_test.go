package multicast

import (
	"net/netip"
	"time"
)

// fault is one set-up of the test LAN, and its right diagnosis.
type fault struct {
	name, setUp string
	cause       string
	where       Side
	// family is 4 or 6 if only one shows the fault.
	family int
	change func(*Path)
	// says is text that the evidence must hold.
	says string
	// listen marks a fault that the receiver can name by itself.
	listen bool
	// needsTrace marks one that is unknown without eBPF.
	needsTrace bool
	// needsRoot marks one that a user namespace refuses, such as rewriting packets.
	needsRoot bool
	// manual marks one whose printed command is not the whole cure.
	manual bool
}

func size(n int) func(*Path)           { return func(p *Path) { p.Burst.Size = n } }
func wait(d time.Duration) func(*Path) { return func(p *Path) { p.Wait = d } }
func from(name string) func(*Path)     { return func(p *Path) { p.From.Interface = name } }
func to(name string) func(*Path)       { return func(p *Path) { p.To.Interface = name } }
func sameHost(p *Path)                 { p.To.NetNS = p.From.NetNS }

func source(ipv4, ipv6 string) func(*Path) {
	return func(p *Path) { p.Flow.Source = netip.MustParseAddr(p.Flow.family(ipv4, ipv6)) }
}

const (
	// expiry is past the membership interval of the LAN's querier.
	expiry = 2 * time.Second

	noRoute     = "$h ip route del 224.0.0.0/4; $h ip -6 route flush table local type multicast"
	routeToEth1 = "$h ip route replace 224.0.0.0/4 dev eth1; $h ip -6 route replace multicast ff00::/9 dev eth1 table local"
	oldVersion  = "rx sysctl -qw net.ipv4.conf.eth0.force_igmp_version=2 net.ipv6.conf.eth0.force_mld_version=1;"
	// suspects are settings that look bad, and do this flow no harm.
	suspects = `tx ip link set eth0 multicast off; rx ip link set eth0 multicast off; rx sysctl -qw net.ipv4.conf.all.rp_filter=1
		sw bridge link set dev prx isolated on; sw bridge link set dev ptx mcast_flood off; sw ip link set prx mtu 1280
		rx tc qdisc add dev eth0 clsact; rule rx inet input 'udp dport 5001 drop'; rule rx inet prerouting 'iifname eth1 drop'
		rule rx inet output 'meta l4proto { igmp, icmpv6 } drop'; rule sw bridge input 'udp dport 5000 drop';`
	// macvlan puts the receiver behind a real multicast hash filter.
	macvlan = `rx ip link set eth0 down name phy0 netns $name-sw; sw ip link set phy0 up
		sw ip link add link phy0 name eth0 address 02:00:00:77:00:02 netns $name-rx type macvlan mode bridge
		rx ip link set eth0 up; rx ip address add 10.9.0.2/24 dev eth0; ready sw phy0 prx; ready rx eth0;`
	defaultDeny = `rule rx inet input 'iif lo accept' drop
		rx nft 'add rule inet t input ct state vmap { established : accept, invalid : drop }
			add rule inet t input meta l4proto { icmp, igmp, icmpv6 } accept; add rule inet t input udp dport { 53, 6000-7000 } accept';`
)

var healthy = []fault{
	{name: "plain"},
	{name: "fragmented and routed", change: func(p *Path) { p.From.Interface, p.To.Interface, p.Burst.Size = Auto, Auto, 3000 }},
	{name: "suspects", setUp: suspects},
	{name: "older host under a querier", setUp: "querier mcast_membership_interval 6000; sw bridge link set dev prx mcast_flood off;" + oldVersion},
	{name: "source-specific", setUp: "querier mcast_membership_interval 6000", change: source("10.9.0.1", "fd09::1")},
	{name: "source-specific range", change: func(p *Path) {
		p.Flow.Group = netip.MustParseAddrPort(p.Flow.family("232.9.1.1:5000", "[ff35::9:1]:5000"))
	}},
	{name: "ttl 0 without a local member", change: func(p *Path) { p.Burst.TTL = 0 }},
	{name: "slow link", setUp: "sw tc qdisc add dev prx root tbf rate 24kbit burst 200 limit 30000", family: 4},
	{name: "looped past a dead switch", setUp: "sw ip link set br0 down", change: sameHost, says: "says nothing about the wire"},
}

var senderFaults = []fault{
	{name: "link down", setUp: "tx ip link set eth0 down", cause: "link_down", says: "ENETUNREACH", manual: true},
	{name: "no route", setUp: "h=tx;" + noRoute, change: from(Auto), cause: "no_route"},
	{name: "prohibiting rule", family: 6, cause: "no_route", says: "EACCES",
		setUp: "tx ip -6 rule add pref 5 table local; tx ip -6 rule del pref 0; tx ip -6 rule add pref 1 to ff15::9:1 prohibit"},
	{name: "interface-local scope", family: 6, cause: "ttl", change: func(p *Path) { p.Flow.Group = netip.MustParseAddrPort("[ff11::9]:5000") }},
	{name: "wrong route", setUp: "h=tx;" + routeToEth1, change: from(Auto), cause: "wrong_interface"},
	{name: "wrong interface named", change: from("eth1"), cause: "wrong_interface", says: "came in on eth1"},
	{name: "output rule", setUp: "rule tx inet output 'udp dport 5000 drop'", cause: "firewall", says: "EPERM"},
	{name: "egress rule", setUp: "rule tx netdev 'egress device eth0' 'udp dport 5000 drop'", cause: "firewall", says: "egress hook"},
	{name: "tc egress", setUp: "tc_drop tx eth0 egress", cause: "traffic_control"},
	{name: "output rule of its own bridge", family: 4, change: from("top"), cause: "firewall", says: "bridge output", setUp: `tx ip link add top up type bridge
		tx ip link set eth0 master top; tx ip address add 10.9.0.8/24 dev top; ready tx eth0 top; rule tx bridge output 'udp dport 5000 drop'`},
	{name: "tc under a macvlan", family: 4, change: from("top"), cause: "traffic_control", says: "filter on eth0",
		setUp: "tx ip link add link eth0 name top up type macvlan; tx ip address add 10.9.0.8/24 dev top; ready tx top; tc_drop tx eth0 egress"},
	{name: "full queue", setUp: "tx tc qdisc add dev eth0 root pfifo limit 0", family: 4, cause: "traffic_control"},
	{name: "later fragments", setUp: "rule tx netdev 'egress device eth0' 'ip frag-off & 0x1fff != 0 drop'", family: 4, change: size(3000), cause: "fragments_lost"},
	{name: "static neighbour", setUp: "tx ip neighbour add 239.9.1.1 lladdr 02:00:00:00:00:63 dev eth0", family: 4, cause: "wrong_mac"},
	{name: "ipv6 off", setUp: "tx sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1", family: 6, cause: "ipv6_disabled", manual: true},
	{name: "tentative", family: 6, cause: "address_not_ready", setUp: `tx sysctl -qw net.ipv6.conf.eth0.{accept_dad=1,dad_transmits=600}
		tx ip -6 address flush dev eth0; tx ip -6 address flush dev eth1; tx ip address add fd09::1/64 dev eth0`},
	{name: "no address", setUp: "for d in eth0 eth1; do tx ip -4 address flush dev $d; done", family: 4, cause: "address_not_ready"},
	{name: "loop off", change: func(p *Path) { sameHost(p); p.Burst.NoLoop = true }, cause: "loop_off"},
	{name: "ttl 0 with a local member", setUp: "tx ip address add 239.9.1.1/32 dev eth0 autojoin", family: 4, change: func(p *Path) { p.Burst.TTL = 0 }, cause: "ttl"},
	{name: "ttl 1 through a router", family: 4, change: func(p *Path) { p.To.Interface = "eth1" }, cause: "ttl", setUp: `tx ip link del eth1; rx ip link del eth0
		sw ip address add 10.9.1.9/24 dev br1; rx ip route add default via 10.9.1.9`},
}

var switchFaults = []fault{
	{name: "port down", setUp: "sw ip link set ptx down", cause: "link_down", manual: true},
	{name: "bridge down", setUp: "sw ip link set br0 down", family: 4, cause: "link_down"},
	{name: "port not forwarding", setUp: "sw bridge link set dev prx state 1", cause: "port_blocked", says: "listening"},
	{name: "isolated", setUp: suspects + "sw bridge link set dev ptx isolated on", cause: "port_blocked"},
	{name: "trunk not forwarding", family: 4, cause: "port_blocked", says: "t1", setUp: `sw ip link add br2 up type bridge; sw ip link add t0 up master br0 type veth peer name t1
		sw ip link set t1 up master br2; sw ip link set prx master br2; ready sw t0 t1 br2; sw bridge link set dev t1 state 1`},
	{name: "no flooding under a new querier", family: 4, cause: "flooding_off", needsTrace: true,
		setUp: "querier mcast_query_response_interval 6000 mcast_query_interval 12500 mcast_membership_interval 26000; sw bridge link set dev prx mcast_flood off"},
	{name: "other bridge", setUp: "sw ip link set prx master br1", cause: "wrong_segment"},
	{name: "sender on the other bridge", setUp: "sw ip link set ptx master br1", family: 4, cause: "wrong_segment"},
	{name: "no flooding", setUp: suspects + "sw bridge link set dev prx mcast_flood off", cause: "flooding_off"},
	{name: "forward rule", setUp: suspects + "rule sw bridge forward 'oifname prx udp dport 5000 drop'", cause: "firewall", says: "bridge t forward"},
	{name: "iptables on bridged frames", setUp: "sw sysctl -qw net.bridge.bridge-nf-call-iptables=1; sw iptables-nft -P FORWARD DROP", family: 4, cause: "firewall"},
	{name: "every third", setUp: "rule sw bridge forward 'udp dport 5000 numgen inc mod 3 == 0 counter drop'", family: 4, cause: "firewall", says: "7 datagrams vanished"},
	{name: "slow queue", setUp: "sw tc qdisc add dev prx root tbf rate 1kbit burst 1600 limit 3000", family: 4, change: size(500), cause: "traffic_control"},
	{name: "tc egress", setUp: "tc_drop sw prx egress", family: 4, cause: "traffic_control"},
	{name: "mtu out", setUp: "sw ip link set prx mtu 1280", change: size(1400), cause: "mtu"},
	{name: "mtu in", setUp: "sw ip link set ptx mtu 1280", change: size(3000), family: 4, cause: "mtu"},
	{name: "later fragments", change: size(3000), cause: "fragments_lost", listen: true,
		setUp: "rule sw bridge forward 'ip frag-off & 0x1fff != 0 drop'; rule sw bridge forward 'frag frag-off != 0 drop'"},
	{name: "checksum", change: size(1000), cause: "bad_checksum", listen: true, needsRoot: true,
		setUp: "tx ethtool -K eth0 tx off; rule sw bridge forward 'udp dport 5000 udp checksum set 0x1234'"},
	{name: "unicast mac", setUp: "rule sw bridge forward 'udp dport 5000 ether daddr set 02:00:00:00:00:63'", cause: "wrong_mac", listen: true, needsRoot: true},
	{name: "slow querier", setUp: "querier mcast_query_interval 12500 mcast_startup_query_count 1", change: wait(expiry), cause: "membership_expired", listen: true},
	// A query that came before the version was forced would get a new report, late.
	{name: "old reports refused", cause: "version_mismatch", change: wait(400 * time.Millisecond), manual: true, setUp: oldVersion + "querier mcast_membership_interval 6000;" +
		"rule sw bridge prerouting 'igmp type membership-report-v2 drop'; rule sw bridge prerouting 'icmpv6 type mld-listener-report drop'"},
	{name: "all reports refused", cause: "reports_blocked",
		setUp: "querier mcast_membership_interval 6000; rule sw bridge prerouting 'iifname prx meta l4proto { igmp, icmpv6 } drop'"},
}

var receiverFaults = []fault{
	{name: "link down", setUp: "rx ip link set eth0 down", cause: "link_down", listen: true, manual: true},
	{name: "no carrier", setUp: macvlan + "sw ip link set phy0 down", family: 4, cause: "no_carrier", listen: true},
	{name: "no route", setUp: "h=rx;" + noRoute, change: to(Auto), cause: "no_route", listen: true},
	{name: "wrong route", setUp: "h=rx;" + routeToEth1, change: to(Auto), cause: "wrong_interface", listen: true},
	{name: "wrong route on the sender's host", setUp: "h=tx;" + routeToEth1, change: func(p *Path) { sameHost(p); p.To.Interface = Auto }, cause: "wrong_interface"},
	{name: "strict rp_filter", setUp: suspects + "rx ip route add 10.9.0.1 dev eth1", family: 4, cause: "reverse_path", listen: true},
	{name: "fib rule", cause: "firewall", says: "route back", listen: true,
		setUp: "rx ip route add 10.9.0.1 dev eth1; rx ip route add fd09::1 dev eth1; rule rx inet prerouting 'fib saddr . iif oif missing drop'"},
	{name: "own address", setUp: "rx ip address add 10.9.0.1/32 dev eth1", family: 4, cause: "local_source", listen: true},
	{name: "two NICs of one host", setUp: "sw ip link set qtx master br0", family: 4, change: func(p *Path) { sameHost(p); p.To.Interface = "eth1" }, cause: "local_source"},
	{name: "input rule", setUp: suspects + "rule rx inet input 'udp dport 4000-5000 drop'", cause: "firewall", says: "rule handle", listen: true},
	{name: "default deny", setUp: defaultDeny, cause: "firewall", says: "drop policy of chain inet t input", listen: true},
	{name: "default deny on the sender's host", setUp: "rule tx inet input 'iif lo accept' drop", family: 4, change: sameHost, cause: "firewall", says: "receiver: 20 of 20"},
	{name: "ingress rule", setUp: "rule rx netdev 'ingress device eth0' 'meta pkttype multicast udp dport 5000 drop'", cause: "firewall", says: "ingress hook", listen: true},
	{name: "iptables", cause: "firewall", says: "raw unwanted", listen: true, setUp: `for t in iptables-nft ip6tables-nft; do
		rx $t -t raw -N unwanted; rx $t -t raw -A PREROUTING -i eth+ -j unwanted; rx $t -t raw -A unwanted -p udp -m multiport --dports 9,5000 -j DROP; done`},
	{name: "random drops without a counter", setUp: "rule rx inet input 'udp dport 5000 numgen inc mod 2 == 0 drop'", family: 4, cause: "firewall", needsTrace: true, listen: true},
	{name: "input rule after source NAT", family: 4, cause: "firewall", setUp: `rule rx inet input 'udp dport 5000 drop'
		tx nft 'add table ip n; add chain ip n p { type nat hook postrouting priority 100; }; add rule ip n p udp dport 5000 snat to 10.9.0.1:900-999'`},
	{name: "destination NAT", family: 4, cause: "firewall", says: "diverts each", listen: true,
		setUp: "rx nft 'add table ip n; add chain ip n p { type nat hook prerouting priority -100; }; add rule ip n p udp dport 5000 dnat to :6000'"},
	{name: "forwarding rule", setUp: "rule rx netdev 'ingress device eth0' 'udp dport 5000 fwd to eth1'", family: 4, cause: "firewall", says: "another address", listen: true},
	{name: "ipsec policy", setUp: "rx ip xfrm policy add dst 239.0.0.0/8 dir in priority 9 action block", family: 4, cause: "firewall", needsTrace: true},
	{name: "tc under a macvlan", family: 4, change: to("top"), cause: "traffic_control", says: "filter on eth0", listen: true,
		setUp: "rx ip link add link eth0 name top up type macvlan mode bridge; ready rx top; tc_drop rx eth0 ingress"},
	{name: "input rule of its own bridge", family: 4, change: to("top"), cause: "firewall", says: "bridge input", listen: true,
		setUp: "rx ip link add top up type bridge; rx ip link set eth0 master top; ready rx eth0 top; rule rx bridge input 'udp dport 5000 drop'"},
	{name: "mtu too small for ipv6", setUp: "rx ip link set eth0 mtu 1000", family: 6, cause: "join_refused", says: "MTU of 1280", manual: true},
	{name: "no option memory", setUp: "rx sysctl -qw net.core.optmem_max=1", cause: "join_refused", says: "optmem_max is 1", needsRoot: true},
	{name: "iptables-legacy", setUp: "rx iptables-legacy -A INPUT -p udp -j DROP", family: 4, cause: "firewall", needsTrace: true, says: "iptables-legacy"},
	{name: "tc redirect", family: 4, cause: "traffic_control", says: "redirected", listen: true, setUp: `rx tc qdisc add dev eth0 ingress
		rx tc filter add dev eth0 ingress u32 match ip dport 5000 0xffff action mirred egress redirect dev eth1`},
	{name: "tc ingress", setUp: "tc_drop rx eth0 ingress", cause: "traffic_control", listen: true},
	{name: "later fragments", setUp: "rule rx netdev 'ingress device eth0' 'ip frag-off & 0x1fff != 0 drop'", family: 4, change: size(3000), cause: "fragments_lost", listen: true},
	{name: "small mtu", setUp: "rx ip link set eth0 mtu 1280", change: size(1400), family: 4, cause: "mtu"},
	{name: "reports dropped", setUp: "querier; rule rx inet output 'meta l4proto { igmp, icmpv6 } drop'", cause: "reports_blocked", listen: true},
	{name: "queries dropped", setUp: "querier; rule rx inet input 'meta l4proto { igmp, icmpv6 } drop'", change: wait(expiry), cause: "queries_unanswered", listen: true, manual: true},
	{name: "no memberships allowed", setUp: "rx sysctl -qw net.ipv4.igmp_max_memberships=0", family: 4, cause: "join_refused", listen: true},
	{name: "mac filter", setUp: macvlan + "tx ip neighbour add 239.9.1.1 lladdr 01:00:5e:00:00:63 dev eth0", family: 4, cause: "mac_filter", listen: true},
	{name: "ipv6 off", setUp: "rx sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1", family: 6, cause: "ipv6_disabled", listen: true},
	{name: "other source", change: source("10.9.0.7", "fd09::7"), cause: "wrong_source", listen: true},
	{name: "other source under a querier", setUp: "querier", change: source("10.9.0.7", "fd09::7"), cause: "wrong_source"},
}

// allFaults lists every set-up.
func allFaults() (all []fault) {
	for where, faults := range map[Side][]fault{"": healthy, AtSender: senderFaults, AtSwitch: switchFaults, AtReceiver: receiverFaults} {
		for _, f := range faults {
			f.where, f.name = where, string(where)+" "+f.name
			all = append(all, f)
		}
	}
	return all
}
