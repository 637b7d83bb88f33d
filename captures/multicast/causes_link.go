package multicast

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/netstate"
)

// Causes in the links, addresses and routes of the two hosts.

func (v *view) sendError() string {
	s := v.Sender
	return when(s.Sent.Error != "", "%s failed with %s", count(s.Burst.Count-s.Sent.Count, "send call"), s.Sent.Error)
}

func linkDown(h *Host, link netstate.Link, more ...string) *finding {
	if link.Index == 0 || link.Up {
		return nil
	}
	return found(link.Name+" is down.", h.command("ip link set %s up", link.Name), append(more, link.Name+" does not have the UP flag")...)
}

func senderDown(v *view) *finding { return linkDown(&v.Sender.Host, v.Sender.Link, v.sendError()) }

func receiverDown(v *view) *finding { return linkDown(&v.Receiver.Host, v.Receiver.Link) }

func noCarrier(h *Host) *finding {
	if h.Link.Index == 0 || h.Link.Carrier {
		return nil
	}
	return found(h.Link.Name+" has no carrier.", fmt.Sprintf("# Check the cable of %s, and bring up the port at its other end.", h.Link.Name),
		h.Link.Name+" is up, but does not have the LOWER_UP flag")
}

func senderWithoutCarrier(v *view) *finding { return noCarrier(&v.Sender.Host) }

func receiverWithoutCarrier(v *view) *finding { return noCarrier(&v.Receiver.Host) }

func withoutIPv6(v *view, h *Host, more string) *finding {
	if v.Flow.ipv4() || !h.IPv6Disabled {
		return nil
	}
	return found("IPv6 is turned off on "+h.Link.Name+".", h.sysctl("ipv6", h.Link.Name, "disable_ipv6", 0), "disable_ipv6 is 1 on "+h.Link.Name, more)
}

func senderWithoutIPv6(v *view) *finding { return withoutIPv6(v, &v.Sender.Host, v.sendError()) }

func receiverWithoutIPv6(v *view) *finding {
	h := &v.Receiver.Host
	return withoutIPv6(v, h, h.describeDrops(v.dropped(h, drops.Datagram, reason("IPV6DISABLED"))))
}

// likelyLink guesses which of a host's interfaces leads to the other host.
func (v *view) likelyLink(h *Host, other netstate.Link) string {
	usable := func(l netstate.Link) bool { return l.Carrier && !l.Loopback && len(l.Addresses) > 0 }
	return cmp.Or(h.Link.Name, h.Links.Find(func(l netstate.Link) bool { return usable(l) && shareSubnet(l, other) }).Name, h.Links.Find(usable).Name, "INTERFACE")
}

func senderHasNoRoute(v *view) *finding {
	s := v.Sender
	if s.Sent.Error != "ENETUNREACH" && s.Link.Index != 0 || s.Link.Index != 0 && (!s.Link.Up || !s.Link.Carrier || s.IPv6Disabled && !v.Flow.ipv4()) {
		return nil
	}
	if s.Link.Loopback && !v.Flow.ipv4() {
		return found("Linux does not carry IPv6 multicast on "+s.Link.Name+".", "# Use another interface.", v.sendError())
	}
	var other netstate.Link
	if v.Receiver != nil {
		other = v.Receiver.Link
	}
	return found(fmt.Sprintf("The sender has no route for %s.", v.Flow.Group.Addr()), s.routeGroup(v.Flow, v.likelyLink(&s.Host, other)),
		v.sendError(), s.describeCounter(v.Flow.family("IpOutNoRoutes", "Ip6OutNoRoutes")))
}

// routeRefuses finds a prohibit, unreachable or blackhole route or rule.
func routeRefuses(v *view) *finding {
	s := v.Sender
	if e := s.Sent.Error; s.Sent.Count > 0 || e != "EACCES" && e != "EHOSTUNREACH" && (e != "EINVAL" || v.Flow.ipv4()) {
		return nil
	}
	return found(fmt.Sprintf("A route or a routing rule of the sender refuses %s.", v.Flow.Group.Addr()),
		fmt.Sprintf("# Remove the prohibit, unreachable or blackhole entry. These list them: %s; %s",
			s.command("ip -%s rule", v.Flow.family("4", "6")), s.command("ip -%s route show table all", v.Flow.family("4", "6"))), v.sendError())
}

