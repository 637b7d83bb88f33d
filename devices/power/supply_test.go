package power_test

import (
	"context"
	"net"
	"testing"

	"hilrig/devices/console"
	"hilrig/devices/meter"
	"hilrig/devices/power"
	"hilrig/fixtures/emulated"
)

func TestSupplies(t *testing.T) {
	for _, dialect := range []string{"", "siglent"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		outputs := &emulated.Outputs{}
		go emulated.Supply(l, outputs, dialect != "")
		output := func(n int) *meter.SCPI {
			return &meter.SCPI{
				Output: meter.Output{Channel: n, Dialect: dialect}, Supply: l.Addr().String(),
				Dial: func(ctx context.Context) (console.Conn, error) { return console.OpenTCP(ctx, l.Addr().String()) },
			}
		}
		outputs.Force(2, true)
		if r, err := output(2).Read(t.Context()); r.Amps != 0.2 || r.Volts != 5 || err != nil {
			t.Errorf("dialect %q: read %+v, %v", dialect, r, err)
		}
		conform(t, subject{driver: func(n int) power.Driver { return output(n) }, outputs: outputs, remove: func() { l.Close() }})
	}
}
