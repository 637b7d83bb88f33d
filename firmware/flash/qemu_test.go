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

// startQEMU starts a blank, halted board, and returns its flasher, console and GDB socket.
func startQEMU(t testing.TB) (GDB, *bufio.Reader, string) {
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
	return GDB{Dial: func(context.Context) (io.ReadWriteCloser, error) { return net.Dial("unix", path) }}, bufio.NewReader(console), path
}

func TestGDBOnQEMU(t *testing.T) {
	board, console, _ := startQEMU(t)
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

func TestGDBAfterARealGDB(t *testing.T) {
	board, _, socket := startQEMU(t)
	conn, err := net.Dial("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(conn, "$qSupported:multiprocess+#c6")
	if _, err := bufio.NewReader(conn).ReadString('#'); err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if _, err := board.Flash(t.Context(), Request{Firmware: load(t, "../testdata/low.elf")}); err != nil {
		t.Fatal(err)
	}
}

// BenchmarkGDBLoad writes and checks 200 KB, as GDB does with load and compare-sections.
func BenchmarkGDBLoad(b *testing.B) {
	board, _, socket := startQEMU(b)
	board.StayHalted = true
	hex, _ := firmware.EncodeHex([]firmware.Segment{{Data: pattern(200_000, 0)}})
	path := writeFile(b, filepath.Join(b.TempDir(), "a.hex"), string(hex))
	var ours, peer time.Duration
	for b.Loop() {
		began := time.Now()
		if _, err := board.Flash(b.Context(), Request{Firmware: load(b, path)}); err != nil {
			b.Fatal(err)
		}
		between := time.Now()
		if out, err := exec.Command("gdb-multiarch", "-nx", "-batch", "-ex", "set architecture arm", "-ex", "target remote "+socket,
			"-ex", "load", "-ex", "compare-sections", "-ex", "disconnect", path).CombinedOutput(); err != nil || !strings.Contains(string(out), "matched") {
			b.Fatalf("%v\n%s", err, out)
		}
		ours, peer = ours+between.Sub(began), peer+time.Since(between)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "ms")
	b.ReportMetric(float64(peer)/float64(ours), "x-faster-than-gdb")
}
