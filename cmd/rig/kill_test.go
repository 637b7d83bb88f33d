package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

// runOf returns `rig run` on a profile. Every process that descends from it
// has dir in its environment.
func runOf(dir, profile string) (*exec.Cmd, error) {
	cmd := exec.Command("rig", "run", "p.yaml", "--out", "run", "--jobs", "2")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "RIG_STATE="+dir, "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(profile), 0o666)
}

// startRun starts runOf, and returns its progress lines.
func startRun(dir, profile string) (*exec.Cmd, *bufio.Scanner, error) {
	cmd, err := runOf(dir, profile)
	if err != nil {
		return nil, nil, err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, nil, err
	}
	return cmd, bufio.NewScanner(stderr), cmd.Start()
}

// leftBehind waits for the processes of startRun to go, and names those that stay.
func leftBehind(dir string) (left []string) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	_ = host.Until(ctx, func() bool {
		left, _ = filepath.Glob("/proc/[0-9]*/environ")
		left = slices.DeleteFunc(left, func(path string) bool {
			environ, _ := os.ReadFile(path)
			return !bytes.Contains(environ, []byte("RIG_STATE="+dir+"\x00"))
		})
		return len(left) == 0
	})
	return left
}

// Rules 22 and 27. The last case never ends, so no run can finish before its kill.
func TestKilledRunsLoseNothingAndLeaveNothing(t *testing.T) {
	const profile = `
suites:
  - name: quick
    run: [echo, "${case}"]
    expect: {output: "${case}"}
    cases: [a, b, c, d, e, f]
  - name: stubborn
    run: [sh, -c, 'trap "" TERM; setsid sleep 1000 & (setsid sleep 1000 &); sleep 1000']
    expect: {exit: 0}
  - name: more
    run: [echo, "${case}"]
    expect: {output: "${case}"}
    cases: [g, h, i, j, k, l]
`
	random := rand.New(rand.NewPCG(1, 2))
	var runs errgroup.Group
	runs.SetLimit(4)
	for range 200 {
		dir, lines, delay := t.TempDir(), random.IntN(13), time.Duration(random.IntN(8000))*time.Microsecond
		runs.Go(func() error { return killOne(dir, profile, lines, delay) })
	}
	if err := runs.Wait(); err != nil {
		t.Error(err)
	}
}

// killOne kills a run's whole process group a delay after it has shown some lines.
func killOne(dir, profile string, lines int, delay time.Duration) error {
	cmd, progress, err := startRun(dir, profile)
	if err != nil {
		return err
	}
	var shown []string
	for {
		if len(shown) == lines {
			time.AfterFunc(delay, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
		}
		if !progress.Scan() {
			break
		}
		shown = append(shown, strings.Fields(progress.Text() + " ? ?")[1])
	}
	if err := cmd.Wait(); err == nil || cmd.ProcessState.Exited() {
		return fmt.Errorf("it ended before the kill: %w, after %q", err, shown)
	}
	if left := leftBehind(dir); len(left) > 0 {
		return fmt.Errorf("left running: %v", left)
	}
	report, err := evidence.Read(filepath.Join(dir, "run"))
	if err != nil && len(shown) == 0 {
		return nil // killed before there was a folder
	} else if err != nil {
		return err
	}
	if report.Verdict != rig.Error || report.Runs[0].Complete {
		return fmt.Errorf("a killed run reads as %s, complete %v", report.Verdict, report.Runs[0].Complete)
	}
	for _, id := range shown {
		if !slices.ContainsFunc(report.Results, func(r rig.Result) bool { return r.ID() == id && r.Status == rig.Pass }) {
			return fmt.Errorf("%s was shown, but is not in the folder", id)
		}
	}
	return nil
}

func TestAKilledRunLeavesNoEmulatorFolder(t *testing.T) {
	image, _ := filepath.Abs("../../fixtures/firmware/images/hang.elf")
	dir := t.TempDir()
	cmd, _, err := startRun(dir, "suites: [{name: hangs, firmware: '"+image+"', platform: qemu_cortex_m3, format: ztest, timeout: 1h}]")
	if err != nil {
		t.Fatal(err)
	}
	folders := func() []string {
		found, _ := filepath.Glob(filepath.Join(dir, "rig-*"))
		return found
	}
	err = awaitFile(t, dir, "run/suites/hangs/qemu_cortex_m3/console.log")
	before := folders()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	_ = cmd.Wait()
	if left := leftBehind(dir); err != nil || len(before) == 0 || len(left) > 0 || len(folders()) > 0 {
		t.Errorf("of %v, it left %v and %v (%v)", before, folders(), left, err)
	}
}

func awaitFile(t *testing.T, dir, name string) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return host.Until(ctx, func() bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil })
}

// Rule 23, as in `rig run 2>&1 | tee log`, where Ctrl-C ends the reader first.
func TestInterruptOutlivesItsPipe(t *testing.T) {
	dir := t.TempDir()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd, err := runOf(dir, `suites: [{name: waits, run: [sh, -c, 'touch ready "${work}/file"; sleep 1000'], expect: {exit: 0}}]`)
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr = writer, writer
	if err := errors.Join(cmd.Start(), writer.Close(), reader.Close()); err != nil {
		t.Fatal(err)
	}
	err = awaitFile(t, dir, "ready")
	_ = cmd.Process.Signal(syscall.SIGINT)
	_ = cmd.Wait()
	if _, unsaved := os.Stat(filepath.Join(dir, "run", evidence.ResultsFile)); err != nil || unsaved != nil || cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("it ended with %v (%v, %v)", cmd.ProcessState, err, unsaved)
	}
}

// Rule 23.
func TestInterruptSavesResultsAndCleansUp(t *testing.T) {
	const profile = `
suites:
  - name: stubborn
    run: [sh, -c, 'trap "touch stopping" TERM; touch ready "${work}/file"; setsid sleep 1000 & while :; do sleep 0.05; done']
    expect: {exit: 0}
  - {name: first, run: [sh, -c, 'until test -e ready; do sleep 0.01; done'], expect: {exit: 0}}
  - {name: waits, run: [sleep, "1000"], expect: {exit: 0}}
  - {name: never, run: ["true"], expect: {exit: 0}}
`
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		dir := t.TempDir()
		cmd, progress, err := startRun(dir, profile)
		if err != nil || !progress.Scan() {
			t.Fatal("the run did not start:", err)
		}
		_ = syscall.Kill(-cmd.Process.Pid, signal)
		err = awaitFile(t, dir, "stopping")
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) // again, during clean-up
		for progress.Scan() {
		}
		if _ = cmd.Wait(); err != nil || cmd.ProcessState.ExitCode() != status {
			t.Fatalf("%v: exit status %d (%v)", signal, cmd.ProcessState.ExitCode(), err)
		}
		report, err := evidence.ReadReport(filepath.Join(dir, "run", evidence.ResultsFile))
		if err != nil {
			t.Fatal(err)
		}
		got := map[string]rig.Reason{}
		for _, row := range report.Results {
			got[row.Suite] = row.Reason
		}
		if reason, ran := got["first"]; !ran || reason != "" || got["stubborn"] != rig.Interrupted || got["never"] != rig.NotReached || report.Runs[0].Complete {
			t.Errorf("%v: got %v", signal, got)
		}
		if _, err := os.Stat(filepath.Join(dir, "run", evidence.WorkDir)); err == nil || len(leftBehind(dir)) > 0 {
			t.Errorf("%v: a work folder or a process was left", signal)
		}
	}
}
