package evidence

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"hilrig/rig"
)

// Log is a file of raw bytes, made at the first of them. It is for one
// goroutine at a time.
type Log struct {
	name, path  string
	file        *os.File
	size, limit int64
	err         *rig.Fault
}

// Log returns a log that holds up to limit bytes.
func (f *Folder) Log(name string, limit int64) *Log {
	return &Log{name: name, path: f.Path(name), limit: limit}
}

// Write returns how many bytes were stored. Its error is a *rig.Fault: limit
// when the log is full, and capture when the disk failed.
func (l *Log) Write(p []byte) (n int, err error) {
	if l.err != nil {
		return 0, l.err
	}
	if l.file == nil {
		err = l.create()
	}
	if err == nil {
		n, err = l.file.Write(p[:min(int64(len(p)), l.limit-l.size)])
		l.size += int64(n)
	}
	switch {
	case err != nil:
		l.err = rig.Faultf(rig.Capture, "could not store the output: %v", err)
	case n < len(p):
		l.err = rig.Faultf(rig.Limit, "the output passed the limit of %d MiB for one log", l.limit>>20)
	default:
		return n, nil
	}
	return n, l.err
}

func (l *Log) create() (err error) {
	open := func() { l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) }
	if open(); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(l.path), 0o777); err == nil {
			open()
		}
	}
	return err
}

// Name returns the log's name inside the folder, or "" while it has no bytes.
func (l *Log) Name() string {
	if l.size == 0 {
		return ""
	}
	return l.name
}

// Close returns the first error that the log met.
func (l *Log) Close() error {
	if l.file != nil {
		if err := l.file.Close(); err != nil && l.err == nil {
			l.err = rig.Faultf(rig.Capture, "could not store the output: %v", err)
		}
	}
	if l.err == nil {
		return nil
	}
	return l.err
}
