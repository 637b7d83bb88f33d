package captures

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hilrig/captures/pcap"
	"hilrig/devices"
)

// Recorder records sources that come and go during a run. Each is spooled to a
// pcapng file of its own, which is whole after every write, and Merge joins
// them. Its methods, and those of its sources, are safe for concurrent use.
type Recorder struct {
	folder  string
	closing sync.WaitGroup // taps being closed

	mu     sync.Mutex
	spools int
	live   map[*spool]func() error // and how to stop each
}

// NewRecorder returns a recorder that spools into a folder of its own, which it
// makes when the first source starts.
func NewRecorder(folder string) *Recorder {
	return &Recorder{folder: folder, live: map[*spool]func() error{}}
}

// spool is one source's file.
type spool struct {
	file    *os.File
	in      pcap.Interface
	packets uint64
}

func (r *Recorder) newSpool(in pcap.Interface) (*spool, error) {
	r.mu.Lock()
	r.spools++
	path := filepath.Join(r.folder, fmt.Sprintf("%06d%s", r.spools, spoolSuffix))
	r.mu.Unlock()
	if err := os.MkdirAll(r.folder, 0o777); err != nil {
		return nil, fmt.Errorf("%s: start recording: %w", in.Name, err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		if _, err = file.Write(pcap.AppendInterface(pcap.AppendSection(nil), in)); err != nil {
			_ = file.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: start recording: %w", in.Name, err)
	}
	in.Start = time.Now().UnixNano()
	return &spool{file: file, in: in}, nil
}

func (s *spool) write(b batch) error {
	if _, err := s.file.Write(b.records); err != nil {
		return fmt.Errorf("record %s: %w", s.in.Name, err)
	}
	if s.packets += uint64(b.count); b.lost > s.in.Lost {
		s.in.Lost = b.lost
		return s.account() // at once, so that a kill cannot hide it
	}
	return nil
}

func (s *spool) account() error {
	return s.write(batch{records: pcap.AppendStatistics(nil, 0, s.in, s.packets)})
}

func (r *Recorder) started(s *spool, stop func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[s] = stop
}

func (r *Recorder) finish(s *spool) error {
	s.in.End = time.Now().UnixNano()
	err := errors.Join(s.account(), s.file.Close())
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live, s)
	return err
}

// Recording is one tap being recorded.
type Recording struct {
	stop func() (Counts, error)
}

// Record records a tap under an interface name until Stop. It takes the tap over
// and closes it, even on failure. Recordings of one name become one interface.
func (r *Recorder) Record(name string, tap devices.Tap) (*Recording, error) {
	s, err := r.newSpool(describe(name, tap))
	if err != nil {
		return nil, errors.Join(err, tap.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		var err error
		s.in.Lost, err = encode(ctx, tap, 0, s.write)
		ended <- err
	}()
	recording := &Recording{sync.OnceValues(func() (Counts, error) {
		cancel()
		err := <-ended
		if _, slow := tap.(*Tap); slow { // and nothing waits for what it frees
			r.closing.Go(func() { _ = tap.Close() })
		} else {
			err = errors.Join(err, tap.Close())
		}
		err = errors.Join(err, r.finish(s))
		return Counts{Packets: s.packets, Lost: s.in.Lost}, err
	})}
	r.started(s, func() error { _, err := recording.Stop(); return err })
	return recording, nil
}

// Stop records the frames that have arrived and ends the recording. An error
// means that it is incomplete. Later calls give the same answer.
func (r *Recording) Stop() (Counts, error) { return r.stop() }

// Merge stops the sources that still run, writes all into one pcapng file at
// path and removes the spools. With no source it writes nothing. No source may
// start once it has been called.
func (r *Recorder) Merge(path string) error {
	r.mu.Lock()
	stops, spools := slices.Collect(maps.Values(r.live)), r.spools
	r.mu.Unlock()
	var err error
	for _, stop := range stops {
		err = errors.Join(err, stop())
	}
	defer r.closing.Wait()
	if spools == 0 {
		return nil
	}
	return errors.Join(err, MergeSpools(r.folder, path))
}
