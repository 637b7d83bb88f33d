package qemu

import (
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"strings"
)

// Config is the `qemu` key of a board in a bench file.
type Config struct {
	Machine string `yaml:"machine"`
	// MAC is also the unit's identity. Left out, it is derived from the board's name.
	MAC string `yaml:"mac"`
	// Clock is fast, paced or host. Left out, it is paced with a cable and fast without.
	Clock string `yaml:"clock"`
	// Args are added to the end of QEMU's command line.
	Args []string `yaml:"args"`
}

// region is a range of the board's addresses.
type region struct{ start, size uint32 }

type machine struct {
	name     string // QEMU's
	platform string // Zephyr's
	shift    int    // an instruction takes 2^shift ns, as in Zephyr's definition of the board
	flash    region
	// storage is RAM that the board keeps, since a guest cannot program these machines' flash.
	storage region
}

var machines = []machine{
	{"lm3s6965evb", "qemu_cortex_m3", 6, region{0, 256 << 10}, region{0x2000fc00, 1 << 10}},
	{"mps2-an385", "mps2/an385", 7, region{0, 4 << 20}, region{0x21000000, 1 << 10}},
}

// Platforms lists the Zephyr platforms that QEMU can stand in for.
func Platforms() []string {
	var names []string
	for _, m := range machines {
		names = append(names, m.platform)
	}
	return names
}

// MachineFor returns the machine that emulates a Zephyr platform. The platform
// may carry qualifiers, as qemu_cortex_m3/ti_lm3s6965 does.
func MachineFor(platform string) (name string, ok bool) {
	for _, m := range machines {
		if strings.HasPrefix(platform+"/", m.platform+"/") {
			return m.name, true
		}
	}
	return "", false
}

// Check reports a mistake in the keys.
func (c Config) Check() error {
	if _, err := c.machine(); err != nil {
		return err
	}
	if !slices.Contains([]string{"", "fast", "paced", "host"}, c.Clock) {
		return fmt.Errorf("unknown clock %q; use fast, paced or host", c.Clock)
	}
	if mac, err := net.ParseMAC(c.MAC); c.MAC != "" && (err != nil || len(mac) != 6 || mac[0]&1 != 0) {
		return fmt.Errorf("mac %q is not a unicast Ethernet address; write one such as 02:00:00:00:00:01", c.MAC)
	}
	return nil
}

func (c Config) machine() (machine, error) {
	var names []string
	for _, m := range machines {
		if m.name == c.Machine {
			return m, nil
		}
		names = append(names, m.name)
	}
	return machine{}, fmt.Errorf("unknown QEMU machine %q; use %s", c.Machine, strings.Join(names, " or "))
}

// Address returns the MAC address of the board with this name.
func (c Config) Address(board string) net.HardwareAddr {
	if mac, err := net.ParseMAC(c.MAC); err == nil {
		return mac
	}
	sum := sha256.Sum256([]byte(board))
	return append(net.HardwareAddr{0x02, 0x00}, sum[:4]...)
}

// arguments is QEMU's command line. Descriptor 3 is the monitor, 4 the console
// and 5 the cable, if there is one.
func (b *Board) arguments() []string {
	clock, backend := b.config.Clock, "hubport,hubid=0"
	if b.wiring.Cable != nil {
		backend = "socket,fd=5"
		if clock == "" {
			clock = "paced" // the other end of a cable keeps real time
		}
	}
	args := []string{
		"-machine", b.machine.name, "-cpu", "cortex-m3", "-S",
		"-nodefaults", "-no-user-config", "-display", "none",
		"-chardev", "socket,id=monitor,fd=3", "-mon", "chardev=monitor,mode=control",
		"-add-fd", "fd=4,set=1", "-chardev", "pipe,id=console,path=/dev/fdset/1", "-serial", "chardev:console",
		"-chardev", "socket,id=stub,server=on,wait=off,path=" + strings.ReplaceAll(b.path(stubSocket), ",", ",,"),
		"-gdb", "chardev:stub",
		"-nic", fmt.Sprintf("%s,mac=%s", backend, b.config.Address(b.name)),
	}
	if clock != "host" {
		sleep := "off"
		if clock == "paced" {
			sleep = "on"
		}
		args = append(args, "-icount", fmt.Sprintf("shift=%d,align=off,sleep=%s", b.machine.shift, sleep), "-rtc", "clock=vm")
	}
	return append(args, b.config.Args...)
}
