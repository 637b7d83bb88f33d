package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

const (
	isolatedVar = "RIG_ISOLATED" // the namespace that Isolate made, as /proc names it
	settingUp   = "new"
	// AllowUserNS is the advice for a machine that refuses Isolate.
	AllowUserNS = "allow user namespaces with: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu), " +
		"or sudo sysctl -w kernel.unprivileged_userns_clone=1 user.max_user_namespaces=15000 (Debian)"
)

// Isolated reports whether this process is in a network namespace that
// Isolate made, where nothing can reach the machine's own network.
func Isolated() bool {
	here, err := os.Readlink("/proc/thread-self/ns/net")
	return err == nil && os.Getenv(isolatedVar) == here
}

// Isolate runs this program again, with the same arguments and streams, in
// new network and mount namespaces that hold only a loopback interface. An
// ordinary user gets a user namespace too, keeps their id, and may administer
// that network. It returns the program's exit status, and interrupts it when
// ctx ends. An error is a devices.ErrPrerequisite: nothing ran.
func Isolate(ctx context.Context) (status int, err error) {
	trouble, theirs, err := os.Pipe()
	if err != nil {
		return 0, devices.Missing(err.Error())
	}
	defer trouble.Close()
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_ADMIN}
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), isolatedVar+"="+settingUp),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs}, SysProcAttr: attr,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return 0, devices.Missing(fmt.Sprintf("make a private network: %v; %s", errors.Unwrap(err), AllowUserNS))
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(os.Interrupt) })()
	refusal, _ := io.ReadAll(trouble)
	_ = cmd.Wait() // the status is read below
	if len(refusal) > 0 {
		return 0, devices.Missing(fmt.Sprintf("set up a private network: %s; %s", refusal, AllowUserNS))
	}
	return shellStatus(cmd.ProcessState), nil
}

// The child of Isolate sets itself up before it does anything else, because
// some systems grant the namespace and then refuse every use of it.
func init() {
	if os.Getenv(isolatedVar) != settingUp {
		return
	}
	trouble := os.NewFile(3, "trouble")
	defer trouble.Close()
	here, err := os.Readlink("/proc/thread-self/ns/net")
	if err == nil {
		err = errors.Join(setUpNamespaces(), os.Setenv(isolatedVar, here))
	}
	if err != nil {
		fmt.Fprint(trouble, err)
		os.Exit(1)
	}
}

func setUpNamespaces() error {
	// Mounts made in here must not spread to the machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq("lo") // fails only on a long name
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
