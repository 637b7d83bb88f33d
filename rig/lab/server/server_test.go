package server_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"hilrig/firmware"
	"hilrig/fixtures/labnet"
	"hilrig/fixtures/sandbox"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab"
	"hilrig/rig/lab/agent"
	"hilrig/rig/lab/client"
	"hilrig/rig/lab/server"
	"hilrig/rig/lab/wire"
	"hilrig/rig/plan"
	"hilrig/rig/run"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// site is a server in this process, which members reach over TLS.
type site struct {
	*testing.T
	*server.Server
	admin  *client.Client
	passes map[string]lab.Pass
}

func must[T any](value T, err error) func(*site) T {
	return func(s *site) T {
		s.Helper()
		if err != nil {
			s.Fatal(err)
		}
		return value
	}
}

func newSite(t *testing.T) *site {
	t.Parallel()
	dir := t.TempDir()
	s := &site{T: t, passes: map[string]lab.Pass{}}
	s.Server = must(server.Start(t.Context(), server.Config{Dir: dir, Listen: "127.0.0.1:0", Grace: time.Hour, MaxStore: 1 << 20}))(s)
	t.Cleanup(s.Close)
	s.admin = must(client.Dial(filepath.Join(dir, lab.AdminFile)))(s)
	t.Cleanup(s.admin.Close)
	return s
}

func (s *site) ctx() context.Context { return s.T.Context() }

func (s *site) member(name string, role wire.Role) *client.Client {
	s.passes[name] = must(lab.Invite.Ask(s.ctx(), s.admin.Server, lab.Invitation{Party: wire.Party{Role: role, Name: name}, Secret: rand.Text()}))(s)
	c := client.New(must(s.passes[name].Dial())(s))
	s.Cleanup(c.Close)
	return c
}

// agent offers boards that have no devices.
func (s *site) agent(name string, boards ...string) {
	dir, text := s.TempDir(), "boards:\n"
	for _, board := range boards {
		text += "  " + board + ": {platform: bare}\n"
	}
	if err := os.WriteFile(dir+"/bench.yaml", []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
	a := must(agent.New(s.ctx(), agent.Config{Dir: dir, Control: must(control.Open(dir + "/bench.yaml"))(s)}))(s)
	e, done := s.member(name, lab.AgentRole).Server.From, make(chan error)
	go func() { done <- a.Serve(s.ctx(), e) }()
	s.Cleanup(func() {
		if err := <-done; err != nil {
			s.Error(err)
		}
	})
	labnet.Until(s, "the agent", func() bool {
		return slices.ContainsFunc(s.State().Agents, func(a lab.AgentState) bool { return a.Name == name })
	})
}

func (s *site) refused(err error, why string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		s.Errorf("got %v, want a refusal with %q", err, why)
	}
}

func boards(names ...string) control.Request {
	r := control.Request{Boards: map[string]control.Want{}}
	for _, name := range names {
		r.Boards[name] = control.Want{Name: name}
	}
	return r
}

func (s *site) lease(c *client.Client, names ...string) *client.Lease {
	return must(c.Lease(s.ctx(), boards(names...), lab.Terms{For: time.Hour}, 0))(s)
}

func call[Q any](ctx context.Context, p wire.Peer, verb string, request Q) error {
	r, err := wire.Stream(ctx, p, verb, request)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.ReadAll(r)
	return err
}

