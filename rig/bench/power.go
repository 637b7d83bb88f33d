package bench

import (
	"context"

	"hilrig/devices"
	"hilrig/devices/gpio"
	"hilrig/devices/power"
	"hilrig/profiles/yamlfile"
)

// switchKeys is the row of a power driver that needs nothing but its keys.
func switchKeys[K any, P interface {
	*K
	power.Driver
}](raw yamlfile.Raw, shared []string) (Keys[devices.Switch], error) {
	k := new(K)
	return plainPower{P(k)}, yamlfile.Into(raw, k, shared...)
}

type plainPower struct{ power.Driver }

func (k plainPower) Identity() string { return k.String() }

func (k plainPower) OnNetwork() bool { return OnNetwork(k.Driver) }

func (k plainPower) Open(context.Context, Site) (devices.Switch, error) { return k.Driver, nil }

func (k plainPower) Examine(ctx context.Context, _ Site) error { return k.Probe(ctx) }

type commandPower struct {
	power.Command `yaml:",inline"`
}

func (*commandPower) Identity() string { return "" }

func (k *commandPower) in(site Site) *power.Command {
	command := k.Command
	command.Dir = site.Dir
	return &command
}

func (k *commandPower) Open(_ context.Context, site Site) (devices.Switch, error) {
	return k.in(site), nil
}

func (k *commandPower) Examine(ctx context.Context, site Site) error { return k.in(site).Probe(ctx) }

// gpioKeys are a line's keys, in either of its roles.
type gpioKeys struct {
	gpio.Config `yaml:",inline"`
}

func (k *gpioKeys) Identity() string { return k.String() }

func (*gpioKeys) Volatile() {}

func (k *gpioKeys) Examine(ctx context.Context, _ Site) error { return k.Probe(ctx) }

type gpioLine struct {
	gpioKeys `yaml:",inline"`
}

func (k *gpioLine) Open(context.Context, Site) (devices.Line, error) { return k.Config.Open(), nil }

type gpioPower struct {
	gpioKeys `yaml:",inline"`
}

func (k *gpioPower) Check() error { return (&power.GPIO{Config: k.Config}).Check() }

func (k *gpioPower) Open(context.Context, Site) (devices.Switch, error) {
	return &power.GPIO{Config: k.Config}, nil
}
