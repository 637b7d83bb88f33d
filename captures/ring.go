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
	ready, err := t.watch()
	if err != nil {
		return err
	}
	defer ready.Close()
	defer context.AfterFunc(ctx, func() { _ = ready.Close() })()
	for up := true; ctx.Err() == nil; {
		if took, err := t.take(each); err != nil {
			return err
		} else if took {
			continue
		}
		var deadline time.Time
		if !up {
			deadline = time.Now().Add(followEvery)
		}
		wentDown, err := t.wait(ready, deadline)
		if err == nil && (wentDown || !up) {
			var missed bool
			if up, missed, err = t.follow(); missed {
				t.ring.dropped++
			}
		}
		if err != nil && ctx.Err() == nil {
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
	ready, err := t.watch()
	if err != nil {
		return err
	}
	defer ready.Close()
	for deadline := time.Now().Add(drainLimit); t.ring.read < t.ring.queued && err == nil; {
		var took bool
		if took, err = t.take(each); took || err != nil {
			continue
		}
		if time.Now().After(deadline) {
			t.ring.dropped += t.ring.queued - t.ring.read
			break
		}
		_, err = t.wait(ready, deadline)
	}
	return err
}

// watch returns a file that is readable when the socket has a block or an error.
// The runtime's poller will not wait on the socket itself once it has had an
// error, as it does when its link goes down, and a thread that blocks in poll
// costs the scheduler more than the frames do.
func (t *Tap) watch() (*os.File, error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch the socket: %w", err)
	}
	err = errors.Join(unix.SetNonblock(poller, true), unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, t.socket, &unix.EpollEvent{Events: unix.EPOLLIN}))
	if err != nil {
		return nil, fmt.Errorf("watch the socket: %w", errors.Join(err, unix.Close(poller)))
	}
	return os.NewFile(uintptr(poller), "capture"), nil
}

// wait returns when the socket is ready or the deadline has passed.
func (t *Tap) wait(ready *os.File, deadline time.Time) (wentDown bool, err error) {
	var events [1]unix.EpollEvent
	conn, err := ready.SyscallConn()
	if err = errors.Join(err, ready.SetReadDeadline(deadline)); err == nil {
		err = conn.Read(func(poller uintptr) bool {
			n, _ := unix.EpollWait(int(poller), events[:], 0) // after an error the caller looks again
			return n != 0
		})
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return false, fmt.Errorf("wait for frames: %w", err)
	}
	if events[0].Events&unix.EPOLLERR == 0 {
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
