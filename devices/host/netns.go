package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

// OpenNetNS opens a network namespace by its `ip netns` name, or by a path
// such as /proc/PID/ns/net. An empty name is the calling thread's own.
func OpenNetNS(name string) (*os.File, error) {
	path := name
	if name == "" {
		path = "/proc/thread-self/ns/net"
	} else if !strings.Contains(name, "/") {
		path = "/run/netns/" + name
	}
	f, err := os.Open(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no network namespace %s; see ip netns list", name)
	case errors.Is(err, fs.ErrPermission):
		return nil, devices.Missing(fmt.Sprintf("open network namespace %s: permission denied; run as its owner or as root", name))
	}
	return f, err
}

// InNetNS calls work on a thread that is in the named network namespace, or
// directly for an empty name. Sockets that work opens stay in that namespace.
// Goroutines that it starts are not in it, nor is /proc/net: read
// /proc/thread-self/net.
func InNetNS(name string, work func() error) error {
	if name == "" {
		return work()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := visitNetNS(name, work)
		if home { // if not, the thread ends with this goroutine
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// visitNetNS moves the calling thread, which must be locked, for the length
// of work. It reports whether the thread is back where it was.
func visitNetNS(name string, work func() error) (home bool, err error) {
	if name == "" {
		return true, work()
	}
	here, err := OpenNetNS("")
	if err != nil {
		return true, err
	}
	defer here.Close()
	there, err := OpenNetNS(name)
	if err != nil {
		return true, err
	}
	defer there.Close()
	if netNSID(here) == netNSID(there) { // which takes no privilege
		return true, work()
	}
	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); errors.Is(err, unix.EPERM) {
		return true, devices.Missing(fmt.Sprintf("enter network namespace %s: it takes CAP_SYS_ADMIN; run as root", name))
	} else if err != nil {
		return true, fmt.Errorf("enter network namespace %s: %w", name, err)
	}
	err = work()
	return unix.Setns(int(here.Fd()), unix.CLONE_NEWNET) == nil, err
}

func netNSID(f *os.File) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(f.Fd()), &stat) // cannot fail on an open file
	return stat.Ino
}
