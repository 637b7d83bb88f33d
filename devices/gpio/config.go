// Package gpio drives and reads lines of the kernel's GPIO chips.
//
// periph finds lines by name and gives the pin interface. The pin behind that
// interface is this package's, because periph's own drives an output low before
// it drives it high, and turns an output into an input to read it.
package gpio

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"periph.io/x/conn/v3/gpio"

	"hilrig/devices/usb"
)

// Config holds a line's keys in the bench file.
type Config struct {
	// Line is a name such as GPIO17, or a number on the chip that Chip or the selector names.
	Line         string `yaml:"line"`
	Chip         string `yaml:"chip"` // a label such as pinctrl-bcm2711, or gpiochip0
	usb.Selector `yaml:",inline"`
	Active       string `yaml:"active"` // high or low
	Drive        string `yaml:"drive"`  // push-pull or open-drain
	Pull         string `yaml:"pull"`   // up, down or none; by default it is left alone
	Input        bool   `yaml:"input"`  // never drive it
}

func (c Config) number() (uint32, bool) {
	n, err := strconv.ParseUint(c.Line, 10, 16)
	return uint32(n), err == nil
}

func (c Config) pull() (gpio.Pull, bool) {
	pull, ok := map[string]gpio.Pull{"": gpio.PullNoChange, "up": gpio.PullUp, "down": gpio.PullDown, "none": gpio.Float}[c.Pull]
	return pull, ok
}

// Check reports a mistake in the keys, without looking at the machine.
func (c Config) Check() error {
	_, numbered := c.number()
	_, knownPull := c.pull()
	switch {
	case c.Line == "":
		return errors.New("give line: a name such as GPIO17, or a number; gpioinfo lists them")
	case numbered && c.Chip == "" && !c.Given():
		return fmt.Errorf("line %s is a number, so give its chip, usb_serial or usb_port too", c.Line)
	case c.Given() && (c.Chip != "" || !numbered):
		return errors.New("with usb_serial or usb_port, give line as a number, and no chip")
	case c.Active != "" && c.Active != "high" && c.Active != "low":
		return fmt.Errorf("active is high or low, not %q", c.Active)
	case c.Drive != "" && c.Drive != "push-pull" && c.Drive != "open-drain":
		return fmt.Errorf("drive is push-pull or open-drain, not %q", c.Drive)
	case !knownPull:
		return fmt.Errorf("pull is up, down or none, not %q", c.Pull)
	case c.Given():
		return c.Validate()
	}
	return nil
}

func (c Config) String() string {
	switch {
	case c.Given():
		return fmt.Sprintf("GPIO line %s of USB device %s", c.Line, c.Selector)
	case c.Chip != "":
		return fmt.Sprintf("GPIO line %s of %s", c.Line, c.Chip)
	}
	return "GPIO line " + c.Line
}

// Probe reports whether the line is there and this user may use it. It claims nothing.
func (c Config) Probe(context.Context) error {
	p, err := c.find()
	if err != nil {
		return fmt.Errorf("%s: %w", c, err)
	}
	defer p.close()
	if holder := p.holder(); holder != "" && holder != consumer {
		return fmt.Errorf("%s: %w", c, p.busy())
	}
	return nil
}
