package flash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/usb"
	"hilrig/firmware"
)

// UF2 writes to a UF2 bootloader's drive. Its tagged fields are bench keys.
type UF2 struct {
	usb.Selector `yaml:",inline"`
	// Enter lists the ways to start the bootloader, to try in order.
	Enter []string `yaml:"enter"`
	// Family is the chip's UF2 family, by name or number.
	Family string `yaml:"family"`
	// BoardID is what the drive's Board-ID must be.
	BoardID string `yaml:"board_id"`
	// Resetter is the board's reset line, or nil.
	Resetter devices.Resetter `yaml:"-"`
}

const touch1200, doubleReset = "touch1200", "double_reset"

// Check reports a mistake in the keys.
func (u UF2) Check() error {
	for _, way := range u.Enter {
		if way != touch1200 && way != doubleReset {
			return fmt.Errorf("enter has %q; use %s or %s", way, touch1200, doubleReset)
		}
	}
	_, err := u.family()
	return cmp.Or(err, u.Validate())
}

// UsesConsole is true, since the touch needs the console's port.
func (UF2) UsesConsole() bool { return true }

// family returns 0 if none is given.
func (u UF2) family() (uint32, error) {
	var names []string
	for _, f := range firmware.UF2Families() {
		if strings.EqualFold(f.Name, u.Family) {
			return f.ID, nil
		}
		names = append(names, f.Name)
	}
	id, err := strconv.ParseUint(cmp.Or(u.Family, "0"), 0, 32)
	if err != nil {
		return 0, fmt.Errorf("family is a number such as 0xada52840, or one of %s", strings.Join(names, ", "))
	}
	return uint32(id), nil
}

// blocks returns the firmware as UF2: its own file if it has one.
func (u UF2) blocks(r Request) ([]byte, error) {
	part, err := r.update()
	if err != nil {
		return nil, err
	}
	family, err := u.family()
	if err != nil {
		return nil, err
	}
	image := part.Image
	if path := part.Files[firmware.UF2]; path != "" && image.Format != firmware.UF2 {
		own, err := firmware.ReadImage(path, nil)
		if err != nil {
			return nil, err
		}
		// The build's own file may be moved to where the bootloader wants it, but may also be unsigned.
		if family = cmp.Or(family, own.Segments[len(own.Segments)-1].Bank); len(image.MCUboot) == len(own.MCUboot) {
			image = own
			r.logf("use %s, SHA-256 %s", path, own.SHA256)
		}
	}
	if image.Format == firmware.UF2 {
		// Zephyr gives an RP2350's image the absolute family.
		if banks := image.Banks(); family != 0 && banks[0] != 0 && !slices.Contains(banks, family) &&
			(family != firmware.UF2RP2350 || !slices.Equal(banks, []uint32{firmware.UF2Absolute})) {
			return nil, unfitf("%s is for the family %s, not %s; use the image for this board",
				image.Path, firmware.UF2FamilyName(banks[0]), firmware.UF2FamilyName(family))
		}
		return image.Blocks, nil
	}
	if family == 0 {
		return nil, unfitf("%s does not give its UF2 family; add family to the bench file, or flash a .uf2 file", image.Path)
	}
	segments, err := placed(image)
	if err != nil {
		return nil, err
	}
	return firmware.EncodeUF2(segments, family)
}

