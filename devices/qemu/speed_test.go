package qemu_test

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"hilrig/devices/host"
	"hilrig/devices/qemu"
	"hilrig/fixtures/firmware"
)

// BenchmarkCycle compares power-on, flash, read-back, a suite and power-off
// with QEMU running the same image from its command line.
func BenchmarkCycle(b *testing.B) {
	const last = "PROJECT EXECUTION SUCCESSFUL"
	bareArgs := append(strings.Fields(qemu.Program+" -M lm3s6965evb -icount shift=6,align=off,sleep=off -nodefaults -display none -serial stdio -kernel"),
		firmware.Write(b, "pass.elf"))
	var ours, bare time.Duration
	for b.Loop() {
		began := time.Now()
		u := open(b, lm3s, nil) // a blank one, so that no earlier image can print the last line
		u.run("pass.elf")
		u.expect(last)
		u.power(false)
		ours += time.Since(began)

		began = time.Now()
		r, w := io.Pipe()
		p, err := host.Start(host.Command{Args: bareArgs, Stdout: w})
		must(b, err)
		for lines := bufio.NewScanner(r); lines.Scan() && lines.Text() != last; {
		}
		r.Close()
		_, err = p.Kill()
		must(b, err)
		bare += time.Since(began)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "ms")
	b.ReportMetric(float64(ours)/float64(bare), "x-bare")
}
