package qemu_test

import (
	"context"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"hilrig/devices/console"
	"hilrig/devices/qemu"
	"hilrig/firmware/flash"
	"hilrig/firmware/zephyr"
	"hilrig/fixtures/firmware"
	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const patience = 30 * time.Second

var lm3s = qemu.Config{Machine: "lm3s6965evb"}

// unit is a board with its console open.
type unit struct {
	*qemu.Board
	t      testing.TB
	port   *console.Port
	unread []byte
	died   chan error
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, config qemu.Config, cable *os.File) *unit {
	t.Helper()
	u := &unit{t: t, died: make(chan error, 16)}
	var err error
	u.Board, err = qemu.Open(t.Name(), config, qemu.Wiring{Cable: cable, Died: func(err error) { u.died <- err }})
	must(t, err)
	t.Cleanup(func() { must(t, u.Close()) })
	u.port, err = console.OpenSerial(u.ConsolePath(), 115200)
	must(t, err)
	t.Cleanup(func() { u.port.Close() })
	return u
}

func (u *unit) power(on bool) {
	u.t.Helper()
	must(u.t, u.Set(u.t.Context(), on))
}

func (u *unit) debugger(stayHalted bool) flash.GDB {
	return flash.GDB{Server: flash.QEMU, StayHalted: stayHalted, Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "unix", u.GDBSocket())
	}}
}

func (u *unit) flash(image string, stayHalted bool) {
	u.t.Helper()
	f, err := zephyr.Load(firmware.Write(u.t, image), zephyr.Options{})
	must(u.t, err)
	_, err = u.debugger(stayHalted).Flash(u.t.Context(), flash.Request{Firmware: f})
	must(u.t, err)
}

// run powers the board, flashes an image and starts it.
func (u *unit) run(image string) {
	u.t.Helper()
	u.power(true)
	u.flash(image, true)
	must(u.t, u.Reset(u.t.Context()))
}

// expect reads up to a match, and returns all that it read.
func (u *unit) expect(pattern string) string {
	u.t.Helper()
	must(u.t, u.port.SetReadDeadline(time.Now().Add(patience)))
	for wanted, chunk := regexp.MustCompile(pattern), make([]byte, 4096); ; {
		if at := wanted.FindIndex(u.unread); at != nil {
			text := string(u.unread[:at[1]])
			u.unread = u.unread[at[1]:]
			return text
		}
		n, err := u.port.Read(chunk)
		if err != nil {
			u.t.Fatalf("waiting for %q: %v; the console said:\n%s", pattern, err, u.unread)
		}
		u.unread = append(u.unread, chunk[:n]...)
	}
}

// ask sends a command, and requires its echo and then the reply.
func (u *unit) ask(command, reply string) {
	u.t.Helper()
	_, err := u.port.Write([]byte(command + "\r\n"))
	must(u.t, err)
	if got, want := u.expect(`.*\n.*\n`), command+"\r\n"+reply+"\r\n"; got != want {
		u.t.Fatalf("got %q, want %q", got, want)
	}
}

func (u *unit) death() error {
	u.t.Helper()
	select {
	case err := <-u.died:
		return err
	case <-time.After(patience):
		u.t.Fatal("the board did not die")
		return nil
	}
}

// process finds the board's QEMU, by the folder that its command line names.
func (u *unit) process() (found procfs.Proc, ok bool) {
	all, err := procfs.AllProcs()
	must(u.t, err)
	folder := strings.TrimSuffix(u.GDBSocket(), "gdb")
	for _, p := range all {
		if args, _ := p.CmdLine(); strings.Contains(strings.Join(args, " "), folder) {
			return p, true
		}
	}
	return found, false
}

// idleShare is the part of a core that QEMU uses over a short while.
func (u *unit) idleShare() float64 {
	const window = 400 * time.Millisecond
	p, _ := u.process()
	before, err := p.Stat()
	must(u.t, err)
	<-time.After(window)
	after, err := p.Stat()
	must(u.t, err)
	return (after.CPUTime() - before.CPUTime()) / window.Seconds()
}
