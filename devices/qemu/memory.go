package qemu

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"time"
)

// blankFlash is a vector table and a program that sleeps for ever. With no
// program at all the processor would lock up.
func blankFlash() []byte {
	return []byte{
		0x00, 0x01, 0x00, 0x20, // the stack pointer
		0x09, 0x00, 0x00, 0x00, // the reset vector: address 8, in Thumb state
		0x30, 0xbf, // wfi
		0xfd, 0xe7, // b 8
	}
}

// save copies what a halted board must keep out of QEMU.
func (b *Board) save(ctx context.Context) error {
	if b.flashed {
		flash, err := b.dump(ctx, b.machine.flash)
		if err != nil {
			return fmt.Errorf("save the flash: %w", err)
		}
		b.flash, b.flashed = flash, false
	}
	storage, err := b.dump(ctx, b.machine.storage)
	if err != nil {
		return fmt.Errorf("save the storage region: %w", err)
	}
	b.storage = storage
	return nil
}

// dump reads a region, up to its last kilobyte that is not all zero.
func (b *Board) dump(ctx context.Context, r region) ([]byte, error) {
	err := b.running.call(ctx, "pmemsave", &memoryRange{Start: r.start, Size: r.size, File: b.path(dumpFile)})
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(b.path(dumpFile))
	if err != nil {
		return nil, err
	}
	if len(data) != int(r.size) {
		return nil, fmt.Errorf("QEMU wrote %d of %d bytes to %s; is the disk full?", len(data), r.size, b.dir)
	}
	for erased := make([]byte, 1<<10); bytes.HasSuffix(data, erased); {
		data = data[:len(data)-len(erased)]
	}
	return bytes.Clone(data), nil
}

// restore writes what the board holds into a new QEMU. It goes through the
// GDB stub, because QEMU would write a file from its command line again at
// every reset, over whatever had been flashed or stored since.
func (b *Board) restore(ctx context.Context) error {
	stub, err := new(net.Dialer).DialContext(ctx, "unix", b.path(stubSocket))
	if err != nil {
		return fmt.Errorf("restore the flash: %w", err)
	}
	defer stub.Close()
	if err = stub.SetDeadline(time.Now().Add(patience)); err == nil {
		err = writeMemory(stub, b.machine.flash.start, b.flash)
	}
	if err == nil {
		err = writeMemory(stub, b.machine.storage.start, b.storage)
	}
	if err != nil {
		return fmt.Errorf("restore the flash: %w", err)
	}
	return nil
}

func writeMemory(stub net.Conn, address uint32, data []byte) error {
	const most = 2000 // as hex, this fits QEMU's packets of 4096 bytes
	replies := bufio.NewReader(stub)
	for len(data) > 0 {
		n := min(len(data), most)
		body := fmt.Appendf(nil, "M%x,%x:%x", address, n, data[:n])
		var sum byte
		for _, c := range body {
			sum += c
		}
		if _, err := fmt.Fprintf(stub, "$%s#%02x", body, sum); err != nil {
			return err
		}
		const ok = "+$OK#9a"
		if reply, err := replies.Peek(len(ok)); err != nil {
			return err
		} else if string(reply) != ok {
			return fmt.Errorf("QEMU answered %q to a write at %#x", reply, address)
		}
		replies.Reset(stub)
		address, data = address+uint32(n), data[n:]
	}
	_, err := stub.Write([]byte("+"))
	return err
}
