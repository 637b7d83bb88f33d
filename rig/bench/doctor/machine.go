package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"hilrig/captures"
	"hilrig/devices/host"
	"hilrig/devices/qemu"
	"hilrig/devices/usb"
	"hilrig/rig/bench"
)

func machineChecks(b *bench.Bench, isolate func(context.Context) error) []check {
	var physical, virtual, namespaces bool
	for _, nic := range b.NICs {
		netns, _ := captures.SplitInterface(nic.Interface)
		physical, virtual, namespaces = physical || !nic.Virtual, virtual || nic.Virtual, namespaces || nic.Namespace || netns != ""
	}
	row := func(part string, needed bool, run func() error) check {
		return check{Finding{Subject: "machine", Part: part}, !needed, func(context.Context) error { return run() }}
	}
	// A driver that needs libusb or QEMU reports the lack itself.
	return []check{
		row("locks", true, canLock),
		row("libusb", false, usb.CanOpen),
		row("qemu", false, qemu.Find),
		{Finding{Subject: "machine", Part: "user namespaces"}, !virtual && !b.Isolate, isolate},
		row("capabilities", physical, func() error { return hasCapabilities(namespaces) }),
	}
}

// cutOff names the devices that answer here, and that a run in a private network cannot reach.
func cutOff(b *bench.Bench) error {
	var names []string
	for _, board := range b.Boards {
		for _, part := range board.Parts() {
			if bench.OnNetwork(part.Keys) {
				names = append(names, "the "+part.Role+" of "+board.Name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.NICs)) {
		if netns, _ := captures.SplitInterface(b.NICs[name].Interface); netns == "" && !b.NICs[name].Virtual {
			names = append(names, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Radios)) {
		if bench.OnNetwork(b.Radios[name].Keys) {
			names = append(names, name)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("an isolated run cannot reach %s; move what is on the network to a bench file without isolate", strings.Join(names, ", "))
}

func canLock() error {
	lease, err := host.TryLock("doctor")
	lease.Release()
	if _, busy := errors.AsType[*host.BusyError](err); busy {
		return nil
	}
	return err
}

func hasCapabilities(namespaces bool) error {
	const want = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return err
	}
	if namespaces && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("a NIC in another network namespace takes CAP_SYS_ADMIN; run as root")
	}
	if sets[0].Effective&want == want {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return fmt.Errorf("changing and capturing the machine's own NICs takes capabilities; run: sudo setcap cap_net_admin,cap_net_raw+ep %s", program)
}
