package captures

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/devices"
)

const (
	tagSize    = 4
	cookedSize = 16
	// drainLimit bounds the wait for the kernel to hand over its last block.
	drainLimit = 5 * time.Second
	// followEvery is how often a tap looks for an interface that is down or gone.
	followEvery = 20 * time.Millisecond
)

// ring is a TPACKET_V3 buffer shared with the kernel, which hands over a block
// when it is full or has waited long enough.
type ring struct {
	memory    []byte
	blockSize int
	next      int // offset of the block to read
	// Counts of frames: put in by the kernel, refused for lack of room, and read.
	queued, dropped, read uint64
}

func (r *ring) open(socket, size int) error {
	if size < MinRing || size > MaxRing {
		return fmt.Errorf("a buffer of %d bytes is outside %d MiB to %d MiB", size, MinRing>>20, MaxRing>>20)
	}
	// A trickle uses up one block for each wait, so a longer wait rides out a
	// longer stall of the reader. A shorter one ends a capture sooner.
	waitMS := uint32(10)
	if r.blockSize = 128 << 10; size > SmallRing {
		r.blockSize, waitMS = 512<<10, 50
	}
	blocks := size / r.blockSize
	err := errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3),
		unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_RESERVE, tagSize),
		unix.SetsockoptTpacketReq3(socket, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{
			Block_size: uint32(r.blockSize), Block_nr: uint32(blocks),
			Frame_size: uint32(r.blockSize), Frame_nr: uint32(blocks), Retire_blk_tov: waitMS,
		}))
	if err == nil {
		r.memory, err = unix.Mmap(socket, 0, blocks*r.blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("set up a %d MiB buffer: %w", size>>20, err)
	}
	return nil
}

func (r *ring) unmap() error {
	if r.memory == nil {
		return nil
	}
	return unix.Munmap(r.memory)
}

// count adds the kernel's counts, which each reading resets.
func (r *ring) count(socket int) error {
	stats, err := unix.GetsockoptTpacketStatsV3(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return fmt.Errorf("read the drop count: %w", err)
	}
	r.queued += uint64(stats.Packets - stats.Drops)
	r.dropped += uint64(stats.Drops)
	return nil
}

// Frames can be called once. It hands over a frame up to 10 ms after it arrived
// (50 ms with a large ring), with the time at which it did.
func (t *Tap) Frames(ctx context.Context, each func(devices.Frame) error) (lost uint64, err error) {
	return t.blocks(ctx, func(b block) error {
		var r pcap.Record
		for b.next(&r) {
			if err := each(devices.Frame{Time: time.Unix(0, r.Time), Data: r.Data, Length: r.Length, Way: r.Way}); err != nil {
				return err
			}
		}
		return nil
	})
}

// blocks is Frames, a block at a time.
func (t *Tap) blocks(ctx context.Context, each func(block) error) (lost uint64, err error) {
	if err = t.readUntil(ctx, each); err == nil {
		err = t.drain(each)
	}
	if err != nil {
		err = fmt.Errorf("%s: capture: %w", t.spec, err)
	}
	return t.ring.dropped, err
}

