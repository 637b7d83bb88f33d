package firewall

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Hook is a place where the kernel runs chains.
type Hook string

const (
	Ingress           Hook = "ingress"
	Prerouting        Hook = "prerouting"
	Input             Hook = "input"
	Forward           Hook = "forward"
	Output            Hook = "output"
	Postrouting       Hook = "postrouting"
	Egress            Hook = "egress"
	BridgePrerouting  Hook = "bridge prerouting"
	BridgeInput       Hook = "bridge input"
	BridgeForward     Hook = "bridge forward"
	BridgeOutput      Hook = "bridge output"
	BridgePostrouting Hook = "bridge postrouting"
)

// Device is an interface as rules see it.
type Device struct {
	Index int
	Name  string
}

// Stop is one hook on a packet's way, with the devices that it has there.
type Stop struct {
	Hook    Hook
	In, Out Device
}

// Verdict is a rule or a policy that drops a packet, or may.
type Verdict struct {
	Hook   Hook   `json:"hook"`
	Family string `json:"family"`
	Table  string `json:"table"`
	// Base is the chain on the hook, and Chain the one that holds the rule.
	Base   string `json:"base"`
	Chain  string `json:"chain"`
	Handle int    `json:"handle,omitempty"` // 0 for the policy
	// Certain is false when the way to it depends on something that the packet
	// does not settle, such as a rate limit.
	Certain bool `json:"certain"`
	// Counted is the rise in the rule's counter, if it has one.
	Counted int `json:"counted,omitempty"`
	// Diverts marks a rule that gives the packet another destination or device instead.
	Diverts bool `json:"diverts,omitempty"`
	// ReversePath marks a rule that tests the route back to the source.
	ReversePath bool `json:"reverse_path,omitempty"`
}

func (v Verdict) String() string {
	what := "the drop policy"
	if v.Handle != 0 {
		what = fmt.Sprintf("rule handle %d", v.Handle)
	}
	return fmt.Sprintf("%s of chain %s %s %s (%s hook)", what, v.Family, v.Table, v.Chain, v.Hook)
}

const (
	verdictDrop   = 0
	verdictAccept = 1
	inetIngress   = 5
	maxJumps      = 16 // the kernel's limit
)

func (c *chain) familyName() string {
	return map[byte]string{
		unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6",
		unix.NFPROTO_BRIDGE: "bridge", unix.NFPROTO_NETDEV: "netdev",
	}[c.family]
}

// runsAt reports whether a base chain sees a packet of one IP family at a stop.
func (c *chain) runsAt(s Stop, family byte) bool {
	var hooks []Hook // by number
	switch c.family {
	case unix.NFPROTO_NETDEV:
		hooks = []Hook{Ingress, Egress}
	case unix.NFPROTO_BRIDGE:
		hooks = []Hook{BridgePrerouting, BridgeInput, BridgeForward, BridgeOutput, BridgePostrouting}
	case unix.NFPROTO_INET, family:
		hooks = []Hook{Prerouting, Input, Forward, Output, Postrouting, inetIngress: Ingress}
	}
	switch {
	case slices.Index(hooks, s.Hook) != c.hook:
		return false
	case s.Hook == Ingress:
		return slices.Contains(c.devices, s.In.Name)
	case s.Hook == Egress:
		return slices.Contains(c.devices, s.Out.Name)
	}
	return true
}

// Trace takes a packet past each stop, and returns all that drops it or may.
// A rule whose counter did not rise (see Since) is taken not to have matched.
// Call it in the namespace that the rules were read from.
func (r *Ruleset) Trace(p Packet, stops ...Stop) []Verdict {
	var verdicts []Verdict
	for _, stop := range stops {
		for _, c := range r.hooked {
			if !c.runsAt(stop, p.family()) {
				continue
			}
			w := walk{rules: r, packet: p, stop: stop, base: c, budget: 1 << 20}
			if !w.run(c, true, 0) && c.dropByDefault {
				w.record(c, rule{}, true)
			}
			verdicts = append(verdicts, w.verdicts...)
		}
	}
	return verdicts
}

// walk follows a packet through one base chain and the chains that it calls.
type walk struct {
	rules    *Ruleset
	packet   Packet
	stop     Stop
	base     *chain
	verdicts []Verdict
	// diverted is set once an earlier rule may have taken the packet elsewhere.
	diverted bool
	// budget bounds the rules tried, since doubtful jumps are all followed.
	budget int
}

// run reports whether the chain surely settled the packet's fate. sure says
// whether the packet surely enters it.
func (w *walk) run(c *chain, sure bool, depth int) (settled bool) {
	if c == nil || depth > maxJumps {
		return false
	}
	for _, r := range c.rules {
		if w.budget--; w.budget < 0 {
			return true
		}
		m := machine{walk: w, sure: true}
		code, target := m.run(r)
		switch code {
		case unix.NFT_CONTINUE, unix.NFT_BREAK:
			continue
		case verdictDrop:
			w.record(c, r, sure && m.sure)
		case unix.NFT_JUMP, unix.NFT_GOTO:
			if w.run(w.rules.chains[name{c.family, c.table, target}], sure && m.sure, depth+1) && m.sure {
				return true
			}
			if code == unix.NFT_JUMP {
				continue
			}
		}
		if m.sure {
			w.diverted = w.diverted || !sure && code != verdictDrop
			return code >= 0
		}
		w.diverted = w.diverted || code != verdictDrop
	}
	return false
}

func (w *walk) record(c *chain, r rule, sure bool) {
	w.verdicts = append(w.verdicts, Verdict{
		Hook: w.stop.Hook, Family: c.familyName(), Table: c.table, Base: w.base.inner, Chain: c.inner,
		Handle: r.handle, Certain: sure && !w.diverted, Counted: max(r.counted, 0), Diverts: slices.ContainsFunc(r.steps, step.diverts),
		ReversePath: slices.ContainsFunc(r.steps, func(s step) bool {
			return s.kind == "fib" && s.number(unix.NFTA_FIB_FLAGS)&unix.NFTA_FIB_F_SADDR != 0 ||
				s.kind == "match" && s.Get(unix.NFTA_MATCH_NAME).Text() == "rpfilter"
		}),
	})
}
