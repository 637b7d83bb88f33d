package console

import (
	"errors"
	"fmt"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"hilrig/devices/host"
)

// program is a console that a command provides, such as an RTT client.
type program struct {
	*os.File
	name    string
	process *host.Process
	stderr  host.Tail
}

// OpenPTY makes a raw pseudo-terminal. Our end takes deadlines.
func OpenPTY() (ours, theirs *os.File, err error) {
	blocking, theirs, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd := -1
	if _, err = term.MakeRaw(int(theirs.Fd())); err == nil {
		// Only a descriptor that is non-blocking from the start takes deadlines.
		fd, err = unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), theirs.Name()), theirs, nil
}

// OpenCommand starts a program whose standard input and output are the
// console. They are a raw terminal, so that it does not hold its output back.
func OpenCommand(args []string, dir string) (Conn, error) {
	ours, theirs, err := OpenPTY()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &program{File: ours, name: args[0]}
	p.process, err = host.Start(host.Command{Args: args, Dir: dir, Stdin: theirs, Stdout: theirs, Stderr: &p.stderr})
	if err != nil {
		p.File.Close()
		return nil, err
	}
	return p, nil
}

// Close stops the program. If that had ended by itself, the error says how.
func (p *program) Close() error {
	exit, err := p.process.Stop()
	if err == nil && (!exit.Stopped || exit.Code > 0) {
		err = fmt.Errorf("%s ended with %v", p.name, exit)
		if said := p.stderr.String(); said != "" {
			err = fmt.Errorf("%w: %q", err, said)
		}
	}
	return errors.Join(err, p.File.Close())
}
