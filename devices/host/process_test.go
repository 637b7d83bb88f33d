package host_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func shell(script string) host.Command {
	return host.Command{Args: []string{"sh", "-c", script}, Grace: 50 * time.Millisecond}
}

func alive(t *testing.T, pid string) bool {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(pid))
	if err != nil {
		t.Fatal(err)
	}
	return syscall.Kill(n, 0) == nil
}

// startAndRead starts a command and returns the first line that it prints.
func startAndRead(t *testing.T, c host.Command) (*host.Process, string) {
	t.Helper()
	r, w := io.Pipe()
	defer r.Close()
	c.Stdout = w
	p, err := host.Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = p.Kill() })
	line, err := bufio.NewReader(r).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return p, line
}

func TestRunGivesStreamsAndStatus(t *testing.T) {
	var stdout, stderr strings.Builder
	c := shell(`echo "$HOME $PWD"; echo err >&2; exit 3`)
	c.Stdout, c.Stderr, c.Env, c.Dir = &stdout, &stderr, []string{"HOME=\xff"}, "/usr"
	exit, err := host.Run(t.Context(), c)
	if err != nil || exit.Code != 3 || exit.Stopped || stdout.String() != "\xff /usr\n" || stderr.String() != "err\n" {
		t.Errorf("got %+v, %v, %q, %q", exit, err, &stdout, &stderr)
	}
	if exit, _ = host.Run(t.Context(), shell("kill -SEGV $$")); exit.Signal != syscall.SIGSEGV || exit.OK() {
		t.Errorf("a crash gave %+v", exit)
	}
}

func TestStartNamesWhatIsMissing(t *testing.T) {
	if _, err := host.Start(host.Command{Args: []string{"no-such-tool"}}); !errors.Is(err, devices.ErrPrerequisite) {
		t.Errorf("a missing tool gave %v", err)
	}
	if _, err := host.Start(host.Command{Args: []string{"./no-such-file"}}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestStartExplainsAFileThatWillNotRun(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		name, text string
		mode       fs.FileMode
		want       string
		blocked    bool
	}{
		{"./plain", "#!/bin/sh\n", 0o644, "chmod +x", true},
		{"./crlf", "#!/bin/sh\r\n", 0o755, "LF line endings", false},
		{"./other", "#! /no/such -e\n", 0o755, "interpreter /no/such is missing", true},
		{"./text", "echo\n", 0o755, "with a #! line", false},
		{"local", "#!/bin/sh\n", 0o755, "write ./local", true},
	} {
		if err := os.WriteFile(dir+"/"+c.name, []byte(c.text), c.mode); err != nil {
			t.Fatal(err)
		}
		_, err := host.Start(host.Command{Args: []string{c.name}, Dir: dir})
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, devices.ErrPrerequisite) != c.blocked {
			t.Errorf("%s gave %v", c.name, err)
		}
	}
}

func TestADaemonEndsWithItsProgramAndNoOtherDoes(t *testing.T) {
	bystander, _ := startAndRead(t, shell("echo; exec sleep 100"))
	var out strings.Builder
	c := shell(`trap '' TERM; setsid sleep 100 & echo $!`) // it keeps the pipe open, too
	c.Stdout = &out
	exit, err := host.Run(t.Context(), c)
	if err != nil || !exit.OK() || len(exit.Orphans) != 1 || alive(t, out.String()) {
		t.Errorf("got %+v, %v", exit, err)
	}
	if !alive(t, strconv.Itoa(bystander.PID)) {
		t.Error("another program was ended")
	}
}

func TestStopEndsWhatIgnoresIt(t *testing.T) {
	p, child := startAndRead(t, shell(`trap '' TERM; setsid sleep 100 & echo $!; wait`))
	exit, err := p.Stop()
	if err != nil || !exit.Stopped || exit.Signal != syscall.SIGKILL || alive(t, child) {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestAKilledKeeperIsAFailedTeardown(t *testing.T) {
	_, err := host.Run(t.Context(), shell("sleep 0.2; kill -KILL $PPID; exec sleep 100"))
	if err == nil {
		t.Error("no error")
	}
	if exit, err := host.Run(t.Context(), shell("true")); err != nil || !exit.OK() {
		t.Errorf("the next program gave %+v, %v", exit, err)
	}
}

func TestListeningSeesOnlyItsOwnTree(t *testing.T) {
	serve := func(port string) host.Command {
		return shell(`python3 -c 'import socket,time; s=socket.create_server(("127.0.0.1",` + port + `)); print(flush=True); time.sleep(100)'; true`)
	}
	startAndRead(t, serve("20001"))
	p, _ := startAndRead(t, serve("7002"))
	if got := p.Listening(); !slices.Equal(got, []int{7002}) {
		t.Errorf("listening on %v", got)
	}
	a, first, err := host.LeasePorts(t.Context(), 10)
	defer a.Release()
	b, second, err2 := host.LeasePorts(t.Context(), 7)
	defer b.Release()
	if err != nil || err2 != nil || first <= 20001 || second < first+10 {
		t.Errorf("blocks at %d and %d (%v, %v)", first, second, err, err2)
	}
}

func TestLocksExcludeAndNameTheHolder(t *testing.T) {
	held, err := host.Lock(t.Context(), "usb/1-2")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := host.Lock(ctx, "usb/1-2"); err == nil || !strings.Contains(err.Error(), strconv.Itoa(os.Getpid())) {
		t.Errorf("a second lock gave %v", err)
	}
	held.Release()
	if held, err = host.TryLock("usb/1-2"); err != nil {
		t.Error(err)
	}
	held.Release()
}

func TestCPULeases(t *testing.T) {
	free := func(use host.CPUUse) bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		l, _, err := host.LeaseCPUs(ctx, use)
		l.Release()
		return err == nil
	}
	shared, _, _ := host.LeaseCPUs(t.Context(), host.Shared)
	if !free(host.Shared) || free(host.Exclusive) || free(host.Pinned) {
		t.Error("a shared lease must admit only shared ones")
	}
	shared.Release()
	pinned, cpus, _ := host.LeaseCPUs(t.Context(), host.Pinned)
	defer pinned.Release()
	c := shell("grep Cpus_allowed_list /proc/self/status")
	c.CPUs = cpus
	if _, line := startAndRead(t, c); len(cpus) != 1 || strings.Fields(line)[1] != strconv.Itoa(cpus[0]) || free(host.Exclusive) {
		t.Errorf("pinned to %v, ran with %s", cpus, line)
	}
}

func TestNamespaces(t *testing.T) {
	if exit, err := host.Run(t.Context(), shell("ip netns add far")); !host.Isolated() || !exit.OK() {
		t.Fatalf("isolated %v; ip netns add: %v, %v", host.Isolated(), exit, err)
	}
	t.Cleanup(func() { _, _ = host.Run(context.Background(), shell("ip netns del far")) })
	var far string
	err := host.InNetNS("far", func() (err error) {
		far, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	})
	c := shell("readlink /proc/self/ns/net")
	c.NetNS = "far"
	if _, line := startAndRead(t, c); err != nil || line != far+"\n" || far == os.Getenv("RIG_ISOLATED") {
		t.Errorf("thread in %s, program in %s (%v)", far, line, err)
	}
}
