package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

var (
	soakCycles = flag.Int("cycles", 120, "flash-and-run cycles in TestSoak")
	soakSeed   = flag.Uint64("seed", 1, "the seed of TestSoak")
)

const (
	cyclesPerRun = 20
	diskBytes    = 4 << 20
)

type fault string

const (
	powerCut      fault = "power cut"
	unplugged     fault = "unplugged console"
	garbled       fault = "garbled console"
	killedFlasher fault = "killed flasher"
	fullDisk      fault = "full disk"
)

// cycle is one suite: an image, and perhaps a fault of the rig's.
type cycle struct {
	image  string
	truth  rig.Reason // why the image fails, or ""
	fault  fault
	at     int // how many bytes pass before it
	noise  []byte
	struck bool
}

// drawRun draws the suites of one run. With a flash tool, rig restarts the board
// after the flash, and so a console's fault could fall on output that does not count.
func drawRun(random *rand.Rand, tool bool) []*cycle {
	images := []cycle{{image: "pass"}, {image: "pass"}, {image: "pass"},
		{image: "fail", truth: rig.Assertion}, {image: "fault", truth: rig.Crash}, {image: "reboot", truth: rig.Reset}}
	faults := []fault{killedFlasher, powerCut, unplugged, garbled, garbled}
	if tool {
		faults = faults[:1]
	}
	var cycles []*cycle
	for i := range cyclesPerRun {
		c := images[random.IntN(len(images))]
		switch {
		case i == cyclesPerRun-1 && random.IntN(3) == 0:
			c.fault = fullDisk
		case i > 0 && cycles[i-1].fault == "" && random.IntN(3) == 0: // never so often that the board leaves the pool
			c.fault, c.at = faults[random.IntN(len(faults))], random.IntN(400)
		}
		if c.fault == garbled {
			c.at = random.IntN(1500)
			for range 1 + random.IntN(12) {
				c.noise = append(c.noise, byte(random.UintN(256)))
			}
		}
		cycles = append(cycles, &c)
	}
	return cycles
}

// check holds a suite's rows against what really happened.
func (c *cycle) check(rows []rig.Result) error {
	has := func(status rig.Status, reason rig.Reason) bool {
		return slices.ContainsFunc(rows, func(r rig.Result) bool { return r.Status == status && (reason == "" || r.Reason == reason) })
	}
	passed := has(rig.Pass, "") && !has(rig.Fail, "") && !has(rig.Error, "") && !has(rig.Blocked, "")
	blamed := map[fault]rig.Reason{powerCut: rig.Power, unplugged: rig.Console, garbled: rig.Console, killedFlasher: rig.Flash}[c.fault]
	switch {
	case passed && c.truth != "":
		return errors.New("a false pass")
	case c.truth == "" && has(rig.Fail, ""):
		return errors.New("good firmware was blamed")
	case !c.struck && has(rig.Error, ""):
		return errors.New("a sound rig was blamed")
	case !c.struck && !passed && !has(rig.Fail, cmp.Or(c.truth, "none")):
		return errors.New("a wrong verdict")
	case !c.struck || c.fault == fullDisk:
		return nil
	case passed && c.fault != garbled:
		return errors.New("a pass in spite of the fault")
	case c.fault == killedFlasher && has(rig.Fail, ""):
		return errors.New("firmware that never ran was blamed")
	// A power cut may come while the flasher is still closing.
	case !passed && !has(rig.Fail, "") && !has(rig.Error, blamed) && (c.fault != powerCut || !has(rig.Error, rig.Flash)):
		return errors.New("the fault was not named")
	}
	return nil
}

// TestSoak runs good and bad images while it breaks the rig around them. The long
// form is: go test ./cmd/rig -run Soak -cycles 5000 -timeout 1h -v
func TestSoak(t *testing.T) {
	runs := make(chan int, *soakCycles/cyclesPerRun)
	for i := range cap(runs) {
		runs <- i
	}
	close(runs)
	var desks sync.WaitGroup
	var mu sync.Mutex
	struck := map[fault]int{}
	for range 6 {
		d := newDesk(t)
		desks.Go(func() {
			for i := range runs {
				tool := i%6 == 5
				cycles := drawRun(rand.New(rand.NewPCG(*soakSeed, uint64(i))), tool)
				if err := d.soak(cycles, tool); err != nil {
					t.Errorf("run %d: %v", i, err)
				}
				mu.Lock()
				for _, c := range cycles {
					if c.struck {
						struck[c.fault]++
					}
				}
				mu.Unlock()
			}
		})
	}
	desks.Wait()
	if t.Logf("%d cycles, with these faults: %v", cap(runs)*cyclesPerRun, struck); len(struck) < 5 {
		t.Error("some kind of fault never struck")
	}
}

