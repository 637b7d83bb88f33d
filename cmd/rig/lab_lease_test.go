package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"hilrig/fixtures/labnet"
	"hilrig/rig"
	"hilrig/rig/lab"
)

// smallLab has one agent with one played board, whose power is a file.
type smallLab struct {
	server, bench, laptop, nightly *labnet.Machine
	serving, agent                 *labnet.Process
	board                          *labnet.Board
}

func newSmallLab(t *testing.T, grace string) *smallLab {
	t.Parallel()
	net := labnet.New(t, "rig")
	l := &smallLab{server: net.Machine("server"), bench: net.Machine("bench"), laptop: net.Machine("laptop"), nightly: net.Machine("nightly")}
	l.serving = l.server.Serve("--grace", grace)
	l.server.Invite(l.bench, "agent")
	l.server.Invite(l.laptop, "user")
	l.server.Invite(l.nightly, "user")
	l.bench.Write("flash.sh", "#!/bin/sh\ncp \"$1\" flashed.bin\n")
	l.bench.Play(1, `flash: {driver: command, run: [./flash.sh, "${image}"], start: ["true"]}`,
		`power: {driver: command, "on": [sh, -c, "echo on >>power"], "off": [sh, -c, "echo off >>power"]}`)
	l.board, l.agent = l.bench.Boards[0], l.bench.Agent("--health", "200ms").Says("in the lab")
	l.laptop.Write("app.bin", "firmware")
	return l
}

func inLab(m *labnet.Machine, args ...string) *labnet.Process {
	return m.Start(append([]string{args[0], "--lab", labnet.LabFile}, args[1:]...)...)
}

// hold leases the board, switches it on, and runs then once the file "go" appears.
func hold(m *labnet.Machine, then string, flags ...string) *labnet.Process {
	script := `rm -f go; rig power b0 on && echo holding && until [ -e go ]; do sleep 0.05; done; ` + then
	return inLab(m, append(append([]string{"lease", "b0"}, flags...), "--", "sh", "-c", script)...)
}

func (l *smallLab) requirePower(t *testing.T, history string) {
	t.Helper()
	if got := strings.Join(strings.Fields(l.bench.Read("power")), " "); !strings.HasSuffix(got, history) {
		t.Fatalf("the board's power went %q, want it to end in %q", got, history)
	}
}

func TestLabLeases(t *testing.T) {
	l := newSmallLab(t, "1m")
	laptop := hold(l.laptop, "rig send b0 sneaky").Says("holding")

	// A lease serves its owner's other commands, outlasts the server, and keeps out everyone else.
	l.serving.Kill()
	l.server.Serve("--grace", "1m")
	l.laptop.AwaitBoards(1, lab.Held)
	viewer := inLab(l.nightly, "console", "b0", "--view")
	inLab(l.laptop, "flash", "b0", "app.bin").Ends(0, "bench/b0: flash app.bin")
	inLab(l.laptop, "send", "bench/b0", "hello", "--expect", "ok hello", "--within", "1m").Ends(0)
	if viewer.Says("ok hello"); l.bench.Read("flashed.bin") != "firmware" {
		t.Error("the image did not reach the flasher")
	}
	inLab(l.nightly, "power", "b0", "off", "--wait", "300ms").Ends(3, "held by laptop's lease")
	l.bench.Start("power", "b0", "off", "--wait", "100ms").Ends(3, "is held by")
	l.nightly.Start("cancel", l.nightly.State().Jobs[0].ID).Ends(3, "may not stop what is laptop's")

	// An evicted holder is cut off and told why, and the board is safe before the next has it.
	nightly := hold(l.nightly, "true").Says("waiting: bench/b0 is held by laptop's lease")
	l.server.Start("evict", "b0", "--reason", "a release needs it").Ends(0, "evicted laptop from bench/b0")
	nightly.Says("holding")
	l.requirePower(t, "on off on")
	l.laptop.Write("go", "")
	if laptop.Ends(3, "lost bench/b0: evicted by admin: a release needs it"); l.board.Heard("sneaky") > 0 {
		t.Error("an evicted holder reached the board")
	}

	// So is one whose invitation is revoked.
	l.server.Start("invite", "nightly", "--revoke").Ends(0)
	nightly.Says("revoked")
	l.laptop.AwaitBoards(1, lab.Free)
	l.requirePower(t, "on off")
	l.nightly.Start("status").Ends(3, "does not accept nightly's credentials")

	inLab(l.laptop, "lease", "b0", "--for", "200ms", "--", "rig", "console", "b0").Ends(3, "the lease expired after 200ms")
	inLab(l.laptop, "lease", "b0", "--detach").Ends(0, "bench/b0 is yours until")
	inLab(l.laptop, "release", "b0").Ends(0, "bench/b0 released")
	inLab(l.laptop, "lease", "b0", "--", "sh", "-c", "exit 7").Ends(7)

	// Local use keeps the lab out.
	local := l.bench.Start("lease", "b0", "--", "sh", "-c", "echo holding; exec sleep 600").Says("holding")
	waiting := inLab(l.laptop, "send", "b0", "after").Says("held on its agent by process")
	local.Signal(syscall.SIGTERM)
	waiting.Ends(0)

	l.server.Start("audit").Ends(0, "laptop lease b0", `laptop send bench/b0: at the console`, "evicted by admin: a release needs it", "admin revoke nightly")
	inLab(l.laptop, "power", "b1").Ends(2, `unknown board "b1"`)
	if l.board.Overlaps() > 0 {
		t.Error("the board had two holders")
	}
}

