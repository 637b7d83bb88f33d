package dfu

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"hilrig/devices/usb"
)

// Requests.
const (
	Detach = iota
	Download
	Upload
	GetStatus
	ClearStatus
	GetState
	Abort
)

// States.
const (
	AppIdle = iota
	AppDetach
	Idle
	Sync
	Busy
	DownloadIdle
	ManifestSync
	Manifest
	WaitReset
	UploadIdle
	Failed
)

// DfuSe commands, which are sent as block 0.
const (
	SetAddress = 0x21
	ErasePage  = 0x41
	// FirstBlock is the block number that stands for the address that was set.
	FirstBlock = 2
)

// busyTimeout bounds one erase or write, however long the device says that it takes.
const busyTimeout = time.Minute

// Client drives one DFU interface, which the caller has claimed.
type Client struct {
	Handle usb.Handle
	Function
	Interface int
}

func (c Client) out(request uint8, value int, data []byte) error {
	_, err := c.Handle.Control(0x21, request, uint16(value), uint16(c.Interface), data)
	return err
}

type status struct {
	result, state byte
	wait          time.Duration
}

func (c Client) status() (status, error) {
	var reply [6]byte
	var n int
	var err error
	for range 3 { // some parts stall a poll that comes early
		if n, err = c.Handle.Control(0xa1, GetStatus, 0, uint16(c.Interface), reply[:]); !errors.Is(err, usb.ErrStall) {
			break
		}
	}
	if err == nil && n < len(reply) {
		err = errors.New("the device's status is cut short")
	}
	return status{reply[0], reply[4], time.Duration(binary.LittleEndian.Uint32(reply[:])>>8) * time.Millisecond}, err
}

func (s status) err() error {
	if s.result == 0 && s.state != Failed {
		return nil
	}
	words := map[byte]string{
		1: "the image is not for this device", 2: "the image fails its checks", 3: "it cannot write", 4: "it cannot erase",
		5: "the erase did not take", 6: "programming failed", 7: "its verify failed", 8: "the address is out of range",
		9: "the image ends too soon", 10: "its firmware is corrupt", 11: "a vendor's error, such as read protection",
	}
	return fmt.Errorf("the device reports DFU status %d: %s", s.result, cmp.Or(words[s.result], "it refused the request"))
}

