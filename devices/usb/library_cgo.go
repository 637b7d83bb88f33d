//go:build cgo

package usb

import (
	"fmt"
	"sync"
	"time"

	"github.com/google/gousb"
)

// library is one start of libusb. Starting it reads every device, and stopping
// it takes up to 100 ms, so opens that come close together share one. It is
// not kept for longer, since without udev its list of devices goes stale.
type library struct {
	*gousb.Context
	users sync.WaitGroup
}

const sharedFor = time.Second

var recent struct {
	sync.Mutex
	*library
}

// useLibrary returns a library, whose users.Done the caller must call.
func useLibrary(fresh bool) (l *library, err error) {
	recent.Lock()
	defer recent.Unlock()
	defer func() { // gousb panics if libusb cannot start.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("start libusb: %v; check the limit on open files", cause)
		}
	}()
	if fresh || recent.library == nil {
		recent.library = &library{Context: gousb.NewContext()}
		time.AfterFunc(sharedFor, recent.retire)
	}
	recent.users.Add(1)
	return recent.library, nil
}

func (l *library) retire() {
	recent.Lock()
	if recent.library == l {
		recent.library = nil
	}
	recent.Unlock()
	l.users.Wait()
	l.Close()
}
