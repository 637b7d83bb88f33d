package meter

import (
	"bufio"
	"io"
	"math"
	"strings"
	"testing"
)

func FuzzSupplyReplies(f *testing.F) {
	f.Add("2\n+1.000000E-01\r\nON\n", false)
	f.Add("9.9E37\n0x14\n", true)
	f.Add("0.1\n0x24\n", true)
	f.Fuzz(func(t *testing.T, replies string, isSiglent bool) {
		supply := &SCPI{Output: Output{Channel: 2, Dialect: map[bool]string{true: siglent}[isSiglent]}}
		c := &talk{SCPI: supply, ctx: t.Context(), out: io.Discard, in: bufio.NewScanner(strings.NewReader(replies))}
		c.choose()
		if amps := c.number("MEAS:CURR?"); c.err == nil && (math.IsNaN(amps) || math.IsInf(amps, 0)) {
			t.Errorf("%g was taken for a reading", amps)
		}
		c.isOn()
	})
}
