package gpio_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"periph.io/x/conn/v3/gpio/gpioreg"

	"hilrig/devices"
	"hilrig/devices/gpio"
	"hilrig/devices/usb"
	"hilrig/fixtures/emulated"
	"hilrig/fixtures/guest"
	"hilrig/fixtures/usbip"
)

var _ devices.Line = (*gpio.Line)(nil)

const low, high = false, true

func TestCheck(t *testing.T) {
	onUSB := usb.Selector{Port: "1-2"}
	for want, config := range map[string]gpio.Config{
		"give line":               {},
		"give its chip":           {Line: "17"},
		"give line as a number":   {Line: "GPIO17", Selector: onUSB},
		`high or low, not "lo"`:   {Line: "GPIO17", Active: "lo"},
		"push-pull or open-drain": {Line: "GPIO17", Drive: "od"},
		"up, down or none":        {Line: "GPIO17", Pull: "high"},
		"not a USB port path":     {Line: "1", Selector: usb.Selector{Port: "../x"}},
	} {
		fails(t, config.Check(), want)
	}
	must(t, gpio.Config{Line: "0", Selector: onUSB, Active: "low", Drive: "open-drain", Pull: "up"}.Check())
}

// bench is a bridge whose every change of level is traced.
type bench struct {
	*emulated.CP2112
	port   *usbip.Port
	device *usbip.Device
	node   usb.Node
}

func (b bench) open(t *testing.T, c gpio.Config) *gpio.Line {
	c.Serial = "CP1"
	line := c.Open()
	t.Cleanup(func() { line.Close() })
	return line
}

func (b bench) traced(t *testing.T, pin int, want ...bool) {
	t.Helper()
	if got := b.Trace(pin); !slices.Equal(got, want) {
		t.Errorf("pin %d went through %v, want %v", pin, got, want)
	}
}

func TestOnAKernel(t *testing.T) {
	machine := guest.Machine{
		Modules:  []string{"gpio-amdpt", "vhci-hcd", "usbhid", "hid-cp2112"},
		Packages: []string{"gpiod"},
		Host:     func(t testing.TB, _ string) []string { return emulated.NamedChip(t, "GPIO17", "NC", "NC", "GPIO27") },
	}
	guest.Run(t, machine, func(t *testing.T) {
		b := bench{CP2112: &emulated.CP2112{}}
		b.device = b.Device("CP1")
		var found usb.Device
		b.port, found = usbip.Plug(t, b.device, usb.GPIO)
		b.node = found.Nodes(usb.GPIO)[0]
		t.Run("stock tools", b.testStockTools)
		t.Run("names", testNames)
		t.Run("no glitch", b.testNoGlitch)
		t.Run("open drain", b.testOpenDrain)
		t.Run("edges", b.testEdges)
		t.Run("refusals", b.testRefusals)
		t.Run("unplug", b.testUnplug)
		t.Run("kernel's edges", b.testKernelEdges)
	})
}

func (b bench) testStockTools(t *testing.T) {
	// libgpiod 2 changed the arguments, and its gpioset holds the line unless told not to.
	get, set := []string{"gpioget", b.node.Name}, []string{"gpioset", b.node.Name}
	if !strings.Contains(guest.Tool(t, "gpioget", "--version"), "v1.") {
		get, set = []string{"gpioget", "--numeric", "-c", b.node.Name}, []string{"gpioset", "-t0", "-c", b.node.Name}
	}
	b.Drive(7, low)
	if got := guest.Tool(t, append(get, "6", "7")...); got != "1 0\n" {
		t.Errorf("gpioget read %q", got)
	}
	guest.Tool(t, append(set, "6=0")...)
	b.traced(t, 6, low)
}

func testNames(t *testing.T) {
	byName := gpio.Config{Line: "GPIO27", Active: "low"}.Open()
	must(t, byName.Set(false))
	if info := guest.Tool(t, "gpioinfo"); !slices.ContainsFunc(strings.Split(info, "\n"), func(line string) bool {
		return strings.Contains(line, "GPIO27") && strings.Contains(line, "rig") && strings.Contains(line, "output")
	}) {
		t.Errorf("gpioinfo does not show GPIO27 held:\n%s", info)
	}
	must(t, byName.Close())
	byNumber := gpio.Config{Chip: "AMDIF030:00", Line: "3"}.Open()
	defer byNumber.Close()
	reads(t, byNumber, high)

	fails(t, gpio.Config{Line: "NC"}.Probe(t.Context()), "several lines have that name (line 1 of gpiochip0, line 2 of gpiochip0)")
	fails(t, gpio.Config{Line: "GPIO99"}.Probe(t.Context()), "no line has that name")
	fails(t, gpio.Config{Line: "GPIO17", Chip: "cp2112_gpio"}.Probe(t.Context()), "no line has that name")
	fails(t, gpio.Config{Line: "1", Chip: "pinctrl"}.Probe(t.Context()), "found the chips gpiochip0 AMDIF030:00, gpiochip1 cp2112_gpio")
	named := gpio.Config{Line: "GPIO17"}.Open()
	_, _, err := named.Edge(t.Context())
	fails(t, err, "cannot report edges")
	must(t, named.Close())
	if gpioreg.ByName("GPIO17") == nil {
		t.Error("periph does not know the line")
	}
}

