package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"hilrig/fixtures/firmware"
)

// A person types at a board, by hand and under a lease, and gets their terminal back.
func TestConsoleIsATerminal(t *testing.T) {
	t.Parallel()
	const session = `rig flash qemu_cortex_m3 "$0" && rig expect qemu_cortex_m3 ready --within 1m && rig console qemu_cortex_m3 --reset --timestamps --log log`
	image := firmware.Write(t, "pass.elf")
	for name, args := range map[string][]string{
		"by hand": {"sh", "-c", session + "; status=$?; rig release --all; exit $status", image},
		"leased":  {"rig", "lease", "qemu_cortex_m3", "--", "sh", "-c", session, image},
	} {
		t.Run(name, func(t *testing.T) {
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			keyboard, tty, err := pty.Open()
			check(err)
			defer keyboard.Close()
			defer tty.Close()
			before, err := term.GetState(int(tty.Fd()))
			check(err)
			cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
			cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = t.TempDir(), tty, tty, tty
			cmd.Env = append(os.Environ(), "RIG_STATE="+cmd.Dir, "TERM=xterm", "GORACE=atexit_sleep_ms=0")
			check(cmd.Start())
			defer time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill(); tty.Close() }).Stop()
			screen := ""
			for _, step := range [][2]string{{"Ctrl-] ends it", ""}, {" ready", "ver\r"}, {" version 1.0.0 pass\r\n", "\x1d"}} {
				for buffer := make([]byte, 4096); !strings.Contains(screen, step[0]); {
					n, err := keyboard.Read(buffer)
					if screen += string(buffer[:n]); err != nil {
						t.Fatalf("waiting for %q: %v\n%s", step[0], err, screen)
					}
				}
				_, screen, _ = strings.Cut(screen, step[0])
				_, err := keyboard.WriteString(step[1])
				check(err)
			}
			check(cmd.Wait())
			if after, err := term.GetState(int(tty.Fd())); err != nil || *after != *before {
				t.Errorf("the terminal was left changed: %v", err)
			}
			if log, err := os.ReadFile(filepath.Join(cmd.Dir, "log")); !strings.Contains(string(log), "\nversion 1.0.0 pass") {
				t.Errorf("the log is %q, %v", log, err)
			}
		})
	}
}
