package multicast

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
	"hilrig/devices"
	"hilrig/devices/host"
)

// watch is the part of watching that all sides share. It fills in a Host.
type watch struct {
	Host
	flow Flow
	// namespace stays open, as the process that names it may end first.
	namespace *os.File
	inode     uint32
	rules     *firewall.Ruleset
	tracer    *drops.Tracer

	mu   sync.Mutex // for taps and Gaps
	taps []*tap
}

// together runs each piece of work on its own goroutine. Opening and closing
// taps is mostly waiting for the kernel.
func together(work ...func() error) error {
	errs := make([]error, len(work))
	var group sync.WaitGroup
	for i, w := range work {
		group.Go(func() { errs[i] = w() })
	}
	group.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// inodeOf identifies an open network namespace on this machine.
func inodeOf(namespace *os.File) uint32 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(namespace.Fd()), &stat) // cannot fail on an open file
	return uint32(stat.Ino)
}

func namespaceInode(netns string) (uint32, error) {
	file, err := host.OpenNetNS(netns)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return inodeOf(file), nil
}

// findLink lists the calling thread's interfaces, and picks the one meant.
func findLink(name string, flow Flow) (netstate.Links, netstate.Link, error) {
	links, err := netstate.ReadLinks()
	link := links.Named(name)
	if name == Auto {
		link = links.At(netstate.RouteTo(flow.Group.Addr()).Link)
	} else if err == nil && link.Index == 0 {
		var names []string
		for _, l := range links {
			names = append(names, l.Name)
		}
		err = fmt.Errorf("no interface %q (found %s)", name, strings.Join(names, ", "))
	}
	return links, link, err
}

// find looks the endpoint up, and starts nothing.
func (w *watch) find(at Endpoint, flow Flow) (err error) {
	w.NetNS, w.Auto, w.flow = at.NetNS, at.Interface == Auto, flow
	if w.namespace, err = host.OpenNetNS(at.NetNS); err != nil {
		return err
	}
	w.inode = inodeOf(w.namespace)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	w.ID = fmt.Sprintf("%.8s/%d", boot, w.inode)
	return w.inside(func() (err error) {
		w.Links, w.Link, err = findLink(at.Interface, flow)
		return err
	})
}

func (w *watch) inside(work func() error) error {
	if !strings.HasPrefix(w.NetNS, "/proc/") || w.Links == nil { // a first failure should give the name
		return host.InNetNS(w.NetNS, work)
	}
	return host.InNetNS(fmt.Sprint("/proc/self/fd/", w.namespace.Fd()), work)
}

// chosen is the index to name in socket calls.
func (w *watch) chosen() int {
	if w.Auto {
		return 0
	}
	return w.Link.Index
}

// gap records evidence that could not be had.
func (w *watch) gap(what string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if text := fmt.Sprintf("no %s: %v", what, err); !slices.Contains(w.Gaps, text) {
		w.Gaps = append(w.Gaps, text)
	}
}

// begin starts the tracer, and takes the first reading of all that counts.
func (w *watch) begin() error {
	var err error
	if w.tracer, err = drops.Start(w.inode, w.flow.Group); err != nil {
		w.gap("kernel drop reasons", err)
	}
	return w.inside(func() (err error) {
		if w.rules, err = firewall.Read(); err != nil {
			w.gap("firewall rules", err)
		}
		if w.Qdiscs, err = netstate.ReadQdiscs(); err == nil {
			w.Counters, err = netstate.ReadCounters()
		}
		return err
	})
}

// tapping returns work that taps a link. Without a link or the permission to
// tap it, into stays nil.
func (w *watch) tapping(into **tap, link netstate.Link, options tapOptions) func() error {
	return func() error {
		if link.Index == 0 {
			return nil
		}
		if !options.flow.Group.IsValid() {
			options.flow = w.flow
		}
		t, err := startTap(w.NetNS, link, options)
		if errors.Is(err, devices.ErrPrerequisite) {
			w.gap("tap", errors.Unwrap(err))
			return nil
		} else if errors.Is(err, unix.ENOMEM) { // the same limit refuses joins, which is worth naming
			w.gap("tap", errors.New("net.core.optmem_max leaves no room for its filter"))
			return nil
		} else if err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		*into, w.taps = t, append(w.taps, t)
		return nil
	}
}

