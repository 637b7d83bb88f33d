package multicast

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices/host"
	"hilrig/fixtures/lan"
)

// foreignSender sends plain datagrams every 10 ms, until stop or the end of the test.
func foreignSender(t *testing.T, netns, name string, flow Flow, b Burst) (stop func()) {
	var s *socket
	must(t, host.InNetNS(netns, func() error {
		_, link, err := findLink(name, flow)
		if err == nil {
			s, err = newSendingSocket(flow, link.Index, b)
		}
		return err
	}))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer s.close()
		for pause(ctx, 10*time.Millisecond, nil) == nil {
			_ = unix.Sendto(s.fd, make([]byte, b.Size), 0, sockaddr(flow.Group, 0)) // some faults refuse it
		}
	}()
	return cancel
}

// app sets up the socket of a receiving application, inside its namespace.
type app struct {
	*socket
	t            *testing.T
	any, own, tx netip.Addr
}

func (a *app) did(err error) {
	if err != nil {
		a.t.Error(err)
	}
}

func (a *app) bind(to netip.AddrPort) { a.did(unix.Bind(a.fd, sockaddr(to, 0))) }

func (a *app) join(name string) { a.joinFor(name, netip.Addr{}) }

func (a *app) joinFor(name string, source netip.Addr) {
	link, err := net.InterfaceByName(name)
	if a.did(err); err == nil {
		a.did(a.membership(true, link.Index, source))
	}
}

func (a *app) bindPort() { a.bind(netip.AddrPortFrom(a.any, 5000)) }

func (a *app) healthy() { a.bindPort(); a.join("eth0") }

func application(t *testing.T, netns string, flow Flow, setUp func(*app)) *socket {
	addr := func(ipv4, ipv6 string) netip.Addr { return netip.MustParseAddr(flow.family(ipv4, ipv6)) }
	a := &app{t: t, any: addr("0.0.0.0", "::"), own: addr("10.9.0.2", "fd09::2"), tx: addr("10.9.0.1", "fd09::1")}
	must(t, host.InNetNS(netns, func() (err error) {
		if a.socket, err = newSocket(flow, unix.SOCK_DGRAM); err == nil {
			setUp(a)
		}
		return err
	}))
	t.Cleanup(a.close)
	return a.socket
}

// holdInProcess starts a process in a namespace that holds the socket.
func holdInProcess(t *testing.T, netns string, s *socket) *host.Process {
	p, err := host.Start(host.Command{Args: []string{"sleep", "600"}, NetNS: netns, Files: []*os.File{s.file}})
	must(t, err)
	t.Cleanup(func() { _, _ = p.Kill() })
	return p
}

const listenFor = 300 * time.Millisecond

func listen(t *testing.T, l Listening) Evidence {
	t.Helper()
	e, err := Listen(t.Context(), l)
	must(t, err)
	return e
}

// verifyByListening requires the diagnosis from a foreign sender and no switch.
func (f fault) verifyByListening(t *testing.T, p Path) {
	// A child that another test is starting may still hold the last check's socket, which would pass for an application's.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, host.InNetNS(p.To.NetNS, func() error {
		return host.Until(ctx, func() bool {
			table, _ := os.ReadFile("/proc/thread-self/net/" + p.Flow.family("udp", "udp6"))
			return !strings.Contains(string(table), fmt.Sprintf(":%04X ", p.Flow.Group.Port()))
		})
	}))
	stop := foreignSender(t, p.From.NetNS, p.From.Interface, p.Flow, p.Burst)
	defer stop()
	listening := Listening{On: p.To, Flow: p.Flow, For: listenFor, Join: true, Promiscuous: true}
	if p.Wait == expiry {
		listening.For = expiry + time.Second
	}
	f.verify(t, listen(t, listening))
}

// TestListenReadsRTP sends 50 numbers, without two and with one twice.
func TestListenReadsRTP(t *testing.T) {
	t.Parallel()
	l, flow := lan.New(t, ""), flowIn(4)
	sender := application(t, l.Sender, flow, func(*app) {})
	r := Diagnose(listen(t, Listening{On: Endpoint{l.Receiver, "eth0"}, Flow: flow, For: listenFor, Join: true, Ready: func() {
		for n := range byte(50) {
			for range cmp.Or(map[byte]int{20: -1, 21: -1, 30: 2}[n], 1) {
				must(t, unix.Sendto(sender.fd, []byte{0x80, 33, 0, n, 0, 0, n, 0, 1, 2, 3, 4}, 0, sockaddr(flow.Group, 0)))
			}
		}
	}}))
	if r.Cause != Unknown || r.Numbering != "rtp" || r.Lost != 2 || r.Duplicates != 1 || *r.Received != 49 || r.JitterMS == nil || r.JoinLatencyMS == nil {
		t.Error(shown(r))
	}
}

