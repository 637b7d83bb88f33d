package run

import (
	"sync"
	"syscall"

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

// hash returns a program's SHA-256, reading each version of it once.
func (r *runner) hash(path string) (string, error) {
	version, err := versionOf(path)
	if err != nil {
		return "", err
	}
	sum, _ := r.hashes.LoadOrStore(version, sync.OnceValues(func() (string, error) { return evidence.HashFile(path) }))
	return sum.(func() (string, error))()
}
