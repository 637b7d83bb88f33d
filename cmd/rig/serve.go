package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/agent"
	"hilrig/rig/lab/dashboard"
	"hilrig/rig/lab/server"
	"hilrig/rig/lab/wire"
)

// benchFlags holds the flags by which rig serve and rig agent offer a bench.
type benchFlags struct {
	bench  string
	health time.Duration
}

func (b *benchFlags) flags(c *cobra.Command) {
	c.Flags().StringVar(&b.bench, "bench", "", "offer the boards of this bench `file` (default bench.yaml, if there is one)")
	c.Flags().DurationVar(&b.health, "health", agent.DefaultHealth, "the `time` between health checks of idle boards")
}

// open returns the agent for the bench, or nil if there is no bench file.
func (b *benchFlags) open(ctx context.Context, dir string, log *slog.Logger) (*agent.Agent, error) {
	controller, err := control.Open(b.bench)
	if err != nil || controller.Bench().Path == "" {
		return nil, err
	} else if b.health < 100*time.Millisecond {
		return nil, errors.New("--health must be at least 100ms")
	}
	return agent.New(ctx, agent.Config{Dir: dir, Control: controller, Version: version(), Health: b.health, Log: log})
}

func serviceLog() *slog.Logger { return slog.New(slog.NewTextHandler(os.Stderr, nil)) }

// serveFlags holds the flags of rig serve.
type serveFlags struct {
	server.Config
	benchFlags
	dashboard   dashboard.Config
	name, login string
	maxStoreMiB int64
}

func serveCommand() *cobra.Command {
	var s serveFlags
	c := &cobra.Command{
		Use:   "serve",
		Short: "Run a lab's server, and offer this machine's bench in it",
		Long: "Run a lab's server, and offer this machine's bench in it if there is one. Every connection needs TLS\n" +
			"and a lab file. The admin's is admin.lab in the data folder, which --lab local finds in the default one.",
		Example: "  rig serve\n  rig serve --listen 0.0.0.0:4290 --advertise lab.example.org\n  rig serve --nats tls://nats.example.org:4222 --login server.yaml",
		Args:    exactly(),
	}
	f := c.Flags()
	f.StringVar(&s.Dir, "data", "", "keep the lab in this `folder` (default ~/.local/state/rig/lab)")
	f.StringVar(&s.Listen, "listen", server.DefaultListen, "the `address` for agents and clients")
	f.StringVar(&s.Advertise, "advertise", "", "the `HOST[:PORT]` to put in lab files (default: the address, or this machine's name)")
	f.StringVar(&s.NATS, "nats", "", "use the NATS cluster at this `URL`, or several with commas between, and embed none")
	f.StringVar(&s.login, "login", "", "the `file` with the server's account on that cluster")
	f.DurationVar(&s.Grace, "grace", lab.DefaultGrace, "the `time` that an agent or a client may be silent before it counts as dead")
	f.Int64Var(&s.maxStoreMiB, "max-store-mib", server.DefaultMaxStore>>20, "refuse firmware once the store holds this many `MiB`")
	f.StringVar(&s.name, "name", "", "the agent's `name` for this machine's bench (default: the machine's)")
	f.StringVar(&s.dashboard.Listen, "dashboard", "", "the `address` of the dashboard and the metrics, or off (default: the port after that of --listen)")
	f.StringVar(&s.dashboard.Cert, "dashboard-cert", "", "a PEM `file` with a certificate for the dashboard that browsers trust")
	f.StringVar(&s.dashboard.Key, "dashboard-key", "", "the PEM `file` with its key")
	f.Var((*evidence.Age)(&s.Retention.MaxAge), "prune-older-than", "remove runs that started more than this `age` ago, such as 90d (default: keep all)")
	f.IntVar(&s.Retention.Newest, "prune-keep", 0, "keep the newest `N` runs, whatever their age; by itself, remove all others")
	s.flags(c)
	c.MarkFlagsRequiredTogether("dashboard-cert", "dashboard-key")
	c.MarkFlagsMutuallyExclusive("nats", "listen")
	c.MarkFlagsMutuallyExclusive("nats", "advertise")
	c.RunE = func(c *cobra.Command, _ []string) error { return s.serve(c.Context()) }
	return c
}

