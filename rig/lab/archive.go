package lab

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/google/renameio/v2"

	"hilrig/rig/evidence"
)

// Pack writes the plain files of a run folder, but not its work folders, as a tar.gz.
func Pack(w io.Writer, dir string) error {
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	archive, files := tar.NewWriter(zipped), os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == evidence.WorkDir && err == nil {
			return fs.SkipDir
		} else if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return packFile(archive, files, name)
	})
	return errors.Join(err, archive.Close(), zipped.Close())
}

func packFile(archive *tar.Writer, files fs.FS, name string) error {
	f, err := files.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o644, ModTime: info.ModTime()})
	}
	if err == nil {
		_, err = io.CopyN(archive, f, info.Size())
	}
	return err
}

// PackFile is Pack into a file, which is on the disk when it returns.
func PackFile(file, dir string) (Blob, error) {
	f, err := renameio.NewPendingFile(file, renameio.WithTempDir(filepath.Dir(file)))
	if err != nil {
		return Blob{}, err
	}
	defer f.Cleanup() //nolint:errcheck // nothing is left once it has been renamed
	if err := Pack(f, dir); err != nil {
		return Blob{}, err
	} else if err := f.CloseAtomicallyReplace(); err != nil {
		return Blob{}, err
	}
	return BlobOf(file)
}

// Unpack reads what Pack wrote into a folder that has none of its files. It
// makes only plain files, only in there, and only up to MaxArchive and MaxFiles.
func Unpack(dir string, r io.Reader) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	archive, room := tar.NewReader(zipped), int64(MaxArchive)
	for range MaxFiles + 1 {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, io.LimitReader(zipped, 1<<20)) // the checksum comes last
			return err
		case err != nil:
			return err
		case h.Typeflag != tar.TypeReg || !fs.ValidPath(h.Name) || len(h.Name) > 1024:
			return fmt.Errorf("the archive holds %.200q, which is not a plain file inside its folder", h.Name)
		case h.Size > room:
			return fmt.Errorf("the archive holds over the limit of %d GiB", MaxArchive>>30)
		}
		room -= h.Size
		if err := unpackFile(root, h.Name, archive); err != nil {
			return err
		}
	}
	return fmt.Errorf("the archive holds over the limit of %d files", MaxFiles)
}

func unpackFile(root *os.Root, name string, r io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
