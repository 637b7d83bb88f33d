package radio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/usb"
)

// Requests of a Bluetooth socket, and the types of packet on one.
const (
	hciUp     = 0x400448c9
	hciDown   = 0x400448ca
	hciInfo   = 0x800448d3
	hciFilter = 2

	hciCommand = 1
	hciEvent   = 4
)

// HCI is a Bluetooth controller. Its frames are the packets between it and the
// host. As a monitor it scans passively, so that they include what it hears of LE advertising.
type HCI struct {
	undo[hciState]
	index    uint16
	kill     rfkill
	scanning *bool // nil unless this process has set it; a controller cannot be asked
}

type hciState struct {
	Blocked, Up bool
	Commanded   bool // since this state
}

// OpenHCI finds the controller.
func OpenHCI(keys Adapter) (*HCI, error) {
	name, err := keys.find(usb.Bluetooth, "/sys/class/bluetooth/*", "Bluetooth")
	if err != nil {
		return nil, err
	}
	index, err := strconv.ParseUint(strings.TrimPrefix(name, "hci"), 10, 16)
	h := &HCI{index: uint16(index), kill: rfkillIn("/sys/class/bluetooth/" + name)}
	h.identity = keys.Identity()
	return h, err
}

// Examine reports what would keep this user from changing the radio.
func (h *HCI) Examine() error {
	if h.kill.number("hard") == 1 {
		return explain("use the radio", unix.ERFKILL)
	}
	return privileged()
}

func (*HCI) Close() error { return nil }

// hciSocket opens a socket that takes deadlines, once prepare has bound or used it.
func hciSocket(prepare func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_BLUETOOTH, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.BTPROTO_HCI)
	if err != nil {
		return nil, err
	}
	if err := prepare(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "Bluetooth socket"), nil
}

func hciControl(what string, request func(fd int) error) error {
	socket, err := hciSocket(request)
	if err != nil {
		return explain(what, err)
	}
	return socket.Close()
}

func (h *HCI) read() (hciState, error) {
	var info struct {
		index uint16
		_     [14]byte
		flags uint32
		_     [72]byte
	}
	info.index = h.index
	err := hciControl("read the radio", func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), hciInfo, uintptr(unsafe.Pointer(&info))); errno != 0 {
			return errno
		}
		return nil
	})
	return hciState{Blocked: h.kill.blocked(), Up: info.flags&1 != 0}, err
}

func (h *HCI) become(want hciState) error {
	what, request := "switch it off", uint(hciDown)
	if want.Up {
		what, request = "switch it on", hciUp
	} else {
		h.scanning = nil
	}
	if err := h.kill.block(want.Blocked); err != nil {
		return err
	}
	return hciControl(what, func(fd int) error {
		if err := unix.IoctlSetInt(fd, request, int(h.index)); !errors.Is(err, unix.EALREADY) {
			return err
		}
		return nil
	})
}

// change notes the state, and switches the controller on or off.
func (h *HCI) change(on, commands bool) error {
	now, err := h.read()
	if err = cmp.Or(err, privileged()); err != nil || now.Up && on && !commands {
		return err
	}
	if err := h.note(now, func(before *hciState) { before.Commanded = before.Commanded || commands }); err != nil {
		return err
	}
	return h.become(hciState{Up: on, Blocked: !on})
}

func (h *HCI) Tune(ctx context.Context, change devices.Tuning) (devices.Tuning, error) {
	err := Only(change, "state", "monitor")
	if err == nil && change != (devices.Tuning{}) {
		err = h.change(or(change.On, true), change.Monitor != nil)
	}
	if err == nil && change.Monitor != nil {
		err = h.scan(ctx, *change.Monitor)
	}
	if err != nil {
		return devices.Tuning{}, err
	}
	now, err := h.read()
	return devices.Tuning{On: &now.Up, Monitor: h.scanning}, err
}

// scan uses the commands that the kernel does, since a controller takes only one kind.
func (h *HCI) scan(ctx context.Context, on bool) error {
	const extendedAdvertising = 1 << 4
	features, err := h.command(ctx, []byte{0x03, 0x20, 0})
	if err != nil || len(features) < 2 {
		return fmt.Errorf("the controller has no Bluetooth LE: %w", cmp.Or(err, errors.New("it lists no features")))
	}
	// Passive, with a window as long as its interval, and with duplicates.
	settings, enable := []byte{0x0b, 0x20, 7, 0, 0x60, 0, 0x60, 0, 0, 0}, []byte{0x0c, 0x20, 2, 0, 0}
	if features[1]&extendedAdvertising != 0 {
		settings, enable = []byte{0x41, 0x20, 8, 0, 0, 1, 0, 0x60, 0, 0x60, 0}, []byte{0x42, 0x20, 6, 0, 0, 0, 0, 0, 0}
	}
	// Some controllers refuse to stop a scan that is not running.
	if _, err = h.command(ctx, enable); errors.Is(err, errDisallowed) {
		err = nil
	}
	if enable[3] = 1; on && err == nil {
		if _, err = h.command(ctx, settings); err == nil {
			_, err = h.command(ctx, enable)
		}
	}
	if err == nil {
		h.scanning = &on
	}
	return err
}

var errDisallowed = errors.New("it is not allowed now (0x0c)")

// command sends an opcode, a length and parameters, and returns the result after its status.
func (h *HCI) command(ctx context.Context, command []byte) ([]byte, error) {
	const complete, status, disallowed = 0x0e, 0x0f, 0x0c
	opcode := le.Uint16(command)
	socket, err := hciSocket(func(fd int) error {
		filter := le.AppendUint64(le.AppendUint32(le.AppendUint32(nil, 1<<hciEvent), 1<<complete|1<<status), uint64(opcode)<<32)
		return cmp.Or(unix.SetsockoptString(fd, unix.SOL_HCI, hciFilter, string(filter)), unix.Bind(fd, &unix.SockaddrHCI{Dev: h.index}))
	})
	if err != nil {
		return nil, explain("reach the controller", err)
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	event := make([]byte, 260)
	n := 0
	if _, err = socket.Write(append([]byte{hciCommand}, command...)); err == nil {
		if err = socket.SetReadDeadline(time.Now().Add(patience)); err == nil {
			n, err = socket.Read(event)
		}
	}
	code, result := event[6], event[7:max(n, 7)]
	if event[1] == status {
		code = event[3]
	}
	if err == nil && code == disallowed {
		err = errDisallowed
	} else if err == nil && code != 0 {
		err = fmt.Errorf("the controller refuses it with error %#02x", code)
	}
	return result, explain(fmt.Sprintf("HCI command %#04x", opcode), cmp.Or(context.Cause(ctx), err))
}

// Send gives the controller one HCI command.
func (h *HCI) Send(ctx context.Context, frame []byte) error {
	if len(frame) < 4 || frame[0] != hciCommand || int(frame[3]) != len(frame)-4 {
		return Cannot("a controller takes an HCI command: 01, the opcode's low and high bytes, the parameters' length, and the parameters")
	}
	err := h.change(true, true)
	if err == nil {
		_, err = h.command(ctx, frame[1:])
	}
	return err
}

// Restore undoes commands by switching the controller off, which resets it.
func (h *HCI) Restore(context.Context) (bool, error) {
	return h.play(func(before hciState) error {
		if before.Commanded {
			if err := h.become(hciState{Blocked: before.Blocked}); err != nil {
				return err
			}
		}
		return h.become(before)
	})
}
