package zephyr

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Limits on what a pack may unpack to.
const (
	maxPackedFile  = 512 << 20
	maxPackedBytes = 64 << 30
	maxPackedFiles = 1_000_000
)

// withPack opens a pack, reads its index, and hands over the rest.
func withPack(name string, use func(t *Twister, archive *tar.Reader, stream io.Reader) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	stream, err := zstd.NewReader(file, zstd.WithDecoderMaxWindow(packWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer stream.Close()
	archive := tar.NewReader(stream)
	switch first, err := archive.Next(); {
	case err != nil && !errors.Is(err, zstd.ErrMagicMismatch) && !errors.Is(err, tar.ErrHeader):
		return damagedPack(name, err)
	case err != nil || first.Name != packIndex || first.Size > maxPackedFile:
		return fmt.Errorf("%s is not a file from rig pack, nor Twister's output folder or test plan", name)
	}
	var header packHeader
	if err := json.NewDecoder(archive).Decode(&header); err != nil {
		return damagedPack(name, err)
	}
	if header.Format != packFormat {
		return fmt.Errorf("%s is a pack of format %d, and this rig reads format %d; use the same rig on both machines", name, header.Format, packFormat)
	}
	if err := header.check(); err != nil {
		return damagedPack(name, err)
	}
	header.Pack, header.Root = name, ""
	return use(&header.Twister, archive, stream)
}

func damagedPack(name string, err error) error {
	return fmt.Errorf("%s is damaged: %w; copy it again, or make it again with rig pack", name, err)
}

// check holds every path of an index inside the pack.
func (h *packHeader) check() error {
	paths := []string{h.Base}
	for _, s := range h.Scenarios {
		paths = append(paths, s.Name, s.Platform, s.Dir)
		if d := s.Definition; d != nil {
			paths = append(paths, d.Dir)
			for _, root := range d.Config.PytestRoot {
				paths = append(paths, filepath.Join(d.Dir, root))
			}
		}
	}
	if at := slices.IndexFunc(paths, func(path string) bool { return path != "" && !filepath.IsLocal(path) }); at >= 0 {
		return fmt.Errorf("the path %q leads out of it", paths[at])
	}
	return nil
}

func readPack(name string) (t *Twister, err error) {
	err = withPack(name, func(index *Twister, _ *tar.Reader, _ io.Reader) error {
		t = index
		return nil
	})
	return t, err
}

// Unpack writes a pack's sources, and those of its build folders that builds
// names as Scenario.Dir does, into dir. It makes only plain files, all below dir.
// The checksum comes last, so nothing may be used if there is an error.
func Unpack(ctx context.Context, pack, dir string, builds []string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	wanted := map[string]bool{packSources: true}
	for _, build := range builds {
		wanted[filepath.Join(PackBuilds, build)] = true
	}
	return withPack(pack, func(_ *Twister, archive *tar.Reader, stream io.Reader) error {
		for files, bytes := 1, int64(0); ctx.Err() == nil; files++ {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				if _, err = io.CopyN(io.Discard, stream, 1); errors.Is(err, io.EOF) {
					return nil
				}
				err = cmp.Or(err, errors.New("it goes on past its end"))
			}
			if err != nil {
				return damagedPack(pack, err)
			}
			if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) {
				return damagedPack(pack, fmt.Errorf("%q is not a plain file inside it", header.Name))
			}
			if bytes += header.Size; header.Size > maxPackedFile || bytes > maxPackedBytes || files > maxPackedFiles {
				return fmt.Errorf("%s is over the limits of %d MiB a file, %d GiB in all and %d files", pack, maxPackedFile>>20, maxPackedBytes>>30, maxPackedFiles)
			}
			if !isBelow(header.Name, wanted) {
				continue
			}
			if err := unpackFile(root, header, archive); err != nil {
				if _, ours := errors.AsType[*fs.PathError](err); ours {
					return fmt.Errorf("unpack %s: %w", pack, err)
				}
				return damagedPack(pack, err)
			}
		}
		return context.Cause(ctx)
	})
}

// isBelow reports whether a relative path lies in one of the folders.
func isBelow(name string, folders map[string]bool) bool {
	for ; name != "."; name = filepath.Dir(name) {
		if folders[name] {
			return true
		}
	}
	return false
}

func unpackFile(root *os.Root, header *tar.Header, data io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(header.Name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644|fs.FileMode(header.Mode&0o111))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	return cmp.Or(err, file.Close())
}

// IsPack reports whether a file starts as a pack does.
func IsPack(name string) bool {
	info, err := os.Stat(name)
	if err == nil && info.Mode().IsRegular() {
		_, err = readPack(name)
		return err == nil
	}
	return false
}
