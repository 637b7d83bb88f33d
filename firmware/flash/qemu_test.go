package flash

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hilrig/firmware"
)

// startQEMU starts a blank, halted board, and returns its flasher and console.
func startQEMU(t testing.TB) (GDB, *bufio.Reader) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gdb")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	socket, _ := listener.File()
	defer socket.Close()
	qemu := exec.CommandContext(t.Context(), "qemu-system-arm", "-M", "lm3s6965evb", "-S", "-nodefaults", "-display", "none",
		"-serial", "stdio", "-chardev", "socket,id=g,fd=3,server=on,wait=off", "-gdb", "chardev:g")
	qemu.ExtraFiles = []*os.File{socket}
	console, _ := qemu.StdoutPipe()
	if err := qemu.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = qemu.Wait() })
	_ = console.(*os.File).SetReadDeadline(time.Now().Add(time.Minute))
	return GDB{Dial: func(context.Context) (io.ReadWriteCloser, error) { return net.Dial("unix", path) }}, bufio.NewReader(console)
}

func TestGDBOnQEMU(t *testing.T) {
	board, console := startQEMU(t)
	wantBanner := func() {
		t.Helper()
		if line, err := console.ReadString('\n'); !strings.Contains(line, "rig sample firmware 1.2.3") {
			t.Fatalf("the board printed %q, %v", line, err)
		}
	}
	f := load(t, "../testdata/low.elf")
	for range 2 { // blank, then running
		var last Progress
		starts := 0
		outcome, err := board.Flash(t.Context(), Request{Firmware: f, Progress: func(p Progress) { last = p }, Starting: func() { starts++ }})
		if err != nil || outcome != (Outcome{Verified: ReadBack}) || starts != 1 || last != (Progress{"verify", 772, 772}) {
			t.Fatalf("got %+v, %v after %d starts and %+v", outcome, err, starts, last)
		}
		wantBanner()
	}
	if at, err := board.Locate(t.Context()); err != nil || at.PC == 0 || at.PC >= 752 {
		t.Fatalf("the board is at %+v, %v", at, err)
	}
	if err := board.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantBanner()

	_, err := board.Flash(t.Context(), Request{Firmware: load(t, "../testdata/stm32.elf")})
	wantError(t, err, "for this board")
	f.Parts[0].Image.Machine = firmware.RISCV32
	_, err = board.Flash(t.Context(), Request{Firmware: f})
	wantError(t, err, "is for riscv32, but the board is arm")
}
