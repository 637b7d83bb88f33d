package radio

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

// hciTap is one controller's part of the kernel's HCI monitor.
type hciTap struct {
	*os.File
	index uint16
}

// Listen switches the controller on.
func (h *HCI) Listen(context.Context) (devices.Tap, error) {
	const everyController, buffer = 0xffff, 4 << 20
	if err := h.change(true, false); err != nil {
		return nil, err
	}
	socket, err := hciSocket(func(fd int) error {
		return cmp.Or(
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, buffer),
			unix.Bind(fd, &unix.SockaddrHCI{Dev: everyController, Channel: unix.HCI_CHANNEL_MONITOR}))
	})
	if err != nil {
		return nil, explain("open the HCI monitor", err)
	}
	return &hciTap{socket, h.index}, nil
}

func (*hciTap) LinkType() uint16 { return linkHCIMonitor }

// hciWays has the monitor's opcodes that are packets: commands and events, then ACL, SCO and ISO data.
var hciWays = [...]devices.Way{
	2: devices.Outbound, 3: devices.Inbound, 4: devices.Outbound, 5: devices.Inbound,
	6: devices.Outbound, 7: devices.Inbound, 18: devices.Outbound, 19: devices.Inbound,
}

func (t *hciTap) Frames(ctx context.Context, each func(devices.Frame) error) (lost uint64, err error) {
	conn, err := t.SyscallConn()
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = t.SetReadDeadline(time.Unix(1, 0)) })()
	record, stamp := make([]byte, 1<<16+6), make([]byte, 64)
	var failure error
	var stopped time.Time
	// read returns false when it has to wait.
	read := func(fd uintptr) (done bool) {
		for failure == nil && (ctx.Err() == nil || !stopped.IsZero()) {
			n, stampSize, _, _, err := unix.Recvmsg(int(fd), record, stamp, 0)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			at := stampOf(stamp[:stampSize])
			if failure = err; err != nil || !stopped.IsZero() && at.After(stopped) {
				break
			}
			failure = t.pass(record[:n], at, each)
		}
		return true
	}
	if err := conn.Read(read); err != nil && ctx.Err() == nil {
		return 0, err
	}
	stopped = time.Now()
	err = conn.Control(func(fd uintptr) {
		read(fd)
		var memory [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(memory))
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
		lost = uint64(memory[unix.SK_MEMINFO_DROPS])
	})
	return lost, cmp.Or(failure, err)
}

func stampOf(control []byte) time.Time {
	if len(control) < unix.CmsgLen(16) {
		return time.Now()
	}
	stamp := control[unix.CmsgLen(0):]
	return time.Unix(int64(le.Uint64(stamp)), int64(le.Uint64(stamp[8:])))
}

// pass turns the socket's header, of opcode, index and length, into the link type's.
func (t *hciTap) pass(record []byte, at time.Time, each func(devices.Frame) error) error {
	const removed = 1
	if len(record) < 6 || le.Uint16(record[2:]) != t.index {
		return nil
	}
	opcode, data := le.Uint16(record), record[2:]
	if opcode == removed {
		return errors.New("the controller went away during the capture; check its cable")
	} else if int(opcode) >= len(hciWays) || hciWays[opcode] == devices.UnknownWay {
		return nil
	}
	be.PutUint32(data, uint32(t.index)<<16|uint32(opcode))
	return each(devices.Frame{Time: at, Data: data, Length: len(data), Way: hciWays[opcode]})
}
