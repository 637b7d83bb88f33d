// Package evidence writes and reads run folders.
package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"hilrig/rig"
)

// The files of a run folder.
const (
	PlanFile     = "plan.json"
	JournalFile  = "journal.jsonl"
	TraceFile    = "trace.pcapng"
	ResultsFile  = "results.json"
	ManifestFile = "manifest.sha256"
	// MergeFile lists the inputs of a merged folder, and is in no other.
	MergeFile = "merge.json"
	// CertificateFile is the record of a unit that was qualified. Its folder is never pruned.
	CertificateFile = "certificate.json"
	// SpoolDir holds the parts of the trace until they are merged.
	SpoolDir = "spool"
	// WorkDir holds builds and work folders. It is no evidence.
	WorkDir = "work"
)

// DefaultParent holds the runs that were given no folder of their own.
const DefaultParent = "rig-runs"

// Folder is a run folder that is being written. Its methods may be called
// from several goroutines.
type Folder struct {
	Dir string // absolute

	mu      sync.Mutex
	journal *os.File
	syncing *time.Timer // set while a sync is due
	err     error
}

// Create claims a new or empty folder. Of two runs given one folder, one fails.
func Create(dir string) (*Folder, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(abs, 0o777); err != nil {
		return nil, err
	}
	inUse := fmt.Errorf("%s is not empty; give --out a new or empty folder", dir)
	if entries, err := os.ReadDir(abs); err != nil {
		return nil, err
	} else if len(entries) > 0 {
		return nil, inUse
	}
	folder, err := open(abs, os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return nil, inUse
	}
	return folder, err
}

// Resume goes on with a folder that was never sealed.
func Resume(dir string) (*Folder, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return open(abs, 0)
}

func open(abs string, flags int) (*Folder, error) {
	journal, err := os.OpenFile(filepath.Join(abs, JournalFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND|flags, 0o666)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(journal.Fd()), syscall.LOCK_EX); err != nil {
		journal.Close()
		return nil, fmt.Errorf("lock %s: %w", journal.Name(), err)
	}
	return &Folder{Dir: abs, journal: journal}, nil
}

// Live reports whether a process is still writing the run folder.
func Live(dir string) bool {
	journal, err := os.Open(filepath.Join(dir, JournalFile))
	if err != nil {
		return false
	}
	defer journal.Close()
	return errors.Is(syscall.Flock(int(journal.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Path turns a name inside the folder into an absolute path.
func (f *Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Append adds an event to the journal. Once it returns, the event survives the
// death of this process; it is synced to the disk within a quarter second.
// After one failure every call fails, so that the journal has no holes.
func (f *Folder) Append(event *rig.Event) error {
	line, err := json.Marshal(event)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		_, f.err = f.journal.Write(append(line, '\n'))
	}
	if f.syncing == nil {
		f.syncing = time.AfterFunc(250*time.Millisecond, func() { _ = f.sync() }) // the next call reports it
	}
	return f.err
}

func (f *Folder) sync() error {
	f.mu.Lock()
	if f.syncing != nil {
		f.syncing.Stop()
		f.syncing = nil
	}
	f.mu.Unlock()
	err := f.journal.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = err
	}
	return f.err
}

// WriteJSON stores a value as a file of the folder.
func WriteJSON[T any](f *Folder, name string, value T) error {
	data, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(f.Path(name), append(data, '\n'), 0o666)
}

// CopyIn stores a copy of a regular file, of at most limit bytes.
func (f *Folder) CopyIn(name, source string, limit int64) error {
	if info, err := os.Stat(source); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", source)
	}
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	log := f.Log(name, limit)
	if err := log.create(); err != nil {
		return err
	}
	_, err = io.Copy(log, in)
	if closed := log.Close(); closed != nil {
		return closed
	}
	return err
}

// Seal ends the folder with the manifest and, last of all, results.json.
func (f *Folder) Seal(report *rig.Report) error {
	return f.SealAfter(report, func() error { return nil })
}

// SealAfter is Seal for a folder that last still adds to, while results.json is being encoded.
func (f *Folder) SealAfter(report *rig.Report, last func() error) error {
	results, err := renameio.NewPendingFile(f.Path(ResultsFile), renameio.WithTempDir(f.Dir), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer results.Cleanup() //nolint:errcheck // nothing is left once it has been renamed
	added := make(chan error)
	go func() { added <- last() }()
	if err := errors.Join(WriteReport(results, report), <-added, f.sync()); err != nil {
		return err
	}
	if err := writeManifest(f.Dir, filepath.Base(results.Name())); err != nil {
		return err
	}
	return results.CloseAtomicallyReplace()
}

// Close gives the folder up, sealed or not.
func (f *Folder) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.syncing != nil {
		f.syncing.Stop()
	}
	return f.journal.Close()
}

// FileName turns any text into one safe path element. Different texts stay different.
func FileName(text string) string {
	safe := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' || r == '_' || r == '.' {
			return r
		}
		return '_'
	}, text)
	if safe == text && safe != "" && safe[0] != '.' && len(safe) <= 100 {
		return safe
	}
	return fmt.Sprintf("%.90s+%08x", strings.TrimLeft(safe, "."), crc32.ChecksumIEEE([]byte(text)))
}
