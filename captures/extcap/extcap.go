// Package extcap makes a radio of any Wireshark extcap program, as vendors
// ship for their sniffers.
package extcap

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/captures/pcap"
	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/radio"
)

// startLimit is how long a program has to begin its stream.
const startLimit = 30 * time.Second

// Program is an extcap program as a devices.Radio. It runs while it is listened to.
type Program struct {
	// Args is the program and its own options.
	Args      []string
	Dir       string
	Interface string

	channel *int
	started bool
}

// Find returns a program's path. One with no slash may be in Wireshark's folders, or in PATH.
func Find(name, dir string) (string, error) {
	home, _ := os.UserHomeDir()
	for _, folder := range []string{home + "/.local/lib", home + "/.config", "/usr/lib/*", "/usr/lib*"} {
		found, _ := filepath.Glob(folder + "/wireshark/extcap")
		for _, folder := range found {
			if path := filepath.Join(folder, name); !strings.Contains(name, "/") && unix.Access(path, unix.X_OK) == nil {
				return path, nil
			}
		}
	}
	if err := host.CanRun(name, dir); err != nil {
		return "", err
	}
	return host.LookPath(name, dir)
}

// Tune sets the program's --channel option.
func (p *Program) Tune(_ context.Context, change devices.Tuning) (devices.Tuning, error) {
	if change.Channel != nil && p.started && (p.channel == nil || *p.channel != *change.Channel) {
		return devices.Tuning{}, radio.Cannot("an extcap program takes its channel only as it starts; give channel in the bench file")
	}
	p.channel = cmp.Or(change.Channel, p.channel)
	return devices.Tuning{Channel: p.channel}, radio.Only(change, "channel")
}

func (*Program) Send(context.Context, []byte) error {
	return radio.Cannot("an extcap program cannot send")
}

func (*Program) Close() error { return nil }

type tap struct {
	name     string
	dir      string // of the pipe
	pipe     *os.File
	process  *host.Process
	said     host.Tail
	reader   *pcap.Reader
	linkType uint16
}

// Listen returns once the program has begun its stream.
func (p *Program) Listen(ctx context.Context) (devices.Tap, error) {
	t := &tap{name: filepath.Base(p.Args[0])}
	err := t.start(p)
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("%s wrote nothing in %v; check its interface and options", t.name, startLimit))
		defer cancel()
		stop := context.AfterFunc(ctx, func() { _, _ = t.process.Stop() })
		if err = t.readHeader(t.pipe); !stop() {
			err = context.Cause(ctx)
		} else if err != nil {
			err = t.ending(err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	p.started = true
	return t, nil
}

func (t *tap) start(p *Program) (err error) {
	program, err := Find(p.Args[0], p.Dir)
	if err != nil {
		return err
	} else if t.dir, err = os.MkdirTemp("", "rig-extcap-"); err != nil {
		return err
	}
	path := filepath.Join(t.dir, "fifo")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return fmt.Errorf("make a pipe: %w", err)
	} else if t.pipe, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err != nil {
		return err
	}
	// With a writer of our own, the stream ends when the program does, and not before it has opened it.
	held, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	args := slices.Concat([]string{program}, p.Args[1:], []string{"--capture", "--extcap-interface", p.Interface, "--fifo", path})
	if p.channel != nil {
		args = append(args, "--channel", fmt.Sprint(*p.channel))
	}
	if t.process, err = host.Start(host.Command{Args: args, Dir: p.Dir, Stdout: &t.said, Stderr: &t.said, Grace: 3 * time.Second}); err != nil {
		held.Close()
		return err
	}
	go func() {
		<-t.process.Done()
		held.Close()
	}()
	return nil
}

// readHeader finds the link type without waiting for a packet.
func (t *tap) readHeader(stream io.Reader) (err error) {
	const section, described = "\n\r\r\n", 8 // where an interface block has its link type
	in := bufio.NewReaderSize(stream, 64<<10)
	head, err := in.Peek(12)
	if err != nil {
		return err
	}
	if string(head[:4]) == section {
		order := binary.ByteOrder(binary.LittleEndian)
		if head[8] == 0x1a {
			order = binary.BigEndian
		}
		if head, err = in.Peek(int(order.Uint32(head[4:])) + described + 2); err != nil {
			return err
		}
		t.linkType = order.Uint16(head[len(head)-2:])
	}
	if t.reader, err = pcap.NewReader(in); err == nil && len(t.reader.Interfaces) > 0 {
		t.linkType = t.reader.Interfaces[0].LinkType
	}
	return err
}

// ending stops the program, and says why its stream broke.
func (t *tap) ending(cause error) error {
	exit, _ := t.process.Stop() // Close tells of what cannot be stopped
	if !errors.Is(cause, io.EOF) && !errors.Is(cause, pcap.ErrCutOff) {
		return fmt.Errorf("read what %s writes: %w", t.name, cause)
	} else if said := t.said.String(); said != "" {
		return fmt.Errorf("%s ended by itself, with %v: %q", t.name, exit, said)
	}
	return fmt.Errorf("%s ended by itself, with %v", t.name, exit)
}

func (t *tap) LinkType() uint16 { return t.linkType }

func (t *tap) Frames(ctx context.Context, each func(devices.Frame) error) (lost uint64, err error) {
	defer context.AfterFunc(ctx, func() { _, _ = t.process.Stop() })()
	var clock radio.Clock
	var r pcap.Record
	for {
		if err = t.reader.Next(&r); err == nil && t.reader.Interfaces[r.Interface].LinkType != t.linkType {
			err = errors.New("its interfaces have different link types; choose one")
		}
		if err != nil {
			break
		}
		if err := each(devices.Frame{Time: clock.Map(time.Duration(r.Time), time.Now()), Data: r.Data, Length: r.Length, Way: r.Way}); err != nil {
			return 0, err
		}
	}
	for _, in := range t.reader.Interfaces {
		lost += in.Lost
	}
	if ctx.Err() != nil && (errors.Is(err, io.EOF) || errors.Is(err, pcap.ErrCutOff)) {
		return lost, nil
	}
	return lost, t.ending(err)
}

func (t *tap) Close() (err error) {
	if t.pipe != nil {
		t.pipe.Close()
	}
	if t.process != nil {
		_, err = t.process.Stop()
	}
	return errors.Join(err, os.RemoveAll(t.dir))
}
