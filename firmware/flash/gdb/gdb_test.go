package gdb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"hilrig/firmware"
)

// recording is a server whose side of the session is fixed.
type recording struct {
	io.Reader
	sent bytes.Buffer
}

func (r *recording) Write(data []byte) (int, error) { return r.sent.Write(data) }

func (*recording) Close() error { return nil }

func packets(bodies ...string) (stream string) {
	for _, body := range bodies {
		stream += fmt.Sprintf("+$%s#%02x", body, checksum([]byte(body)))
	}
	return stream
}

func TestRegistersOfRISCV(t *testing.T) {
	const zero = "0*," // 16 digits
	registers := zero + "efbe008000000000" + strings.Repeat(zero, 30) + "7856008001000000"
	server := &recording{Reader: strings.NewReader("-$noise#00" + packets(
		"T02thread:01;", "PacketSize=1000;qXfer:features:read+", "m<architecture>riscv", "l:rv64</architecture>", "O6869", registers))}
	var log strings.Builder
	c, err := Open(t.Context(), server, &log)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if got, err := c.Registers(); err != nil || got != (firmware.Registers{PC: 0x180005678, LR: 0x8000beef}) || log.String() != "hi" {
		t.Errorf("got %+x, %v, and the output %q", got, err, log.String())
	}
	if !strings.HasPrefix(server.sent.String(), "+$qSupported#37$qSupported#37-") {
		t.Errorf("no resend, or no refusal of the damaged packet: %q", server.sent.String())
	}
}

func TestCancelEndsAWait(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.ReadFull(theirs, make([]byte, len("+$qSupported#37")))
		cancel()
	}()
	if _, err := Open(ctx, ours, io.Discard); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestEscapeFitsAndComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.SampledFrom([]byte("#$}*a\x03")), 1, 300).Draw(t, "data")
		room := rapid.IntRange(80, 400).Draw(t, "room")
		escaped, taken := escape(data, room)
		back, err := expand(escaped)
		if err != nil || taken == 0 || len(escaped) > room || bytes.ContainsAny(escaped, "#$*") || !bytes.Equal(back, data[:taken]) {
			t.Fatalf("got %q for %d bytes, %v", escaped, taken, err)
		}
	})
}

func FuzzReplies(f *testing.F) {
	f.Add(`l<memory-map><memory type="flash" start="0" length="0x800"><property name="blocksize">0x400</property></memory></memory-map>`, "0* ")
	f.Fuzz(func(t *testing.T, first, second string) {
		stream := packets("qXfer:memory-map:read+;qXfer:features:read+", first, second, first, second, first, second)
		c, err := Open(t.Context(), &recording{Reader: strings.NewReader(stream)}, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		regions, _ := c.MemoryMap()
		for _, r := range regions {
			if r.End < r.Start {
				t.Fatalf("got the region %+v", r)
			}
		}
		_, _ = c.Read(0, 2, func(int) {})
		_, _ = c.Registers()
		_, _ = c.Holds(0, nil)
	})
}
