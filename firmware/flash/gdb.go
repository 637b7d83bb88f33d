package flash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"hilrig/devices/host"
	"hilrig/firmware"
	"hilrig/firmware/flash/gdb"
)

// Server is a kind of GDB server. They differ in how they attach and reset.
type Server string

const (
	AnyServer  Server = "" // QEMU if it says so, or else as OpenOCD
	QEMU       Server = "qemu"
	OpenOCD    Server = "openocd"
	PyOCD      Server = "pyocd"
	BlackMagic Server = "blackmagic"
)

// GDB flashes, resets and inspects a board through a GDB server.
type GDB struct {
	// Dial connects to the server. Closing the connection must end a blocked Read.
	Dial   func(ctx context.Context) (io.ReadWriteCloser, error)
	Server Server
	// StayHalted leaves the reset to the caller. It is for QEMU, which stays
	// halted when a debugger drops its connection.
	StayHalted bool
}

type gdbSession struct {
	*gdb.Client
	server Server
}

// connect tries again while the server hangs up at once, as OpenOCD does until
// it has noticed that its last client has gone.
func (g GDB) connect(ctx context.Context, log io.Writer) (client *gdb.Client, err error) {
	patience, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if host.Until(patience, func() bool {
		var conn io.ReadWriteCloser
		if conn, err = g.Dial(ctx); err != nil {
			err = fmt.Errorf("connect to the GDB server: %w; check that it is running", err)
			return true
		}
		client, err = gdb.Open(ctx, conn, log)
		return !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE)
	}) != nil {
		err = cmp.Or(context.Cause(ctx), errors.New("the GDB server hangs up at once; check that no other debugger is attached to it"))
	}
	return client, err
}

// open returns a session with the target halted.
func (g GDB) open(ctx context.Context, log io.Writer) (gdbSession, error) {
	client, err := g.connect(ctx, cmp.Or(log, io.Discard))
	if err != nil {
		return gdbSession{}, err
	}
	s := gdbSession{client, g.Server}
	switch {
	case s.server == AnyServer && s.IsQEMU():
		s.server = QEMU
	case s.server == BlackMagic:
		if err = s.Monitor("swdp_scan"); err == nil {
			err = s.Attach()
		}
	}
	if err != nil {
		s.Close()
	}
	return s, err
}

// restart resets the target and lets it run.
func (s gdbSession) restart(starting func()) error {
	var err error
	switch s.server {
	case BlackMagic:
		starting()
		return s.Kill()
	case QEMU:
		err = s.Monitor("system_reset")
	default:
		err = s.Monitor("reset halt")
	}
	if err != nil {
		return err
	}
	starting()
	return s.resume()
}

func (s gdbSession) resume() error {
	if s.server == AnyServer || s.server == OpenOCD { // which stays halted after a detach
		if err := s.Monitor("resume"); err != nil {
			return err
		}
	}
	return s.Detach()
}

func (g GDB) Reset(ctx context.Context) error {
	s, err := g.open(ctx, nil)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.restart(func() {})
}

func (g GDB) Locate(ctx context.Context) (firmware.Registers, error) {
	s, err := g.open(ctx, nil)
	if err != nil {
		return firmware.Registers{}, err
	}
	defer s.Close()
	registers, err := s.Registers()
	return registers, cmp.Or(err, s.resume())
}

func (g GDB) Flash(ctx context.Context, r Request) (Outcome, error) {
	segments, err := r.memory()
	if err != nil {
		return Outcome{}, err
	}
	s, err := g.open(ctx, r.Log)
	if err != nil {
		return Outcome{}, err
	}
	defer s.Close()
	if image := r.Firmware.Parts[0].Image; image.Machine != "" {
		if target := s.Machine(); target != "" && target != image.Machine {
			return Outcome{}, unfitf("%s is for %s, but the board is %s; build it for this board", image.Path, image.Machine, target)
		}
	}
	if err := s.write(r, segments); err != nil {
		return Outcome{}, err
	}
	proof, err := s.verify(r, segments)
	if err != nil {
		return Outcome{}, err
	}
	r.logf("wrote %d bytes, verified by %s", r.Firmware.Size(), proof)
	if g.StayHalted {
		return Outcome{Verified: proof, Halted: true}, nil
	}
	return Outcome{Verified: proof}, s.restart(r.starting)
}