var applicationFaults = []struct {
	name, cause, says string
	setUp             func(*app)
}{
	{"healthy", "", "reached the receiver's socket", (*app).healthy},
	{"right source", "", "", func(a *app) { a.bind(a.flow.Group); a.joinFor("eth0", a.tx) }},
	{"no join", "not_joined", "does not list", (*app).bindPort},
	{"wrong group", "not_joined", "", func(a *app) {
		a.flow.Group = netip.AddrPortFrom(a.flow.Group.Addr().Next(), 5000)
		a.healthy()
	}},
	{"joined on the other interface", "wrong_interface", "joined on eth1", func(a *app) { a.bindPort(); a.join("eth1") }},
	{"wrong port", "no_socket", ":5001 of", func(a *app) { a.bind(netip.AddrPortFrom(a.any, 5001)); a.join("eth0") }},
	{"unicast bind", "no_socket", "unicast address", func(a *app) { a.bind(netip.AddrPortFrom(a.own, 5000)); a.join("eth0") }},
	{"bound to the other device", "no_socket", "bound to device eth1", func(a *app) { a.healthy(); a.did(unix.BindToDevice(a.fd, "eth1")) }},
	{"connected", "no_socket", "connected to", func(a *app) {
		a.bind(a.flow.Group)
		a.join("eth0")
		a.did(unix.Connect(a.fd, sockaddr(netip.AddrPortFrom(a.tx, 9), 0)))
	}},
	{"wrong source", "wrong_source", "asks only for", func(a *app) { a.bindPort(); a.joinFor("eth0", a.own.Next()) }},
	{"small buffer", "buffer_overflow", "RcvbufErrors", func(a *app) { a.healthy(); a.did(unix.SetsockoptInt(a.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1)) }},
}

func TestListenNamesApplicationFaults(t *testing.T) {
	t.Parallel()
	for _, c := range applicationFaults {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lan.New(t, "")
			f := fault{cause: c.cause, where: Side(when(c.cause != "", "receiver"))}
			for _, family := range []int{4, 6} {
				flow := flowIn(family)
				s := application(t, l.Receiver, flow, func(a *app) {
					if !flow.ipv4() {
						a.did(unix.SetsockoptInt(a.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1))
					}
					c.setUp(a)
				})
				foreignSender(t, l.Sender, "eth0", flow, DefaultBurst())
				byPort := Listening{On: Endpoint{l.Receiver, "eth0"}, Flow: flow, For: listenFor}
				byProcess := Listening{On: Endpoint{Interface: "eth0"}, Flow: flow, For: listenFor, PID: holdInProcess(t, l.Receiver, s).PID}
				for _, listening := range []Listening{byPort, byProcess} {
					if r := f.verify(t, listen(t, listening)); !strings.Contains(shown(r), c.says) {
						t.Errorf("%q is not in %s", c.says, shown(r))
					}
				}
			}
		})
	}
}

