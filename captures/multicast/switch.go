package multicast

import (
	"fmt"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
)

// Switch watches a Linux bridge between a sender and a receiver.
type Switch struct {
	watch
	evidence SwitchEvidence
	in, out  *tap
}

// OpenSwitch finds the ports of the two hosts, and starts to watch.
func OpenSwitch(bridge Endpoint, flow Flow, sender, receiver Host) (*Switch, error) {
	s := &Switch{}
	e := &s.evidence
	err := s.find(bridge, flow)
	if err == nil && s.Link.Bridge == nil {
		err = fmt.Errorf("%s is not a bridge; see ip link show type bridge", bridge.Interface)
	}
	if err == nil {
		err = s.inside(func() error {
			learned, err := netstate.ReadFDB()
			e.SenderPorts, e.ReceiverPorts = s.portsOf(sender, learned), s.portsOf(receiver, learned)
			e.SenderLearned = learned[sender.Link.MAC] != 0
			return err
		})
	}
	if err == nil {
		e.In, e.Out = s.Links.At(e.SenderPorts[sender.Link.Index]), s.Links.At(e.ReceiverPorts[receiver.Link.Index])
		err = together(s.begin, s.tapping(&s.in, e.In, tapOptions{}), s.tapping(&s.out, e.Out, tapOptions{}))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("watch the switch %s: %w", bridge, err)
	}
	return s, nil
}

// portsOf maps a host's interfaces to their ports: by the veth pair that joins
// them, or else by where the bridge has learned their MAC address.
func (s *Switch) portsOf(h Host, learned map[string]int) map[int]int {
	ports := map[int]int{}
	for _, link := range h.Links {
		if port := s.cabledTo(h, link); port != 0 {
			ports[link.Index] = port
		} else if port := learned[link.MAC]; port != 0 {
			ports[link.Index] = port
		}
	}
	return ports
}

func (s *Switch) cabledTo(h Host, link netstate.Link) int {
	for range h.Links { // down through VLANs and macvlans, which cannot form a loop
		if link.Kind == "veth" || link.Parent == 0 || link.ParentElsewhere {
			break
		}
		link = h.Links.At(link.Parent)
	}
	if link.ParentElsewhere == (h.ID == s.ID) {
		return 0
	}
	far := s.Links.At(link.Parent)
	switch {
	case far.Kind != "veth":
	case link.Kind == "veth" && far.Parent == link.Index:
		return far.Index
	case link.Kind != "veth" && !far.ParentElsewhere: // the host's link sits on one end of a pair here
		return far.Parent
	}
	return 0
}

// Finish returns the evidence. Call it while the receiver is still joined.
func (s *Switch) Finish(burst Burst, sent Sent, lost bool) (*SwitchEvidence, error) {
	e := &s.evidence
	err := s.end(lost, func() (err error) {
		if e.MDB, err = netstate.ReadMDB(s.flow.Group.Addr()); err != nil {
			return err
		}
		probe := firewall.Datagram(sent.Source, s.flow.Group, burst.TTL, burst.Size)
		var none netstate.Link
		s.try(drops.Datagram, probe, e.In, none, firewall.Ingress, firewall.BridgePrerouting)
		s.try(drops.Datagram, probe, e.In, e.Out, firewall.BridgeForward)
		s.try(drops.Datagram, probe, none, e.Out, firewall.BridgePostrouting, firewall.Egress)
		if netstate.Sysctl("net/bridge/bridge-nf-call-"+s.flow.family("iptables", "ip6tables")) != 0 {
			s.try(drops.Datagram, probe, s.Link, none, firewall.Prerouting)
			s.try(drops.Datagram, probe, s.Link, s.Link, firewall.Forward)
			s.try(drops.Datagram, probe, none, s.Link, firewall.Postrouting)
		}
		s.try(drops.Report, firewall.Report(s.flow.Group.Addr()), e.Out, none, firewall.Ingress, firewall.BridgePrerouting)
		return s.Links.ReadVLANs()
	})
	e.In, e.Out = s.Links.At(e.In.Index), s.Links.At(e.Out.Index)
	e.InTap, e.OutTap = s.traceOf(s.in), s.traceOf(s.out)
	e.Host = s.Host
	return e, err
}

func (s *Switch) Close() { s.close() }
