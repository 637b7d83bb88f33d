package lab

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// Claim makes a data folder this process's alone, until it closes the lock, and counts the start.
func Claim(dir string) (life Life, lock io.Closer, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return life, nil, err
	}
	held := flock.New(filepath.Join(dir, "lock"))
	if got, err := held.TryLock(); err != nil {
		return life, nil, err
	} else if !got {
		return life, nil, fmt.Errorf("another rig uses %s; stop it, or give --data another folder", dir)
	}
	file := filepath.Join(dir, "life.json")
	if life, err = Load[Life](file); errors.Is(err, fs.ErrNotExist) {
		life, err = Life{Home: rand.Text()}, nil
	}
	if life.Starts++; err == nil {
		err = Save(file, life)
	}
	if err != nil {
		held.Close()
	}
	return life, held, err
}

// Save replaces a file of JSON, and syncs it.
func Save[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// Load reads what Save wrote.
func Load[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	} else if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}
