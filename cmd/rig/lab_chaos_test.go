package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"hilrig/fixtures/labnet"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
)

var (
	chaosJobs = flag.Int("lab-jobs", 20, "how many jobs TestLabChaos gives the lab")
	chaosSeed = flag.Uint64("lab-seed", 1, "the seed of its faults")
)

const (
	chaosGrace = 3 * time.Second
	jobsInRun  = 4
	// flashKey gives a played board a flasher.
	flashKey = `flash: {driver: command, run: [cp, "${image}", flashed.bin], start: ["true"]}`
)

// playedSuite is a job that a played board hears begin and end, with a line between.
func playedSuite(name, between string) string {
	return fmt.Sprintf(`  - name: %[1]s
    firmware: app.bin
    platform: played
    timeout: 10m
    steps:
      - send: {line: begin %[1]s, expect: ok, within: 5m}
      - send: {line: %[2]s, expect: ok, within: 5m}
      - send: {line: end %[1]s, expect: ok, within: 5m}
`, name, between)
}

type chaos struct {
	t               *testing.T
	server          *labnet.Machine
	agents, clients []*labnet.Machine
	services        map[*labnet.Machine]*labnet.Process
	commands        sync.Map // of a client's machine to its latest process
	runs, accepted  atomic.Int64

	mu    sync.Mutex
	whole map[string]bool   // the runs, by name, whose client handed them over
	kept  map[string]string // the folders that clients sealed, by the run's name
}

func (c *chaos) start(m *labnet.Machine) {
	if m == c.server {
		c.services[m] = m.Start("serve", "--listen", m.Address+":4290", "--grace", chaosGrace.String())
	} else {
		c.services[m] = m.Agent()
	}
}

func TestLabChaos(t *testing.T) {
	t.Parallel()
	net := labnet.New(t, "rig")
	c := &chaos{t: t, server: net.Machine("server"), services: map[*labnet.Machine]*labnet.Process{}, whole: map[string]bool{}, kept: map[string]string{}}
	c.services[c.server] = c.server.Serve("--grace", chaosGrace.String())
	for i := range 3 {
		agent, client := net.Machine(fmt.Sprint("a", i)), net.Machine(fmt.Sprint("c", i))
		c.server.Invite(agent, "agent")
		c.server.Invite(client, "user")
		agent.Play(2, flashKey)
		c.start(agent)
		c.agents, c.clients = append(c.agents, agent), append(c.clients, client)
	}
	c.server.AwaitBoards(6, lab.Free)

	var working, harming sync.WaitGroup
	calm := make(chan struct{})
	harming.Go(func() { c.harm(calm) })
	for i, m := range c.clients {
		working.Go(func() { c.work(m, i) })
	}
	working.Wait()
	close(calm)
	harming.Wait()

	c.services[c.server].Says("msg=serving")
	labnet.Until(t, "every run to end", func() bool {
		state := c.server.State()
		return len(state.Jobs) == 0 && !slices.ContainsFunc(state.Runs, func(r lab.RunState) bool { return r.Ended.IsZero() })
	})
	c.server.AwaitBoards(6, lab.Free)
	c.check()
}

// work runs profiles and takes leases until the lab has had enough jobs.
func (c *chaos) work(m *labnet.Machine, turn int) {
	command := func(args ...string) *labnet.Process {
		p := m.Start(args...)
		c.commands.Store(m, p)
		return p
	}
	for ; c.accepted.Load() < int64(*chaosJobs) && !c.t.Failed(); turn++ {
		name := fmt.Sprint("r", c.runs.Add(1))
		profile := "name: " + name + "\nsuites:\n"
		for j := range jobsInRun {
			profile += playedSuite(fmt.Sprint(name, "j", j), "wait 300")
		}
		m.Write("p.yaml", profile)
		m.Write("app.bin", "the firmware of "+name)
		var p *labnet.Process
		switch turn % 3 {
		case 0:
			p = command("run", "p.yaml", "--lab", labnet.LabFile, "--out", name)
		case 1:
			p = command("run", "p.yaml", "--lab", labnet.LabFile, "--detach")
		default:
			p = command("lease", fmt.Sprintf("a%d/b0", turn/3%3), "--lab", labnet.LabFile, "--", "sh", "-c",
				`rig send $RIG_BOARDS 'wait 300' --expect ok --within 5m && rig send $RIG_BOARDS still`)
		}
		status := p.Wait()
		if status > 0 && status != 3 {
			c.t.Errorf("exit status %d: %v", status, p)
		} else if strings.Contains(p.Stderr(), "cannot reach") {
			<-time.After(300 * time.Millisecond) // the server is away
		}
		c.mu.Lock()
		if turn%3 == 0 && m.Read(name+"/"+evidence.ResultsFile) != "" {
			c.kept[name] = m.Path(name)
		}
		if turn%3 < 2 && status == 0 && !strings.Contains(p.Stderr(), "no copy") || c.kept[name] != "" && status == 3 && !strings.Contains(p.Stderr(), "no copy") {
			c.whole[name] = true
			c.accepted.Add(jobsInRun)
		}
		c.mu.Unlock()
	}
}

