package nic_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/nic"
	"hilrig/fixtures/guest"
)

func TestMain(m *testing.M) { guest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, script string) string {
	t.Helper()
	return guest.Tool(t, "sh", "-ec", script)
}

// wire makes eth0, with what a technician might have set on it, and its peer.
func wire(t *testing.T) {
	sh(t, `ip link add name eth0 mtu 1400 type veth peer name peer
		ip link set eth0 addrgenmode none; ip link set peer addrgenmode none
		ip link set eth0 up; ip link set peer up
		ip addr add 198.51.100.2/24 brd + dev eth0; ip addr add 2001:db8::2/64 dev eth0 nodad
		ip route add 224.0.0.0/4 dev eth0; ip route add 203.0.113.0/24 via 198.51.100.1 metric 7 table 9`)
	t.Cleanup(func() { sh(t, "ip link del dev peer") })
}

// picture is what iproute2 says of an interface, without what may rightly differ.
func picture(t *testing.T, name string) string {
	return sh(t, `ip -o link show dev `+name+` | grep -Eo '[<,](UP|MULTICAST|ALLMULTI|PROMISC)\b|mtu [0-9]+'
		ip -o addr show dev `+name+` scope global | awk '{print $4}'
		ip route show table all dev `+name+` | grep -v 'proto kernel' | sed 's/ *linkdown//'; ip netns list; ip -o link show type vlan | cut -d" " -f2,3`)
}

func open(t *testing.T, config nic.Config, power devices.Switch) *nic.NIC {
	t.Helper()
	n, err := nic.Open(t.Context(), "dut0", config, power)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func state(t *testing.T, n *nic.NIC) nic.State {
	t.Helper()
	s, err := n.State()
	must(t, err)
	return s
}

func restored(t *testing.T, name, before string) {
	t.Helper()
	if after := picture(t, name); after != before {
		t.Errorf("it was:\n%s\nand is now:\n%s", before, after)
	}
	if left := records(t); len(left) > 0 {
		t.Errorf("undo records are left: %v", left)
	}
}

func records(t *testing.T) []string {
	dir, err := host.StateDir()
	must(t, err)
	found, _ := filepath.Glob(filepath.Join(dir, "*.nic-undo"))
	return found
}

var (
	eth0       = nic.Config{Interface: "eth0"}
	everything = nic.Change{
		Up: new(false), MTU: 1300, Multicast: new(false), AllMulticast: new(true), Promiscuous: new(true),
		Addresses: []string{"192.0.2.2/24", "2001:db8:1::2/64"}, RemoveAddresses: []string{"198.51.100.2/24"},
	}
	isolated = nic.Config{Interface: "eth0", Namespace: true, Addresses: []string{"192.0.2.2/24"}, MTU: 1280}
)

func TestCloseRestoresEveryChange(t *testing.T) {
	wire(t)
	before := picture(t, "eth0")
	n := open(t, eth0, nil)
	must(t, n.Apply(t.Context(), everything))
	if got, want := picture(t, "eth0"), ",ALLMULTI\n,PROMISC\nmtu 1300\n192.0.2.2/24\n2001:db8:1::2/64\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if s := state(t, n); s.Up || s.Carrier || s.Multicast || !s.AllMulticast || !s.Promiscuous || s.MTU != 1300 || !slices.Equal(s.Addresses, everything.Addresses) {
		t.Errorf("the state is %+v", s)
	}
	must(t, n.Apply(t.Context(), nic.Change{MTU: 1290}))
	must(t, n.Close())
	restored(t, "eth0", before)
}

func TestAFlapKeepsRoutesAndAddresses(t *testing.T) {
	wire(t)
	before := picture(t, "eth0")
	n := open(t, eth0, nil)
	must(t, n.SetUp(t.Context(), false))
	must(t, n.SetUp(t.Context(), true))
	if after := picture(t, "eth0"); after != before || !state(t, n).Carrier {
		t.Errorf("it was:\n%s\nand is now:\n%s", before, after)
	}
}

func TestKeepLeavesAChange(t *testing.T) {
	wire(t)
	n := open(t, eth0, nil)
	must(t, n.Apply(t.Context(), nic.Change{MTU: 1300}))
	must(t, errors.Join(n.Keep(), n.Close()))
	if !strings.Contains(picture(t, "eth0"), "mtu 1300") || len(records(t)) > 0 {
		t.Error("the change was not kept")
	}
}