func TestListenPassively(t *testing.T) {
	t.Parallel()
	flow := flowIn(4)
	passive := func(l lan.LAN) Listening {
		return Listening{On: Endpoint{l.Receiver, "eth0"}, Flow: flow, For: listenFor}
	}
	atReceiver := func(cause string) fault { return fault{cause: cause, where: AtReceiver} }
	for name, test := range map[string]func(*testing.T, lan.LAN){
		"silence is handed to the switch's owner": func(t *testing.T, l lan.LAN) {
			l.Run(t, "querier")
			application(t, l.Receiver, flow, (*app).healthy)
			listening := passive(l)
			listening.For = expiry
			r := fault{cause: Unknown}.verify(t, listen(t, listening))
			for _, want := range []string{"a join left", "the querier is 0.0.0.0, IGMPv3", "no other interface"} {
				if !strings.Contains(strings.Join(r.ForSwitchOwner, "\n"), want) {
					t.Errorf("%q is not in %s", want, shown(r))
				}
			}
		},
		"it joins nothing by itself": func(t *testing.T, l lan.LAN) {
			listening := passive(l)
			listening.Ready = func() {
				l.Run(t, `[[ $(rx ip maddress) != *239.9.1.1* && $(rx ss -Hua) == "" && $(rx ip -d link show eth0) == *"promiscuity 0"* ]]`)
			}
			atReceiver("not_joined").verify(t, listen(t, listening))
		},
		"process in another namespace": func(t *testing.T, l lan.LAN) {
			foreignSender(t, l.Sender, "eth0", flow, DefaultBurst())
			listening := passive(l)
			listening.PID = holdInProcess(t, l.Switch, application(t, l.Switch, flow, (*app).bindPort)).PID
			atReceiver("no_socket").verify(t, listen(t, listening))
		},
		"process that ends meanwhile": func(t *testing.T, l lan.LAN) {
			foreignSender(t, l.Sender, "eth0", flow, DefaultBurst())
			s := application(t, l.Receiver, flow, (*app).healthy)
			process := holdInProcess(t, l.Receiver, s)
			s.close()
			atReceiver("not_joined").verify(t, listen(t, Listening{
				On: Endpoint{Interface: "eth0"}, Flow: flow, For: listenFor, PID: process.PID, Ready: func() { _, _ = process.Kill() },
			}))
		},
		"a neighbour's join hides a wrong source": func(t *testing.T, l lan.LAN) {
			application(t, l.Receiver, flow, func(a *app) { a.join("eth0") })
			application(t, l.Receiver, flow, func(a *app) { a.bindPort(); a.joinFor("eth0", a.own.Next()) })
			foreignSender(t, l.Sender, "eth0", flow, DefaultBurst()) // last, or one could be queued between the bind and the join
			atReceiver("wrong_source").verify(t, listen(t, passive(l)))
		},
		"an unwanted second sender is no loss": func(t *testing.T, l lan.LAN) {
			l.Run(t, "sw ip address add 10.9.0.9/24 dev br0")
			foreignSender(t, l.Switch, "br0", flow, DefaultBurst())
			foreignSender(t, l.Sender, "eth0", flow, DefaultBurst())
			application(t, l.Receiver, flow, func(a *app) { a.bindPort(); a.joinFor("eth0", a.tx) })
			fault{}.verify(t, listen(t, passive(l)))
		},
		"local sender without a loop": func(t *testing.T, l lan.LAN) {
			foreignSender(t, l.Receiver, "eth0", flow, Burst{Size: 10, TTL: 1, NoLoop: true})
			application(t, l.Receiver, flow, (*app).healthy)
			fault{cause: "loop_off", where: AtSender}.verify(t, listen(t, passive(l)))
		},
		"reports blocked": func(t *testing.T, l lan.LAN) {
			l.Run(t, "querier; sw bridge link set dev prx mcast_flood off; rule rx inet output 'meta l4proto igmp drop'") // a new querier floods at first
			foreignSender(t, l.Sender, "eth0", flow, DefaultBurst())
			application(t, l.Receiver, flow, (*app).healthy)
			listening := passive(l)
			listening.For = expiry
			atReceiver("reports_blocked").verify(t, listen(t, listening))
		},
		"damaged frames": func(t *testing.T, l lan.LAN) {
			application(t, l.Receiver, flow, (*app).healthy)
			listening := passive(l)
			listening.Ready = func() { must(t, host.InNetNS(l.Switch, func() error { return inject("prx", nil, 0x34) })) }
			fault{cause: "bad_checksum", where: AtSwitch}.verify(t, listen(t, listening))
		},
		"tagged frames": func(t *testing.T, l lan.LAN) {
			application(t, l.Receiver, flow, (*app).healthy)
			listening := passive(l)
			listening.Ready = func() {
				must(t, host.InNetNS(l.Switch, func() error { return inject("prx", []byte{0x81, 0, 0, 30}, 0) }))
			}
			if r := (fault{cause: "wrong_segment", where: AtSwitch}).verify(t, listen(t, listening)); !strings.Contains(r.Summary, "VLAN 30") {
				t.Error(shown(r))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, lan.New(t, ""))
		})
	}
}

// inject sends an empty datagram to 239.9.1.1:5000, with a VLAN tag and a UDP checksum as given.
func inject(name string, tag []byte, checksum byte) error {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendto(fd, slices.Concat([]byte{1, 0, 0x5e, 9, 1, 1, 2, 0, 0, 0, 0, 1}, tag, []byte{
		8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 1, 17, 0xbf, 0xbd, 10, 9, 0, 1, 239, 9, 1, 1,
		0, 9, 0x13, 0x88, 0, 8, 0, checksum,
	}), 0, &unix.SockaddrLinklayer{Ifindex: link.Index})
}