// harm does each kind of harm in turn, to a random machine, and mends it.
func (c *chaos) harm(calm chan struct{}) {
	random := rand.New(rand.NewPCG(*chaosSeed, 0))
	pause := func(limit time.Duration) { <-time.After(time.Duration(random.Int64N(int64(limit)))) }
	all := slices.Concat([]*labnet.Machine{c.server}, c.agents, c.clients)
	for round := 0; ; round++ {
		for _, kind := range random.Perm(4) {
			pause(1500 * time.Millisecond)
			switch m := c.agents[random.IntN(3)]; kind {
			case 0:
				m = c.server
				fallthrough
			case 1:
				c.services[m].Kill()
				pause(time.Second)
				c.start(m)
				c.services[c.server].Says("msg=serving")
			case 2:
				if p, started := c.commands.Load(c.clients[random.IntN(3)]); started {
					p.(*labnet.Process).Kill()
				}
			default:
				m = all[random.IntN(len(all))]
				m.Cut()
				pause(2 * chaosGrace)
				m.Mend()
			}
		}
		select {
		case <-calm:
			c.t.Logf("%d kills and %d partitions", 3*(round+1), round+1)
			return
		default:
		}
	}
}

func (c *chaos) heard(line string) (n int) {
	for _, m := range c.agents {
		for _, b := range m.Boards {
			n += b.Heard(line)
		}
	}
	return n
}

// endings checks a folder's rows against what the boards heard, and counts them by job.
func (c *chaos) endings(report *rig.Report, tally map[string]int) map[string]int {
	rows := map[string]int{}
	for _, row := range report.Results {
		switch {
		case row.Suite == report.Runs[0].Name:
			continue // of the run as a whole
		case row.Status == rig.Pass && (c.heard("begin "+row.Suite) != 1 || c.heard("end "+row.Suite) != 1):
			c.t.Errorf("%s passed, but no board heard it through exactly once", row.Suite)
		case row.Status != rig.Pass && !slices.Contains([]rig.Reason{rig.Interrupted, rig.NotReached}, row.Reason):
			c.t.Errorf("%s: %s %s: %s", row.Suite, row.Status, row.Reason, row.Detail)
		}
		if row.Case != "" {
			rows[row.Suite]++
			tally[strings.TrimSpace(fmt.Sprint(row.Status, " ", row.Reason))]++
		}
	}
	return rows
}

func (c *chaos) check() {
	t, runs := c.t, c.server.Path("state/rig/lab/runs/")
	ids, _ := os.ReadDir(runs)
	stored, tally := map[string]map[string]int{}, map[string]int{}
	for _, id := range ids {
		report := verified(t, runs+"/"+id.Name())
		name := report.Runs[0].Name
		if stored[name] = c.endings(report, tally); !c.whole[name] && report.Verdict == rig.Pass && len(stored[name]) != jobsInRun {
			t.Errorf("%s passed with only the jobs %v", name, stored[name])
		}
	}
	for run := range c.runs.Load() {
		name := fmt.Sprint("r", run+1)
		var kept map[string]int
		if c.kept[name] != "" {
			kept = c.endings(verified(t, c.kept[name]), map[string]int{})
		}
		for j := range jobsInRun {
			job := fmt.Sprint(name, "j", j)
			began, ended := c.heard("begin "+job), stored[name][job]
			if began > 1 || ended > 1 || (began == 1 || c.whole[name]) && ended != 1 || kept != nil && kept[job] != 1 {
				t.Errorf("%s began %d times, and has %d endings on the server and %d on its client", job, began, ended, kept[job])
			}
		}
	}
	for _, m := range c.agents {
		for _, b := range m.Boards {
			if b.Overlaps() > 0 {
				t.Errorf("%s/%s had two holders", m.Name, b.Name)
			}
		}
		labnet.Until(t, m.Name+" to deliver its work", func() bool {
			left, _ := os.ReadDir(m.Path("state/rig/agent-" + m.Name + "/work"))
			return len(left) == 0
		})
	}
	if t.Log("endings:", tally); tally["pass"] == 0 {
		t.Error("no job passed")
	}
}
