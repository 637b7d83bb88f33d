package gpio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
	"periph.io/x/conn/v3/gpio"
	"periph.io/x/conn/v3/physic"
)

// consumer is how gpioinfo shows the lines that rig holds.
const consumer = "rig"

// setConfig is GPIO_V2_LINE_SET_CONFIG_IOCTL.
const setConfig = 0xc110b40d

// Line flags of linux/gpio.h.
const (
	flagUsed      = 1 << 0
	flagInput     = 1 << 2
	flagOutput    = 1 << 3
	flagBothEdges = 1<<4 | 1<<5
	flagOpenDrain = 1 << 6
	flagPullUp    = 1 << 8
	flagPullDown  = 1 << 9
	flagNoPull    = 1 << 10
)

// pin is one line of a GPIO character device. Each claim states all of its
// settings, an output's level among them, so the line takes no other on the way.
type pin struct {
	chip      *os.File
	label     string // the chip's
	offset    uint32
	openDrain bool
	pull      gpio.Pull

	claim *os.File // nil until the first use
	flags uint64   // of the claim
	edges edges    // nil until it is watched
}

var _ gpio.PinOut = (*pin)(nil)

func openPin(path string, offset uint32) (*pin, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrPermission) {
		return nil, deniedChip(path)
	} else if err != nil {
		return nil, err
	}
	var info unix.GPIOChipInfo
	if err = ioctl(f, unix.GPIO_GET_CHIPINFO_IOCTL, unsafe.Pointer(&info)); err == nil && offset >= info.Lines {
		err = fmt.Errorf("%s has lines 0 to %d", path, info.Lines-1)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return &pin{chip: f, label: unix.ByteSliceToString(info.Label[:]), offset: offset}, nil
}

func ioctl(f *os.File, request uintptr, argument unsafe.Pointer) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var errno unix.Errno
	if err = raw.Control(func(fd uintptr) { _, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)) }); errno != 0 {
		return errno
	}
	return err
}

// info is zero for a chip that has gone.
func (p *pin) info() unix.GPIOV2LineInfo {
	info := unix.GPIOV2LineInfo{Offset: p.offset}
	_ = ioctl(p.chip, unix.GPIO_V2_GET_LINEINFO_IOCTL, unsafe.Pointer(&info))
	return info
}

func (p *pin) gone() bool { return p.info().Flags == 0 } // A line has a direction, at the least.

// holder names who has claimed the line, or is "".
func (p *pin) holder() string {
	info := p.info()
	if name := unix.ByteSliceToString(info.Consumer[:]); name != "" || info.Flags&flagUsed == 0 {
		return name
	}
	return "the kernel"
}

func (p *pin) busy() error {
	return fmt.Errorf("it is held by %s; stop that, or choose another line", p.holder())
}

// configure claims the line, or changes the claim. With no direction in flags
// the line stays as it is.
func (p *pin) configure(flags uint64, level gpio.Level) error {
	config := unix.GPIOV2LineConfig{Flags: flags}
	if flags != 0 {
		config.Flags |= map[gpio.Pull]uint64{gpio.PullUp: flagPullUp, gpio.PullDown: flagPullDown, gpio.Float: flagNoPull}[p.pull]
	}
	if flags&flagOutput != 0 {
		config.Num_attrs = 1
		config.Attrs[0] = unix.GPIOV2LineConfigAttribute{Mask: 1,
			Attr: unix.GPIOV2LineAttribute{Id: unix.GPIO_V2_LINE_ATTR_ID_OUTPUT_VALUES, Flags: bit(level)}}
	}
	var err error
	if p.claim == nil {
		err = p.request(config)
	} else {
		err = ioctl(p.claim, setConfig, unsafe.Pointer(&config))
	}
	if err == nil {
		p.flags = flags
	}
	return err
}

func (p *pin) request(config unix.GPIOV2LineConfig) error {
	request := unix.GPIOV2LineRequest{Offsets: [64]uint32{p.offset}, Num_lines: 1, Config: config, Event_buffer_size: maxQueued}
	copy(request.Consumer[:], consumer)
	if err := ioctl(p.chip, unix.GPIO_V2_GET_LINE_IOCTL, unsafe.Pointer(&request)); errors.Is(err, unix.EBUSY) {
		return p.busy()
	} else if err != nil {
		return err
	}
	err := unix.SetNonblock(int(request.Fd), true) // for deadlines
	p.claim = os.NewFile(uintptr(request.Fd), p.String())
	return err
}

func bit(level gpio.Level) uint64 {
	if level {
		return 1
	}
	return 0
}

func (p *pin) Out(level gpio.Level) error {
	if p.flags&flagOutput != 0 {
		return ioctl(p.claim, unix.GPIO_V2_LINE_SET_VALUES_IOCTL, unsafe.Pointer(&unix.GPIOV2LineValues{Bits: bit(level), Mask: 1}))
	}
	if p.openDrain {
		return p.configure(flagOutput|flagOpenDrain, level)
	}
	return p.configure(flagOutput, level)
}

// level reads the line. Unlike periph's Read, it can fail and it leaves an output driven.
func (p *pin) level() (gpio.Level, error) {
	if p.claim == nil {
		var asItIs uint64
		if p.pull != gpio.PullNoChange && p.info().Flags&flagInput != 0 {
			asItIs = flagInput // The kernel sets a pull only with a direction.
		}
		if err := p.configure(asItIs, gpio.Low); err != nil {
			return gpio.Low, err
		}
	}
	return readLevel(p.claim)
}

func readLevel(claim *os.File) (gpio.Level, error) {
	values := unix.GPIOV2LineValues{Mask: 1}
	err := ioctl(claim, unix.GPIO_V2_LINE_GET_VALUES_IOCTL, unsafe.Pointer(&values))
	return values.Bits != 0, err
}

func (p *pin) close() {
	p.claim.Close()
	p.chip.Close()
}

// The rest of periph's pin interface.

func (p *pin) String() string { return fmt.Sprintf("%s line %d", p.chip.Name(), p.offset) }

func (p *pin) Name() string {
	info := p.info()
	return unix.ByteSliceToString(info.Name[:])
}

func (p *pin) Number() int { return int(p.offset) }

func (p *pin) Function() string {
	if p.info().Flags&flagOutput != 0 {
		return string(gpio.OUT)
	}
	return string(gpio.IN)
}

func (*pin) Halt() error { return nil }

func (*pin) PWM(gpio.Duty, physic.Frequency) error { return errors.ErrUnsupported }
