package lab

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/renameio/v2"

	"hilrig/rig/lab/wire"
)

// Blob names a file by its content.
type Blob struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// BlobOf hashes a file.
func BlobOf(path string) (Blob, error) {
	f, err := os.Open(path)
	if err != nil {
		return Blob{}, err
	}
	defer f.Close()
	return hashed(io.Discard, f)
}

func hashed(w io.Writer, r io.Reader) (Blob, error) {
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(w, sum), r)
	return Blob{hex.EncodeToString(sum.Sum(nil)), size}, err
}

// Check refuses a blob that is over a limit, or whose hash could not name a file.
func (b Blob) Check(limit int64) error {
	if len(b.SHA256) != 2*sha256.Size || strings.Trim(b.SHA256, "0123456789abcdef") != "" {
		return fmt.Errorf("%.80q is not a SHA-256", b.SHA256)
	} else if b.Size < 0 || b.Size > limit {
		return fmt.Errorf("a file of %d MiB is over the lab's limit of %d MiB", b.Size>>20, limit>>20)
	}
	return nil
}

// Copy copies the blob's bytes, and no more. It fails if they are any others.
func (b Blob) Copy(w io.Writer, r io.Reader) error {
	got, err := hashed(w, io.LimitReader(r, b.Size+1))
	if err == nil && got != b {
		return fmt.Errorf("the file %.12s is not as its hash says: it changed while it was sent, or is damaged", b.SHA256)
	}
	return err
}

// Download puts the blob at path, whole or not at all. It starts again if the sender restarts.
func (b Blob) Download(ctx context.Context, path string, open func() (io.ReadCloser, error)) error {
	return wire.Retry(ctx, Patience, func() error {
		r, err := open()
		if err != nil {
			return err
		}
		defer r.Close()
		f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
		if err != nil {
			return err
		}
		defer f.Cleanup() //nolint:errcheck // nothing is left once it has been renamed
		if err := b.Copy(f, r); err != nil {
			return err
		}
		return commit(f, path)
	})
}

// commit puts a file in its place, and that on the disk.
func commit(f *renameio.PendingFile, path string) error {
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Shelf holds the only files that the server may pull from this process.
type Shelf struct {
	mu    sync.Mutex
	paths map[Blob][]*string
}

// NewShelf makes an endpoint answer Pull.
func NewShelf(e *wire.Endpoint) *Shelf {
	s := &Shelf{paths: map[Blob][]*string{}}
	Pull.Serve(e, func(_ context.Context, _ wire.Address, b Blob, w *wire.Answer) error {
		f, err := s.open(b)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(w, f)
		return err
	})
	return s
}

func (s *Shelf) open(b Blob) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.paths[b]) == 0 {
		return nil, fmt.Errorf("the file %.12s is not on offer", b.SHA256)
	}
	return os.Open(*s.paths[b][0])
}

// Lend offers a file until it is taken back.
func (s *Shelf) Lend(b Blob, path string) (takeBack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paths[b] = append(s.paths[b], &path)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.paths[b] = slices.DeleteFunc(s.paths[b], func(p *string) bool { return p == &path }); len(s.paths[b]) == 0 {
			delete(s.paths, b)
		}
	}
}
