package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// CertificatePage is the printable form of CertificateFile. A run folder that
// holds either, at any depth, is never pruned.
const CertificatePage = "certificate.html"

// Find lists the folders under root that hold one of the given files, by their
// paths from it. It follows no link, and does not look inside those or a hidden folder.
func Find(root string, files ...string) (names []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder; name the folder that holds the run folders", root)
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name != "." && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)): // just pruned, or lost+found
			return nil
		case err != nil || !entry.IsDir():
			return err
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		}
		holds := func(file string) bool {
			info, err := os.Lstat(filepath.Join(root, name, file))
			return err == nil && info.Mode().IsRegular()
		}
		if !slices.ContainsFunc(files, holds) {
			return nil
		} else if name == "." {
			return fmt.Errorf("%s is itself a run folder; name the folder that holds it", root)
		}
		names = append(names, name)
		return fs.SkipDir
	})
	return names, err
}

// Began returns when a run started, or when a merge was made.
func Began(dir string) (time.Time, error) {
	for event, err := range Outline(dir) {
		if err != nil {
			return time.Time{}, err
		}
		if _, err := os.Stat(filepath.Join(dir, MergeFile)); !event.Time.IsZero() && (event.Run != nil || err == nil) {
			return event.Time, nil
		}
		break
	}
	return time.Time{}, fmt.Errorf("%s does not begin with the start of a run", filepath.Join(dir, JournalFile))
}

// Retention says which runs stay. A run goes only if it is past every limit
// that is set, so the zero value keeps all.
type Retention struct {
	// MaxAge counts from a run's start. A run of exactly this age stays.
	MaxAge time.Duration
	// Newest is how many runs stay whatever their age.
	Newest int
	// InUse, if set, names runs that are live although no process holds them,
	// such as those that a server is about to resume.
	InUse func(dir string) bool
}

// Expired is a run folder that is past the limits.
type Expired struct {
	Dir   string    `json:"dir"`
	Began time.Time `json:"began,omitzero"`
	Bytes int64     `json:"bytes"`
	// Spared says why it stays all the same.
	Spared string `json:"spared,omitempty"`
}

// Pruning is what Prune removed, or what Preview found, the oldest first.
type Pruning struct {
	Remove []Expired `json:"remove"`
	Spared []Expired `json:"spared"`
	// Within counts the runs that are within the limits.
	Within int `json:"within"`
	// Bytes is the size of all in Remove.
	Bytes int64 `json:"bytes"`
}

// Preview says what Prune would do at the time now, and changes nothing.
func (r Retention) Preview(root string, now time.Time) (*Pruning, error) {
	return r.apply(root, now, false)
}

// Prune removes the runs under root that are past the limits at the time now,
// but never a live run or a certificate. It goes on after a folder that it
// cannot remove, and then returns what it did together with the error.
func (r Retention) Prune(root string, now time.Time) (*Pruning, error) {
	return r.apply(root, now, true)
}

func (r Retention) apply(root string, now time.Time, remove bool) (*Pruning, error) {
	if r.MaxAge < 0 || r.Newest < 0 {
		return nil, errors.New("a limit of retention cannot be negative")
	}
	names, err := Find(root, JournalFile)
	if err != nil {
		return nil, err
	}
	p := &Pruning{Remove: []Expired{}, Spared: []Expired{}}
	var runs []Expired
	for _, name := range names {
		run := Expired{Dir: filepath.Join(root, name)}
		if run.Began, err = Began(run.Dir); err != nil {
			run.Spared = "its age is unknown: " + err.Error()
			p.Spared = append(p.Spared, run)
		} else {
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b Expired) int { return cmp.Or(a.Began.Compare(b.Began), cmp.Compare(a.Dir, b.Dir)) })
	var failures []error
	for i, run := range runs {
		if r.MaxAge == 0 && r.Newest == 0 || i >= len(runs)-r.Newest || r.MaxAge > 0 && now.Sub(run.Began) <= r.MaxAge {
			p.Within++
			continue
		}
		if err := r.expire(&run, remove); err != nil {
			run.Spared, failures = err.Error(), append(failures, fmt.Errorf("prune %s: %w", run.Dir, err))
		}
		if run.Spared != "" {
			p.Spared = append(p.Spared, run)
		} else {
			p.Remove, p.Bytes = append(p.Remove, run), p.Bytes+run.Bytes
		}
	}
	return p, errors.Join(failures...)
}

// expire sizes a run up, and then spares or removes it. It holds the run's lock
// throughout, so that nothing can resume the run in between.
func (r Retention) expire(run *Expired, remove bool) error {
	journal, err := os.Open(filepath.Join(run.Dir, JournalFile))
	if err != nil {
		return err
	}
	defer journal.Close()
	err = syscall.Flock(int(journal.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) || r.InUse != nil && r.InUse(run.Dir) {
		run.Spared = "it is still running"
		return nil
	} else if err != nil {
		return err
	}
	err = filepath.WalkDir(run.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		switch name := entry.Name(); {
		case name == CertificatePage || name == CertificateFile:
			run.Spared = "it holds a certificate"
		case name == JournalFile && Live(filepath.Dir(path)):
			run.Spared = "a run inside it is still running"
		}
		info, err := entry.Info()
		if err == nil {
			run.Bytes += info.Size()
		}
		return err
	})
	if err != nil || run.Spared != "" || !remove {
		return err
	}
	return removeRun(run.Dir)
}

// removeRun takes results.json first and what dates the folder last. What a
// failure leaves therefore never reads as passed, and the next prune finds it.
func removeRun(dir string) error {
	if err := os.RemoveAll(filepath.Join(dir, ResultsFile)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != JournalFile && name != MergeFile {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(dir)
}
