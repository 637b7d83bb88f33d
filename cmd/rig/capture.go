package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"hilrig/captures"
	"hilrig/devices"
	"hilrig/rig"
	"hilrig/rig/control"
)

// defaultMaxSize keeps a forgotten capture from filling the disk.
const defaultMaxSize = 4 << 30

type captureFlags struct {
	tap     captures.TapOptions
	out     captures.Output
	span    time.Duration
	asJSON  *bool
	guarded bool // the size cap is the default one

	reach   *reach
	channel *int
	radios  []string // those of the arguments that hold has
	hold    *control.Hold
}

func captureCommand() *cobra.Command {
	o := &captureFlags{tap: captures.TapOptions{Ring: captures.LargeRing}}
	c := &cobra.Command{
		Use:   "capture [NETNS:]IF|RADIO...",
		Short: "Record interfaces and radios into one pcapng file",
		Long: "Record interfaces and the bench's radios into one pcapng file, in time order, until Ctrl-C or a limit.\n" +
			"It exits 3 if any packet was lost.",
		Example: "  rig capture eth0 --group 239.1.1.1 --for 5m\n" +
			"  rig capture tx:eth0 rx:eth0 --out both.pcapng\n" +
			"  rig capture sniffer eth0 --channel 20\n" +
			"  rig capture eth0 --rotate 100M --keep 20",
		RunE: func(c *cobra.Command, specs []string) error {
			if err := o.check(specs); err != nil {
				return err
			}
			return o.withRadios(c.Context(), specs, func() error { return o.capture(c.Context(), specs) })
		},
	}
	flags := c.Flags()
	flags.StringVarP(&o.out.Path, "out", "o", "", "write to `FILE`, or - for standard output (default capture-TIME.pcapng)")
	flags.BoolVar(&o.out.Overwrite, "force", false, "replace files that exist")
	flags.DurationVar(&o.span, "for", 0, "stop after this `time`")
	flags.Uint64Var(&o.out.Count, "count", 0, "stop after `N` packets")
	flags.Func("group", "keep packets to `ADDR`[:PORT], and IGMP and MLD; can be repeated", o.addGroups)
	flags.Func("port", "keep this UDP or TCP `PORT`, and IGMP and MLD; can be repeated", o.addPorts)
	flags.StringSliceVar(&o.tap.Filter.Protocols, "protocol", nil, "keep only these `NAMES`: arp, icmp, icmp6, igmp, mld, pim, tcp, udp")
	flags.BoolVar(&o.tap.Promiscuous, "promiscuous", false, "also take frames that the NIC filters out, as a mirror port needs")
	flags.Func("rotate", "start a new file at a `SIZE` such as 100M, or after a time such as 10m; can be both", o.setRotation)
	flags.IntVar(&o.out.Keep, "keep", 0, "with --rotate, keep only the newest `N` files")
	flags.Func("max-size", "stop when the files reach `SIZE`, or 0 for never (default 4G, or 0 with --keep)", func(text string) (err error) {
		o.out.MaxSize, err = parseSize(text)
		return err
	})
	flags.Func("buffer", "`SIZE` of the kernel's buffer for each interface (default 16M)", func(text string) error {
		size, err := parseSize(text)
		if o.tap.Ring = int(size); err == nil && (size < captures.MinRing || size > captures.MaxRing) {
			return errors.New("give 1M to 1G")
		}
		return err
	})
	channel := flags.Int("channel", 0, "tune the radios to this `NUMBER`, in place of the bench file's")
	c.PreRun = func(*cobra.Command, []string) {
		if flags.Changed("channel") {
			o.channel = channel
		}
		if o.guarded = !flags.Changed("max-size") && o.out.Keep == 0 && o.out.Path != "-"; o.guarded {
			o.out.MaxSize = defaultMaxSize
		}
	}
	o.reach, o.asJSON = reachFlags(c), jsonFlag(c)
	return c
}

func (o *captureFlags) addGroups(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		group, port, err := parseGroupAddress(text)
		if err != nil {
			return err
		}
		if o.tap.Filter.Groups = append(o.tap.Filter.Groups, group); port != 0 {
			o.tap.Filter.Ports = append(o.tap.Filter.Ports, port)
		}
	}
	return nil
}

// parseGroupAddress reads ADDR or ADDR:PORT.
func parseGroupAddress(text string) (group netip.Addr, port uint16, err error) {
	if both, err := netip.ParseAddrPort(text); err == nil {
		return both.Addr().WithZone(""), both.Port(), nil
	}
	if group, err = netip.ParseAddr(text); err != nil {
		return group, 0, errors.New("give an address such as 239.1.1.1 or ff15::1")
	}
	return group.WithZone(""), 0, nil
}

func (o *captureFlags) addPorts(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return errors.New("give a number up to 65535")
		}
		o.tap.Filter.Ports = append(o.tap.Filter.Ports, uint16(port))
	}
	return nil
}

// setRotation takes "10m" as minutes and "10M" as a size.
func (o *captureFlags) setRotation(text string) (err error) {
	if d, err := time.ParseDuration(text); err == nil {
		if o.out.RotateTime = d; d < time.Second {
			return errors.New("give at least 1s")
		}
		return nil
	}
	o.out.RotateSize, err = parseSize(text)
	return err
}