func TestLabOutlivesTheDead(t *testing.T) {
	l := newSmallLab(t, "5s")
	dead := hold(l.nightly, "true").Says("holding")
	l.laptop.Write("p.yaml", "name: p\nsuites:\n"+playedSuite("first", "hang")+playedSuite("second", "wait 1"))
	client := inLab(l.laptop, "run", "p.yaml", "--out", "run").Says("held by nightly's lease")
	dead.Kill()
	labnet.Until(t, "the next in line", func() bool { return l.board.Heard("hang") == 1 })
	l.requirePower(t, "on off on")

	// An agent that dies leaves an interrupted attempt, which is not run again.
	labnet.Until(t, "the agent's log", func() bool {
		logs, _ := filepath.Glob(l.bench.Path("state/rig/agent-bench/work/*/run/suites/first/*/console.log"))
		return len(logs) == 1
	})
	l.agent.Kill()
	l.bench.Agent()
	client.Ends(3)
	rows := verified(t, l.laptop.Path("run")).Results
	first, second := rows[0], rows[len(rows)-1]
	if first.Reason != rig.Interrupted || first.Target != "bench/b0" || second.Status != rig.Pass || l.board.Heard("begin first") != 1 {
		t.Errorf("the job began %d times, and the results are %+v", l.board.Heard("begin first"), rows)
	}
	// Its log reaches the run or, if the agent was too slow to return, the server.
	labnet.Until(t, "the evidence", func() bool {
		late, _ := os.ReadDir(l.server.Path("state/rig/lab/late/bench"))
		return len(late) > 0 || strings.Contains(l.laptop.Read("run/suites/first/bench.b0/console.log"), "begin first")
	})
	l.requirePower(t, "on off")
}

func TestLabServiceAndCancel(t *testing.T) {
	l := newSmallLab(t, "1m")
	l.laptop.Write("p.yaml", "name: p\nsuites:\n"+playedSuite("quick", "wait 1")+playedSuite("stuck", "hang")+playedSuite("last", "wait 1"))

	l.server.Start("maintenance", "b0", "on", "--reason", "new cable").Ends(0)
	inLab(l.laptop, "run", "p.yaml", "--case", "quick", "--wait", "300ms", "--rows").Ends(3, "reason=no_board", "in maintenance: new cable (admin)")
	inLab(l.server, "send", "b0", "probe").Ends(0)
	if err := os.Rename(l.bench.Path("flash.sh"), l.bench.Path("away")); err != nil {
		t.Fatal(err)
	}
	l.agent.Says("out of service")
	l.laptop.AwaitBoards(1, lab.Maintenance)
	l.server.Start("maintenance", "b0", "off").Ends(0)
	l.laptop.AwaitBoards(1, lab.Unhealthy)
	client := inLab(l.laptop, "run", "p.yaml", "--out", "run").Says("waiting: bench/b0 is unhealthy: flash")
	if l.board.Heard("begin quick") > 0 {
		t.Error("a board that was out of service had a job")
	}
	l.bench.Write("flash.sh", l.bench.Read("away"))

	labnet.Until(t, "the second job", func() bool { return l.board.Heard("hang") == 1 })
	l.laptop.Start("cancel", l.laptop.State().Runs[0].ID, "--reason", "wrong build").Ends(0)
	client.Ends(3, "cancelled by laptop: wrong build")
	report := verified(t, l.laptop.Path("run"))
	rows := report.Results
	if rows[0].Status != rig.Pass || rows[1].Reason != rig.Interrupted || rows[len(rows)-1].Reason != rig.NotReached || report.Runs[0].Complete {
		t.Errorf("a cancelled run has %+v", report)
	}
	l.requirePower(t, "on off")

	client = inLab(l.laptop, "run", "p.yaml", "--case", "stuck", "--out", "stopped")
	labnet.Until(t, "the job", func() bool { return l.board.Heard("hang") == 2 })
	client.Signal(syscall.SIGINT)
	if client.Ends(130); !strings.Contains(l.laptop.Read("stopped/suites/stuck/bench.b0/console.log"), "begin stuck") {
		t.Error("Ctrl-C lost the job's log")
	}
	l.agent.Signal(syscall.SIGTERM)
	l.agent.Ends(0)
	l.laptop.AwaitBoards(1, lab.Offline)
}

func TestLabRetiresADeadBoardAndBringsItBack(t *testing.T) {
	t.Parallel()
	m := labnet.New(t, "rig").Machine("alone")
	m.Play(2)
	m.Write("bench.yaml", strings.Replace(m.Read("bench.yaml"), "driver: tcp,", "driver: tcp, wait: 300ms,", 1))
	m.Write("p.yaml", "suites:\n  - {name: j, platform: played, steps: [{send: {line: job, expect: ok, within: 30s}}]}\n")
	m.Serve("--name", "own", "--health", "300ms").Says("in the lab")
	m.Boards[0].Unplug()
	m.Start("run", "p.yaml", "--lab", "local", "--rows").Ends(3, "reason=console target=own/b0")

	// The next job finds it dead before it starts, and goes to its twin.
	m.Start("run", "p.yaml", "--lab", "local", "--rows").Ends(0, "target=own/b1")
	m.AwaitBoards(1, lab.Unhealthy)
	m.Boards[0].Plug()
	m.AwaitBoards(2, lab.Free)
	m.Start("run", "p.yaml", "--lab", "local", "--board", "own/b0", "--rows").Ends(0, "target=own/b0")
	m.Start("serve").Ends(2, "another rig uses")
	m.Start("serve", "--data", "other", "--listen", m.Address+":4290").Ends(2, "address already in use")
}
