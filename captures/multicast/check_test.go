package multicast

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices/host"
	"hilrig/fixtures/lan"
	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	sandbox.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func flowIn(family int) Flow {
	return Flow{Group: netip.MustParseAddrPort(map[int]string{4: "239.9.1.1:5000", 6: "[ff15::9:1]:5000"}[family])}
}

func pathOn(l lan.LAN, family int) Path {
	return Path{
		From: Endpoint{l.Sender, "eth0"}, To: Endpoint{l.Receiver, "eth0"}, Switch: Endpoint{l.Switch, "br0"},
		Flow: flowIn(family), Burst: DefaultBurst(), Wait: DefaultWait,
	}
}

func (f fault) path(l lan.LAN, family int) Path {
	p := pathOn(l, family)
	if f.change != nil {
		f.change(&p)
	}
	return p
}

func (f fault) families() []int {
	if f.family != 0 {
		return []int{f.family}
	}
	return []int{4, 6}
}

// realRoot reports whether the tests may use eBPF.
func realRoot() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && strings.Contains(string(ids), "4294967295")
}

// copied passes evidence through JSON, as it would go between machines.
func copied(t *testing.T, e Evidence) (again Evidence) {
	text, err := json.Marshal(e)
	must(t, err)
	must(t, json.Unmarshal(text, &again))
	return again
}

// untraced is the evidence that there would have been without eBPF.
func untraced(t *testing.T, e Evidence) Evidence {
	e = copied(t, e)
	_, hosts := newView(e).hosts(asked, received)
	for _, h := range hosts {
		h.Traced, h.Drops = false, nil
	}
	return e
}

func shown(r Result) string {
	text, _ := json.MarshalIndent(r, "", " ")
	return string(text)
}

func wantCause(t *testing.T, how string, r Result, where Side, causes ...string) {
	t.Helper()
	if !slices.Contains(causes, r.Cause) || r.Cause != Unknown && r.Where != where {
		t.Errorf("%s: want %q at the %s, got %s", how, causes, where, shown(r))
	}
	if r.Cause != "" && (len(r.Evidence) == 0 || r.Fix == "" || !slices.ContainsFunc(r.Path, func(h Hop) bool { return h.Break })) {
		t.Errorf("%s: a failure needs evidence, a fix and a break: %s", how, shown(r))
	}
}

// verify requires the fault's diagnosis, with eBPF where that is allowed and without.
func (f fault) verify(t *testing.T, e Evidence) Result {
	t.Helper()
	if e.Receiver.Traced != realRoot() {
		t.Errorf("traced is %v: %v", e.Receiver.Traced, e.Receiver.Gaps)
	}
	r, plain := Diagnose(copied(t, e)), f.cause
	if f.needsTrace {
		plain = Unknown
	}
	wantCause(t, "without eBPF", Diagnose(untraced(t, e)), f.where, plain)
	if realRoot() {
		wantCause(t, "with eBPF", r, f.where, f.cause)
	}
	return r
}

func check(t *testing.T, p Path) Evidence {
	t.Helper()
	e, err := Check(t.Context(), p)
	must(t, err)
	return e
}

func TestEachFaultIsNamedAndItsFixCuresIt(t *testing.T) {
	t.Parallel()
	for _, f := range slices.DeleteFunc(allFaults(), func(f fault) bool { return f.needsRoot && !realRoot() }) {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			l := lan.New(t, f.setUp)
			var fixes []string
			for _, family := range f.families() {
				e := check(t, f.path(l, family))
				r := f.verify(t, e)
				if r.Cause == f.cause && !strings.Contains(shown(r), f.says) {
					t.Errorf("%q is not in %s", f.says, shown(r))
				}
				if r.Cause == "" && (*r.Sent != 20 || *r.Received != 20 || r.JitterMS == nil) {
					t.Errorf("delivered, but %s", shown(r))
				}
				if !f.manual && r.Cause != "" && !strings.HasPrefix(r.Fix, "#") && !slices.Contains(fixes, r.Fix) {
					fixes = append(fixes, r.Fix)
				}
				if f.verifyWithoutSwitch(t, e); f.listen {
					f.verifyByListening(t, f.path(l, family))
				}
			}
			if len(fixes) == 0 || t.Failed() {
				return
			}
			l.Run(t, strings.Join(fixes, "\n"))
			for _, family := range f.families() {
				p := f.path(l, family)
				p.Wait = DefaultWait
				wantCause(t, fmt.Sprint("after ", fixes), Diagnose(check(t, p)), "", "")
			}
		})
	}
}

// verifyWithoutSwitch requires that a switch which cannot be seen costs at most the cause.
func (f fault) verifyWithoutSwitch(t *testing.T, e Evidence) {
	e = copied(t, e)
	e.Switch = nil
	r := Diagnose(e)
	switch {
	case f.where != AtSwitch && !f.needsTrace:
		wantCause(t, "without the switch", r, f.where, f.cause)
	case f.cause == "link_down" && r.Cause == "no_carrier":
	case strings.Contains(f.setUp, suspects): // whose dropped reports a hidden switch may well need
		wantCause(t, "without the switch", r, AtReceiver, "reports_blocked")
	default:
		wantCause(t, "without the switch", r, f.where, f.cause, Unknown)
	}
}

func TestEveryCauseHasATest(t *testing.T) {
	var tested []string
	for _, f := range allFaults() {
		tested = append(tested, f.cause)
	}
	for _, f := range applicationFaults {
		tested = append(tested, f.cause)
	}
	manual, err := os.ReadFile("../../docs/multicast.md")
	must(t, err)
	for _, cause := range Causes() {
		if !slices.Contains(tested, cause) {
			t.Errorf("no set-up gives %s", cause)
		}
		if !strings.Contains(string(manual), "| `"+cause+"` |") {
			t.Errorf("docs/multicast.md has no row for %s", cause)
		}
	}
}