func (b bench) testNoGlitch(t *testing.T) {
	reset := b.open(t, gpio.Config{Line: "0", Active: "low"})
	reads(t, reset, false)
	must(t, reset.Set(false))
	reads(t, reset, false)
	b.traced(t, 0)
	must(t, reset.Set(true))
	reads(t, reset, true)
	must(t, reset.Close())

	// Reading an output that someone left behind leaves it driven.
	again := b.open(t, gpio.Config{Line: "0", Active: "low", Pull: "up"})
	reads(t, again, true)
	must(t, again.Set(true))
	must(t, again.Set(false))
	b.traced(t, 0, low, high)

	must(t, b.open(t, gpio.Config{Line: "1"}).Set(true))
	b.traced(t, 1)
}

func (b bench) testOpenDrain(t *testing.T) {
	line := b.open(t, gpio.Config{Line: "2", Active: "low", Drive: "open-drain"})
	must(t, errors.Join(line.Set(false), line.Set(true), line.Set(false)))
	b.traced(t, 2, low, high)
	b.Drive(2, low) // as the board's own reset button does
	reads(t, line, true)
}

func (b bench) testEdges(t *testing.T) {
	b.followsEdges(t, b.open(t, gpio.Config{Line: "3", Active: "low", Input: true}))
}

// No other chip of the guest has edges. A child keeps the claim until the
// guest ends, since this driver cannot release it safely.
func (b bench) testKernelEdges(t *testing.T) {
	gpio.PollNoChip()
	line := b.open(t, gpio.Config{Line: "3", Active: "low", Input: true})
	b.followsEdges(t, line)
	keeper := exec.Command("sleep", "infinity")
	keeper.ExtraFiles = []*os.File{line.Claim()}
	must(t, keeper.Start())
}

func (b bench) followsEdges(t *testing.T, line *gpio.Line) {
	b.Drive(3, low) // which the kernel's driver takes every line to begin with
	reads(t, line, true)
	quiet, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, _, err := line.Edge(quiet); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a quiet line gave %v", err)
	}
	for _, level := range []bool{high, low} {
		before := time.Now()
		b.Drive(3, level)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		active, at, err := line.Edge(ctx)
		cancel()
		if err != nil || active == level || at.Before(before) || at.After(time.Now()) {
			t.Errorf("an edge to %t at %v gave active %t at %v, %v", level, before, active, at, err)
		}
	}
	fails(t, line.Set(true), "marks it as an input")
}

func (b bench) testRefusals(t *testing.T) {
	first, second := b.open(t, gpio.Config{Line: "4"}), b.open(t, gpio.Config{Line: "4"})
	must(t, first.Set(true))
	for range 2 {
		fails(t, second.Set(false), "set GPIO line 4 of USB device CP1: it is held by rig")
		_, err := second.Get()
		fails(t, err, "held by rig")
	}
	_, _, err := first.Edge(t.Context())
	fails(t, err, "rig is driving it")
	b.traced(t, 4)
	fails(t, b.open(t, gpio.Config{Line: "8"}).Set(true), "has lines 0 to 7")
	must(t, first.Close())
	fails(t, first.Set(false), "closed")
	if _, err := os.Stdin.Stat(); err != nil {
		t.Errorf("descriptor 0 was closed: %v", err)
	}
}

func (b bench) testUnplug(t *testing.T) {
	output, input := b.open(t, gpio.Config{Line: "5"}), b.open(t, gpio.Config{Line: "7"})
	must(t, output.Set(true))
	reads(t, input, low)
	found, err := b.port.Selector().Find()
	must(t, err)
	b.port.Unplug()
	must(t, found.WaitGone(t.Context()))
	fails(t, output.Set(false), "GPIO line 5 of USB device CP1: its chip is gone")
	fails(t, output.Set(false), "no USB device CP1")
	_, _, err = input.Edge(t.Context())
	fails(t, err, "its chip is gone")

	must(t, b.port.Plug(b.device))
	_, _, err = b.port.Selector().WaitNode(t.Context(), usb.GPIO, usb.FirstInterface)
	must(t, err)
	must(t, output.Set(false))
	b.traced(t, 5, low)
}

func reads(t *testing.T, line *gpio.Line, want bool) {
	t.Helper()
	if got, err := line.Get(); got != want || err != nil {
		t.Errorf("read %t, %v; want %t", got, err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}
