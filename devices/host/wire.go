package host

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"
)

// launch is a Command with its program found and its environment complete.
type launch struct {
	Path, Dir, NetNS string
	Args, Env        []string
	CPUs             []int
	Grace            time.Duration
}

// message goes between rig and a keeper. Rig sends Launch, and perhaps Stop.
// The keeper answers with PID (or Errno or Failure), then with Exit.
type message struct {
	Launch  *launch
	Stop    syscall.Signal
	Temp    string // a folder to remove once rig is gone
	Dismiss bool   // rig lives on, and so do its folders
	PID     int
	Errno   syscall.Errno
	Exit    Exit
	Failure string
}

// wire carries messages and descriptors. One goroutine may send while another
// receives.
type wire struct {
	conn    *net.UnixConn
	out, in bytes.Buffer
	encoder *gob.Encoder
	decoder *gob.Decoder
	rights  []byte
}

const maxFiles = 64

// newWire takes over a socket's descriptor.
func newWire(fd int) (*wire, error) {
	f := os.NewFile(uintptr(fd), "keeper")
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	w := &wire{conn: conn.(*net.UnixConn), rights: make([]byte, syscall.CmsgSpace(4*maxFiles))}
	w.encoder, w.decoder = gob.NewEncoder(&w.out), gob.NewDecoder(&w.in)
	return w, nil
}

func (w *wire) send(m *message, files []*os.File) error {
	w.out.Reset()
	w.out.WriteString("size")
	if err := w.encoder.Encode(m); err != nil {
		return err
	}
	frame := w.out.Bytes()
	binary.NativeEndian.PutUint32(frame, uint32(len(frame)-4))
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = syscall.UnixRights(fds...)
	}
	n, _, err := w.conn.WriteMsgUnix(frame, rights, nil)
	runtime.KeepAlive(files)
	if err == nil && n < len(frame) {
		_, err = w.conn.Write(frame[n:])
	}
	return err
}

// receive returns the descriptors that came with the message.
func (w *wire) receive(m *message) (fds []int, err error) {
	var size [4]byte
	n, rights, _, _, err := w.conn.ReadMsgUnix(size[:], w.rights)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(w.conn, size[n:]); err != nil {
		return nil, err
	}
	if controls, _ := syscall.ParseSocketControlMessage(w.rights[:rights]); len(controls) > 0 {
		if fds, err = syscall.ParseUnixRights(&controls[0]); err != nil {
			return nil, err
		}
	}
	if _, err := io.CopyN(&w.in, w.conn, int64(binary.NativeEndian.Uint32(size[:]))); err != nil {
		return nil, err
	}
	return fds, w.decoder.Decode(m)
}