func (t *Tap) readUntil(ctx context.Context, each func(block) error) error {
	// The runtime's poller refuses a socket with an error pending, as this one
	// has when its link goes down. So wait in poll, with an event to end it.
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make an event: %w", err)
	}
	wake := os.NewFile(uintptr(event), "wake")
	defer wake.Close()
	defer context.AfterFunc(ctx, func() { _, _ = wake.Write([]byte{0: 1, 7: 0}) })()

	watched := []unix.PollFd{{Fd: int32(t.socket), Events: unix.POLLIN}, {Fd: int32(event), Events: unix.POLLIN}}
	for up := true; ctx.Err() == nil; {
		if took, err := t.take(each); err != nil {
			return err
		} else if took {
			continue
		}
		limit := -time.Millisecond
		if !up {
			limit = followEvery
		}
		wentDown, err := t.wait(watched, limit)
		if err == nil && (wentDown || !up) {
			var missed bool
			if up, missed, err = t.follow(); missed {
				t.ring.dropped++
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain shuts out new frames, and reads as many as the kernel says it let in.
func (t *Tap) drain(each func(block) error) error {
	if err := errors.Join(attach(t.socket, []bpf.Instruction{bpf.RetConstant{}}), t.ring.count(t.socket)); err != nil {
		return err
	}
	watched := []unix.PollFd{{Fd: int32(t.socket), Events: unix.POLLIN}}
	for idle := time.Duration(0); t.ring.read < t.ring.queued; {
		took, err := t.take(each)
		if err == nil && !took {
			if idle += followEvery; idle > drainLimit {
				t.ring.dropped += t.ring.queued - t.ring.read
				return nil
			}
			_, err = t.wait(watched, followEvery)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wait returns when something is ready or the limit has passed.
func (t *Tap) wait(watched []unix.PollFd, limit time.Duration) (wentDown bool, err error) {
	if _, err := unix.Poll(watched, int(limit.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
		return false, fmt.Errorf("wait for frames: %w", err)
	}
	if watched[0].Revents&unix.POLLERR == 0 {
		return false, nil
	}
	_, err = unix.GetsockoptInt(t.socket, unix.SOL_SOCKET, unix.SO_ERROR) // reading clears it
	return true, err
}

// take passes on the next block, if the kernel has finished it.
func (t *Tap) take(each func(block) error) (bool, error) {
	r := &t.ring
	memory := r.memory[r.next : r.next+r.blockSize]
	header := (*unix.TpacketHdrV1)(unsafe.Pointer(&memory[unsafe.Offsetof(unix.TpacketBlockDesc{}.Hdr)]))
	if atomic.LoadUint32(&header.Block_status)&unix.TP_STATUS_USER == 0 {
		return false, nil
	}
	if err := r.count(t.socket); err != nil {
		return false, err
	}
	r.read += uint64(header.Num_pkts)
	err := each(block{memory[header.Offset_to_first_pkt:], header.Num_pkts, t.linkType})
	atomic.StoreUint32(&header.Block_status, unix.TP_STATUS_KERNEL)
	r.next = (r.next + r.blockSize) % len(r.memory)
	return true, err
}

// block is the unread frames in one block of the ring.
type block struct {
	memory   []byte
	left     uint32
	linkType uint16
}

// frameHeader is what the kernel puts before each frame.
type frameHeader struct {
	unix.Tpacket3Hdr
	link unix.RawSockaddrLinklayer
}

// next fills in r, all but its Interface.
func (b *block) next(r *pcap.Record) bool {
	if b.left == 0 {
		return false
	}
	be, memory := binary.BigEndian, b.memory
	h := (*frameHeader)(unsafe.Pointer(&memory[0]))
	b.memory, b.left = memory[h.Next_offset:], b.left-1
	start, end := int(h.Mac), int(h.Mac)+int(h.Snaplen)
	switch {
	case b.linkType == pcap.LinkCooked:
		start -= cookedSize
		be.PutUint16(memory[start:], uint16(h.link.Pkttype))
		be.PutUint16(memory[start+2:], h.link.Hatype)
		be.PutUint16(memory[start+4:], uint16(h.link.Halen))
		clear(memory[start+6 : start+14])
		copy(memory[start+6:], h.link.Addr[:min(h.link.Halen, 8)])
		binary.NativeEndian.PutUint16(memory[start+14:], h.link.Protocol)
	case h.Status&unix.TP_STATUS_VLAN_VALID != 0 && b.linkType == pcap.LinkEthernet && h.Snaplen >= 12:
		start -= tagSize
		copy(memory[start:], memory[start+tagSize:start+tagSize+12])
		tpid := uint16(packet.TypeVLAN)
		if h.Status&unix.TP_STATUS_VLAN_TPID_VALID != 0 {
			tpid = h.Hv1.Vlan_tpid
		}
		be.PutUint32(memory[start+12:], uint32(tpid)<<16|h.Hv1.Vlan_tci&0xffff)
	}
	r.Time = int64(h.Sec)*1e9 + int64(h.Nsec)
	r.Data, r.Length = memory[start:end], int(h.Len)+int(h.Mac)-start
	if r.Way = devices.Inbound; h.link.Pkttype == unix.PACKET_OUTGOING {
		r.Way = devices.Outbound
	}
	return true
}
