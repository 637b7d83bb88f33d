package multicast

import (
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/captures"
	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
	"hilrig/captures/pcap"
	"hilrig/devices"
)

// lostInSwitch is evidence of a burst that enters a healthy bridge and does not leave.
func lostInSwitch() Evidence {
	start, source := time.Unix(1000, 0), netip.MustParseAddrPort("10.9.0.1:4000")
	link := func(index int, name string) netstate.Link {
		return netstate.Link{Index: index, Name: name, MTU: 1500, Up: true, Carrier: true, Multicast: true}
	}
	port := func(index int, name string) netstate.Link {
		l := link(index, name)
		l.Master, l.Port = 1, &netstate.Port{State: "forwarding", Flood: true, VLANs: []netstate.VLAN{{ID: 1, PVID: true, Untagged: true}}}
		return l
	}
	bridge, in, out := link(1, "br0"), port(2, "ptx"), port(3, "prx")
	bridge.Bridge = &netstate.Bridge{Snooping: true, IGMPVersion: 3, MembershipInterval: time.Minute}
	all := Seen{Datagrams: 20, Source: source}
	return Evidence{
		Flow: flowIn(4).WithNewBurst(),
		Sender: &SenderEvidence{
			Host: Host{ID: "tx", Link: link(1, "eth0")}, Burst: DefaultBurst(), Sent: Sent{Count: 20, Source: source, Start: start}, Tap: &Trace{Out: all},
		},
		Switch: &SwitchEvidence{
			Host: Host{ID: "sw", Link: bridge, Links: netstate.Links{bridge, in, out}, Traced: true}, In: in, Out: out, InTap: &Trace{In: all}, OutTap: &Trace{},
		},
		Receiver: &ReceiverEvidence{
			Host: Host{ID: "rx", Link: link(1, "eth0")}, Start: start, End: start.Add(time.Second), Join: &Join{At: start}, Source: source,
			Tap: &Trace{Reports: []Message{{At: start.Add(5 * time.Millisecond), Version: 3}}}, Passed: new(0), Socket: &Seen{},
		},
	}
}

// These set-ups need kernel options or timing that a test cannot count on.
func TestDiagnoseFromWrittenEvidence(t *testing.T) {
	filtering := func(e Evidence) *SwitchEvidence {
		e.Switch.Link.Bridge.VLANFiltering = true
		return e.Switch
	}
	dropped := func(port uint16, link int) func(Evidence) {
		return func(e Evidence) {
			e.Switch.Drops = []drops.Drop{{What: drops.Datagram, Source: netip.AddrPortFrom(e.Receiver.Source.Addr(), port), Link: link, Reason: "NETFILTER_DROP", Count: 20}}
		}
	}
	for name, c := range map[string]struct {
		change     func(Evidence)
		cause, fix string
	}{
		"nothing to go on":     {func(Evidence) {}, Unknown, "rig capture"},
		"matching VLANs":       {func(e Evidence) { filtering(e) }, Unknown, ""},
		"other VLAN":           {func(e Evidence) { filtering(e).Out.Port.VLANs[0].ID = 20 }, "wrong_segment", "bridge vlan add dev prx vid 1 pvid untagged"},
		"tagged on the way":    {func(e Evidence) { filtering(e).Out.Port.VLANs[0].Untagged = false }, "wrong_segment", "dev prx vid 1 pvid untagged"},
		"tag not allowed in":   {func(e Evidence) { filtering(e).InTap.In.VLAN = 30 }, "wrong_segment", "dev ptx vid 30"},
		"no PVID":              {func(e Evidence) { filtering(e).In.Port.VLANs = nil }, "wrong_segment", "dev ptx"},
		"VLANs not filtered":   {func(e Evidence) { e.Switch.Out.Port.VLANs[0].ID = 20 }, Unknown, ""},
		"locked port":          {func(e Evidence) { e.Switch.In.Port.Locked = true }, "port_blocked", "locked off"},
		"drop of this flow":    {dropped(4000, 3), "firewall", ""},
		"drop of another flow": {dropped(4001, 3), Unknown, ""},
		"drop on another port": {dropped(4000, 9), Unknown, ""},
		"port full": {func(e Evidence) {
			e.Switch.Link.Bridge.Querier, e.Switch.Out.Port.Groups, e.Switch.Out.Port.MaxGroups = true, 2, 2
		}, "join_refused", "mcast_max_groups"},
		"burst outran the join": {func(e Evidence) {
			seen := Seen{Datagrams: 14, Numbered: &Numbered{Lowest: 6}}
			e.Switch.OutTap.Out, e.Receiver.Tap.In, *e.Receiver.Socket, *e.Receiver.Passed = seen, seen, seen, 14
		}, "not_joined", "--wait"},
	} {
		e := lostInSwitch()
		c.change(e)
		r := Diagnose(e)
		if wantCause(t, name, r, AtSwitch, c.cause); !strings.Contains(r.Fix, c.fix) {
			t.Errorf("%s: the fix is %q", name, r.Fix)
		}
	}
}

