// Package firewall reads a namespace's nftables rules, those of iptables-nft
// among them, and works out which rule or policy drops a given packet.
package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"hilrig/captures/multicast/netstate"
)

// Ruleset is the rules as they stood at one moment.
type Ruleset struct {
	chains map[name]*chain
	hooked []*chain // base chains, by priority
	sets   map[name][]element
}

// name identifies a table, or a chain or a set in one.
type name struct {
	family       byte
	table, inner string
}

type chain struct {
	name
	hook, priority int
	devices        []string // of an ingress or egress chain
	dropByDefault  bool
	rules          []rule
}

type rule struct {
	handle int
	steps  []step
	// counted is the rule's packet counter, or -1 if it has none.
	counted int
}

// step is one expression of a rule.
type step struct {
	kind string
	netstate.Attrs
}

func (s step) number(attribute uint16) int { return number(s.Get(attribute)) }

// number reads 32 bits, so that no register or offset is negative.
func number(a netstate.Attrs) int { return int(uint32(a.BigEndian())) }

// element is one entry of a set or a map.
type element struct {
	key, last []byte // last is set for a range of concatenated keys
	ends      bool   // it closes an interval
	data      netstate.Attrs
}

// Attribute numbers from linux/netfilter/nf_tables.h.
const (
	hookDevices   = 4
	elementKeyEnd = 10
	headerSize    = 4
)

func dump(kind int, family byte, attributes ...*nl.RtAttr) ([][]byte, error) {
	request := []byte{family, headerSize - 1: 0}
	for _, a := range attributes {
		request = append(request, a.Serialize()...)
	}
	return netstate.Dump(unix.NETLINK_NETFILTER, unix.NFNL_SUBSYS_NFTABLES<<8|kind, request)
}

// Read reads the rules of the calling thread's network namespace.
func Read() (*Ruleset, error) {
	var answers [3][][]byte
	for i, kind := range []int{unix.NFT_MSG_GETTABLE, unix.NFT_MSG_GETCHAIN, unix.NFT_MSG_GETRULE} {
		var err error
		if answers[i], err = dump(kind, unix.NFPROTO_UNSPEC); errors.Is(err, unix.EPERM) {
			return nil, errors.New("reading them needs CAP_NET_ADMIN")
		} else if err != nil {
			return nil, fmt.Errorf("read nftables: %w", err)
		}
	}
	dormant := map[name]bool{}
	for _, m := range answers[0] {
		a := netstate.Attrs(m).After(headerSize)
		dormant[name{family: m[0], table: a.Get(unix.NFTA_TABLE_NAME).Text()}] = a.Get(unix.NFTA_TABLE_FLAGS).BigEndian()&unix.NFT_TABLE_F_DORMANT != 0
	}
	r := &Ruleset{chains: map[name]*chain{}, sets: map[name][]element{}}
	for _, m := range answers[1] {
		c, hooked := parseChain(m)
		r.chains[c.name] = c
		if hooked && !dormant[name{family: c.family, table: c.table}] {
			r.hooked = append(r.hooked, c)
		}
	}
	slices.SortStableFunc(r.hooked, func(a, b *chain) int { return cmp.Compare(a.priority, b.priority) })
	for _, m := range answers[2] {
		a := netstate.Attrs(m).After(headerSize)
		if c := r.chains[name{m[0], a.Get(unix.NFTA_RULE_TABLE).Text(), a.Get(unix.NFTA_RULE_CHAIN).Text()}]; c != nil {
			c.rules = append(c.rules, parseRule(a))
		}
	}
	return r, nil
}

func parseChain(message []byte) (c *chain, hooked bool) {
	a := netstate.Attrs(message).After(headerSize)
	hook := a.Get(unix.NFTA_CHAIN_HOOK)
	c = &chain{
		name:          name{message[0], a.Get(unix.NFTA_CHAIN_TABLE).Text(), a.Get(unix.NFTA_CHAIN_NAME).Text()},
		hook:          hook.Get(unix.NFTA_HOOK_HOOKNUM).BigEndian(),
		priority:      int(int32(hook.Get(unix.NFTA_HOOK_PRIORITY).BigEndian())),
		dropByDefault: hook != nil && a.Get(unix.NFTA_CHAIN_POLICY).BigEndian() == verdictDrop,
		devices:       []string{hook.Get(unix.NFTA_HOOK_DEV).Text()},
	}
	for _, device := range hook.Get(hookDevices).All() {
		c.devices = append(c.devices, device.Text())
	}
	return c, hook != nil
}

func parseRule(a netstate.Attrs) rule {
	r := rule{handle: a.Get(unix.NFTA_RULE_HANDLE).BigEndian(), counted: -1}
	for _, e := range a.Get(unix.NFTA_RULE_EXPRESSIONS).All() {
		s := step{e.Get(unix.NFTA_EXPR_NAME).Text(), e.Get(unix.NFTA_EXPR_DATA)}
		if s.kind == "counter" {
			r.counted = s.Get(unix.NFTA_COUNTER_PACKETS).BigEndian()
		}
		r.steps = append(r.steps, s)
	}
	return r
}

// Since turns each rule's counter into its rise since an earlier reading.
func (r *Ruleset) Since(before *Ruleset) {
	for id, c := range r.chains {
		earlier := map[int]int{}
		if old := before.chains[id]; old != nil {
			for _, rule := range old.rules {
				earlier[rule.handle] = rule.counted
			}
		}
		for i, rule := range c.rules {
			if was := earlier[rule.handle]; was > 0 && rule.counted >= was {
				c.rules[i].counted -= was
			}
		}
	}
}

// elements reads a set the first time that a rule needs it.
func (r *Ruleset) elements(set name) ([]element, error) {
	if elements, ok := r.sets[set]; ok {
		return elements, nil
	}
	answers, err := dump(unix.NFT_MSG_GETSETELEM, set.family,
		nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_TABLE, nl.ZeroTerminated(set.table)),
		nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, nl.ZeroTerminated(set.inner)))
	if err != nil {
		return nil, err
	}
	var elements []element
	for _, m := range answers {
		for _, e := range netstate.Attrs(m).After(headerSize).Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			elements = append(elements, element{
				key:  e.Get(unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
				last: e.Get(elementKeyEnd, unix.NFTA_DATA_VALUE),
				ends: e.Get(unix.NFTA_SET_ELEM_FLAGS).BigEndian()&unix.NFT_SET_ELEM_INTERVAL_END != 0,
				data: e.Get(unix.NFTA_SET_ELEM_DATA),
			})
		}
	}
	r.sets[set] = elements
	return elements, nil
}
