package console

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWait scans a log that comes over TCP, beside only reading it. The
// cost is flat if the two sizes give the same rate.
func BenchmarkWait(b *testing.B) {
	const plainLine = "[00:00:01.234,567] <inf> net_if: iface 1 rx 1514 bytes from 192.0.2.7\r\n"
	for _, c := range []struct{ name, line, want string }{
		{"text", plainLine, "joined 239"},
		{"groups", plainLine, `(?P<n>\w+) joined (?P<group>[\d.]+)`},
		{"either", plainLine, `(?i)JOINED|FATAL ERROR`},
		{"colour", "[00:00:01.234,567] \x1b[1;33m<wrn> net_if: iface 1 rx 1514 bytes from 192.0.2.7\x1b[0m\r\n", "joined 239"},
		{"no-newline", "0123456789abcdef", "joined 239"},
	} {
		for _, mib := range []int{8, 64} {
			b.Run(fmt.Sprintf("%s/%dMiB", c.name, mib), func(b *testing.B) {
				log := []byte(strings.Repeat(c.line, mib<<20/len(c.line)) + "dut joined 239.1.1.1\r\n")
				var ours, bare time.Duration
				for b.Loop() {
					ours += overTCP(b, log, func(dial Dial) {
						s := Follow(dial, Options{}, nil)
						defer s.Close()
						expect(b, s, Query{Want: c.want})
					})
					bare += overTCP(b, log, func(dial Dial) {
						conn, err := dial(b.Context())
						must(b, err)
						defer conn.Close()
						_, _ = io.CopyN(io.Discard, conn, int64(len(log)))
					})
				}
				b.ReportMetric(float64(mib*b.N)/ours.Seconds(), "MiB/cpu-s")
				b.ReportMetric(float64(ours)/float64(bare), "x-read")
			})
		}
	}
}

// overTCP returns the CPU time that it takes to serve a log and consume it.
func overTCP(b *testing.B, log []byte, consume func(Dial)) time.Duration {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			_, _ = conn.Write(log)
			conn.Close()
		}
	}()
	began := cpuTime()
	consume(func(ctx context.Context) (Conn, error) { return OpenTCP(ctx, l.Addr().String()) })
	return cpuTime() - began
}

// BenchmarkRoundTrip sends a line and awaits its reply, beside a bare write and read.
func BenchmarkRoundTrip(b *testing.B) {
	reply := func(line string) string { return line + "\r\nid=1234abcd\r\n" }
	ourWire, bareWire := newWire(b), newWire(b)
	ourWire.answer(reply)
	bareWire.answer(reply)
	s := ourWire.follow(Options{})
	port, err := OpenSerial(bareWire.path, DefaultBaud)
	must(b, err)
	defer port.Close()
	var ours, bare time.Duration
	buffer := make([]byte, len(reply("get id")))
	for b.Loop() {
		began := time.Now()
		expect(b, s, Query{Send: new("get id"), Want: `id=(?P<id>\w{8})`})
		ours += time.Since(began)
		began = time.Now()
		_, _ = port.WriteString("get id\r")
		_, err := io.ReadFull(port, buffer)
		must(b, err)
		bare += time.Since(began)
	}
	b.ReportMetric((ours-bare).Seconds()*1000/float64(b.N), "ms-added")
	b.ReportMetric(float64(ours)/float64(bare), "x-bare")
}

// BenchmarkThirtyTwoConsoles plays ports at 1 Mbaud that, like a UART, drop what finds no room.
func BenchmarkThirtyTwoConsoles(b *testing.B) {
	const ports, tick, perTick, ticks = 32, 5 * time.Millisecond, 500, 400
	var fars []int
	var read atomic.Int64
	var readers sync.WaitGroup
	var streams []*Stream
	for range ports {
		w := newWire(b)
		s := w.follow(Options{})
		fars, streams = append(fars, int(w.far.Fd())), append(streams, s)
		must(b, unix.SetNonblock(fars[len(fars)-1], true))
		r := s.From(s.Now())
		readers.Go(func() {
			for c, err := r.Next(b.Context()); err == nil; c, err = r.Next(b.Context()) {
				read.Add(int64(len(c.Data)))
			}
		})
	}
	began, data := cpuTime(), make([]byte, perTick)
	for b.Loop() {
		clock := time.Tick(tick)
		for range ticks {
			<-clock
			for _, far := range fars {
				_, _ = unix.Write(far, data)
			}
		}
	}
	for _, s := range streams {
		s.Now()
		s.Close()
	}
	readers.Wait()
	b.ReportMetric(float64(int64(b.N*ports*perTick*ticks)-read.Load()), "bytes-lost")
	b.ReportMetric(float64(cpuTime()-began)/float64(b.Elapsed()), "cpus")
}
