package netstate

import (
	"bytes"
	"strings"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"pgregory.net/rapid"
)

func TestAttrsReadWhatNetlinkWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 9), 1, 6).Draw(t, "values")
		outer := nl.NewRtAttr(7|int(nl.NLA_F_NESTED), nil)
		for i, value := range values {
			outer.AddRtAttr(i, value)
		}
		a := Attrs(outer.Serialize())
		for i, value := range values {
			if got := a.Get(7, uint16(i)); got == nil || !bytes.Equal(got, value) {
				t.Fatalf("attribute %d is %x, want %x", i, got, value)
			}
		}
		if got := a.Get(7, 99, 1); got != nil {
			t.Fatalf("an absent attribute is %x", got)
		}
	})
}

func FuzzParsers(f *testing.F) {
	f.Add([]byte("2 eth0 : 2 V3\n010109EF 1 0:00000000 0\n2 eth0 0xef090101 0x0a090001 1 0\n"))
	f.Add([]byte{16: 8, 18: 3, 20: 'e', 23: 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		if link := parseLink(data); len(link.Name) > len(data) {
			t.Errorf("%+v", link)
		}
		var lines [][]string
		for line := range strings.Lines(string(data)) {
			if fields := strings.Fields(line); len(fields) > 0 {
				lines = append(lines, fields)
			}
		}
		if got := parseMemberships(lines, lines); len(got) > len(lines) {
			t.Errorf("%+v", got)
		}
	})
}
