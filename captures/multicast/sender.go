package multicast

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"hilrig/captures/multicast/drops"
	"hilrig/captures/multicast/firewall"
	"hilrig/captures/multicast/netstate"
	"hilrig/devices/host"
)

// Sender sends a burst and watches it leave. Call Send, Finish and Close, in that order.
type Sender struct {
	watch
	burst  Burst
	socket *socket
	tap    *tap
	source netip.Addr
	sent   Sent
}

// OpenSender gets ready to send the flow's burst. If the flow names a source
// that is one of the host's addresses, the burst comes from it.
func OpenSender(from Endpoint, flow Flow, burst Burst) (*Sender, error) {
	if err := burst.Check(); err != nil {
		return nil, err
	}
	s := &Sender{burst: burst}
	err := s.find(from, flow)
	if err == nil {
		err = together(s.begin, s.tapping(&s.tap, s.Link, tapOptions{}), func() error { return s.inside(s.openSocket) })
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("send from %s: %w", from, err)
	}
	return s, nil
}

func (s *Sender) openSocket() (err error) {
	if s.socket, err = newSendingSocket(s.flow, s.chosen(), s.burst); err != nil {
		return err
	}
	if source := s.flow.Source; source.IsValid() && unix.Bind(s.socket.fd, sockaddr(netip.AddrPortFrom(source, 0), s.Link.Index)) == nil {
		s.source = source
		return nil
	}
	// Connecting makes the kernel choose the source address, and sends nothing.
	trial, err := newSendingSocket(s.flow, s.chosen(), s.burst)
	if err != nil {
		return err
	}
	defer trial.close()
	if unix.Connect(trial.fd, sockaddr(s.flow.Group, s.Link.Index)) == nil {
		s.source = trial.local().Addr()
	}
	return nil
}

func newSendingSocket(flow Flow, link int, burst Burst) (*socket, error) {
	s, err := newSocket(flow, unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	return s.unless(s.aim(link, burst))
}

// Source is the address that the burst will come from. It is not valid if the
// host has no way to send.
func (s *Sender) Source() netip.Addr { return s.source }

// Send sends the burst. A refusal by the kernel is in Sent, and is no error.
func (s *Sender) Send(ctx context.Context) (Sent, error) {
	var err error
	s.sent, err = s.socket.send(ctx, s.burst)
	s.sent.Source = netip.AddrPortFrom(cmp.Or(s.source, s.sent.Source.Addr()), s.sent.Source.Port())
	return s.sent, err
}

// SendAgain sends a second burst for a promiscuous tap, under the id that the
// given flow has. Half of it is small, to show a loss that depends on size.
func (s *Sender) SendAgain(ctx context.Context, flow Flow) error {
	burst := s.burst
	burst.Count, burst.Interval, burst.mixed = DefaultBurst().Count, DefaultBurst().Interval, true
	s.socket.flow = flow
	_, err := s.socket.send(ctx, burst)
	return err
}

// drain gives the burst time to pass the qdisc.
func (s *Sender) drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	_ = host.Until(ctx, func() bool { // what is still queued then is evidence
		queued, err := unix.IoctlGetInt(s.socket.fd, unix.SIOCOUTQ)
		return err != nil || queued == 0
	})
}

// Finish returns the evidence. lost asks for the slower detail that a failure needs.
func (s *Sender) Finish(lost bool) (*SenderEvidence, error) {
	e := &SenderEvidence{Burst: s.burst, Sent: s.sent, Tap: s.traceOf(s.tap)}
	err := s.end(lost, func() error {
		probe := firewall.Datagram(s.sent.Source, s.flow.Group, s.burst.TTL, s.burst.Size)
		s.try(drops.Datagram, probe, netstate.Link{}, s.Link, firewall.Output, firewall.Postrouting, firewall.Egress)
		if uplink := s.uplink(); uplink.Index != 0 {
			if s.Link.Bridge != nil {
				s.try(drops.Datagram, probe, netstate.Link{}, uplink, firewall.BridgeOutput, firewall.BridgePostrouting)
			}
			s.try(drops.Datagram, probe, netstate.Link{}, uplink, firewall.Egress)
		}
		joined, err := memberships(s.flow)
		_, e.Member = membershipOn(joined, s.Link.Index)
		return err
	})
	e.Host = s.Host
	return e, err
}

func (s *Sender) Close() {
	s.socket.close()
	s.close()
}