func receiverHasNoRoute(v *view) *finding {
	r := v.Receiver
	if r.Link.Index != 0 {
		return nil
	}
	var other netstate.Link
	if v.Sender != nil {
		other = v.Sender.Link
	}
	return found(fmt.Sprintf("The receiver names no interface, and has no route for %s to choose one by.", v.Flow.Group.Addr()),
		r.routeGroup(v.Flow, v.likelyLink(&r.Host, other)), "a route look-up for the group fails", v.joinError())
}

func (v *view) joinError() string {
	if j := v.Receiver.Join; j != nil && j.Error != "" {
		return "the join failed with " + string(j.Error)
	}
	return ""
}

func joinRefused(v *view) *finding {
	r := v.Receiver
	if v.joinError() == "" {
		return nil
	}
	limit, fix := "", "# Check that "+r.Link.Name+" can carry "+v.Flow.family("IPv4", "IPv6")+" multicast."
	switch {
	case !v.Flow.ipv4() && r.Link.MTU < 1280:
		limit, fix = fmt.Sprintf("IPv6 needs an MTU of 1280, and that of %s is %d", r.Link.Name, r.Link.MTU), r.command("ip link set %s mtu 1500", r.Link.Name)
	case r.Join.Error == "ENOBUFS" && v.Flow.ipv4() && r.MaxMemberships < 1:
		limit, fix = fmt.Sprintf("igmp_max_memberships is %d", r.MaxMemberships), r.command("sysctl -w net.ipv4.igmp_max_memberships=20")
	case r.Join.Error == "ENOBUFS" && r.Join.Source.IsValid() && r.OptionMemory > 1024:
		fix = r.command("sysctl -w %s", v.Flow.family("net.ipv4.igmp_max_msf=10", "net.ipv6.mld_max_msf=64"))
	case r.Join.Error == "ENOBUFS" || r.Join.Error == "ENOMEM":
		limit, fix = fmt.Sprintf("optmem_max is %d", r.OptionMemory), r.command("sysctl -w net.core.optmem_max=131072")
	}
	return found("The kernel refused the join.", fix, v.joinError(), limit)
}

func addressNotReady(v *view) *finding {
	s := v.Sender
	// IPv4 sends from 0.0.0.0 when it has no address, and receivers discard that.
	if s.Sent.Error != "EADDRNOTAVAIL" && (!s.Sent.Source.Addr().IsUnspecified() || !v.breaks(arrived, passed) || v.at[arrived] <= 0) {
		return nil
	}
	fix := fmt.Sprintf("# Give %s an address: %s", s.Link.Name, s.command("ip address add ADDRESS/LENGTH dev %s", s.Link.Name))
	if i := slices.IndexFunc(s.Link.Addresses, func(a netstate.Address) bool { return a.Tentative }); i >= 0 && !v.Flow.ipv4() {
		prefix := s.Link.Addresses[i].Prefix
		fix = s.command("ip address del %s dev %s", prefix, s.Link.Name) + " && " + s.command("ip address add %s dev %s nodad", prefix, s.Link.Name) +
			" # Or wait for duplicate address detection to end."
	}
	return found(s.Link.Name+" has no usable source address.", fix, v.sendError(), s.Link.Name+" has "+addresses(s.Link, v.Flow))
}

func ttlZero(v *view) *finding {
	if s := v.Sender; s.Burst.TTL != 0 || !s.Member || s.Burst.NoLoop {
		return nil
	}
	return found("With a TTL of 0 and a member on the sending host, the kernel keeps the datagrams at home.", "# Send with a TTL of 1 or more (--ttl 1).",
		"the TTL is 0", "the sending host has joined the group on "+v.Sender.Link.Name)
}

func scopeTooSmall(v *view) *finding {
	if !v.Flow.Group.Addr().IsInterfaceLocalMulticast() {
		return nil
	}
	return found("The group's scope is interface-local, so the kernel keeps the datagrams at home.", "# Use a wider scope, such as ff12:: for one link or ff15:: for a site.",
		fmt.Sprintf("the fourth digit of %s is 1", v.Flow.Group.Addr()))
}