func TestHiddenSwitch(t *testing.T) {
	t.Parallel()
	l := lan.New(t, "sw ip link set prx mtu 1280")
	p := pathOn(l, 4)
	p.Switch, p.Burst.Size = Endpoint{}, 1400
	wantCause(t, "by a second, smaller burst", Diagnose(check(t, p)), AtSwitch, "mtu")

	l.Run(t, "sw bridge link set dev prx mcast_flood off")
	r := Diagnose(check(t, p))
	wantCause(t, "flooding off", r, AtSwitch, Unknown)
	for _, want := range []string{"between the sender's eth0 out and the receiver's eth0 in", "--switch", "one more burst", "a join left"} {
		if !strings.Contains(shown(r), want) {
			t.Errorf("%q is not in %s", want, shown(r))
		}
	}
}

func TestChecksAtOnceDoNotMix(t *testing.T) {
	t.Parallel()
	l := lan.New(t, "rule rx inet input 'udp length > 500 drop'; tc_drop rx eth1 ingress")
	foreignSender(t, l.Sender, "eth0", flowIn(4), Burst{Size: 600, TTL: 1})
	for i, f := range []fault{{}, {cause: "firewall", where: AtReceiver, change: size(900)}, {}, {
		cause: "traffic_control", where: AtReceiver, change: func(p *Path) { p.From.Interface, p.To.Interface, p.Switch.Interface = "eth1", "eth1", "br1" },
	}} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			if r := f.verify(t, check(t, f.path(l, 4))); r.Cause == "" && *r.Received != 20 {
				t.Error(shown(r))
			}
		})
	}
}

func TestDuplicatesAreCountedOnce(t *testing.T) {
	t.Parallel()
	l := lan.New(t, "rule sw netdev 'ingress device ptx' 'udp dport 5000 dup to prx'")
	if r := Diagnose(check(t, pathOn(l, 4))); r.Cause != "" || *r.Received != 20 || r.Duplicates == 0 {
		t.Error(shown(r))
	}
}

func TestXDP(t *testing.T) {
	t.Parallel()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()}})
	l := lan.New(t, "")
	if !realRoot() { // who can attach none, and must be told what is missing
		if r := Diagnose(check(t, pathOn(l, 4))); err == nil || !strings.Contains(shown(r), "no kernel drop reasons") {
			t.Errorf("%v: %s", err, shown(r))
		}
		return
	}
	must(t, err)
	defer program.Close()
	for _, mode := range []int{unix.XDP_FLAGS_SKB_MODE, unix.XDP_FLAGS_DRV_MODE} {
		must(t, host.InNetNS(l.Receiver, func() error {
			link, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			return netlink.LinkSetXdpFdWithFlags(link, program.FD(), mode)
		}))
		r := fault{cause: "traffic_control", where: AtReceiver}.verify(t, check(t, pathOn(l, 4)))
		l.Run(t, r.Fix)
		wantCause(t, "after "+r.Fix, Diagnose(check(t, pathOn(l, 4))), "", "")
	}
}

func TestSendAlone(t *testing.T) {
	t.Parallel()
	l := lan.New(t, "sw ip link set qtx down")
	for name, cause := range map[string]string{"eth0": "", "eth1": "no_carrier"} {
		e, err := Send(t.Context(), Endpoint{l.Sender, name}, flowIn(4), DefaultBurst())
		must(t, err)
		wantCause(t, name, Diagnose(e), Side(when(cause != "", "sender")), cause)
	}
}

// It runs alone, as a child that another test is starting would hold its closed sockets for a moment.
func TestEcho(t *testing.T) {
	l := lan.New(t, "")
	for _, family := range []int{4, 6} {
		for _, unicast := range []bool{false, true} {
			flow := flowIn(family)
			board := application(t, l.Receiver, flow, func(a *app) { a.bind(netip.AddrPortFrom(a.any, 5000)); a.join("eth0") })
			must(t, board.aim(0, Burst{TTL: 1, NoLoop: true}))
			// The board loses probe 3, doubles 5, and holds 7 back until after 8.
			var held []byte
			board.start(func(a arrival) {
				replies := [][]byte{a.data}
				switch a.data[11] {
				case 3:
					return
				case 5:
					replies = append(replies, a.data)
				case 7:
					held = slices.Clone(a.data)
					return
				case 8:
					replies = append(replies, held)
				}
				for _, reply := range replies {
					_ = unix.Sendto(board.fd, reply, 0, sockaddr(map[bool]netip.AddrPort{true: a.from, false: flow.Group}[unicast], 0))
				}
			})
			e, err := Echo(t.Context(), Endpoint{l.Sender, "eth0"}, flow.Group, DefaultBurst(), time.Second)
			must(t, err)
			if e.Sent != 20 || e.Received != 19 || e.Lost != 1 || e.Duplicates != 1 || e.Reordered != 1 || e.MinRTT <= 0 || e.MeanRTT < e.MinRTT || e.MaxRTT < e.MeanRTT {
				t.Errorf("IPv%d, unicast %v: %+v", family, unicast, e)
			}
			board.close()
		}
	}
	l.Run(t, "tx ip link set eth0 down")
	if _, err := Echo(t.Context(), Endpoint{l.Sender, "eth0"}, flowIn(4).Group, DefaultBurst(), 0); err == nil {
		t.Error("a burst that could not be sent was counted as lost")
	}
}
