package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hilrig/devices"
)

// StateDir returns the folder that every rig on this machine shares for
// locks and undo records: $RIG_STATE, or /run/lock/rig. Any user may write
// there, so check the owner of a file before trusting what it says.
func StateDir() (string, error) {
	dir := cmp.Or(os.Getenv("RIG_STATE"), "/run/lock/rig")
	err := os.Mkdir(dir, 0o777)
	if err == nil {
		err = os.Chmod(dir, 0o777|fs.ModeSticky)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", devices.Missing(fmt.Sprintf("%v; make that folder with mode 1777, or set RIG_STATE", err))
	}
	return dir, nil
}

// Lease is a hold on something that the machine shares. The kernel frees it
// when its holder dies.
type Lease struct{ file *os.File }

// BusyError says that another holder has a lock.
type BusyError struct{ Name, Holder string }

func (e *BusyError) Error() string { return e.Name + " is held by " + e.Holder }

// TryLock takes the machine-wide lock of that name, or returns a *BusyError.
// Two locks in one process exclude each other too.
func TryLock(name string) (*Lease, error) {
	l, err := openLease(name + ".lock")
	if err != nil {
		return nil, err
	}
	if err := l.take(name); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// take locks the first byte. The others are the queue.
func (l *Lease) take(name string) error {
	if !l.try(unix.F_WRLCK, 0, 1) {
		holder := make([]byte, 200)
		n, _ := l.file.Read(holder)
		said, _, _ := strings.Cut(string(holder[:n]), "\n")
		return &BusyError{name, cmp.Or(said, "another process")}
	}
	// Only a courtesy to those who wait. Arguments may hold secrets, so they stay out.
	_, _ = fmt.Fprintf(l.file, "process %d of user %s\n", os.Getpid(), cmp.Or(os.Getenv("USER"), fmt.Sprint(os.Getuid())))
	return nil
}

// File is for a child to inherit. The lease then lasts until Release, or until both have died.
func (l *Lease) File() *os.File { return l.file }

// Lock waits for TryLock to succeed. When ctx ends, the error names the holder.
func Lock(ctx context.Context, name string) (l *Lease, err error) {
	if cause := Until(ctx, func() bool {
		l, err = TryLock(name)
		_, busy := errors.AsType[*BusyError](err)
		return !busy
	}); cause != nil {
		return nil, fmt.Errorf("%w: %w", err, cause)
	}
	return l, err
}

// LeasePath waits until no other job on the machine is using the file.
func LeasePath(ctx context.Context, path string) (*Lease, error) {
	l, err := openLease("paths")
	if err != nil {
		return nil, err
	}
	// A byte of one file stands for each path, so that no lock files pile up.
	if err := Until(ctx, func() bool { return l.try(unix.F_WRLCK, int(crc32.ChecksumIEEE([]byte(path))), 1) }); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// Until polls a condition that has no event to wait on. It returns ctx's
// cause if that ends first.
func Until(ctx context.Context, condition func() bool) error {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 16*time.Millisecond) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}

// Release frees the lease. A nil Lease holds nothing.
func (l *Lease) Release() {
	if l != nil {
		l.try(unix.F_UNLCK, 0, 0) // a child between fork and exec shares the descriptor
		l.file.Close()
	}
}

func openLease(name string) (*Lease, error) {
	dir, err := StateDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, url.PathEscape(name))
	for {
		// In a sticky folder, O_CREAT is refused on another user's file.
		f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
		if errors.Is(err, fs.ErrNotExist) {
			if f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
				err = f.Chmod(0o666)
			}
		}
		if err == nil {
			return &Lease{f}, nil
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, devices.Missing(fmt.Sprintf("%v; give that folder mode 1777, or set RIG_STATE", err))
		}
	}
}

// try locks or unlocks bytes of the lease's file. A length of 0 is all the rest.
func (l *Lease) try(kind int16, start, length int) bool {
	return unix.FcntlFlock(l.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(start), Len: int64(length)}) == nil
}