func TestAStreamThatStops(t *testing.T) {
	for name, c := range map[string]struct {
		began, ran time.Duration
		rejoined   *Seen
		cause      string
	}{
		"a short burst":             {time.Minute, 500 * time.Millisecond, nil, ""},
		"just as listening began":   {0, 500 * time.Millisecond, nil, Unknown},
		"at the usual timeout":      {0, 260 * time.Second, nil, "membership_expired"},
		"at another time":           {0, 100 * time.Second, nil, Unknown},
		"and returns on a join":     {0, 100 * time.Second, &Seen{Datagrams: 1}, "membership_expired"},
		"and stays away regardless": {0, 100 * time.Second, &Seen{}, ""},
	} {
		r := lostInSwitch().Receiver
		r.Socket, r.Application, r.End, *r.Passed = nil, &Application{Known: true}, r.Start.Add(10*time.Minute), 1000
		r.Tap.In = Seen{Datagrams: 1000, First: r.Start.Add(c.began), Last: r.Start.Add(c.began + c.ran)}
		wantCause(t, name, Diagnose(Evidence{Flow: flowIn(4), Receiver: r, Rejoined: c.rejoined}), Side(when(c.cause != "", "switch")), c.cause)
	}
}

func TestAnyLossIsAFailure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := lostInSwitch()
		n := 20
		for _, count := range []*int{
			&e.Sender.Sent.Count, &e.Sender.Tap.Out.Datagrams, &e.Switch.InTap.In.Datagrams, &e.Switch.OutTap.Out.Datagrams,
			&e.Receiver.Tap.In.Datagrams, e.Receiver.Passed, &e.Receiver.Socket.Datagrams,
		} {
			n = max(0, n-rapid.SampledFrom([]int{0, 0, 0, 0, 0, 1, 20}).Draw(t, "lost"))
			*count = n
		}
		for _, trace := range []**Trace{&e.Sender.Tap, &e.Switch.InTap, &e.Switch.OutTap, &e.Receiver.Tap} {
			if rapid.Bool().Draw(t, "blind") {
				*trace = nil
			}
		}
		if rapid.Bool().Draw(t, "hidden switch") {
			e.Switch = nil
		}
		if r := Diagnose(e); (r.Cause == "") != (n == 20) || r.Lost != 20-n {
			t.Fatal(shown(r))
		}
		e.Receiver, e.Switch = nil, nil
		if r := Diagnose(e); r.Cause == "" && e.Sender.Sent.Count < 20 {
			t.Fatal(shown(r))
		}
	})
}

func TestTallyCountsEachProbeOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfN(rapid.IntRange(0, 199), 1, 300).Draw(t, "numbers")
		got := tally{own: true}
		var fresh []int
		late := 0
		for _, n := range numbers {
			got.add(time.Unix(1, 0), netip.AddrPort{}, captures.Probe{Sequence: uint32(n), Count: 200}.Append(nil, 0), 0)
			if slices.Contains(fresh, n) {
				continue
			}
			if fresh = append(fresh, n); n < slices.Max(fresh) {
				late++
			}
		}
		if want := (Numbered{Lowest: slices.Min(fresh), Duplicates: len(numbers) - len(fresh), Reordered: late}); got.Datagrams != len(fresh) || *got.Numbered != want {
			t.Fatalf("%d and %+v, want %d and %+v", got.Datagrams, *got.Numbered, len(fresh), want)
		}
	})
}

func TestNamesStayWordsInAFix(t *testing.T) {
	const name = `a'; $(b) %s "c"`
	out, err := exec.Command("sh", "-c", (&Host{}).command("echo %s", name)).Output()
	if err != nil || string(out) != name+"\n" {
		t.Errorf("%q, %v", out, err)
	}
}

func FuzzTap(f *testing.F) {
	f.Add([]byte{0x45, 0, 0, 28, 0, 0, 0x20, 0, 1, 17, 0, 0, 10, 9, 0, 1, 239, 9, 1, 1, 0, 9, 0x13, 0x88, 0, 8, 0, 0}, uint32(0))
	f.Add([]byte{0x45, 0, 0, 28, 0, 0, 0, 0, 1, 2, 0, 0, 10, 9, 0, 1, 239, 9, 1, 1, 0x16, 0, 0, 0, 239, 9, 1, 1}, uint32(1))
	f.Fuzz(func(t *testing.T, frame []byte, burst uint32) {
		options := tapOptions{flow: Flow{Group: flowIn(4).Group, Burst: burst}, window: &window{}}
		options.window.from.Store(1)
		tap := newTap(options, pcap.LinkRaw)
		for _, way := range []devices.Way{devices.Inbound, devices.Outbound, devices.Inbound, devices.Outbound} {
			must(t, tap.frame(devices.Frame{Time: time.Unix(1, 0), Data: frame, Way: way}))
		}
		if tap.in.readMeters(options.window); tap.in.Datagrams > 2 || tap.in.Incomplete < 0 {
			t.Errorf("%+v", tap.in.Seen)
		}
	})
}
