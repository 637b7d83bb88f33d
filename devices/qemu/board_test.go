package qemu_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/qemu"
	"hilrig/firmware/flash/gdb"
)

var passing = map[string]string{"lm3s6965evb": "pass.hex", "mps2-an385": "mps2-pass.elf"}

func TestKeepsFlashAndStorageButNotRAM(t *testing.T) {
	for machine, image := range passing {
		t.Run(machine, func(t *testing.T) {
			u := open(t, qemu.Config{Machine: machine, MAC: "02:00:c0:ff:ee:01"}, nil)
			u.run(image)
			u.expect("PROJECT EXECUTION SUCCESSFUL\r\nready\r\n")
			u.ask("id", "id=c0ffee01")
			u.ask("load", "value 0")
			u.ask("store 4294967295", "stored 4294967295")
			const spare = 0x20008000
			u.debug(func(c *gdb.Client) { must(t, c.Write(spare, []byte{7}, func(int) {})) })

			u.power(false)
			if on, err := u.Get(t.Context()); on || err != nil {
				t.Errorf("after power off: %v, %v", on, err)
			}
			_, err := u.port.Write([]byte("store 1\r")) // nothing hears this
			must(t, err)
			u.power(true)
			u.expect("ready\r\n")
			u.ask("load", "value 4294967295")

			// A reset must not bring back what the board held at power-on.
			u.ask("store 2", "stored 2")
			must(t, u.Reset(t.Context()))
			u.expect("ready\r\n")
			u.ask("load", "value 2")
			u.debug(func(c *gdb.Client) {
				ram, err := c.Read(spare, 1, func(int) {})
				if must(t, err); ram[0] != 0 {
					t.Errorf("RAM kept %d", ram[0])
				}
			})
		})
	}
}

func (u *unit) debug(work func(*gdb.Client)) {
	conn, err := net.Dial("unix", u.GDBSocket())
	must(u.t, err)
	client, err := gdb.Open(u.t.Context(), conn, u.t.Output())
	must(u.t, err)
	defer client.Close()
	work(client)
}

