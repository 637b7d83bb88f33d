package flash

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"hilrig/devices/usb"
)

// uf2Disk is a bootloader's drive, open.
type uf2Disk struct {
	*os.File
	uf2Drive
	device usb.Device
	at     int64 // of the next write
}

func waitUF2Disk(ctx context.Context, here usb.Selector) (disk *uf2Disk, err error) {
	err = waitUSB(ctx, func() error {
		disk, err = openUF2Disk(here)
		return err
	})
	return disk, err
}

func openUF2Disk(here usb.Selector) (*uf2Disk, error) {
	device, node, err := here.FindNode(usb.Disk, usb.FirstInterface)
	if err != nil {
		return nil, err
	}
	// Any failure may pass: the kernel lists a disk before it has a medium and
	// before udev has acted, and the application's own drive may still be there.
	file, err := os.OpenFile(node.Path(), os.O_RDWR|unix.O_DSYNC, 0)
	if err != nil {
		return nil, notYet{device.Explain(node, err)}
	}
	drive, err := readUF2Drive(file)
	if err == nil {
		// Direct writes go out in order, and nothing beside them is written back.
		_, err = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT)
	}
	if err == nil && !device.Present() { // the name may be another disk's by now
		err = fmt.Errorf("USB device %s is gone", device)
	}
	if err != nil {
		file.Close()
		return nil, notYet{fmt.Errorf("%s: %w", node.Path(), err)}
	}
	return &uf2Disk{file, drive, device, drive.free}, nil
}

// write sends blocks to the free space, and goes round again if that is too small.
func (d *uf2Disk) write(ctx context.Context, blocks []byte, wrote func(int)) error {
	// O_DIRECT needs an aligned buffer.
	buffer, err := unix.Mmap(-1, 0, 64<<10, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer unix.Munmap(buffer) //nolint:errcheck // it fails only for a range that is not mapped
	for len(blocks) > 0 && ctx.Err() == nil {
		if d.at == d.end {
			d.at = d.free
		}
		n := copy(buffer[:min(int64(len(buffer)), d.end-d.at)], blocks)
		if _, err := d.WriteAt(buffer[:n], d.at); err != nil {
			return err
		}
		blocks, d.at = blocks[n:], d.at+int64(n)
		wrote(n)
	}
	return context.Cause(ctx)
}