// traceOf stops a tap, which may be nil, and returns what it saw.
func (w *watch) traceOf(t *tap) *Trace {
	if t == nil {
		return nil
	}
	trace, err := t.stop()
	if err != nil {
		w.gap("tap", err)
		return nil
	}
	return trace
}

// end stops the taps and the tracer, and takes the second reading. It then calls
// more inside the namespace. lost asks for the slower detail that a failure needs.
func (w *watch) end(lost bool, more func() error) error {
	for _, t := range w.taps {
		t.cancel()
	}
	if w.tracer != nil {
		var err error
		if w.Drops, err = w.tracer.Stop(); err != nil {
			w.gap("kernel drop reasons", err)
		}
		if w.tracer, w.Traced = nil, err == nil; lost {
			defer drops.Locate(w.Drops) // which is slow, and the counters must not run on meanwhile
		}
	}
	return w.inside(func() error {
		if err := w.readAgain(); err != nil {
			return err
		}
		return more()
	})
}

func (w *watch) readAgain() error {
	counters, err1 := netstate.ReadCounters()
	qdiscs, err2 := netstate.ReadQdiscs()
	links, err3 := netstate.ReadLinks()
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	w.Counters = counters.Since(w.Counters)
	maps.DeleteFunc(w.Counters, func(name string, _ int) bool {
		return !strings.HasPrefix(name, "Ip") && !strings.HasPrefix(name, "Udp") && name != reversePathCounter
	})
	for i, now := range qdiscs {
		for _, was := range w.Qdiscs {
			if was.Link == now.Link && was.Hook == now.Hook {
				qdiscs[i].Drops -= was.Drops
				for way := range now.Redirected {
					now.Redirected[way] -= was.Redirected[way]
				}
			}
		}
	}
	w.Qdiscs = qdiscs
	// A link that was down at either reading is reported as down.
	if now := links.At(w.Link.Index); w.Link.Carrier && now.Index != 0 {
		w.Link, w.Links = now, links
	}
	w.IPv6Disabled = w.Link.Index != 0 && netstate.Sysctl("net/ipv6/conf/"+w.Link.Name+"/disable_ipv6") != 0
	w.LegacyTables = netstate.LegacyTables(w.flow.ipv4())
	if before := w.rules; before != nil {
		if w.rules, err1 = firewall.Read(); err1 != nil {
			return err1
		}
		w.rules.Since(before)
	}
	return nil
}

// try records what the firewall does to one kind of packet at some hooks.
func (w *watch) try(what drops.What, p firewall.Packet, in, out netstate.Link, hooks ...firewall.Hook) {
	if w.rules == nil {
		return
	}
	if w.Rules == nil {
		w.Rules = map[drops.What][]firewall.Verdict{}
	}
	for _, hook := range hooks {
		w.Rules[what] = append(w.Rules[what], w.rules.Trace(p, firewall.Stop{
			Hook: hook, In: firewall.Device{Index: in.Index, Name: in.Name}, Out: firewall.Device{Index: out.Index, Name: out.Name},
		})...)
	}
}

func (w *watch) close() {
	var group sync.WaitGroup
	for _, t := range w.taps {
		group.Go(t.close)
	}
	if w.tracer != nil {
		_, _ = w.tracer.Stop() // nobody wants its counts
	}
	group.Wait()
	w.namespace.Close()
	w.taps, w.tracer = nil, nil
}

// memberships lists the calling thread's memberships of the flow's group.
func memberships(flow Flow) ([]netstate.Membership, error) {
	all, err := netstate.ReadMemberships(flow.ipv4())
	return slices.DeleteFunc(all, func(m netstate.Membership) bool { return m.Group != flow.Group.Addr() }), err
}

// membershipOn finds the membership on one link.
func membershipOn(all []netstate.Membership, link int) (netstate.Membership, bool) {
	if i := slices.IndexFunc(all, func(m netstate.Membership) bool { return m.Link == link }); i >= 0 {
		return all[i], true
	}
	return netstate.Membership{}, false
}
