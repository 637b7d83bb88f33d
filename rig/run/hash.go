package run

import (
	"context"
	"sync"
	"syscall"
	"time"

	"hilrig/devices/host"
	"hilrig/rig/evidence"
)

// fileVersion changes whenever a file is written or replaced.
type fileVersion struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

func versionOf(path string) (fileVersion, error) {
	var stat syscall.Stat_t
	err := syscall.Stat(path, &stat)
	return fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Ctim}, err
}

// settledVersion returns a file's version, if it exists, once any write would
// change it. Before Linux 6.13 a file's times move only with the kernel's tick.
func settledVersion(ctx context.Context, path string) fileVersion {
	const tick = 10 * time.Millisecond
	version, _ := versionOf(path)
	_ = host.Until(ctx, func() bool { return time.Since(time.Unix(version.changed.Unix())).Abs() > 2*tick })
	return version
}

// noteProgram records the SHA-256 of a program that the job runs. It reads each version of it once.
func (r *runner) noteProgram(j *job, path string) error {
	version, err := versionOf(path)
	if err != nil {
		return err
	}
	hash, _ := r.hashes.LoadOrStore(version, sync.OnceValues(func() (string, error) { return evidence.HashFile(path) }))
	sum, err := hash.(func() (string, error))()
	if err != nil {
		return err
	}
	if j.Hashes == nil {
		j.Hashes = map[string]string{}
	}
	j.Hashes[path] = sum
	return nil
}
