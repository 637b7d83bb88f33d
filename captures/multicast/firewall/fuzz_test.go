package firewall

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// dropPort is the rule "udp dport 5000 drop", less its test of the protocol.
func dropPort() []byte {
	u32 := func(n int32) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
	list := nl.NewRtAttr(unix.NFTA_RULE_EXPRESSIONS, nil)
	add := func(kind string, numbers ...int32) *nl.RtAttr {
		e := list.AddRtAttr(unix.NFTA_LIST_ELEM, nil)
		e.AddRtAttr(unix.NFTA_EXPR_NAME, nl.ZeroTerminated(kind))
		data := e.AddRtAttr(unix.NFTA_EXPR_DATA, nil)
		for i, n := range numbers {
			data.AddRtAttr(i+1, u32(n))
		}
		return data
	}
	add("meta", unix.NFT_REG_2, unix.NFT_META_L4PROTO)
	add("payload", unix.NFT_REG_1, unix.NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2)
	add("cmp", unix.NFT_REG_1, unix.NFT_CMP_EQ).AddRtAttr(unix.NFTA_CMP_DATA, nil).AddRtAttr(unix.NFTA_DATA_VALUE, []byte{0x13, 0x88})
	add("immediate", unix.NFT_REG_VERDICT).AddRtAttr(unix.NFTA_IMMEDIATE_DATA, nil).
		AddRtAttr(unix.NFTA_DATA_VERDICT, nil).AddRtAttr(unix.NFTA_VERDICT_CODE, u32(verdictDrop))
	return list.Serialize()
}

func FuzzRule(f *testing.F) {
	trace := func(message []byte) []Verdict {
		c, _ := parseChain(append([]byte{unix.NFPROTO_INET, headerSize - 1: 0}, message...))
		c.hook, c.dropByDefault, c.rules = unix.NF_INET_LOCAL_IN, false, []rule{parseRule(message)}
		rules := &Ruleset{hooked: []*chain{c}, sets: map[name][]element{}}
		return rules.Trace(Datagram(netip.MustParseAddrPort("10.9.0.1:9"), netip.MustParseAddrPort("239.9.1.1:5000"), 1, 8), Stop{Hook: Input})
	}
	if verdicts := trace(dropPort()); len(verdicts) != 1 || !verdicts[0].Certain {
		f.Fatalf("the seed gives %+v", verdicts)
	}
	f.Add(dropPort())
	f.Fuzz(func(t *testing.T, message []byte) {
		if verdicts := trace(message); len(verdicts) > 1 {
			t.Errorf("one rule gives %+v", verdicts)
		}
	})
}
