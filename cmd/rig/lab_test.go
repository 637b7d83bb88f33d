package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"hilrig/devices/host"
	"hilrig/fixtures/firmware"
	"hilrig/fixtures/labnet"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
	"hilrig/rig/run"
)

const labBench = "boards:\n  sim: {platform: qemu_cortex_m3, qemu: {}}\n"

const labProfile = `name: mixed
params: {n: "41"}
suites:
  - {name: host, run: [sh, -c, "echo 1..1; echo ok 1 here"], format: tap}
  - {name: good, firmware: pass.elf, platform: qemu_cortex_m3, format: ztest}
  - {name: bad, firmware: fault.elf, platform: qemu_cortex_m3, format: ztest}
  - name: steps
    firmware: pass.elf
    platform: qemu_cortex_m3
    steps:
      - name: store
        steps: [{expect: ready}, {send: {line: "store ${n}", expect: 'stored (?P<v>\d+)'}}]
      - name: reflash
        steps: [{flash: pass.hex}, {expect: ready}, {send: {line: load, expect: "value ${v}"}}]
      - name: crash
        steps: [{send: {line: crash, expect: never printed, within: 1m}}]
  - name: program
    run: [sh, -c, 'rig flash $RIG_BOARDS pass.elf && rig expect $RIG_BOARDS ready --within 1m']
    platform: qemu_cortex_m3
    expect: {output: ready}
    timeout: 3m
  - name: crash-under-program
    run: [sh, -c, 'rig flash $RIG_BOARDS pass.elf && rig send $RIG_BOARDS crash --expect Halting --every 1s --within 1m']
    platform: qemu_cortex_m3
    expect: {exit: 0}
    timeout: 3m
  - {name: absent, firmware: pass.elf, platform: nrf52840dk, format: ztest}
`

func furnishClient(m *labnet.Machine) {
	m.Write("p.yaml", labProfile)
	for _, name := range []string{"pass.elf", "pass.hex", "fault.elf"} {
		m.Write(name, string(firmware.Image(name)))
	}
}

// verified returns the results of a run folder that its own evidence bears out.
func verified(t *testing.T, dir string) *rig.Report {
	t.Helper()
	v, err := run.Verify(dir)
	if err != nil || !v.Complete || len(v.Problems) > 0 {
		t.Fatalf("verify %s: %v, %+v", dir, err, v)
	}
	return v.Report
}

// outcomes is what must be the same wherever a profile runs.
func outcomes(report *rig.Report) (rows []string) {
	for _, r := range report.Results {
		if r.Status != rig.Fail {
			r.Detail = ""
		}
		place := regexp.MustCompile(`\w+ \(\w+\.c:\d+\)`).FindString(r.Detail)
		rows = append(rows, fmt.Sprintln(r.ID(), r.Status, r.Reason, r.Kind, r.Platform, r.Notes, place, len(r.Evidence)))
	}
	return rows
}

func TestLabGivesLocalResults(t *testing.T) {
	t.Parallel()
	net := labnet.New(t, "rig")
	desk := net.Machine("desk")
	furnishClient(desk)
	desk.Write("bench.yaml", labBench)
	desk.Start("run", "p.yaml", "--out", "run").Ends(1)
	local := outcomes(verified(t, desk.Path("run")))
	if !strings.Contains(strings.Join(local, ""), "crash-under-program fail crash") {
		t.Errorf("a local run has %q", local)
	}

	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		net := labnet.New(t, "rig")
		server, laptop := net.Machine("server"), net.Machine("laptop")
		server.Serve()
		server.Invite(laptop, "user")
		for _, name := range []string{"a1", "a2", "a3"} {
			m := net.Machine(name)
			server.Invite(m, "agent")
			m.Write("bench.yaml", labBench)
			m.Agent()
		}
		laptop.AwaitBoards(3, lab.Free)
		furnishClient(laptop)
		laptop.Start("run", "p.yaml", "--lab", labnet.LabFile, "--out", "run").Ends(1, "waiting: ")
		results := verified(t, laptop.Path("run"))
		if diff := cmp.Diff(local, outcomes(results)); diff != "" {
			t.Errorf("the lab's results differ from local ones:\n%s", diff)
		}
		for _, name := range []string{"a1", "a2", "a3"} {
			if !slices.ContainsFunc(results.Runs[0].Clocks, func(c rig.Clock) bool { return c.Agent == name && c.Offset.Abs() <= c.Uncertainty }) ||
				!strings.Contains(laptop.Read("run/"+evidence.TraceFile), name+": clock offset") {
				t.Errorf("%s had no job, or its clock is not recorded as this machine's own: %+v", name, results.Runs[0].Clocks)
			}
		}
		id := strings.TrimSpace(laptop.Start("run", "p.yaml", "--lab", labnet.LabFile, "--detach").Ends(0).Stdout())
		laptop.Start("status", id, "--out", "detached").Ends(1)
		if diff := cmp.Diff(local, outcomes(verified(t, laptop.Path("detached")))); diff != "" {
			t.Errorf("a detached run's results differ from local ones:\n%s", diff)
		}
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		if diff := cmp.Diff(local, outcomes(runOnCluster(t))); diff != "" {
			t.Errorf("the results on a cluster differ from local ones:\n%s", diff)
		}
	})
}

