package nic

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"hilrig/devices/host"
)

const recordSuffix = ".nic-undo"

// undoLock is held by whoever may write or play a NIC's record.
func undoLock(identity string) string { return "undo/" + identity }

// world names this boot and network namespace. A record means nothing in another.
func world() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc, all count as one
	return strings.TrimSpace(string(boot)) + " " + currentNetNS()
}

func (r *record) save() error {
	if r.path == "" {
		dir, err := host.StateDir()
		if err != nil {
			return err
		}
		r.path = filepath.Join(dir, rand.Text()+recordSuffix)
	}
	data, err := json.Marshal(r)
	if err == nil {
		err = renameio.WriteFile(r.path, data, 0o600, renameio.WithTempDir(filepath.Dir(r.path)))
	}
	if err != nil {
		return fmt.Errorf("record how to undo the change: %w", err)
	}
	return nil
}

func (r *record) discard() error {
	if err := os.Remove(r.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (r *record) stuck(cause error) error {
	return fmt.Errorf("undo what an earlier run changed on %s: %w; to give up, remove %s", r.Home, cause, r.path)
}

// records reads this user's records for this world. Any user may write in the
// state folder, so the others' files are never trusted.
func records() ([]*record, error) {
	dir, err := host.StateDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []*record
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), recordSuffix) || !entry.Type().IsRegular() {
			continue
		}
		if info, err := entry.Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		r := &record{path: filepath.Join(dir, entry.Name())}
		data, err := os.ReadFile(r.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its process has just finished with it
		}
		if err == nil {
			err = json.Unmarshal(data, r)
		}
		if err != nil {
			return nil, fmt.Errorf("read the undo record %s: %w; check the NICs by hand, then remove it", r.path, err)
		}
		if r.World == world() {
			found = append(found, r)
		}
	}
	return found, nil
}

// leftBy returns the record of a NIC whose undo lock the caller holds, or nil.
func leftBy(identity string) (*record, error) {
	all, err := records()
	for _, r := range all {
		if r.Identity == identity {
			return r, nil
		}
	}
	return nil, err
}

// Recover undoes the changes of this user's processes that were killed before
// they could, and names the interfaces that it restored. A NIC that was left
// with its power off is restored by the next Open, which has its switch.
func Recover() (restored []string, err error) {
	all, err := records()
	for _, r := range all {
		lease, busy := host.TryLock(undoLock(r.Identity))
		if busy != nil {
			continue
		}
		done, failure := recoverOne(r.Identity)
		lease.Release()
		if failure != nil {
			err = errors.Join(err, r.stuck(failure))
		} else if done {
			restored = append(restored, r.Home.String())
		}
	}
	return restored, err
}

func recoverOne(identity string) (done bool, err error) {
	r, err := leftBy(identity) // again, now that nobody can be changing it
	if r == nil {
		return false, err
	}
	if err := r.leaveNamespace(); err != nil {
		return false, err
	}
	same := false
	_ = r.Home.visit(func(l links) error { // one that cannot be reached is gone
		same = l.mac() == r.Home.MAC
		return nil
	})
	if same {
		if err := r.play(); err != nil {
			return false, err
		}
	}
	if r.Switched && (!same || r.PowerOff) {
		return same, r.save()
	}
	return same, r.discard()
}