func (u UF2) Flash(ctx context.Context, r Request) (Outcome, error) {
	blocks, err := u.blocks(r)
	if err != nil {
		return Outcome{}, err
	}
	disk, err := u.enter(ctx, r)
	if err != nil {
		return Outcome{}, err
	}
	defer disk.Close()
	id := disk.field("Board-ID")
	r.logf("found %s, Board-ID %s, as %s", disk.device, id, disk.Name())
	built := parseArgs(r.Firmware.Parts[len(r.Firmware.Parts)-1].Args["uf2"]).last("--board-id", "")
	if want := cmp.Or(u.BoardID, built); want != "" && want != id {
		return Outcome{}, fmt.Errorf("the drive on USB port %s has the Board-ID %q, not %q; if it is the right board, give that as board_id", disk.device.Port, id, want)
	}
	// The board restarts on the last block, and may not answer that write.
	last := len(blocks) - sectorSize
	wrote := r.meter("write", len(blocks))
	if err := disk.write(ctx, blocks[:last], wrote); err != nil {
		return Outcome{}, fmt.Errorf("write to the UF2 drive on USB port %s: %w", disk.device.Port, err)
	}
	r.starting()
	err = disk.write(ctx, blocks[last:], wrote)
	if stayed := waitGone(ctx, disk.device); stayed != nil {
		return Outcome{}, fmt.Errorf("the UF2 bootloader on USB port %s did not take the image: %w", disk.device.Port,
			cmp.Or(context.Cause(ctx), err, errors.New("it ignores blocks for another family or address, so check that the image is for this board")))
	}
	return Outcome{}, nil
}

// enter returns the bootloader's drive, and starts the bootloader if need be.
func (u UF2) enter(ctx context.Context, r Request) (*uf2Disk, error) {
	// A bootloader may have another serial number, but it is on the same port.
	// Hung firmware may not be on the bus at all.
	here := usb.Selector{Port: u.Port}
	if u.Serial != "" {
		device, err := findUSB(ctx, u.Selector)
		if err != nil {
			return nil, err
		}
		here.Port = device.Port
	}
	ways := u.Enter
	if ways == nil {
		ways = []string{touch1200}
	}
	if len(ways) == 0 {
		return waitUF2Disk(ctx, here)
	}
	if disk, err := openUF2Disk(here); err == nil {
		return disk, nil
	}
	var tried []string
	for _, way := range ways {
		r.logf("start the bootloader by %s", way)
		r.progress("enter", 0, 0)
		disk, err := u.enterBy(ctx, way, here)
		if err == nil || ctx.Err() != nil || errors.Is(err, devices.ErrPrerequisite) {
			return disk, err
		}
		tried = append(tried, fmt.Sprintf("%s: %v", way, err))
	}
	return nil, fmt.Errorf("no UF2 drive came on USB port %s (%s); if the firmware is hung, press reset twice", here.Port, strings.Join(tried, ". "))
}

func (u UF2) enterBy(ctx context.Context, way string, here usb.Selector) (disk *uf2Disk, err error) {
	if way == touch1200 {
		err = touch(ctx, here)
	} else {
		err = u.resetTwice(ctx)
	}
	if err != nil {
		return nil, err
	}
	return waitUF2Disk(ctx, here)
}

// touch opens the board's serial port at 1200 baud and drops DTR. It waits for
// the port, or for the drive, as the board may just have been powered on.
func touch(ctx context.Context, here usb.Selector) error {
	return waitUSB(ctx, func() error {
		if disk, err := openUF2Disk(here); err == nil {
			return disk.Close()
		}
		device, node, err := here.FindNode(usb.TTY, usb.FirstInterface)
		if err != nil {
			return err
		}
		if err := device.Access(node); err != nil {
			return whileUdevActs(err)
		}
		port, err := console.OpenSerial(node.Path(), 1200)
		if errors.Is(err, unix.EBUSY) {
			return err
		} else if err == nil { // some boards restart on the rate alone, which fails the rest
			_ = port.SetDTR(false)
			port.Close()
		}
		return nil
	})
}

func (u UF2) resetTwice(ctx context.Context) error {
	// Bootloaders need a moment to start, then watch for about half a second.
	const gap = 150 * time.Millisecond
	if u.Resetter == nil {
		return errors.New("double_reset needs a reset line; add one under the board's lines")
	}
	if err := u.Resetter.Reset(ctx); err != nil {
		return err
	}
	console.Pause(ctx, gap)
	return u.Resetter.Reset(ctx)
}
