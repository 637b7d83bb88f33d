package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"
	"github.com/google/go-cmp/cmp"

	"hilrig/fixtures/firmware"
)

// Each kind of unit is the rest of a QEMU board's entry. The slow one counts down
// for 3.2 s before it takes its reset vector, and the dead one sleeps for good.
const (
	goodUnit = `}`
	slowUnit = `, clock: host, args: [-icount, "shift=10,align=on", -device, "loader,addr=0x2000f001,cpu-num=0",
      -device, "loader,addr=0x2000f000,data=0xd1fd380103c02030,data-len=8", -device, "loader,addr=0x2000f008,data=0x47006840,data-len=4"]}`
	deadUnit        = `, args: [-device, "loader,addr=0x2000f001,cpu-num=0", -device, "loader,addr=0x2000f000,data=0xe7fdbf30,data-len=4"]}`
	unflashableUnit = "}\n    flash: {driver: command, run: [sh, -c, 'echo no target; exit 1']}"
)

// technician sits at a terminal, beside a fixture.
type technician struct {
	*testing.T
	dir      string
	cmd      *exec.Cmd
	keyboard *os.File
	screen   string
}

func (t *technician) check(err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func (t *technician) fit(chip int, kind string) {
	const bench = "boards:\n  socket1:\n    platform: qemu_cortex_m3\n    qemu: {mac: \"02:00:c0:ff:ee:%02d\"%s\n"
	t.check(os.WriteFile(filepath.Join(t.dir, "bench.yaml"), fmt.Appendf(nil, bench, chip, kind), 0o644))
}

func (t *technician) start(args ...string) {
	cmd := exec.CommandContext(t.Context(), "rig", args...)
	cmd.Dir, cmd.Env = t.dir, append(os.Environ(), "RIG_STATE="+t.dir+"/state", "TERM=xterm", "GORACE=atexit_sleep_ms=0")
	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 200})
	t.check(err)
	patience := time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { patience.Stop(); keyboard.Close() })
	t.cmd, t.keyboard, t.screen = cmd, keyboard, ""
}

// sees waits for a pattern on the screen, and then types.
func (t *technician) sees(pattern, keys string) {
	t.Helper()
	for buffer, want := make([]byte, 4096), regexp.MustCompile("(?s)"+pattern); !want.MatchString(ansi.Strip(t.screen)); {
		n, err := t.keyboard.Read(buffer)
		if t.screen += string(buffer[:n]); err != nil {
			t.Fatalf("waiting for %q: %v\n%s", pattern, err, ansi.Strip(t.screen))
		}
	}
	_, err := t.keyboard.WriteString(keys)
	t.screen = ""
	t.check(err)
}

func (t *technician) ends(status int, pattern string) {
	t.Helper()
	rest, _ := io.ReadAll(t.keyboard) // it ends with EIO
	_ = t.cmd.Wait()
	if screen := ansi.Strip(string(rest)); t.cmd.ProcessState.ExitCode() != status || !regexp.MustCompile("(?s)"+pattern).MatchString(screen) {
		t.Fatalf("it ended with %v; want status %d and %q:\n%s", t.cmd.ProcessState, status, pattern, screen)
	}
}