// await polls, as slowly as the device asks, until it is in one of the states.
func (c Client) await(ctx context.Context, states ...byte) error {
	ctx, cancel := context.WithTimeoutCause(ctx, busyTimeout, fmt.Errorf("the device is still busy after %v", busyTimeout))
	defer cancel()
	for manifesting := false; ctx.Err() == nil; {
		s, err := c.status()
		if err != nil && manifesting && !c.Tolerant {
			return nil // it has had its time, and need answer nothing more until it is reset
		}
		manifesting = s.state == Manifest
		if err = cmp.Or(err, s.err()); err != nil || slices.Contains(states, s.state) {
			return err
		}
		select {
		case <-time.After(s.wait):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// send sends one block, and waits until the device is in one of the states.
func (c Client) send(ctx context.Context, block int, data []byte, states ...byte) error {
	if err := c.out(Download, block, data); errors.Is(err, usb.ErrStall) {
		s, _ := c.status()
		return cmp.Or(s.err(), err)
	} else if err != nil {
		return err
	}
	return c.await(ctx, states...)
}

// Settle ends whatever the device was doing, such as an earlier flash that was cut off.
func (c Client) Settle(ctx context.Context) error {
	s, err := c.status()
	switch {
	case err != nil || s.state == Idle:
		return err
	case s.state == Failed:
		err = c.out(ClearStatus, 0, nil)
	case s.state == Busy:
		if err = c.await(ctx, DownloadIdle); err != nil {
			break
		}
		fallthrough
	default:
		err = c.out(Abort, 0, nil)
	}
	if err != nil {
		return err
	}
	return c.await(ctx, Idle)
}

// Detach asks an application to start its bootloader. The device may be gone
// before it answers, so only its return shows whether that worked.
func (c Client) Detach() {
	const waitMilliseconds = 1000
	_ = c.out(Detach, waitMilliseconds, nil)
	if !c.Detaches {
		_ = c.Handle.Reset()
	}
}

// Write sends an image to a plain DFU device. Finish ends it.
func (c Client) Write(ctx context.Context, data []byte, wrote func(int)) (blocks int, err error) {
	for chunk := range slices.Chunk(data, c.TransferSize) {
		if err := c.send(ctx, blocks, chunk, DownloadIdle); err != nil {
			return 0, fmt.Errorf("write at offset %d: %w", blocks*c.TransferSize, err)
		}
		blocks++
		wrote(len(chunk))
	}
	return blocks, nil
}

// Finish has the device take the image that Write sent. A device may leave the
// bus as it does so, which is no error.
func (c Client) Finish(ctx context.Context, blocks int) error {
	if err := c.send(ctx, blocks, nil, Idle, WaitReset); err != nil && !errors.Is(err, usb.ErrAbsent) {
		return fmt.Errorf("finish the download: %w", err)
	}
	return nil
}

// Read returns up to size bytes from the start of a plain DFU device's memory.
func (c Client) Read(ctx context.Context, size int, read func(int)) ([]byte, error) {
	return c.upload(ctx, 0, size, read)
}

func (c Client) upload(ctx context.Context, block, size int, read func(int)) ([]byte, error) {
	var data []byte
	buffer := make([]byte, c.TransferSize)
	for n := len(buffer); n == len(buffer) && len(data) < size; block++ {
		var err error
		if n, err = c.Handle.Control(0xa1, Upload, uint16(block), uint16(c.Interface), buffer); cmp.Or(err, ctx.Err()) != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		got := buffer[:min(n, size-len(data))]
		data = append(data, got...)
		read(len(got))
	}
	return data, c.Settle(ctx)
}

func (c Client) command(ctx context.Context, code byte, address uint64) error {
	return c.send(ctx, 0, binary.LittleEndian.AppendUint32([]byte{code}, uint32(address)), DownloadIdle)
}

// Erase erases the DfuSe sector at an address.
func (c Client) Erase(ctx context.Context, address uint64) error {
	if err := c.command(ctx, ErasePage, address); err != nil {
		return fmt.Errorf("erase at %#x: %w", address, err)
	}
	return nil
}

// WriteAt writes to a DfuSe device.
func (c Client) WriteAt(ctx context.Context, address uint64, data []byte, wrote func(int)) error {
	for chunk := range slices.Chunk(data, c.TransferSize) {
		err := c.command(ctx, SetAddress, address)
		if err == nil {
			err = c.send(ctx, FirstBlock, chunk, DownloadIdle)
		}
		if err != nil {
			return fmt.Errorf("write at %#x: %w", address, err)
		}
		address += uint64(len(chunk))
		wrote(len(chunk))
	}
	return nil
}

// ReadAt reads from a DfuSe device, and never past the end of the range.
func (c Client) ReadAt(ctx context.Context, address uint64, size int, read func(int)) ([]byte, error) {
	var data []byte
	// A device may work a block's address out from the request's length, so a
	// short last block gets an address of its own.
	for _, part := range []int{size - size%c.TransferSize, size % c.TransferSize} {
		if part == 0 {
			continue
		}
		c.TransferSize = min(c.TransferSize, part)
		var got []byte
		err := c.command(ctx, SetAddress, address+uint64(len(data)))
		if err == nil {
			err = c.Settle(ctx)
		}
		if err == nil {
			got, err = c.upload(ctx, FirstBlock, part, read)
		}
		if err != nil {
			return nil, fmt.Errorf("read at %#x: %w", address+uint64(len(data)), err)
		}
		data = append(data, got...)
	}
	return data, nil
}

// Leave has a DfuSe device start the program whose vector table is at address.
// The device may be gone before it answers.
func (c Client) Leave(ctx context.Context, address uint64) error {
	if err := c.command(ctx, SetAddress, address); err != nil {
		return fmt.Errorf("leave the bootloader: %w", err)
	}
	if c.out(Download, FirstBlock, nil) == nil {
		_, _ = c.status()
	}
	return nil
}