// runOnCluster kills the node that leads the lab's state, while jobs run and others wait.
func runOnCluster(t *testing.T) *rig.Report {
	net := labnet.New(t, "rig")
	nodes := []*labnet.Machine{net.Machine("n1"), net.Machine("n2"), net.Machine("n3")}
	server, laptop := net.Machine("server"), net.Machine("laptop")
	agents := []*labnet.Machine{net.Machine("bench2"), net.Machine("bench3"), net.Machine("bench4")}
	manual, err := os.ReadFile("../../docs/lab.md")
	if err != nil {
		t.Fatal(err)
	}
	accounts := regexp.MustCompile("(?s)```text\n(jetstream .*?)```").FindStringSubmatch(string(manual))[1]
	agentUser := regexp.MustCompile(`(?s) *\{ user: bench2.*?\} \}\n`).FindString(accounts)
	accounts = strings.Replace(accounts, agentUser, agentUser+strings.ReplaceAll(agentUser, "bench2", "bench3")+strings.ReplaceAll(agentUser, "bench2", "bench4"), 1)
	certificate := labnet.Certificate(t, nodes...)
	var urls, routes []string
	for _, m := range nodes {
		urls, routes = append(urls, "tls://"+m.Address+":4222"), append(routes, `"nats://`+m.Address+`:6222"`)
	}
	var running []*labnet.Process
	for _, m := range nodes {
		m.Write("tls.pem", certificate)
		running = append(running, m.NATS(fmt.Sprintf("server_name: %s\ntls { cert_file: tls.pem, key_file: tls.pem, timeout: 30 }\n"+
			"cluster { name: c, port: 6222, routes: [%s] }\n%s", m.Name, strings.Join(routes, ", "), accounts)))
	}
	for _, node := range running {
		node.Says("Server is ready")
	}
	login := func(m *labnet.Machine, file string, password int) {
		m.Write("ca.pem", certificate)
		m.Write(file, m.Read(file)+fmt.Sprintf("user: %s\npassword: change-me-%d\nca: ca.pem\n", m.Name, password))
	}
	login(server, "login.yaml", 1)
	serve := []string{"serve", "--nats", strings.Join(urls, ","), "--login", "login.yaml"}
	server.Start(serve...).Says("msg=serving")
	rival := server.Start(append(serve, "--data", "rival")...)
	server.Write(labnet.LabFile, server.Read(labnet.AdminFile))
	server.Invite(laptop, "user")
	login(laptop, labnet.LabFile, 2)
	for _, m := range agents {
		server.Invite(m, "agent")
		login(m, labnet.LabFile, 3)
		m.Write("bench.yaml", labBench)
		m.Agent()
	}
	laptop.AwaitBoards(3, lab.Free)
	laptop.Write("boss.lab", strings.Replace(laptop.Read(labnet.LabFile), "role: user", "role: admin", 1))
	laptop.Start("audit", "--lab", "boss.lab").Ends(3, "not those of admin laptop")

	rival.Ends(3, "another rig serve")
	name := stateLeader(t, server)
	leader := slices.IndexFunc(nodes, func(m *labnet.Machine) bool { return m.Name == name })

	furnishClient(laptop)
	client := laptop.Start("run", "p.yaml", "--lab", labnet.LabFile, "--out", "run").Says("waiting: ")
	running[leader].Kill()
	client.Ends(1)
	return verified(t, laptop.Path("run"))
}

// stateLeader asks the cluster, with the server's own login, which node leads the lab's state.
func stateLeader(t *testing.T, server *labnet.Machine) (node string) {
	pass, err := lab.ReadPass(server.Path(labnet.AdminFile))
	var e *wire.Endpoint
	if err == nil {
		err = host.InNetNS(server.NetNS, func() (err error) {
			e, err = pass.Dial()
			return err
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	defer e.Fail(nil)
	js, _ := jetstream.New(e.Conn()) // it has no options to refuse
	labnet.Until(t, "the state's leader", func() bool {
		if stream, err := js.Stream(t.Context(), "KV_rig-state"); err == nil && len(stream.CachedInfo().Cluster.Replicas) == 2 {
			node = stream.CachedInfo().Cluster.Leader
		}
		return node != ""
	})
	return node
}
