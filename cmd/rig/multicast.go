package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"hilrig/captures/multicast"
	"hilrig/profiles/yamlfile"
	"hilrig/rig/lab/client"
)

func multicastCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "multicast",
		Short: "Test multicast delivery, and name the cause when it fails",
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New(yamlfile.Unknown("command", args[0], []string{"check", "listen", "send"}))
			}
			return c.Help()
		},
	}
	c.AddCommand(multicastCheckCommand(), multicastListenCommand(), multicastSendCommand())
	return c
}

// endpointFlag is a flag that takes "[NETNS:]IF".
type endpointFlag struct{ *multicast.Endpoint }

func (endpointFlag) Type() string { return "[NETNS:]IF" }

func (f endpointFlag) Set(text string) (err error) {
	*f.Endpoint, err = multicast.ParseEndpoint(text)
	return err
}

// diagnosisCommand finishes a command that gathers evidence of one flow and
// prints its diagnosis. required names the flags that it needs besides --group.
func diagnosisCommand(c *cobra.Command, sourceHelp string, gather func(multicast.Flow) (multicast.Evidence, error), required ...string) *cobra.Command {
	group := c.Flags().String("group", "", "the group as `ADDR:PORT`, such as 239.1.1.1:5000 or [ff15::1]:5000")
	source := c.Flags().String("source", "", sourceHelp)
	asJSON := jsonFlag(c)
	c.Flags().SortFlags = false
	c.Args = exactly()
	c.RunE = func(*cobra.Command, []string) error {
		for _, name := range append(required, "group") {
			if !c.Flags().Changed(name) {
				return fmt.Errorf("--%s is missing; usage: %s", name, c.UseLine())
			}
		}
		flow, err := multicast.ParseFlow(*group, *source)
		if err != nil {
			return err
		}
		evidence, err := gather(flow)
		if err != nil {
			return err
		}
		result := multicast.Diagnose(evidence)
		if *asJSON {
			err = printJSON(os.Stdout, result)
		} else {
			_, err = os.Stdout.WriteString(drawDiagnosis(paletteFor(os.Stdout), result))
		}
		switch {
		case err != nil || result.Cause == "":
			return err
		case uncounted(result):
			return exitRig
		}
		return exitFailed
	}
	return c
}

// uncounted reports whether a listen had no privilege to count, and found nothing
// wrong without it. The group may well be arriving.
func uncounted(r multicast.Result) bool {
	return r.Cause == multicast.Unknown && !slices.ContainsFunc(r.Path, func(h multicast.Hop) bool { return h.Count != nil })
}

// announce says how long a burst will take, if that is long enough to look like a hang.
func announce(flow multicast.Flow, b multicast.Burst, delay time.Duration) {
	if span := delay + time.Duration(b.Count)*b.Interval; span >= 2*time.Second {
		fmt.Fprintf(os.Stderr, "sending %s to %s; this takes about %v\n", count(b.Count, "datagram"), flow.Group, span.Round(time.Second))
	}
}

func burstFlags(c *cobra.Command, from *multicast.Endpoint, b *multicast.Burst) {
	*b = multicast.DefaultBurst()
	f := c.Flags()
	f.Var(endpointFlag{from}, "from", "the interface to send from; auto follows the routing table")
	f.IntVar(&b.Count, "count", b.Count, "send `N` datagrams")
	f.IntVar(&b.Size, "size", b.Size, "the `bytes` of UDP payload in each")
	f.DurationVar(&b.Interval, "interval", b.Interval, "the `time` between them")
	f.IntVar(&b.TTL, "ttl", b.TTL, "their TTL, in `hops`; 1 passes no router")
	f.BoolVar(&b.NoLoop, "no-loop", false, "loop no copy back to the sending host")
}

func notNegative[T int | time.Duration](flag string, value T) error {
	if value < 0 {
		return fmt.Errorf("--%s %v is negative", flag, value)
	}
	return nil
}

