package server

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

const (
	firmwarePrefix = "firmware/"
	// firmwareKept is how long firmware stays cached after its last use.
	firmwareKept = 7 * 24 * time.Hour
)

// timeFor bounds one try at moving a blob to or from JetStream, at 2 MiB/s.
func timeFor(b lab.Blob) time.Duration { return 2*oneTry + time.Duration(b.Size>>21)*time.Second }

// spool returns a file that has no name, and so is gone once it is closed.
func (st *store) spool() (*os.File, error) {
	f, err := os.CreateTemp(st.scratch, "")
	if err == nil {
		err = os.Remove(f.Name())
	}
	return f, err
}

// put stores a blob, once all of it has come and matches its hash.
func (st *store) put(ctx context.Context, name string, b lab.Blob, r io.Reader) error {
	f, err := st.spool()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := b.Copy(f, r); err != nil {
		return err
	}
	st.putting <- struct{}{}
	defer func() { <-st.putting }()
	return st.try(ctx, "store a file", timeFor(b), func(ctx context.Context) error {
		_, err := st.files.Put(ctx, jetstream.ObjectMeta{Name: name}, io.NewSectionReader(f, 0, b.Size))
		return err
	})
}

// get hands over a stored blob, once all of it has been read and matches its hash.
func (st *store) get(ctx context.Context, name string, b lab.Blob, use func(io.Reader) error) error {
	f, err := st.spool()
	if err != nil {
		return err
	}
	defer f.Close()
	misses := 0
	if err := st.try(ctx, "read a file", timeFor(b), func(ctx context.Context) error {
		object, err := st.files.Get(ctx, name)
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			if misses++; misses == maxMisses {
				return nil
			}
		}
		if err != nil {
			return err
		}
		defer object.Close()
		return b.Copy(io.NewOffsetWriter(f, 0), object)
	}); err != nil {
		return err
	} else if misses == maxMisses {
		return rig.Faultf(rig.Prepare, "the lab's server does not have the file %.12s", b.SHA256)
	}
	return use(io.NewSectionReader(f, 0, b.Size))
}

// maxMisses is how often a file is looked for, as a replica may be behind.
const maxMisses = 30

// drop removes a file, and the marker that the object store leaves for it.
func (st *store) drop(name string) error {
	return st.try(st.ctx, "remove a file", oneTry, func(ctx context.Context) error {
		if err := st.files.Delete(ctx, name); err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
			return err
		}
		return st.filesStream.Purge(ctx, jetstream.WithPurgeSubject("$O."+filesBucket+".M."+base64.URLEncoding.EncodeToString([]byte(name))))
	})
}

// pull reads a file from the shelf of the process that has offered it.
func (s *Server) pull(ctx context.Context, from wire.Address, b lab.Blob) (io.ReadCloser, error) {
	return lab.Pull.Stream(ctx, wire.Peer{From: s.endpoint, To: from, Patience: lab.Patience}, b)
}

func (s *Server) keep(ctx context.Context, from wire.Address, name string, b lab.Blob) error {
	r, err := s.pull(ctx, from, b)
	if err != nil {
		return err
	}
	defer r.Close()
	return s.store.put(ctx, name, b, r)
}

// upload fetches a firmware file from a client, unless the lab has it.
func (s *Server) upload(ctx context.Context, from wire.Address, b lab.Blob) (none lab.None, err error) {
	if err := b.Check(firmware.MaxBytes); err != nil {
		return none, err
	}
	name := firmwarePrefix + b.SHA256
	// Two writers of one object would remove each other's chunks.
	_, err, shared := s.uploads.Do(name, func() (any, error) {
		s.mu.Lock()
		s.used[name] = time.Now()
		s.mu.Unlock()
		var held bool
		var full int64
		err := s.store.try(ctx, "look for a file", oneTry, func(ctx context.Context) error {
			_, err := s.store.files.GetInfo(ctx, name)
			if held = err == nil; !errors.Is(err, jetstream.ErrObjectNotFound) {
				return err
			}
			stream, err := s.store.js.Stream(ctx, "OBJ_"+filesBucket)
			if err == nil {
				full = int64(stream.CachedInfo().State.Bytes)
			}
			return err
		})
		if err != nil || held {
			return nil, err
		} else if full+b.Size > s.config.MaxStore {
			return nil, rig.Faultf(rig.Prepare, "the lab's store has %d MiB and no room for this firmware; raise rig serve's --max-store-mib", full>>20)
		}
		return nil, s.keep(ctx, from, name, b)
	})
	if shared {
		err = wire.Again(err) // it may have been another client's failure
	}
	return none, err
}

func copyTo(w io.Writer) func(io.Reader) error {
	return func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	}
}

func (s *Server) sendFirmware(ctx context.Context, _ wire.Address, b lab.Blob, w *wire.Answer) error {
	if err := b.Check(firmware.MaxBytes); err != nil {
		return err
	}
	return s.store.get(ctx, firmwarePrefix+b.SHA256, b, copyTo(w))
}

func (s *Server) sendEvidence(ctx context.Context, from wire.Address, id string, w *wire.Answer) error {
	s.mu.Lock()
	j := s.jobs[id]
	known := j != nil && j.Owner.Party == from.Party && j.Ending != nil && j.Ending.Evidence != nil
	s.mu.Unlock()
	if !known {
		return rig.Faultf(rig.Interrupted, "the lab has no evidence of a job %.64s of %s's", id, from.Name)
	}
	return s.store.get(ctx, j.evidenceName(), *j.Ending.Evidence, copyTo(w))
}

// sweepFirmware drops what has gone unused. Clients upload it again if they need it.
func (s *Server) sweepFirmware() {
	for s.pause(time.Hour) {
		objects, _ := s.store.files.List(s.ctx) // the next sweep tries again
		for _, object := range objects {
			if strings.HasPrefix(object.Name, firmwarePrefix) && time.Since(object.ModTime) > firmwareKept {
				_, _, _ = s.uploads.Do(object.Name, func() (any, error) { return nil, s.dropUnused(object.Name) })
			}
		}
	}
}

func (s *Server) dropUnused(name string) error {
	s.mu.Lock()
	unused := time.Since(s.used[name]) > firmwareKept
	for _, j := range s.jobs {
		for _, parcel := range j.Firmware {
			unused = unused && !parcel.Has(strings.TrimPrefix(name, firmwarePrefix))
		}
	}
	if unused {
		delete(s.used, name)
	}
	s.mu.Unlock()
	if unused {
		_ = s.store.drop(name) // as in sweepFirmware
	}
	return wire.Again(errors.New("the file was being swept")) // to an upload that shared this turn
}
