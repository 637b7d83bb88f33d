package radio

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/devices/usb"
)

// Adapter is the bench file's keys that name a radio which the kernel drives.
type Adapter struct {
	Interface    string `yaml:"interface"`
	usb.Selector `yaml:",inline"`
}

// Check reports a mistake in the keys.
func (a Adapter) Check() error {
	switch {
	case (a.Interface != "") == a.Given():
		return errors.New("give interface, or else usb_serial or usb_port")
	case a.Given():
		return a.Validate()
	case strings.ContainsAny(a.Interface, "/:*?[ ") || len(a.Interface) >= unix.IFNAMSIZ:
		return fmt.Errorf("%q cannot name an interface", a.Interface)
	}
	return nil
}

// Identity names the radio on this machine.
func (a Adapter) Identity() string { return "radio " + cmp.Or(a.Interface, a.String()) }

// find returns the radio's name. The last star of pattern matches the names of all of its sort.
func (a Adapter) find(kind usb.Kind, pattern, sort string) (string, error) {
	if host.Isolated() {
		return "", devices.Missing(sort + " cannot be reached from a private network; leave isolate out of the bench file")
	}
	name := a.Interface
	if a.Given() {
		_, node, err := a.FindNode(kind, usb.FirstInterface)
		if err != nil {
			return "", err
		}
		name = node.Name
	}
	found, _ := filepath.Glob(pattern)
	for i, path := range found {
		if found[i] = filepath.Base(strings.TrimSuffix(path, pattern[strings.LastIndexByte(pattern, '*')+1:])); found[i] == name {
			return name, nil
		}
	}
	return "", fmt.Errorf("no %s interface %s (found %s); check the cable or run rig discover", sort, name, cmp.Or(strings.Join(found, ", "), "none"))
}

// explain says what was refused, and how to mend the usual causes.
func explain(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		program, _ := os.Executable()
		return devices.Missing(what + ": no permission; run: sudo setcap cap_net_raw,cap_net_admin+ep " + cmp.Or(program, "rig"))
	case errors.Is(err, unix.ERFKILL):
		return errors.New(what + ": a hardware switch blocks the radio; see rfkill list")
	case errors.Is(err, unix.EBUSY):
		return errors.New(what + ": the radio is in use; lower its other interfaces, and stop the program that manages it")
	case errors.Is(err, unix.EINVAL):
		return errors.New(what + ": the radio or its regulatory domain does not allow that")
	}
	return fmt.Errorf("%s: %w", what, err)
}

// privileged reports whether this process may change and capture the kernel's radios.
func privileged() error {
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil && sets[0].Effective&needed != needed {
		err = unix.EPERM
	}
	return explain("use the radio", err)
}

// rfkill is the sysfs folder of a radio's kill switch, or "" if it has none.
type rfkill string

func rfkillIn(dir string) rfkill {
	found, _ := filepath.Glob(filepath.Join(dir, "rfkill*"))
	return rfkill(cmp.Or(found...))
}

func (k rfkill) number(file string) int {
	if k == "" {
		return 0
	}
	text, _ := os.ReadFile(filepath.Join(string(k), file)) // if the radio has gone, the next use says so
	n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return n
}

func (k rfkill) blocked() bool { return k.number("soft") == 1 }

func (k rfkill) block(blocked bool) error {
	const path, changeOne = "/dev/rfkill", 2
	if k == "" || k.blocked() == blocked {
		return nil
	}
	event := append(le.AppendUint32(nil, uint32(k.number("index"))), 0, changeOne, 0, 0)
	if blocked {
		event[6] = 1
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrPermission) {
		return devices.Missing("no permission to use " + path + "; join the group that owns it, usually with: sudo usermod -aG netdev $USER")
	} else if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.Write(event)
	return err
}