func multicastCheckCommand() *cobra.Command {
	var (
		path    multicast.Path
		labFile string
	)
	c := &cobra.Command{
		Use:   "check --from [NETNS:]IF --to [NETNS:]IF --group ADDR:PORT",
		Short: "Send a burst along one path, and find where it is lost",
		Long: "Join a group, send a numbered burst to it, and follow the burst to the socket.\n" +
			"It changes no route, rule or sysctl. After a failure it may send one more\nburst with the receiving interface in promiscuous mode.",
		Example: "  rig multicast check --from eth0 --to eth1 --group 239.1.1.1:5000\n" +
			"  rig multicast check --lab laptop.lab --from bench1/dut0 --to bench2/dut0 --group 239.1.1.1:5000",
	}
	burstFlags(c, &path.From, &path.Burst)
	c.Flags().Var(endpointFlag{&path.To}, "to", "the interface to join on; auto follows the routing table")
	c.Flags().Var(endpointFlag{&path.Switch}, "switch", "a Linux bridge between them, as `[NETNS:]BRIDGE`")
	c.Flags().DurationVar(&path.Wait, "wait", multicast.DefaultWait, "the `time` between joining and sending")
	c.Flags().StringVar(&labFile, "lab", "", "check between two NICs of the lab in this `file`, each named AGENT/NIC")
	c.MarkFlagsMutuallyExclusive("lab", "switch")
	return diagnosisCommand(c, "join for this source `IP` only", func(flow multicast.Flow) (multicast.Evidence, error) {
		if err := cmp.Or(notNegative("wait", path.Wait), path.Burst.Check()); err != nil {
			return multicast.Evidence{}, err
		}
		path.Flow = flow
		announce(flow, path.Burst, path.Wait)
		if c.Flags().Changed("lab") {
			return checkInLab(c.Context(), labFile, path)
		}
		return multicast.Check(c.Context(), path)
	}, "from", "to")
}

func checkInLab(ctx context.Context, file string, path multicast.Path) (e multicast.Evidence, err error) {
	err = withLab(file, func(in *client.Client) (err error) {
		e, err = in.CheckMulticast(ctx, path.From.String(), path.To.String(), path, sayWaiting)
		return err
	})
	return e, err
}

func multicastListenCommand() *cobra.Command {
	var l multicast.Listening
	c := &cobra.Command{
		Use:   "listen --on [NETNS:]IF --group ADDR:PORT",
		Short: "Watch somebody else's traffic reach an application",
		Long: "Watch a group arrive, and follow it to the application's socket. It is passive:\n" +
			"it joins or goes promiscuous only when asked, never binds the port, and keeps\nno payload. Ctrl-C ends it early, with a diagnosis.",
		Example: "  rig multicast listen --on eth0 --group 239.1.1.1:5000 --pid 4242 --for 5m",
	}
	f := c.Flags()
	f.Var(endpointFlag{&l.On}, "on", "the interface to watch; auto follows the routing table")
	f.IntVar(&l.PID, "pid", 0, "the application's process `id`; without NETNS, its namespace is used")
	f.DurationVar(&l.For, "for", 3*time.Second, "listen for this `time`")
	f.BoolVar(&l.Join, "join", false, "join the group while listening")
	f.BoolVar(&l.Promiscuous, "promiscuous", false, "if nothing arrives, listen again in promiscuous mode")
	return diagnosisCommand(c, "count only this source `IP`, and with --join ask only for it", func(flow multicast.Flow) (multicast.Evidence, error) {
		if err := cmp.Or(notNegative("for", l.For), notNegative("pid", l.PID)); err != nil {
			return multicast.Evidence{}, err
		}
		l.Flow = flow
		l.Ready = func() {
			fmt.Fprintf(os.Stderr, "listening for %s on %s for %v; Ctrl-C ends it early\n", flow.Group, printable(l.On.String()), l.For)
		}
		l.Untapped = func(why string) {
			fmt.Fprintln(os.Stderr, "nothing can be counted, so only this host's settings are checked:", printable(why))
		}
		return multicast.Listen(c.Context(), l)
	}, "on")
}

func multicastSendCommand() *cobra.Command {
	var (
		from  multicast.Endpoint
		burst multicast.Burst
	)
	c := &cobra.Command{
		Use:     "send --from [NETNS:]IF --group ADDR:PORT",
		Short:   "Send a burst, and see that it leaves",
		Example: "  rig multicast send --from eth0 --group 239.1.1.1:5000 --count 100 --interval 100ms",
	}
	burstFlags(c, &from, &burst)
	return diagnosisCommand(c, "send from this `IP`, one of the host's own", func(flow multicast.Flow) (multicast.Evidence, error) {
		if err := burst.Check(); err != nil {
			return multicast.Evidence{}, err
		}
		announce(flow, burst, 0)
		return multicast.Send(c.Context(), from, flow, burst)
	}, "from")
}