func TestEachRoleIsRefusedWhatItMayNotDo(t *testing.T) {
	s := newSite(t)
	s.agent("bench", "b")
	const viewers, users, admins, agents = "viewer user admin", "user admin", "admin", "agent"
	allowed := map[string]map[string]string{
		"server": {
			"state": viewers, "run": viewers, "folder": viewers,
			"open": users, "close": users, "upload": users, "submit": users, "follow": users, "evidence": users, "find": users, "cancel": users,
			"maintain": admins, "invite": admins, "revoke": admins, "members": admins, "log": admins,
			"sync": agents, "finish": agents, "firmware": agents,
		},
		"agent":  {"overhear": viewers, "use": users, "letgo": users, "release": users, "wake": "", "pull": ""},
		"client": {"pull": ""},
	}
	for _, role := range []wire.Role{lab.Viewer, lab.User, lab.Admin, lab.AgentRole} {
		c := s.member("a-"+string(role), role)
		peers := map[string]wire.Peer{
			"server": c.Server, "agent": lab.ToAgent(c.Server.From, "bench"),
			"client": {From: c.Server.From, To: s.admin.Server.From.Address, Patience: lab.Patience},
		}
		for to, verbs := range allowed {
			for verb, roles := range verbs {
				err := call(s.ctx(), peers[to], verb, []int{}) // which no verb takes, so that none does anything
				want := "has the role " + string(role) + ", and may not"
				if slices.Contains(strings.Fields(roles), string(role)) {
					want = "the request cannot be read"
				}
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%s asks the %s for %s: got %v, want %q", role, to, verb, err, want)
				}
			}
		}
	}
}

func TestOnlyTrueCredentialsGetIn(t *testing.T) {
	s := newSite(t)
	s.member("other", lab.AgentRole)
	laptop := s.member("laptop", lab.AgentRole)
	for why, change := range map[string]func(*lab.Pass){
		"does not accept laptop":    func(p *lab.Pass) { p.Secret = "" },
		"does not accept other":     func(p *lab.Pass) { p.Name = "other" },
		"does not accept lab":       func(p *lab.Pass) { p.Name, p.Role = lab.Server.Name, lab.Server.Role },
		"not those of admin laptop": func(p *lab.Pass) { p.Role = lab.Admin },
		"not the server that":       func(p *lab.Pass) { p.Certificate = labnet.Certificate(t) },
	} {
		pass := s.passes["laptop"]
		change(&pass)
		_, err := pass.Dial()
		s.refused(err, why)
	}
	if _, err := nats.Connect(s.URL(), nats.Secure(&tls.Config{InsecureSkipVerify: true}), nats.Timeout(time.Minute)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a client with no credentials got %v", err)
	}
	if who, ok := s.Verify("laptop", s.passes["laptop"].Secret); !ok || who.Role != lab.AgentRole {
		t.Errorf("laptop is %v", who)
	}
	_, err := lab.Invite.Ask(s.ctx(), s.admin.Server, lab.Invitation{Party: wire.Party{Role: lab.Admin, Name: "laptop"}, Secret: rand.Text()})
	s.refused(err, "is taken")

	// One agent cannot speak for another, or reach JetStream.
	for _, subject := range []string{"rig.server.lab.agent.other.any.ask", "$JS.API.STREAM.LIST"} {
		e := must(s.passes["laptop"].Dial())(s)
		if err := e.Conn().Publish(subject, nil); err != nil {
			t.Fatal(err)
		}
		labnet.Until(t, "a refusal", func() bool { return e.Context().Err() != nil })
		s.refused(context.Cause(e.Context()), "Permissions Violation for Publish")
	}

	must(lab.Revoke.Ask(s.ctx(), s.admin.Server, "laptop"))(s)
	if _, ok := s.Verify("laptop", s.passes["laptop"].Secret); ok {
		t.Error("a revoked secret holds")
	}
	labnet.Until(t, "laptop to be cut off", func() bool { return laptop.Server.From.Context().Err() != nil })
}

