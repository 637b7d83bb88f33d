package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

func (r *runner) workPath(id string) string {
	return r.folder.Path(filepath.Join(evidence.WorkDir, evidence.FileName(id)))
}

// makeWork makes a work folder. Later overlays replace the files of earlier ones.
func makeWork(dir string, overlays []plan.Overlay, j *job) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, o := range overlays {
		from, to := j.suite.Path(o.From, j.vars), j.vars.Fill(o.To)
		info, err := os.Stat(from)
		if err == nil && !info.IsDir() {
			to = cmp.Or(to, filepath.Base(from))
		}
		if err == nil && to != "" && !filepath.IsLocal(to) {
			err = fmt.Errorf("%s is outside the work folder", to)
		}
		if err == nil {
			err = copyTree(from, filepath.Join(dir, to), 0)
		}
		if err != nil {
			return fmt.Errorf("overlay %s: %w", o.From, err)
		}
	}
	return nil
}

const maxOverlayDepth = 40

// copyTree copies what links point to, so that no write can reach the source.
// It leaves out run folders, as its target lies in one.
func copyTree(from, to string, depth int) error {
	info, err := os.Stat(from)
	switch {
	case err != nil:
		return err
	case depth > maxOverlayDepth:
		return fmt.Errorf("folders are nested past the limit of %d", maxOverlayDepth)
	case info.Mode().IsRegular():
		return copyFile(from, to, info.Mode().Perm()|0o200)
	case !info.IsDir():
		return fmt.Errorf("%s is neither a file nor a folder", from)
	case depth > 0 && holdsRuns(from):
		return nil
	}
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.MkdirAll(to, 0o777)
	}
	for _, entry := range entries {
		if err == nil {
			err = copyTree(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), depth+1)
		}
	}
	return err
}

func copyFile(from, to string, mode fs.FileMode) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(mode), out.Close())
}

// holdsRuns reports whether a folder is a run's, or the usual parent of those.
func holdsRuns(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, evidence.JournalFile))
	return err == nil || filepath.Base(dir) == evidence.DefaultParent
}

// removeWork removes a work or build folder, unless they are to be kept.
func (r *runner) removeWork(dir string) *rig.Fault {
	if r.KeepWorkdirs || os.RemoveAll(dir) == nil {
		return nil
	}
	// Some tools leave read-only folders. What cannot be mended shows below.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	if err := os.RemoveAll(dir); err != nil {
		return rig.Faultf(rig.Teardown, "remove the work folder: %v", err)
	}
	return nil
}
