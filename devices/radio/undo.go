package radio

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"hilrig/devices/host"
)

// undo keeps a radio's state from before its first change, in a file that
// outlasts a killed process. The radio's lock guards it.
type undo[State any] struct {
	identity string
	before   *State
}

// path differs for each boot, since a radio forgets its settings then.
func (u *undo[State]) path() (string, error) {
	dir, err := host.StateDir()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc, all count as one
	return filepath.Join(dir, fmt.Sprintf("%.16x.radio-undo", sha256.Sum256(fmt.Append(boot, os.Geteuid(), u.identity)))), err
}

// note is called before each change. mark, if given, adds to the state what is about to change.
func (u *undo[State]) note(now State, mark func(before *State)) error {
	if u.before == nil {
		u.before = &now
	}
	if mark != nil {
		mark(u.before)
	}
	data, _ := json.Marshal(u.before) // of plain fields
	path, err := u.path()
	if err == nil {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err != nil {
		return fmt.Errorf("record how to undo the change: %w", err)
	}
	return nil
}

// play gives back the state that was noted, by this process or a killed one.
func (u *undo[State]) play(restore func(before State) error) (undone bool, err error) {
	path, err := u.path()
	if err != nil {
		return false, err
	}
	if u.before == nil {
		// Any user may write in that folder.
		if info, err := os.Lstat(path); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			return false, nil
		}
		var data []byte
		u.before = new(State)
		if data, err = os.ReadFile(path); err == nil {
			err = json.Unmarshal(data, u.before)
		}
	}
	if err == nil {
		err = restore(*u.before)
	}
	if err != nil {
		return false, fmt.Errorf("%w; to give up, remove %s", err, path)
	}
	return true, u.Keep()
}

// Keep is as devices.Lasting says.
func (u *undo[State]) Keep() error {
	if u.before == nil {
		return nil
	}
	u.before = nil
	path, err := u.path()
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
