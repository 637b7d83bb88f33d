package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"hilrig/devices/console"
	"hilrig/devices/qemu"
	"hilrig/fixtures/emulated"
)

// desk is an emulated board whose console, debug port and power plug lead
// through the test, which can break each of them.
type desk struct {
	t     *testing.T
	dir   string
	board *qemu.Board
	port  syscall.RawConn // of its console
	plug  emulated.Outputs
	// The addresses that a bench file names.
	plugHost, consoleHost, gdbHost string

	mu      sync.Mutex
	coming  []*cycle // each flash begins the next
	now     *cycle
	printed int      // since that flash began
	mute    bool     // the console's bytes are lost
	cable   net.Conn // the console's reader
	run     int      // rig's process id
	files   []int    // how many it had open at each flash
}

func newDesk(t *testing.T) *desk {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	board, err := qemu.Open("dut", qemu.Config{Machine: "lm3s6965evb", Clock: "paced"}, qemu.Wiring{})
	must(err)
	t.Cleanup(func() { board.Close() })
	d := &desk{t: t, dir: t.TempDir(), board: board, now: &cycle{}}
	d.plug.Changed = func(_ int, on bool) { _ = board.Set(context.Background(), on) }
	plug := httptest.NewServer(emulated.Tasmota(&d.plug, 1, ""))
	t.Cleanup(plug.Close)
	port, err := console.OpenSerial(board.ConsolePath(), 115200)
	must(err)
	t.Cleanup(func() { port.Close() })
	d.port, err = port.SyscallConn()
	must(err)
	go func() {
		_ = d.port.Read(func(fd uintptr) bool {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.drain(fd)
			return false
		})
	}()

	serve := func(network, address string, handle func(net.Conn)) string {
		listener, err := net.Listen(network, address)
		must(err)
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				handle(conn)
			}
		}()
		return listener.Addr().String()
	}
	d.plugHost = plug.Listener.Addr().String()
	d.consoleHost = serve("tcp", "127.0.0.1:0", d.plugIn)
	d.gdbHost = serve("unix", filepath.Join(d.dir, "gdb"), d.debug)
	return d
}

type writerFunc func([]byte) error

func (w writerFunc) Write(p []byte) (int, error) { return len(p), w(p) }

func (d *desk) plugIn(conn net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cable != nil {
		d.cable.Close()
	}
	d.cable = conn
}

// drain passes on all that the board has printed. The caller holds d.mu.
func (d *desk) drain(fd uintptr) {
	var room [4096]byte
	for {
		n, err := unix.Read(int(fd), room[:])
		if n > 0 {
			d.print(room[:n])
		} else if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// print passes on some output, unless this is the moment for a fault.
func (d *desk) print(p []byte) {
	c, start := d.now, d.printed
	d.printed += len(p)
	if d.mute || d.cable == nil {
		return
	}
	if c.fault == garbled {
		for i := max(c.at, start); i < min(c.at+len(c.noise), d.printed); i++ {
			p[i-start], c.struck = c.noise[i-c.at], true
		}
	}
	if (c.fault != powerCut && c.fault != unplugged) || c.at >= d.printed {
		_, _ = d.cable.Write(p)
		return
	}
	_, _ = d.cable.Write(p[:c.at-start])
	d.mute, c.struck = true, true
	if c.fault == powerCut {
		d.plug.Force(1, false)
	} else {
		d.cable.Close()
	}
}

// debug joins a flasher to the board's debug port.
func (d *desk) debug(conn net.Conn) {
	defer conn.Close()
	port, err := net.Dial("unix", d.board.GDBSocket())
	if err != nil {
		return
	}
	defer port.Close()
	go func() { _, _ = io.Copy(conn, port); conn.Close() }()
	var c *cycle
	sent := 0
	_, _ = io.Copy(writerFunc(func(p []byte) error {
		if c == nil && (bytes.Contains(p, []byte("$M")) || bytes.Contains(p, []byte("$X"))) {
			c = d.beginCycle()
		}
		if c != nil && c.fault == killedFlasher {
			if sent += len(p); sent > c.at {
				d.killFlasher(c, conn.(*net.UnixConn))
				return io.ErrClosedPipe
			}
		}
		_, err := port.Write(p)
		return err
	}), conn)
}

func (d *desk) beginCycle() *cycle {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.coming) == 0 {
		d.t.Error("the board was flashed more often than there are suites")
		return d.now
	}
	// The board has halted. A real flash gives the old image's output the time to arrive.
	_ = d.port.Control(d.drain)
	d.now, d.coming, d.printed, d.mute = d.coming[0], d.coming[1:], 0, false
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.run))
	d.files = append(d.files, len(open))
	if d.now.fault == fullDisk {
		_ = os.WriteFile(filepath.Join(d.dir, "disk/filler"), make([]byte, diskBytes), 0o666)
		d.now.struck = true
	}
	return d.now
}

// killFlasher ends the program that rig started. Its own flasher loses the server instead.
func (d *desk) killFlasher(c *cycle, conn *net.UnixConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c.struck = true
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 && int(peer.Pid) != d.run {
			_ = unix.Kill(int(peer.Pid), unix.SIGKILL)
		}
	})
}
