package qemu

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is the pseudo-terminal that stands for a board's serial port.
// Holding both ends keeps it whole while QEMU and readers come and go.
type terminal struct {
	uart *os.File // the board's end
	port *os.File // the host's end
}

func openTerminal() (*terminal, error) {
	uart, port, err := pty.Open()
	if err != nil {
		return nil, err
	}
	t := &terminal{uart, port}
	// Until a reader sets the port up, it would echo the board's output back to it.
	if _, err := term.MakeRaw(int(port.Fd())); err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

// dropInput discards what was typed while the board could not hear it.
func (t *terminal) dropInput() { flush(t.uart) }

// dropBacklog discards the board's output if so much is unread that QEMU may
// be waiting for room. A real UART would have lost it too.
func (t *terminal) dropBacklog() {
	const full = 4095 // the line discipline's buffer
	if n, err := unix.IoctlGetInt(int(t.port.Fd()), unix.TIOCINQ); err == nil && n >= full {
		flush(t.port)
	}
}

func (t *terminal) close() error { return errors.Join(t.uart.Close(), t.port.Close()) }

// flush discards what waits to be read from one end. That cannot fail on an open terminal.
func flush(end *os.File) { _ = unix.IoctlSetInt(int(end.Fd()), unix.TCFLSH, unix.TCIFLUSH) }

// dropFrames discards what arrived on the cable while the board could not hear it.
func dropFrames(cable *os.File) {
	for cable != nil {
		if n, _, err := unix.Recvfrom(int(cable.Fd()), make([]byte, 1), unix.MSG_DONTWAIT); n == 0 || err != nil {
			return
		}
	}
}
