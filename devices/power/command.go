package power

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"hilrig/devices"
	"hilrig/devices/host"
)

// Command switches power by running programs, with no shell.
type Command struct {
	unheld
	On      []string      `yaml:"on"`
	Off     []string      `yaml:"off"`
	State   []string      `yaml:"get"` // optional; it prints on, off, 1 or 0
	Timeout time.Duration `yaml:"timeout"`
	Dir     string        `yaml:"-"` // where the programs run
}

// String leaves out the arguments, which may hold a secret.
func (c *Command) String() string { return "power command " + c.On[0] }

func (c *Command) Check() error {
	if len(c.On) == 0 || len(c.Off) == 0 {
		return errors.New("give on and off, each as a list of a program and its arguments")
	}
	return nil
}

func (c *Command) Probe(context.Context) error {
	for _, args := range [][]string{c.On, c.Off, c.State} {
		if len(args) == 0 {
			continue
		}
		if err := host.CanRun(args[0], c.Dir); err != nil {
			return named(c, err)
		}
	}
	return nil
}

func (c *Command) run(ctx context.Context, args []string) (string, error) {
	limit := cmp.Or(c.Timeout, 30*time.Second)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr host.Tail
	exit, err := host.Run(limited, host.Command{Args: args, Dir: c.Dir, Stdout: &stdout, Stderr: &stderr})
	switch {
	case err != nil || exit.OK():
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case exit.Stopped:
		err = fmt.Errorf("%s did not finish in %s; raise timeout if it needs longer", args[0], limit)
	default:
		err = fmt.Errorf("%s ended with %s, saying %q", args[0], exit, cmp.Or(stderr.String(), stdout.String()))
	}
	return stdout.String(), err
}

func (c *Command) Set(ctx context.Context, on bool) error {
	args := c.Off
	if on {
		args = c.On
	}
	_, err := c.run(ctx, args)
	if err == nil && len(c.State) == 0 {
		return nil
	}
	return confirm(ctx, c, on, err)
}

func (c *Command) Get(ctx context.Context) (bool, error) {
	if len(c.State) == 0 {
		return false, devices.ErrUnreadable
	}
	said, err := c.run(ctx, c.State)
	on, known := map[string]bool{"on": true, "1": true, "off": false, "0": false}[strings.ToLower(said)]
	if err == nil && !known {
		err = fmt.Errorf("%s printed %q, not on, off, 1 or 0", c.State[0], said)
	}
	return on, named(c, err)
}
