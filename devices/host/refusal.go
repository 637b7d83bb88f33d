package host

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"hilrig/devices"
)

// interpreterOf returns the program that a script's #! line names, or "".
func interpreterOf(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	start := make([]byte, 256) // as much as the kernel reads
	n, _ := f.Read(start)
	line, isScript := strings.CutPrefix(string(start[:n]), "#!")
	if !isScript {
		return ""
	}
	line = strings.TrimLeft(line, " \t") + "\n"
	return line[:strings.IndexAny(line, " \t\n")]
}

// explainRefusal says why the kernel would not start a file that is there.
func explainRefusal(l *launch, err error) error {
	info, absent := os.Stat(l.Path)
	if _, noDir := os.Stat(l.Dir); absent != nil || noDir != nil || !info.Mode().IsRegular() {
		return err
	}
	switch interpreter := interpreterOf(l.Path); {
	case errors.Is(err, syscall.EACCES) && info.Mode()&0o111 == 0:
		return devices.Missing("it is not executable; run chmod +x on it")
	case errors.Is(err, syscall.ENOENT) && strings.HasSuffix(interpreter, "\r"):
		return errors.New("its #! line ends in a carriage return; save it with LF line endings")
	case errors.Is(err, syscall.ENOENT) && interpreter != "":
		return devices.Missing("its interpreter " + interpreter + " is missing; install it")
	case errors.Is(err, syscall.ENOENT):
		return devices.Missing("its loader is missing; a 32-bit program needs libc6-i386 and lib32gcc-s1")
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w: it is neither a program for this machine nor a script with a #! line", err)
	}
	return err
}

// notInPath allows for the two slips that look like a missing tool.
func notInPath(name, dir string) error {
	advice := "install it"
	if _, err := os.Stat(dir + "/" + name); err == nil && dir != "" {
		advice = "install it, or write ./" + name + " for the file of that name"
	} else if strings.Contains(name, " ") {
		advice = "give each argument as an item of its own, as no shell splits them"
	}
	return devices.Missing(name + " is not in PATH; " + advice)
}
