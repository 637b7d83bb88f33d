package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// TempDir makes a private temporary folder, for the caller to remove. If rig
// ends first, even by SIGKILL, a keeper removes it.
func TempDir(prefix string) (string, error) {
	k, err := takeKeeper()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", prefix)
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		k.release(true)
		return "", err
	}
	err = k.send(&message{Temp: dir}, nil)
	if k.release(err == nil); err != nil {
		os.Remove(dir)
		return "", fmt.Errorf("a keeper process is gone: %w", err)
	}
	return dir, nil
}

// tempDirs are the folders that a keeper removes once rig is gone.
type tempDirs []string

// add also forgets the folders that their owners have removed.
func (t *tempDirs) add(dir string) {
	*t = append(slices.DeleteFunc(*t, func(old string) bool {
		_, err := os.Lstat(old)
		return err != nil
	}), dir)
}

func (t *tempDirs) remove() {
	for _, dir := range *t {
		os.RemoveAll(dir)
	}
}