func (s gdbSession) write(r Request, segments []firmware.Segment) error {
	regions, err := s.MemoryMap()
	if err != nil {
		return err
	}
	plan, err := planWrites(segments, regions)
	if err != nil {
		return err
	}
	if s.server != QEMU && s.server != BlackMagic { // stop watchdogs and DMA
		if err := s.Monitor("reset halt"); err != nil {
			return err
		}
	}
	for _, span := range plan.erase {
		r.logf("erase %#08x to %#08x", span.start, span.end)
		r.progress("erase", 0, 0)
		if err := s.Erase(span.start, span.end); err != nil {
			return err
		}
	}
	wrote := r.meter("write", r.Firmware.Size())
	for _, piece := range plan.flash {
		r.logf("program %#08x to %#08x", piece.Address, piece.End())
		if err := s.Program(piece.Address, piece.Data, wrote); err != nil {
			return err
		}
	}
	if len(plan.flash) > 0 {
		if err := s.Commit(); err != nil {
			return err
		}
	}
	for _, piece := range plan.plain {
		r.logf("write %#08x to %#08x", piece.Address, piece.End())
		if err := s.Write(piece.Address, piece.Data, wrote); err != nil {
			return fmt.Errorf("%w; check that the image is for this board", err)
		}
	}
	return nil
}

// verify asks for CRCs where the server has them. It reads the bytes back
// where it has not, and after a wrong CRC, to name the first wrong byte.
func (s gdbSession) verify(r Request, segments []firmware.Segment) (Proof, error) {
	checked := r.meter("verify", r.Firmware.Size())
	proof, hasCRC := ReadBack, s.server != QEMU
	for _, segment := range segments {
		if hasCRC {
			same, err := s.Holds(segment.Address, segment.Data)
			if same {
				proof = CRC
				checked(len(segment.Data))
				continue
			}
			hasCRC = !errors.Is(err, gdb.ErrUnsupported)
		}
		got, err := s.Read(segment.Address, len(segment.Data), checked)
		if err != nil {
			return Unverified, fmt.Errorf("verify: %w; check that the image is for this board", err)
		}
		if err := compare(segment.Address, got, segment.Data); err != nil {
			return Unverified, err
		}
	}
	return proof, nil
}

// span is a range of addresses, without its end.
type span struct{ start, end uint64 }

// writePlan is an image divided by the kind of memory that it goes to.
type writePlan struct {
	erase        []span // only the blocks that the image touches
	flash, plain []firmware.Segment
}

// planWrites refuses an image that lies outside the map. With no map, all
// memory takes plain writes.
func planWrites(segments []firmware.Segment, regions []gdb.Region) (writePlan, error) {
	if len(regions) == 0 {
		return writePlan{plain: segments}, nil
	}
	var plan writePlan
	for _, s := range segments {
		for at := s.Address; at < s.End(); {
			i := slices.IndexFunc(regions, func(r gdb.Region) bool { return r.Start <= at && at < r.End })
			if i < 0 || regions[i].ReadOnly {
				return writePlan{}, unfitf("the image has bytes at %#x, where the board has no memory to write; check that it is for this board", at)
			}
			region, end := regions[i], min(regions[i].End, s.End())
			piece := firmware.Segment{Address: at, Data: s.Data[at-s.Address : end-s.Address]}
			at = end
			if region.BlockSize == 0 {
				plan.plain = append(plan.plain, piece)
				continue
			}
			plan.flash = append(plan.flash, piece)
			blockOf := func(address uint64) uint64 { return address - (address-region.Start)%region.BlockSize }
			blocks := span{blockOf(piece.Address), blockOf(end-1) + region.BlockSize}
			if last := len(plan.erase) - 1; last >= 0 && plan.erase[last].end >= blocks.start && plan.erase[last].start >= region.Start {
				plan.erase[last].end = blocks.end
			} else {
				plan.erase = append(plan.erase, blocks)
			}
		}
	}
	// OpenOCD lists all that is not flash as RAM. After the reset the old firmware would run.
	if i := slices.IndexFunc(regions, func(r gdb.Region) bool { return r.BlockSize > 0 }); i >= 0 && plan.flash == nil {
		return writePlan{}, unfitf("the image is at %#x, but the board's flash is at %#x; check that it is for this board", segments[0].Address, regions[i].Start)
	}
	return plan, nil
}
