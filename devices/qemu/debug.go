package qemu

import (
	"context"
	"io"
	"net"
	"strings"
)

// serveDebuggers relays each debugger to QEMU's stub. Standing between them
// lets the board save a new image before it runs, since a lockup ends QEMU and
// all that it holds, and lets a debugger reach a board that has locked up.
func (b *Board) serveDebuggers() {
	for {
		debugger, err := b.debug.Accept()
		if err != nil {
			return
		}
		b.relay(debugger)
	}
}

// relay returns when either side hangs up. A debugger that cannot be attached
// sees what it would on a dead board: a closed connection.
func (b *Board) relay(debugger net.Conn) {
	defer debugger.Close()
	stub, err := b.attach()
	if err != nil {
		return
	}
	defer stub.Close()
	b.serving.Go(func() {
		_, _ = io.Copy(debugger, stub)
		debugger.Close()
	})
	buffer := make([]byte, 32<<10)
	var last byte
	for {
		n, err := debugger.Read(buffer)
		if err != nil {
			return
		}
		for _, c := range buffer[:n] {
			// The protocol escapes a $ everywhere but at the start of a packet.
			if last == '$' && b.beforePacket(c) != nil {
				return
			}
			last = c
		}
		if _, err := stub.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (b *Board) attach() (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.halt(context.Background()); err != nil {
		return nil, err
	}
	return net.Dial("unix", b.path(stubSocket))
}

// beforePacket is given the first letter of a debugger's packet.
func (b *Board) beforePacket(letter byte) error {
	const writes, mayResume = "MX", "cCsSDkv"
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case strings.IndexByte(writes, letter) >= 0:
		b.flashed = true
	case strings.IndexByte(mayResume, letter) >= 0 && b.flashed && b.running != nil:
		return b.save(context.Background())
	}
	return nil
}
