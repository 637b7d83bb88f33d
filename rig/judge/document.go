package judge

import "io"

// document feeds writes to a format that pulls its input from a reader. The
// reading goroutine only runs while a write or close waits for it, so it works
// under the judge's lock.
type document struct {
	read   func(io.Reader)
	chunks chan []byte
	hungry chan struct{} // closed once read has returned
	chunk  []byte
	ended  bool
}

func (d *document) write(p []byte) {
	if d.chunks == nil {
		d.chunks, d.hungry = make(chan []byte), make(chan struct{})
		go func() {
			defer close(d.hungry)
			d.read(d)
		}()
		<-d.hungry
	}
	select {
	case d.chunks <- p:
		<-d.hungry
	case <-d.hungry:
	}
}

func (d *document) close() {
	if d.chunks != nil {
		close(d.chunks)
		<-d.hungry
	}
}

func (d *document) Read(p []byte) (int, error) {
	if len(d.chunk) == 0 && !d.ended {
		d.hungry <- struct{}{}
		d.chunk = <-d.chunks
		d.ended = d.chunk == nil
	}
	if d.ended {
		return 0, io.EOF
	}
	n := copy(p, d.chunk)
	d.chunk = d.chunk[n:]
	return n, nil
}