// parseSize reads bytes, or K, M, G or T of 1024, with "B" or "iB" after it or not.
func parseSize(text string) (int64, error) {
	parts := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?$`).FindStringSubmatch(strings.ToUpper(text))
	if parts == nil {
		return 0, errors.New("give a size such as 500K, 100M or 2G")
	}
	size, err := strconv.ParseFloat(parts[1], 64)
	if parts[2] != "" {
		size *= float64(int64(1024) << (10 * strings.Index("KMGT", parts[2])))
	}
	if size > 0 && size < captures.MinFileSize || size > 1<<60 {
		return 0, errors.New("give a size of at least 4K, such as 100M")
	}
	return int64(size), err
}

func (o *captureFlags) check(specs []string) error {
	rotates := o.out.RotateSize > 0 || o.out.RotateTime > 0
	switch {
	case len(specs) == 0:
		return errors.New("name an interface to capture, such as eth0 or NETNS:eth0")
	case len(slices.Compact(slices.Sorted(slices.Values(specs)))) < len(specs):
		return errors.New("an interface is named twice")
	case o.span < 0 || o.out.Keep < 0:
		return errors.New("--for and --keep cannot be negative")
	case o.out.Keep > 0 && !rotates:
		return errors.New("--keep needs --rotate")
	case o.out.Path == "-" && (rotates || *o.asJSON):
		return errors.New("--out - cannot go with --rotate or --json")
	case o.out.Path == "-" && isTerminal(os.Stdout):
		return errors.New("--out - would write packets to the terminal; pipe it into a program, or name a file")
	case o.out.Path == "":
		o.out.Path = time.Now().Format("capture-20060102-150405.pcapng")
	}
	for i, name := range o.tap.Filter.Protocols {
		o.tap.Filter.Protocols[i] = strings.ToLower(name)
	}
	return o.tap.Filter.Check()
}

// openSource opens what one argument names.
func (o *captureFlags) openSource(ctx context.Context, spec string) (devices.Tap, error) {
	if slices.Contains(o.radios, spec) {
		return o.hold.Tap(ctx, spec)
	}
	tap, err := captures.OpenTap(spec, o.tap)
	if err != nil {
		return nil, err
	}
	return tap, nil
}

func (o *captureFlags) capture(ctx context.Context, specs []string) error {
	// Taps open and close side by side, since the kernel is slow at both.
	sources, failures := make([]captures.Source, len(specs)), make([]error, len(specs))
	var all sync.WaitGroup
	for i, spec := range specs {
		all.Go(func() {
			sources[i].Name = spec
			sources[i].Tap, failures[i] = o.openSource(ctx, spec)
		})
	}
	all.Wait()
	defer all.Wait()
	for _, source := range sources {
		if source.Tap != nil {
			defer all.Go(func() { _ = source.Tap.Close() })
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	report := os.Stdout
	if o.out.Path == "-" {
		signal.Ignore(syscall.SIGPIPE)
		o.out.Stream, report = os.Stdout, os.Stderr
	}
	if o.span > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.span)
		defer cancel()
	}
	summary, err := captures.Capture(ctx, sources, o.out, func() {
		fmt.Fprintf(os.Stderr, "capturing %s; Ctrl-C stops\n", printable(strings.Join(specs, ", ")))
	})
	switch {
	case errors.Is(err, captures.ErrOutput) && errors.Is(err, os.ErrExist):
		return fmt.Errorf("%w; choose another --out, or replace it with --force", err)
	case errors.Is(err, captures.ErrOutput):
		return err
	case *o.asJSON:
		err = errors.Join(err, printJSON(report, summary))
	default:
		printCapture(report, summary)
	}
	if err = errors.Join(err, o.shortfall(summary)); err != nil {
		fmt.Fprintln(os.Stderr, "rig:", printable(err.Error()))
		return exitRig
	}
	return nil
}

// shortfall says why a capture holds less than was asked for.
func (o *captureFlags) shortfall(s captures.Summary) error {
	if s.Lost > 0 {
		return fmt.Errorf("the capture lost %s; use a larger --buffer, a narrower filter or a faster disk", count(int(s.Lost), "packet"))
	} else if s.Limit == "size" && o.guarded {
		return errors.New("the capture stopped at the default size cap; raise --max-size, or use --rotate with --keep")
	}
	return nil
}

func printCapture(f *os.File, s captures.Summary) {
	colours := paletteFor(f)
	rows := table{{"INTERFACE", ">PACKETS", ">LOST"}}
	for _, in := range s.Interfaces {
		rows = append(rows, []string{oneLine(in.Name), grouped(in.Packets), colours.alarm(in.Lost)})
	}
	rows.print(f, colours, "")
	where := "standard output"
	if n := len(s.Files); n == 1 {
		where = s.Files[0]
	} else if n > 1 {
		where = fmt.Sprintf("%d files, %s to %s", n, s.Files[0], s.Files[n-1])
	}
	if s.Limit == "size" {
		where += " (stopped at the size cap)"
	}
	fmt.Fprintf(f, "%s in %s, %s: %s\n", count(int(s.Packets), "packet"), brief(s.Seconds), scaled(float64(s.Bytes), "B"), printable(where))
}

// alarm writes a count that should be zero.
func (p palette) alarm(n uint64) string {
	if n == 0 {
		return "0"
	}
	return p.status(rig.Fail, grouped(n))
}
