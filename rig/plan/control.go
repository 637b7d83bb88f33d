package plan

import (
	"net/netip"
	"strings"

	"hilrig/profiles/yamlfile"
)

// Control is a test of the environment. It runs when its suite fails or skips,
// and adds a note to the rows without changing their status.
type Control struct {
	Multicast *MulticastControl `yaml:"multicast" json:"multicast"`
}

// MulticastControl is a path for rig multicast check. An end is a NIC of the
// bench, or [NETNS:]IF.
type MulticastControl struct {
	At     yamlfile.At `yaml:"-" json:"-"`
	From   string      `yaml:"from" json:"from"`
	To     string      `yaml:"to" json:"to"`
	Group  string      `yaml:"group" json:"group"`
	Switch string      `yaml:"switch" json:"switch,omitempty"`
}

// resolveControl checks the suite's control, and fills in its parameters.
func (s *Suite) resolveControl(params Vars) error {
	if s.Control == nil {
		return nil
	}
	m := s.Control.Multicast
	if m == nil || m.From == "" || m.To == "" || m.Group == "" {
		return s.At.Key("control").Errorf(`write a control as {multicast: {from: eth0, to: eth1, group: "239.1.1.1:5000"}}`)
	}
	for _, text := range []*string{&m.From, &m.To, &m.Group, &m.Switch} {
		if err := checkNames(m.At, params, nil, *text); err != nil {
			return err
		}
		if *text = params.Fill(*text); strings.HasSuffix(*text, ":") {
			return m.At.Errorf("%q lacks what follows the colon", *text)
		}
	}
	if group, err := netip.ParseAddrPort(m.Group); err != nil || !group.Addr().IsMulticast() || group.Port() == 0 {
		return m.At.Key("group").Errorf("%q is not a multicast address and a port, such as 239.1.1.1:5000", m.Group)
	}
	return nil
}