func (s *serveFlags) check() (err error) {
	host, _ := os.Hostname() // which cannot fail on Linux
	host, _, _ = strings.Cut(host, ".")
	s.name, s.Dir, s.MaxStore, s.Log = cmp.Or(s.name, host), cmp.Or(s.Dir, lab.DataDir("lab")), s.maxStoreMiB<<20, serviceLog()
	switch {
	case s.maxStoreMiB < 1 || s.maxStoreMiB > 1<<30:
		return errors.New("--max-store-mib must be from 1 to 1073741824")
	case s.Grace < server.MinGrace:
		return fmt.Errorf("--grace must be at least %v", server.MinGrace)
	case s.Retention.Newest < 0:
		return errors.New("--prune-keep must be 1 or more")
	case s.login != "" && s.NATS == "":
		return errors.New("--login needs --nats")
	case s.login != "":
		s.Login, err = lab.ReadLogin(s.login)
	}
	return cmp.Or(err, lab.CheckWord("name", s.name))
}

func (s *serveFlags) serve(ctx context.Context) error {
	if err := s.check(); err != nil {
		return err
	}
	own, err := s.open(ctx, filepath.Join(s.Dir, "agent"), s.Log)
	if err != nil {
		return err
	} else if own != nil {
		defer own.Close()
	}
	running, err := server.Start(ctx, s.Config)
	if err != nil {
		return err
	}
	defer running.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(running.Context(), stop)()
	if s.dashboard.Listen != "off" {
		s.dashboard.Listen, s.dashboard.Log = cmp.Or(s.dashboard.Listen, nextPort(s.Listen)), s.Log
		shown, err := dashboard.Start(running, s.dashboard)
		if err != nil {
			return err
		}
		defer shown.Close()
		s.Log.Info("dashboard", "url", shown.URL, "certificate_sha256", cmp.Or(shown.Fingerprint, "none"))
	}
	s.Log.Info("serving", "url", running.URL(), "admin", filepath.Join(s.Dir, lab.AdminFile))
	if own == nil {
		<-ctx.Done()
		return context.Cause(running.Context())
	}
	e, err := running.Dial(wire.Party{Role: lab.AgentRole, Name: s.name})
	if err != nil {
		return err
	}
	err = own.Serve(ctx, e)
	return cmp.Or(context.Cause(running.Context()), err)
}

// nextPort is the address after one that has been listened on. After "any port" comes any port.
func nextPort(address string) string {
	host, port, _ := net.SplitHostPort(address)
	n, _ := strconv.Atoi(port)
	if n > 0 {
		n++
	}
	return net.JoinHostPort(host, strconv.Itoa(n))
}

func agentCommand() *cobra.Command {
	var b benchFlags
	c := &cobra.Command{
		Use:     "agent --lab FILE",
		Short:   "Offer this machine's bench to a lab",
		Long:    "Offer this machine's bench to a lab. It only dials out, and waits for a server that is away.\nThe lab file is one that rig invite NAME --role agent wrote.",
		Example: "  rig agent --lab bench2.lab --bench bench.yaml",
		Args:    exactly(),
	}
	file := c.Flags().String("lab", "", "the agent's lab `file`")
	dir := c.Flags().String("data", "", "keep undelivered evidence and firmware in this `folder` (default ~/.local/state/rig/agent-NAME)")
	b.flags(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if *file == "" {
			return errors.New("--lab is missing; on the server, rig invite NAME --role agent writes that file")
		}
		pass, err := lab.ReadPass(*file)
		if err != nil {
			return err
		} else if err := lab.Allow(pass.Party(), lab.AgentRole, lab.Sync.What); err != nil {
			return err
		}
		log := serviceLog()
		a, err := b.open(c.Context(), cmp.Or(*dir, lab.DataDir("agent-"+pass.Name)), log)
		if err != nil || a == nil {
			return cmp.Or(err, errors.New("there is no bench.yaml here to offer; give --bench, or draft one with rig discover"))
		}
		defer a.Close()
		e, err := awaitLab(c.Context(), pass, log)
		if e == nil {
			return err
		}
		return a.Serve(c.Context(), e)
	}
	return c
}

// awaitLab dials until the lab answers. It returns nothing if ctx ends first.
func awaitLab(ctx context.Context, pass lab.Pass, log *slog.Logger) (*wire.Endpoint, error) {
	for said := ""; ; {
		e, err := pass.Dial()
		if !errors.Is(err, lab.ErrUnreachable) {
			return e, err
		} else if err.Error() != said {
			said = err.Error()
			log.Warn("waiting for the lab", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil, nil
		case <-time.After(500 * time.Millisecond):
		}
	}
}
