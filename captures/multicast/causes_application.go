package multicast

import (
	"fmt"
	"slices"
	"strings"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// Causes in the application's sockets.

// expectsApplication is false when rig joined by itself and nothing has the port
// open. Reaching UDP is then all that can be asked.
func (v *view) expectsApplication() bool {
	r := v.Receiver
	return r.Join == nil || r.Application.PID != 0 ||
		slices.ContainsFunc(r.Application.Sockets, func(s netstate.Socket) bool { return s.Local.Port() == v.Flow.Group.Port() })
}

// objection says why a socket cannot take the flow, and what to change.
func (v *view) objection(s netstate.Socket) (why, change string) {
	group, local, source := v.Flow.Group, s.Local.Addr(), v.source()
	link := v.Receiver.Link
	rebind := fmt.Sprintf("Bind the socket to %s, or to %s:%d", group, v.Flow.family("0.0.0.0", "[::]"), group.Port())
	switch {
	case s.Local.Port() != group.Port():
		return "it is on another port", rebind
	case !v.Flow.ipv4() && local.Is4() || v.Flow.ipv4() && s.V6Only:
		return "it takes only " + v.Flow.family("IPv6", "IPv4"), rebind
	case local.IsMulticast() && local != group.Addr():
		return "it is bound to another group", rebind
	case !local.IsUnspecified() && local != group.Addr():
		return "it is bound to a unicast address, which gets no multicast", rebind
	case s.Device != 0 && s.Device != link.Index && s.Device != link.Master:
		return "it takes only what comes in on that device", "Set SO_BINDTODEVICE to " + link.Name + ", or leave it out"
	case s.Peer.IsValid() && source.Port() != 0 && s.Peer != source:
		return fmt.Sprintf("it takes only what comes from there, and the sender is %s", source), "Do not call connect on the receiving socket"
	}
	return "", ""
}

// takers lists the application's sockets that can take the flow.
func (v *view) takers() []netstate.Socket {
	return slices.DeleteFunc(slices.Clone(v.Receiver.Application.Sockets), func(s netstate.Socket) bool {
		why, _ := v.objection(s)
		return why != ""
	})
}

// fullest is the taker that dropped most.
func (v *view) fullest() (worst netstate.Socket) {
	for _, s := range v.takers() {
		if s.Drops >= worst.Drops {
			worst = s
		}
	}
	return worst
}

func (v *view) ignoredCounter() string { return v.Flow.family("UdpIgnoredMulti", "Udp6IgnoredMulti") }

// ignoredBySocket reports whether UDP found no socket for the flow although one
// is bound for it, as happens when that socket's own joins leave the flow out.
func (v *view) ignoredBySocket() bool {
	r, n := v.Receiver, v.at[passed]
	if r.Application == nil || n <= 0 || len(v.takers()) == 0 || r.Counters[v.ignoredCounter()] < n {
		return false
	}
	if r.Traced {
		return sum(v.dropped(&r.Host, drops.Datagram, func(d drops.Drop) bool { return strings.Contains(d.Function, "udp") })) >= n
	}
	return r.Counters[v.Flow.family("UdpInDatagrams", "Udp6InDatagrams")] < n && v.fullest().Queued == 0
}

// takenByApplication works out how many of the datagrams that reached UDP a socket took.
func (v *view) takenByApplication(passed, damaged int) int {
	app := v.Receiver.Application
	switch {
	case !v.expectsApplication():
		return max(passed-damaged, 0)
	case !app.Known:
		return uncounted
	case app.Elsewhere || len(v.takers()) == 0 || v.ignoredBySocket() || v.sourceRefused() || v.Receiver.Join != nil && v.lacksMembership():
		return 0
	}
	return max(passed-max(v.fullest().Drops, damaged), 0)
}

func applicationElsewhere(v *view) *finding {
	app := v.Receiver.Application
	if app == nil || !app.Elsewhere {
		return nil
	}
	return found(fmt.Sprintf("%s (pid %d) is in another network namespace, where %s does not exist for it.", app.Name, app.PID, v.Receiver.Link.Name),
		"# Start the application in this namespace, or leave NETNS out of --on to look from inside its own.",
		processNetNS(app.PID)+" is not the namespace of "+Endpoint{v.Receiver.NetNS, v.Receiver.Link.Name}.String())
}

func noSocket(v *view) *finding {
	r := v.Receiver
	app := r.Application
	if app == nil || !app.Known || !v.expectsApplication() || len(v.takers()) > 0 {
		return nil
	}
	fix := fmt.Sprintf("# Start the application, or have it bind port %d.", v.Flow.Group.Port())
	evidence := []string{when(len(app.Sockets) == 0, "no UDP socket%s is on port %d", when(app.PID != 0, " of %s", app.Name), v.Flow.Group.Port())}
	for i, s := range app.Sockets[:min(len(app.Sockets), maxBystanders)] {
		why, change := v.objection(s)
		if evidence = append(evidence, r.describeSocket(s)+": "+why); i == 0 || s.Local.Port() == v.Flow.Group.Port() {
			fix = "# " + change + "."
		}
	}
	return found(fmt.Sprintf("No socket%s takes %s.", when(app.PID != 0, " of %s", app.Name), v.Flow.Group), fix, append(evidence, r.describeCounter(v.ignoredCounter()))...)
}

func bufferOverflow(v *view) *finding {
	r := v.Receiver
	counter := v.Flow.family("UdpRcvbufErrors", "Udp6RcvbufErrors")
	events := v.dropped(&r.Host, drops.Datagram, reason("SOCKET_RCVBUFF", "PROTO_MEM"))
	var s netstate.Socket
	if r.Application != nil {
		s = v.fullest()
	}
	if !v.explains(sum(events)) && (r.Counters[counter] < max(v.lost, 1) || r.Application != nil && s.Drops == 0) {
		return nil
	}
	size := max(4<<20, 4*s.Buffer)
	return found("The socket's receive buffer is full: the application reads too slowly.",
		r.command("sysctl -w net.core.rmem_max=%d", size)+fmt.Sprintf(" # Then set SO_RCVBUF to %d in the application, or read faster.", size),
		when(s.Drops > 0, "%s dropped %d, and holds %d of its %d bytes", r.describeSocket(s), s.Drops, s.Queued, s.Buffer), r.describeDrops(events), r.describeCounter(counter))
}