func TestABlankBoardIsQuietAndIdle(t *testing.T) {
	for machine := range passing {
		u := open(t, qemu.Config{Machine: machine}, nil)
		u.power(true)
		must(t, u.Reset(t.Context()))
		share := u.idleShare()
		on, err := u.Get(t.Context())
		must(t, u.port.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if n, _ := u.port.Read(make([]byte, 1)); !on || err != nil || n > 0 || len(u.died) > 0 || share > 0.1 {
			t.Errorf("%s: on %v, %v; %d bytes, %d deaths, %.2f of a core", machine, on, err, n, len(u.died), share)
		}
	}
}

func TestALockupIsTheFirmwaresAndLeavesTheBoardUsable(t *testing.T) {
	u := open(t, lm3s, nil)
	u.power(true)
	u.flash("lockup.elf", false)
	locksUp := func() {
		t.Helper()
		u.expect("START - test_crc")
		if err := u.death(); !errors.Is(err, qemu.ErrLockup) || !strings.Contains(err.Error(), "at pc 0x0000") {
			t.Fatal(err)
		}
	}
	locksUp()
	if on, err := u.Get(t.Context()); !on || err != nil {
		t.Errorf("after a lockup: %v, %v", on, err)
	}
	must(t, u.Reset(t.Context()))
	locksUp()
	u.power(false)
	u.run("pass.elf") // while the old image boots and locks up
	u.expect("PROJECT EXECUTION SUCCESSFUL")
}

func TestQEMUsDeathIsNotTheFirmwares(t *testing.T) {
	u := open(t, lm3s, nil)
	u.run("pass.elf")
	u.expect("ready")
	p, _ := u.process()
	must(t, syscall.Kill(p.PID, syscall.SIGTERM))
	if err := u.death(); errors.Is(err, qemu.ErrLockup) || !strings.Contains(err.Error(), "terminating on signal 15") {
		t.Error(err)
	}
	if _, err := u.Get(t.Context()); err == nil || u.Reset(t.Context()) == nil || u.Set(t.Context(), true) == nil {
		t.Error("a dead emulator passed for a board")
	}
	if u.Set(t.Context(), false) == nil {
		t.Error("the loss of the storage region went unreported")
	}
	u.power(true)
	u.expect("ready")
}

func TestStartUpFailures(t *testing.T) {
	u := open(t, qemu.Config{Machine: "lm3s6965evb", Args: []string{"-no-such-option"}}, nil)
	if err := u.Set(t.Context(), true); err == nil || !strings.Contains(err.Error(), "-no-such-option: invalid option") || len(u.died) > 0 {
		t.Errorf("a bad argument gave %v, and %d deaths", err, len(u.died))
	}
	if err := u.Reset(t.Context()); err == nil || !strings.Contains(err.Error(), "power is off") {
		t.Errorf("a reset with no power gave %v", err)
	}
	conn, err := net.Dial("unix", u.GDBSocket())
	must(t, err)
	if _, err := gdb.Open(t.Context(), conn, t.Output()); err == nil {
		t.Error("a debugger reached a board with no power")
	}
	for want, config := range map[string]qemu.Config{
		"lm3s6965evb or mps2-an385": {Machine: "virt"},
		"fast, paced or host":       {Machine: "mps2-an385", Clock: "slow"},
		"not a unicast":             {Machine: "mps2-an385", MAC: "01:00:5e:00:00:01"},
	} {
		if _, err := qemu.Open("a", config, qemu.Wiring{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
	t.Setenv("PATH", t.TempDir())
	if _, err := qemu.Open("a", lm3s, qemu.Wiring{}); !errors.Is(err, devices.ErrPrerequisite) || !strings.Contains(err.Error(), "apt-get install") {
		t.Errorf("no QEMU gave %v", err)
	}
}

func TestMachineFor(t *testing.T) {
	for platform, want := range map[string]string{
		"qemu_cortex_m3": "lm3s6965evb", "qemu_cortex_m3/ti_lm3s6965": "lm3s6965evb", "mps2/an385": "mps2-an385",
		"qemu_cortex_m33": "", "mps2/an521/cpu0": "", "mps2": "",
	} {
		if got, ok := qemu.MachineFor(platform); got != want || ok != (want != "") {
			t.Errorf("%s gave %q", platform, got)
		}
	}
}

func TestAnUnreadConsoleDoesNotStopAPowerCut(t *testing.T) {
	u := open(t, lm3s, nil)
	u.run("pass.elf")
	u.expect("ready\r\n")
	u.ask("store 5", "stored 5")
	_, err := u.port.Write([]byte(strings.Repeat("?\r", 2000))) // each has a long answer
	must(t, err)
	port, err := os.OpenFile(u.ConsolePath(), os.O_RDONLY|unix.O_NOCTTY, 0)
	if errors.Is(err, unix.EBUSY) { // only root gets past the reader's exclusive hold
		u.port.Close()
		port, err = os.OpenFile(u.ConsolePath(), os.O_RDONLY|unix.O_NOCTTY, 0)
	}
	must(t, err)
	defer port.Close()
	must(t, host.Until(t.Context(), func() bool {
		n, _ := unix.IoctlGetInt(int(port.Fd()), unix.TIOCINQ)
		return n >= 4095
	}))
	u.idleShare() // long enough to fill the buffers behind that one
	u.power(false)
}

func TestPowerCyclesLeakNothing(t *testing.T) {
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(open)
	}
	cycles := func(t *testing.T) {
		u := open(t, lm3s, nil)
		for range 5 {
			u.run("pass.elf")
			u.power(false)
		}
		if _, alive := u.process(); alive {
			t.Error("QEMU outlived its power")
		}
	}
	t.Setenv("TMPDIR", t.TempDir())
	t.Run("warm", cycles)
	before, running := descriptors(), goleak.IgnoreCurrent()
	t.Run("count", cycles)
	goleak.VerifyNone(t, running)
	if left, _ := os.ReadDir(os.TempDir()); descriptors() > before || len(left) > 0 {
		t.Errorf("%d descriptors became %d; left %v", before, descriptors(), left)
	}
}