// prepare writes the bench and the profile, and returns the run.
func (d *desk) prepare(cycles []*cycle, tool bool) (*exec.Cmd, error) {
	images, _ := filepath.Abs("../../fixtures/firmware/images")
	profile := "suites:\n"
	for i, c := range cycles {
		timeout := "2m"
		if c.fault == powerCut || c.fault == unplugged || c.fault == garbled {
			timeout = "4s"
		}
		profile += fmt.Sprintf("- {name: c%d, firmware: '%s/%s.elf', board: dut, format: ztest, timeout: %s}\n", i, images, c.image, timeout)
	}
	board := "boards: {dut: {platform: qemu_cortex_m3, %s}}"
	own := fmt.Sprintf("flash: {driver: gdb, address: '%s'}", d.gdbHost)
	flash := own
	if tool {
		flash = `flash: {driver: command, run: [rig, flash, --bench, tool.yaml, dut, "${image}"]}`
	}
	rest := fmt.Sprintf(", console: {driver: tcp, address: '%s'}, power: {driver: tasmota, host: '%s', off_time: 200ms}", d.consoleHost, d.plugHost)
	cmd, err := runOf(d.dir, profile)
	cmd.Args = []string{"rig", "run", "p.yaml", "--out", "disk/run"}
	return cmd, errors.Join(err,
		os.WriteFile(filepath.Join(d.dir, "tool.yaml"), fmt.Appendf(nil, board, own), 0o666),
		os.WriteFile(filepath.Join(d.dir, "bench.yaml"), fmt.Appendf(nil, board, flash+rest), 0o666))
}

// soak makes one run on a small disk of its own, and checks its rows and what it leaves.
func (d *desk) soak(cycles []*cycle, tool bool) error {
	disk := filepath.Join(d.dir, "disk")
	cmd, err := d.prepare(cycles, tool)
	if err = cmp.Or(err, os.MkdirAll(disk, 0o777), unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", diskBytes))); err != nil {
		return err
	}
	defer func() { _ = unix.Unmount(disk, unix.MNT_DETACH) }()
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	d.mu.Lock()
	if err = cmd.Start(); err == nil {
		d.coming, d.run, d.files = cycles, cmd.Process.Pid, nil
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	_ = cmd.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.now = &cycle{}

	report, err := evidence.Read(filepath.Join(disk, "run"))
	if err != nil || len(d.coming) > 0 {
		return errors.Join(err, fmt.Errorf("%d suites were not flashed:\n%s", len(d.coming), output.String()))
	}
	var wrong []error
	for i, c := range cycles {
		rows := slices.DeleteFunc(slices.Clone(report.Results), func(r rig.Result) bool { return r.Suite != fmt.Sprint("c", i) })
		if err := c.check(rows); err != nil {
			console, _ := os.ReadFile(filepath.Join(disk, fmt.Sprintf("run/suites/c%d/dut/console.log", i)))
			rows = slices.DeleteFunc(rows, func(r rig.Result) bool { return r.Status == rig.Pass })
			wrong = append(wrong, fmt.Errorf("suite %d, %s with %q at %d: %w: %+v\n%.2000q", i, c.image, c.fault, c.at, err, rows, console))
		}
	}
	status := cmd.ProcessState.ExitCode()
	if full := cycles[len(cycles)-1].fault == fullDisk; full && (status == 0 || report.Runs[0].Complete || !strings.Contains(output.String(), "no space left")) ||
		!full && status != statusOf(exitFor(report.Verdict)) {
		wrong = append(wrong, fmt.Errorf("exit status %d for the verdict %s:\n%s", status, report.Verdict, output.String()))
	}
	temporary, _ := filepath.Glob(filepath.Join(d.dir, "rig-*"))
	if left := leftBehind(d.dir); len(left) > 0 || len(temporary) > 0 || d.plug.On(1) {
		wrong = append(wrong, fmt.Errorf("it left %v and %v, and the power on: %v", left, temporary, d.plug.On(1)))
	}
	if early, late := slices.Max(d.files[:5]), slices.Min(d.files[len(d.files)-5:]); late > early {
		wrong = append(wrong, fmt.Errorf("its open files grew: %v", d.files))
	}
	return errors.Join(wrong...)
}