func TestANamespaceOfItsOwn(t *testing.T) {
	wire(t)
	before := picture(t, "eth0")
	n := open(t, isolated, nil)
	restored(t, "eth0", before) // opening alone changes nothing
	must(t, n.Prepare(t.Context()))
	if got := sh(t, "ip -n "+n.NetNS()+" -br -4 addr show up"); !strings.Contains(got, "192.0.2.2/24") || !strings.Contains(got, "127.0.0.1") {
		t.Errorf("its namespace holds:\n%s", got)
	}
	must(t, n.Close())
	restored(t, "eth0", before)

	sh(t, "ip netns add rig-dut0")
	defer sh(t, "ip netns del rig-dut0")
	n = open(t, isolated, nil)
	if err := n.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "is taken") {
		t.Errorf("another's namespace gave %v", err)
	}
	must(t, n.Close())
}

func TestAnInterfaceInANamedNamespace(t *testing.T) {
	sh(t, "ip netns add lab; ip -n lab link add name eth0 type veth peer name peer")
	defer sh(t, "ip netns del lab")
	n := open(t, nic.Config{Interface: "lab:eth0", Namespace: true}, nil)
	must(t, n.Prepare(t.Context()))
	must(t, n.Close())
	if got := sh(t, "ip -n lab link show dev eth0"); !strings.Contains(got, "state DOWN") {
		t.Error(got)
	}
}

const victimVar = "NIC_TEST_VICTIM"

// killWhileHolding runs the calling test again, where it is killed once hold returns.
func killWhileHolding(t *testing.T, prepare func(), hold func()) {
	if os.Getenv(victimVar) != "" {
		hold()
		must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	}
	prepare()
	var output strings.Builder
	exit, err := host.Run(t.Context(), host.Command{
		Args: []string{os.Args[0], "-test.run=^" + t.Name() + "$"}, Env: []string{victimVar + "=1"}, Stdout: &output,
	})
	if err != nil || exit.Signal != syscall.SIGKILL {
		t.Fatalf("%v, %v\n%s", exit, err, &output)
	}
}

