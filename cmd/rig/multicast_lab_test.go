package main

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"hilrig/captures/multicast"
	"hilrig/fixtures/labnet"
	"hilrig/fixtures/lan"
	"hilrig/rig/lab"
)

// TestMulticastBetweenAgents has two agents, whose bench NICs are the two hosts of a LAN.
func TestMulticastBetweenAgents(t *testing.T) {
	t.Parallel()
	wire, net := lan.New(t, ""), labnet.New(t, "rig")
	server, laptop, guest := net.Machine("server"), net.Machine("laptop"), net.Machine("guest")
	server.Serve()
	server.Invite(laptop, "user")
	server.Invite(guest, "viewer")
	for name, netns := range map[string]string{"a1": wire.Sender, "a2": wire.Receiver} {
		m := net.Machine(name)
		server.Invite(m, "agent")
		m.Play(1, "nic: dut")
		m.Write("bench.yaml", m.Read("bench.yaml")+"nics:\n  dut: {interface: '"+netns+":eth0'}\n")
		m.Agent()
	}
	laptop.AwaitBoards(2, lab.Free)
	const group = "239.9.1.1:5000"
	check := func(m *labnet.Machine, from, to, group string, more ...string) *labnet.Process {
		return m.Start(append([]string{"multicast", "check", "--lab", labnet.LabFile, "--from", from, "--to", to, "--group", group}, more...)...)
	}
	diagnose := func(group, cause string, where multicast.Side) (r multicast.Result) {
		t.Helper()
		p := check(laptop, "a1/dut", "a2/dut", group, "--json").Ends(min(len(cause), 1))
		if err := json.Unmarshal([]byte(p.Stdout()), &r); err != nil || r.Cause != cause || r.Where != where || cause == "" && *r.Received != 20 {
			t.Fatalf("want %q at the %s: %v: %v", cause, where, err, p)
		}
		return r
	}

	there, back := check(laptop, "a1/dut", "a2/dut", group), check(laptop, "a2/dut", "a1/dut", "[ff35::9:1]:5000")
	there.Ends(0, "All 20 datagrams arrived", "The sender is agent a1, and the receiver agent a2")
	back.Ends(0, "All 20 datagrams arrived")
	check(laptop, "a1/dut", "a1/dut", group).Ends(0, "says nothing about the wire")

	wire.Run(t, "rule tx inet output 'udp dport 5000 drop'; rule rx inet input 'udp dport 5000 drop'")
	for _, fault := range []struct {
		where multicast.Side
		agent string
	}{{multicast.AtSender, "a1"}, {multicast.AtReceiver, "a2"}} {
		r := diagnose(group, "firewall", fault.where)
		if !strings.HasSuffix(r.Fix, "# On agent "+fault.agent+".") {
			t.Errorf("the fix does not say where to run it: %s", r.Fix)
		}
		wire.Run(t, r.Fix)
	}
	diagnose(group, "", "")

	// eth1 is in neither bench, so the agent must not see the flow arrive there.
	wire.Run(t, "sw ip link set ptx master br1")
	if r := diagnose(group, multicast.Unknown, multicast.AtSwitch); strings.Contains(strings.Join(r.ForSwitchOwner, "\n"), "eth1") ||
		!strings.Contains(strings.Join(r.Notes, "\n"), "one more burst") {
		t.Errorf("%+v", r)
	}
	wire.Run(t, "sw ip link set ptx master br0")

	check(laptop, "a1/eth0", "a2/dut", group).Ends(2, "eth0")
	check(laptop, "a1/dut", wire.Receiver+":eth1", group).Ends(2, "write AGENT/NIC")
	check(guest, "a1/dut", "a2/dut", group).Ends(3, "needs the role user")

	// Another's lease keeps a check waiting, and its holder's own check runs under it.
	server.Start("lease", "a2/b0", "--lab", labnet.LabFile, "--detach").Ends(0)
	check(server, "a1/dut", "a2/dut", group).Ends(0)
	long := check(laptop, "a1/dut", "a2/dut", group, "--wait", "1h").Says("waiting: ")
	server.Start("release", "a2/b0", "--lab", labnet.LabFile).Ends(0)
	joined := func() bool {
		out, err := exec.Command("ip", "-n", wire.Receiver, "maddress").Output()
		return err == nil && strings.Contains(string(out), "239.9.1.1")
	}
	labnet.Until(t, "the join", joined)
	server.Start("evict", "a2/b0", "--reason", "recabling").Ends(0)
	long.Ends(3, "recabling")
	labnet.Until(t, "the leave", func() bool { return !joined() })
	server.Start("audit").Ends(0, "multicast")
}