func TestQualifyABatchAtATerminal(test *testing.T) {
	test.Parallel()
	t := &technician{T: test, dir: test.TempDir()}
	const limits = `set: {ready: ready, cycles: 2, settle: 10ms, boot_within: 8s}
checks: {identity: , power-cycles: {boot_time: {max: 3, unit: s}}}
manual: Is the LED lit?`
	t.check(os.WriteFile(filepath.Join(t.dir, "limits.yaml"), []byte(limits), 0o644))
	batch := []string{"qualify", "socket1", "--firmware", firmware.Write(test, "pass.elf"), "--batch", "lot-42"}
	swap := func(after string, chip int, kind, keys string) {
		t.Helper()
		t.sees(after+".*q to stop: $", "")
		t.fit(chip, kind)
		t.sees("", keys)
	}
	answer := func(keys string) { t.Helper(); t.sees(`Is the LED lit\? \[y/n\] $`, keys) }

	t.fit(1, goodUnit)
	t.start(batch...)
	t.sees("Not tested gpio-loopback.*Operator: $", "OP-1\r")
	// The scanner sends CR and LF, and a key that is hit during the test answers nothing.
	swap("The power is off", 1, goodUnit, "A1\r\nn\r")
	answer("maybe\r")
	answer("y\r")
	swap("██████.*PASS: A1", 1, goodUnit, "A2\r")
	swap("was tested as A1.*REFUSED: A2.*1 of 1 unit passed", 2, slowUnit, "A2\r")
	swap("but must be at most 3 s.*NOT PASSED: A2", 3, deadUnit, "A3\r")
	swap("printed nothing.*NOT PASSED: A3", 4, goodUnit, "A4\r")
	answer("n\r")
	swap("NOT PASSED: A4, at manual-1", 5, goodUnit, "A5\r")
	answer("\x03")
	t.ends(130, "NOT TESTED: A5.*1 of 4 units passed, yield 25%")

	batch = append(batch, "--operator", "OP-2")
	t.start(batch...)
	swap("Resuming batch lot-42: 1 of 4", 5, unflashableUnit, "A5\r")
	swap("no target.*NOT PASSED: A5", 6, unflashableUnit, "A6\r")
	swap("NOT PASSED: A6", 7, unflashableUnit, "A7\r")
	swap(`in a row \(A5, A6, A7\).*KNOWN-GOOD`, 1, unflashableUnit, "A7\r")
	swap("A7 did not pass", 1, unflashableUnit, "A1\r")
	t.ends(3, "FIXTURE FAULT.*retest A5, A6, A7")

	t.start(batch...)
	swap("KNOWN-GOOD", 1, goodUnit, "a1\r")
	answer("y\r")
	swap("FIXTURE OK.*the next unit", 5, goodUnit, "A5\r")
	answer("y\r")
	t.sees("PASS: A5, test 3.*q to stop: $", "q\r")
	t.ends(1, `2 of 7 units passed, yield 28.5% \(14.2% at the first test\).*Not passed: A2, A3, A4, A6, A7`)

	table, err := os.Open(filepath.Join(t.dir, "certificates/batches/lot-42.csv"))
	t.check(err)
	defer table.Close()
	lines, err := csv.NewReader(table).ReadAll()
	t.check(err)
	var got []string
	for _, line := range lines[1:] {
		got = append(got, strings.Join(strings.Fields(strings.Join(line[:6], " ")+" "+line[7]), " "))
		page, err := os.ReadFile(filepath.Join(t.dir, "certificates", line[15]))
		if t.check(err); !strings.Contains(string(page), fmt.Sprintf("<title>%s: %s, test %s<", line[2], line[0], line[1])) {
			t.Errorf("%s does not say %s", line[15], line[2])
		}
	}
	const suspect = " true flash flash the fixture failed its own check afterwards"
	if diff := cmp.Diff([]string{
		"A1 1 PASS true", "A2 1 REFUSED false identity mismatch", "A2 2 NOT PASSED true power-cycles limit", "A3 1 NOT PASSED true boot timeout",
		"A4 1 NOT PASSED true manual-1 assertion", "A5 1 NOT TESTED false manual-1 interrupted",
		"A5 2 NOT PASSED" + suspect, "A6 1 NOT PASSED" + suspect, "A7 1 NOT PASSED" + suspect,
		"A1 2 FIXTURE FAULT false flash flash", "a1 3 FIXTURE OK false", "A5 3 PASS true",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBannerSpellsEveryHeadline(t *testing.T) {
	for _, headline := range []string{"PASS", "NOT PASSED", "NOT TESTED", "REFUSED", "MEASURED", "FIXTURE OK", "FIXTURE FAULT"} {
		for _, letter := range strings.ReplaceAll(headline, " ", "") {
			if !strings.Contains(banner(string(letter), 80), "█") {
				t.Errorf("there is no %c", letter)
			}
		}
		if first, _, _ := strings.Cut(banner(headline, 80), "\n"); first == "" || ansi.StringWidth(first) >= 80 || banner(headline, 10) != "" {
			t.Errorf("%s does not fit its terminal", headline)
		}
	}
}