func TestTheNextStartUndoesAKilledRun(t *testing.T) {
	for name, next := range map[string]func(t *testing.T){
		"open": func(t *testing.T) { open(t, eth0, nil) },
		"recover": func(t *testing.T) {
			if names, err := nic.Recover(); err != nil || !slices.Equal(names, []string{"eth0"}) {
				t.Errorf("restored %v, %v", names, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var before string
			killWhileHolding(t, func() { wire(t); before = picture(t, "eth0") }, func() {
				n := open(t, isolated, nil)
				must(t, errors.Join(n.Prepare(t.Context()), n.Apply(t.Context(), everything)))
			})
			sh(t, "ip -n rig-dut0 link show dev eth0")
			next(t)
			restored(t, "eth0", before)
		})
	}
}

func TestRecoverLeavesALiveRunAlone(t *testing.T) {
	wire(t)
	n := open(t, eth0, nil)
	must(t, n.SetUp(t.Context(), false))
	if names, err := nic.Recover(); err != nil || names != nil || state(t, n).Up {
		t.Errorf("restored %v, %v", names, err)
	}
}

func TestARecordIsNotPlayedOnAnotherInterface(t *testing.T) {
	for name, next := range map[string]func(t *testing.T){
		"open":    func(t *testing.T) { open(t, eth0, nil) },
		"recover": func(t *testing.T) { _, err := nic.Recover(); must(t, err) },
	} {
		t.Run(name, func(t *testing.T) {
			killWhileHolding(t, func() { wire(t) }, func() { must(t, open(t, eth0, nil).Apply(t.Context(), everything)) })
			sh(t, "ip link del dev eth0; ip link add name eth0 type veth peer name peer")
			before := picture(t, "eth0")
			next(t)
			restored(t, "eth0", before)
		})
	}
}

func TestTheDefaultRouteIsLeftAlone(t *testing.T) {
	for name, script := range map[string]string{
		"ipv4":      "ip route add default via 198.51.100.1",
		"ipv6":      "ip -6 route add default via 2001:db8::1",
		"table":     "ip route add default via 198.51.100.1 table 9",
		"halves":    "ip route add 0.0.0.0/1 dev eth0",
		"multipath": "ip route add default nexthop via 198.51.100.1 nexthop via 198.51.100.3",
		"bridge":    "ip link add name br0 up type bridge; ip link set eth0 master br0; ip route add default dev br0",
	} {
		t.Run(name, func(t *testing.T) {
			wire(t)
			sh(t, script)
			defer sh(t, "ip link del dev br0 || true")
			before := picture(t, "eth0")
			n := open(t, isolated, &plug{on: true})
			must(t, n.SetUp(t.Context(), true)) // no change is no disturbance
			for _, err := range []error{n.SetUp(t.Context(), false), n.Prepare(t.Context()), n.SetPower(t.Context(), false), isolated.Examine()} {
				if err == nil || !strings.Contains(err.Error(), "allow_default_route") {
					t.Errorf("got %v", err)
				}
			}
			restored(t, "eth0", before)
			must(t, n.Close())
			if state(t, open(t, nic.Config{Interface: "peer"}, nil)).DefaultRoute {
				t.Error("its peer was taken for it")
			}
			must(t, open(t, nic.Config{Interface: "eth0", AllowDefaultRoute: true}, nil).SetUp(t.Context(), false))
		})
	}
}

// plug is a switch that feeds nothing.
type plug struct{ on bool }

func (p *plug) Set(_ context.Context, on bool) error { p.on = on; return nil }
func (p *plug) Get(context.Context) (bool, error)    { return p.on, nil }
func (p *plug) Close() error                         { return nil }

func TestPowerMustReallyGo(t *testing.T) {
	wire(t)
	power := &plug{}
	n := open(t, eth0, power)
	if _, err := n.State(); power.on || err == nil || !strings.Contains(err.Error(), "power is off") {
		t.Errorf("a look at it gave %v, and left its power %v", err, power.on)
	}
	if must(t, n.Prepare(t.Context())); !power.on {
		t.Error("it was not powered")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := n.SetPower(ctx, false); err == nil || !strings.Contains(err.Error(), "still there") {
		t.Errorf("got %v", err)
	}
	must(t, n.SetPower(t.Context(), true))
	if !power.on {
		t.Error("it was not powered again")
	}
	if must(t, n.Close()); power.on {
		t.Error("it was left on")
	}
}

func TestPowerThatAKilledRunTurnedOnGoesOff(t *testing.T) {
	killWhileHolding(t, func() { wire(t) }, func() { must(t, open(t, eth0, &plug{}).Prepare(t.Context())) })
	_, err := nic.Recover() // which has no switch, and must leave the record
	must(t, err)
	power := &plug{on: true}
	if open(t, eth0, power); power.on || len(records(t)) > 0 {
		t.Errorf("power %v, records %v", power.on, records(t))
	}
}

func TestCarrierAndCounters(t *testing.T) {
	wire(t)
	n := open(t, eth0, nil)
	must(t, n.AwaitCarrier(t.Context(), true))
	guest.Tool(t, "bash", "-c", "echo hello >/dev/udp/239.1.1.1/5000")
	if c := state(t, n).Counters; c.TxPackets == 0 || c.TxBytes < 48 {
		t.Errorf("the counters are %+v", c)
	}
	sh(t, "ip link set peer down")
	must(t, n.AwaitCarrier(t.Context(), false))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := n.AwaitCarrier(ctx, true); err == nil || !strings.Contains(err.Error(), "eth0 has no carrier") {
		t.Errorf("got %v", err)
	}
}

func TestMistakes(t *testing.T) {
	for want, config := range map[string]nic.Config{
		"give one of":            {},
		"virtual: true":          {Interface: "eth0", Virtual: true},
		"not an interface's":     {Interface: "a name that is too long"},
		"neither namespace":      {Virtual: true, VLAN: 3},
		"between 1 and 4094":     {Interface: "eth0", VLAN: 4095},
		"between 68":             {Interface: "eth0", MTU: -1},
		"with its prefix length": {Interface: "eth0", Addresses: []string{"192.0.2.2"}},
		"eth9 (found lo":         {Interface: "eth9"},
		"no network namespace":   {Interface: "nowhere:eth0"},
	} {
		if _, err := nic.Open(t.Context(), "dut0", config, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}

func TestAVirtualNIC(t *testing.T) {
	virtual := nic.Config{Virtual: true}
	killWhileHolding(t, func() {}, func() { open(t, virtual, nil) })
	n := open(t, virtual, nil)
	if s := state(t, n); s.Interface != "dut0" || !s.Carrier || !slices.Equal(s.Addresses, []string{"192.0.2.2/24"}) {
		t.Errorf("the state is %+v", s)
	}
	guest.Tool(t, "bash", "-c", "echo >/dev/udp/192.0.2.1/5000")
	frame := make([]byte, 2000)
	must(t, n.Cable().SetReadDeadline(time.Now().Add(30*time.Second)))
	if size, err := n.Cable().Read(frame); err != nil || size != 42 || frame[13] != 0x06 {
		t.Errorf("the first frame is not an ARP request: %x, %v", frame[:size], err)
	}
	must(t, n.Close())
	if got := sh(t, "ip -br link"); strings.Contains(got, "dut0") {
		t.Errorf("it is still there:\n%s", got)
	}

	t.Setenv("RIG_ISOLATED", "")
	if _, err := nic.Open(t.Context(), "dut0", virtual, nil); !errors.Is(err, devices.ErrPrerequisite) || !strings.Contains(err.Error(), "isolate: true") {
		t.Errorf("outside rig's own namespace it gave %v", err)
	}
}
