package firewall

import (
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// TestTraceAgreesWithTheKernel sends a datagram through each set of output rules.
// A certain verdict, or none, must be what the kernel did.
func TestTraceAgreesWithTheKernel(t *testing.T) {
	const (
		passes = iota
		drops
		doubtful
	)
	group := netip.MustParseAddrPort("239.9.1.1:5000")
	for rules, want := range map[string]int{
		"udp dport 5000 drop":                                       drops,
		"udp dport != 5000 drop":                                    passes,
		"udp dport > 4999 counter reject":                           drops,
		"udp dport != 4000-6000 drop":                               passes,
		"tcp dport 5000 drop":                                       passes,
		"ip6 daddr ff00::/8 drop":                                   passes,
		"ip daddr 224.0.0.0/4 log drop":                             drops,
		"ip daddr { 10.0.0.0/8, 239.9.0.0/16 } drop":                drops,
		"ip daddr { 10.0.0.0/8, 239.9.2.0/24 } drop":                passes,
		"udp dport { 10-4999, 5001-6000 } drop":                     passes,
		"udp dport != { 53, 5000 } drop":                            passes,
		"ip daddr . udp dport { 239.9.1.1 . 5000 } drop":            drops,
		"udp dport vmap { 5000 : jump bad, 53 : accept }":           drops,
		`oifname "l*" ip ttl < 2 drop`:                              drops,
		"policy drop":                                               drops,
		"policy drop; oif lo accept":                                passes,
		"policy drop; ct state established,related accept":          drops,
		"policy drop; fib daddr type multicast accept":              passes,
		"policy drop; jump good":                                    passes,
		"jump back; drop":                                           drops,
		"goto back; drop":                                           passes,
		"return; drop":                                              passes,
		"meta mark 7 counter drop":                                  passes,
		"meta mark 7 drop":                                          doubtful,
		"policy drop; limit rate 1/second accept":                   doubtful,
		"policy drop; meta mark 0 jump good":                        doubtful,
		"policy drop; meta mark vmap { 0 : accept }":                doubtful,
		"policy drop; meta mark 7 counter accept; meta mark 7 drop": drops,
	} {
		nft := exec.Command("nft", "-f", "-")
		nft.Stdin = strings.NewReader("flush ruleset\ntable inet t { chain bad { drop; }; chain good { accept; }; chain back { return; }; " +
			"chain out { type filter hook output priority 0; " + rules + "; }; }\n")
		if out, err := nft.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", rules, err, out)
		}
		before, err1 := Read()
		conn, err2 := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}) // which sends on lo
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		_, sendErr := conn.WriteToUDPAddrPort([]byte("x"), group)
		conn.Close()
		after, err := Read()
		if err != nil {
			t.Fatal(err)
		}
		after.Since(before)
		verdicts := after.Trace(Datagram(conn.LocalAddr().(*net.UDPAddr).AddrPort(), group, 1, 1), Stop{Hook: Output, Out: Device{1, "lo"}})
		got := passes
		if slices.ContainsFunc(verdicts, func(v Verdict) bool { return v.Certain }) {
			got = drops
		} else if len(verdicts) > 0 {
			got = doubtful
		}
		if got != want || got == drops && !errors.Is(sendErr, syscall.EPERM) || got == passes && sendErr != nil {
			t.Errorf("%s: got %v, want %d; the kernel said %v", rules, verdicts, want, sendErr)
		}
	}
}