func TestAgentEnforcesLeases(t *testing.T) {
	s := newSite(t)
	s.agent("bench", "b", "c")
	laptop, other := s.member("laptop", lab.User), s.member("other", lab.AgentRole)
	l := s.lease(laptop, "b")
	power := lab.Call{Call: control.Call{Action: &control.Action{Power: &control.Power{State: "off"}}}}
	s.refused(call(s.ctx(), lab.ToAgent(s.admin.Server.From, "bench"), "use", lab.Leased[lab.Call]{Ticket: l.Ticket, Request: power}), "not admin's")
	_, err := l.Do(s.ctx(), control.Action{Reset: &control.Reset{Board: "c"}})
	s.refused(err, "c is not held here")

	flash := lab.Call{Call: control.Call{Action: &control.Action{Flash: &control.Flash{Firmware: filepath.Join(t.TempDir(), "on-the-agent.bin")}}}}
	reply := must(io.ReadAll(must(lab.Use.Stream(s.ctx(), l.Peer, lab.Leased[lab.Call]{Ticket: l.Ticket, Request: flash}))(s)))(s)
	if !bytes.Contains(reply, []byte("only the firmware that came with")) {
		t.Errorf("a flash of the agent's own file got %s", reply)
	}
	_, err = lab.Finish.Ask(s.ctx(), other.Server, lab.Finishing{Ticket: l.Ticket})
	s.refused(err, "another agent's")
	twin := must(s.passes["bench"].Dial())(s)
	defer twin.Fail(nil)
	_, err = lab.Sync.Ask(s.ctx(), lab.ToServer(twin), lab.Report{Life: lab.Life{Home: "elsewhere"}})
	s.refused(err, "another agent named bench")

	if err := l.Release(); err != nil {
		t.Fatal(err)
	}
	s.refused(call(s.ctx(), l.Peer, "use", lab.Leased[lab.Call]{Ticket: l.Ticket, Request: power}), "the lease has ended")
}

func TestJobsCannotRunCommandsOrPassLimits(t *testing.T) {
	s := newSite(t)
	s.agent("bench", "b")
	laptop := s.member("laptop", lab.User)
	r := must(laptop.Open(s.ctx(), s.State(), rig.Run{ID: "r"}, client.RunOptions{Wait: time.Hour}))(s)
	program := plan.Step{Run: &plan.Program{Command: []string{"true"}}}
	for why, step := range map[string]plan.Step{
		"runs no program": {Repeat: &plan.Repeat{Count: new(1), Steps: []plan.Step{program}}},
		"inject needs":    {Inject: &plan.Inject{Earliest: 2, Latest: 1}},
	} {
		order := &run.Order{Wants: boards("b").Boards, Timeout: 1, MaxLogMiB: 1, Script: &plan.Script{Finally: []plan.Step{step}}}
		_, err := r.Submit(s.ctx(), order, nil)
		s.refused(err, why)
		s.refused(run.Carry(s.ctx(), order, nil, nil, run.Options{}), why) // as the agent would
	}
	_, err := lab.OpenRun.Ask(s.ctx(), laptop.Server, lab.Opening{Run: rig.Run{ID: "../out"}})
	s.refused(err, "cannot be a run's id")

	path := filepath.Join(t.TempDir(), "app.bin")
	if err := os.WriteFile(path, []byte("not what its hash says"), 0o600); err != nil {
		t.Fatal(err)
	}
	hash := firmware.Digest([]byte("other"))
	shelf := lab.NewShelf(laptop.Server.From)
	for why, b := range map[string]lab.Blob{
		"over the lab's limit of 256 MiB": {SHA256: hash, Size: firmware.MaxBytes + 1},
		"no room":                         {SHA256: hash, Size: 2 << 20},
		"not as its hash says":            {SHA256: hash, Size: 5},
		"is not a SHA-256":                {SHA256: "../../tls.pem"},
	} {
		defer shelf.Lend(b, path)()
		_, err := lab.Upload.Ask(s.ctx(), laptop.Server, b)
		s.refused(err, why)
	}
}

func TestJobForSeveralBoardsIsNotStarved(t *testing.T) {
	s := newSite(t)
	s.agent("bench", "b", "c")
	s.agent("twin", "b")
	_, err := s.admin.Lease(s.ctx(), boards("b"), lab.Terms{For: time.Hour}, 0)
	s.refused(err, "say which: bench/b, twin/b")
	first, got := s.lease(s.admin, "bench/b"), make(chan *client.Lease)
	for i, names := range [][]string{{"bench/b", "c"}, {"c"}} {
		go func() {
			l, _ := s.admin.Lease(s.ctx(), boards(names...), lab.Terms{For: time.Hour}, 0)
			got <- l
		}()
		labnet.Until(t, "the lease to be submitted", func() bool { return len(s.State().Jobs) == i+2 })
	}
	for _, want := range []string{"bench/b+bench/c", "bench/c"} {
		if err := first.Release(); err != nil {
			t.Fatal(err)
		} else if first = <-got; first == nil || first.Target != want {
			t.Fatalf("the next lease is %+v, want %s", first, want)
		}
	}
}
