package nic

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"hilrig/devices"
	"hilrig/devices/host"
)

// namespaces is where `ip netns` keeps the names.
const namespaces = "/run/netns"

func ownNamespace(nic string) string { return "rig-" + url.PathEscape(nic) }

// inNewNamespace calls work on a thread in a new network namespace, which
// lasts while a socket or a mount holds it. Work is given the namespace it came from.
func inNewNamespace(work func(home *os.File) error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := host.OpenNetNS("")
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			err = work(home)
		}
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil { // if not, the thread ends here
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// enterNamespace moves the interface into its own namespace. It arrives down,
// and with no addresses.
func (n *NIC) enterNamespace() error {
	own := ownNamespace(n.name)
	path := filepath.Join(namespaces, own)
	_, err := os.Stat(path)
	if err == nil && (n.undo == nil || n.undo.Namespace != own) {
		return fmt.Errorf("the network namespace %s is taken; give this NIC another name, or run: ip netns del %s", own, own)
	}
	missing := err != nil
	err = n.at.visit(func(l links) error {
		n.hadCarrier = l.carrier()
		return n.beforeChange(l, func(r *record) { r.Namespace = own; r.willLoseAll(l) })
	})
	if err == nil && missing {
		err = addNamespace(path)
	}
	if err == nil {
		err = n.at.moveTo(own)
	}
	if err == nil {
		n.at.NetNS = own
	}
	return err
}

func addNamespace(path string) error {
	err := inNewNamespace(func(*os.File) error {
		if err := os.MkdirAll(namespaces, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, nil, 0o444); err != nil {
			return err
		}
		if err := unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		const loopback = 1
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback}})
	})
	if errors.Is(err, fs.ErrPermission) {
		return devices.Missing("make the network namespace " + filepath.Base(path) + ": only root may; run as root, or remove `namespace` from the NIC")
	} else if err != nil {
		return fmt.Errorf("make the network namespace %s: %w", filepath.Base(path), err)
	}
	return nil
}

func (p place) moveTo(netns string) error {
	target, err := host.OpenNetNS(netns)
	if err != nil {
		return err
	}
	defer target.Close()
	return p.visit(func(l links) error {
		return explain("move "+p.Name+" between network namespaces", netlink.LinkSetNsFd(l.self, int(target.Fd())))
	})
}

// leaveNamespace brings the interface home, if it is away, and removes its namespace.
func (r *record) leaveNamespace() error {
	if r.Namespace == "" {
		return nil
	}
	path := filepath.Join(namespaces, r.Namespace)
	if away := (place{NetNS: r.Namespace, Name: r.Home.Name}); away.present() {
		if err := away.moveTo(r.Home.NetNS); err != nil {
			return err
		}
	}
	_ = unix.Unmount(path, unix.MNT_DETACH) // if it is still mounted, Remove says so
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove the network namespace %s: %w", r.Namespace, err)
	}
	r.Namespace = ""
	return nil
}