func ttlTooLow(v *view) *finding {
	s, r := v.Sender, v.Receiver
	if r == nil || s.Burst.TTL > 1 || !v.total() || v.sameBridge() || !r.RouteBack.Gateway.IsValid() || r.RouteBack.Link != r.Link.Index || shareSubnet(s.Link, r.Link) {
		return nil
	}
	return found(fmt.Sprintf("A router lies between the hosts, and a TTL of %d does not pass one.", s.Burst.TTL),
		"# Send with a TTL above the number of routers (--ttl 16). They must route multicast too.",
		fmt.Sprintf("the receiver reaches %s through the gateway %s", v.source().Addr(), r.RouteBack.Gateway))
}

func loopOff(v *view) *finding {
	if !v.looped || !v.total() || v.Sender != nil && !v.Sender.Burst.NoLoop {
		return nil
	}
	return found("The sender is on this host, and has turned off the copy that the kernel loops back.",
		"# Set "+v.Flow.family("IP_MULTICAST_LOOP", "IPV6_MULTICAST_LOOP")+" to 1 on the sending socket.",
		fmt.Sprintf("the datagrams go out of %s from this host's %s, and none comes back in", v.Receiver.Link.Name, v.source().Addr()))
}

func localSource(v *view) *finding {
	r, source := v.Receiver, v.source().Addr()
	holder := r.holder(source)
	if !v.Flow.ipv4() || v.looped || holder.Index == 0 || r.AcceptLocal || !v.total() {
		return nil
	}
	fix := r.sysctl("ipv4", r.Link.Name, "accept_local", 1)
	if r.RPFilter == 1 {
		fix += " && " + r.sysctl("ipv4", r.Link.Name, "rp_filter", 2)
	}
	if v.Sender == nil || v.Sender.ID != r.ID {
		fix += fmt.Sprintf(" # If the address is on %s by mistake, remove it instead.", holder.Name)
	}
	return found(fmt.Sprintf("The source %s is also one of the receiver's own addresses, so the kernel takes the datagrams for forged.", source), fix,
		fmt.Sprintf("%s holds %s, and accept_local is 0 on %s", holder.Name, source, r.Link.Name), r.describeDrops(v.dropped(&r.Host, drops.Datagram, reason("IP_LOCAL_SOURCE"))))
}

const reversePathCounter = "TcpExtIPReversePathFilter"

func reversePath(v *view) *finding {
	r, source := v.Receiver, v.source().Addr()
	events := v.dropped(&r.Host, drops.Datagram, reason("IP_RPFILTER"))
	refused := r.RouteBack.Link == 0 || r.RPFilter == 1 && r.RouteBack.Link != r.Link.Index || !r.hasIPv4()
	if !v.Flow.ipv4() || r.RPFilter == 0 || !v.explains(sum(events)) && (!refused || !v.counts(&r.Host, r.Counters[reversePathCounter])) {
		return nil
	}
	way, fix := "there is no route to "+source.String(), r.routeBack(source)
	if len(events) > 0 && events[0].Source.Addr() != source { // one of several senders
		source = events[0].Source.Addr()
		way, fix = "the source "+source.String()+" fails it", r.routeBack(source)
	} else if r.RouteBack.Link != 0 {
		way, fix = fmt.Sprintf("the route to %s goes out of %s", source, r.Links.At(r.RouteBack.Link).Name), r.sysctl("ipv4", r.Link.Name, "rp_filter", 2)
	}
	if !r.hasIPv4() { // even the loose filter then wants the route on this interface
		fix = r.routeBack(source)
	}
	return found(fmt.Sprintf("The reverse-path filter drops them, as the way back to the source is not through %s.", r.Link.Name), fix,
		fmt.Sprintf("rp_filter is %d on %s, and %s", r.RPFilter, r.Link.Name, way), r.describeDrops(events), r.describeCounter(reversePathCounter))
}

func (h *Host) hasIPv4() bool {
	return slices.ContainsFunc(h.Link.Addresses, func(a netstate.Address) bool { return a.Prefix.Addr().Is4() })
}

// routeBack writes the command that routes a source through the interface in use.
func (h *Host) routeBack(source netip.Addr) string {
	return h.command("ip route replace %s dev %s", netip.PrefixFrom(source, source.BitLen()), h.Link.Name)
}
