package run

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

func machine(version string) rig.Machine {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // it cannot fail
	release, _ := os.ReadFile("/etc/os-release")
	_, name, _ := strings.Cut(string(release), "PRETTY_NAME=")
	name, _, _ = strings.Cut(name, "\n")
	return rig.Machine{
		Name: unix.ByteSliceToString(uname.Nodename[:]), Kernel: unix.ByteSliceToString(uname.Release[:]),
		OS: strings.Trim(name, `"`), Arch: runtime.GOARCH, CPUs: runtime.NumCPU(), Rig: version,
	}
}

// revision describes the git checkout that dir is in. Outside one, or when git
// cannot say, the revision is unknown, and reports say so.
func revision(ctx context.Context, dir string) (source rig.Source) {
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			break
		} else if dir == filepath.Dir(dir) {
			return source
		}
	}
	status, _ := ask(ctx, host.Command{
		Args: []string{"git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=normal", "-z"},
		Dir:  dir,
	}, false)
	changes := map[string]string{}
	for entry := range strings.SplitSeq(status, "\x00") {
		if commit, found := strings.CutPrefix(entry, "# branch.oid "); found && commit != "(initial)" {
			source.Revision = commit
		}
		// How many fields come before the path, for changed, unmerged and untracked files.
		kind, _, _ := strings.Cut(entry, " ")
		before, isFile := map[string]int{"1": 8, "u": 10, "?": 1}[kind]
		if fields := strings.SplitN(entry, " ", before+1); isFile && len(fields) > before {
			if name := fields[before]; !holdsRuns(filepath.Join(dir, name)) {
				changes[name] = contents(ctx, filepath.Join(dir, name))
			}
		}
	}
	source.Changes = digest(changes)
	return source
}

// contents stands for a changed path: a file by its hash, a submodule by its
// own state, and an untracked folder, which is most often a build, by its name alone.
func contents(ctx context.Context, path string) string {
	if _, err := os.Stat(filepath.Join(path, ".git")); err == nil {
		inner := revision(ctx, path)
		return inner.Revision + inner.Changes
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	sum, _ := evidence.HashFile(path) // one that cannot be read is still a change
	return sum
}

// hashInputs hashes every file at or below the paths, tracked or not.
func hashInputs(paths []string) (map[string]string, error) {
	sums := map[string]string{}
	for i, root := range paths {
		// Keys leave the root out, so that the digest is the same in any checkout.
		label := fmt.Sprintf("%d\x00%s", i, filepath.Base(root))
		root, err := filepath.EvalSymlinks(root)
		if err == nil {
			err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				key := label + path[len(root):]
				if err != nil {
					return err
				} else if entry.IsDir() && (entry.Name() == ".git" || holdsRuns(path)) {
					return fs.SkipDir
				} else if info, _ := os.Stat(path); info != nil && info.Mode().IsRegular() {
					sums[key], err = evidence.HashFile(path)
				} else if entry.Type() == fs.ModeSymlink {
					sums[key], err = os.Readlink(path)
				}
				return err
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// digest is one hash for a set of files, or "" for none.
func digest(sums map[string]string) string {
	if len(sums) == 0 {
		return ""
	}
	all := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		fmt.Fprintf(all, "%s\x00%s\x00", name, sums[name])
	}
	return hex.EncodeToString(all.Sum(nil))
}

// changed names the first few inputs that were changed, added or removed.
func changed(before, after map[string]string) string {
	both := maps.Clone(before)
	maps.Copy(both, after)
	var names []string
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if _, name, _ := strings.Cut(key, "\x00"); before[key] != after[key] {
			names = append(names, name)
		}
	}
	if len(names) > 5 {
		names = append(names[:5], fmt.Sprintf("and %d more", len(names)-5))
	}
	return strings.Join(names, ", ")
}
