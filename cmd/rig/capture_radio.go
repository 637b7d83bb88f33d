package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"hilrig/rig/bench"
	"hilrig/rig/control"
)

// needsBench is false for NETNS:IF and for this machine's interfaces.
func needsBench(name string) bool {
	_, absent := net.InterfaceByName(name)
	return absent != nil && !strings.Contains(name, ":")
}

// withRadios holds those of the names that are the bench's radios while use
// runs, and then restores them.
func (o *captureFlags) withRadios(ctx context.Context, names []string, use func() error) error {
	b, err := bench.Load(o.reach.bench)
	if err != nil && o.reach.bench == "" && o.channel == nil && !slices.ContainsFunc(names, needsBench) {
		fmt.Fprintln(os.Stderr, "rig: going on without the bench file:", oneLine(err.Error()))
		return use()
	} else if err != nil {
		return err
	}
	o.radios = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return b.Radios[name] == nil })
	switch f := o.tap.Filter; {
	case len(o.radios) == 0 && o.channel != nil:
		return errors.New("--channel is for a radio of the bench file; rig radio lists them")
	case len(o.radios) == 0:
		return use()
	case len(o.radios) == len(names) && len(f.Groups)+len(f.Ports)+len(f.Protocols) > 0:
		return errors.New("radio frames have no group, port or protocol to filter by; leave the filter out")
	case os.Getenv(control.SocketVar) != "":
		return fmt.Errorf("%s cannot be captured from inside a run or a lease; name it in the suite's capture", o.radios[0])
	}
	return o.reach.hold(ctx, control.Request{Devices: o.radios}, func(h *control.Hold) error {
		for _, name := range o.radios {
			if _, err := h.Do(ctx, control.Action{Radio: &control.Radio{Name: name, Channel: o.channel}}); err != nil {
				return err
			}
		}
		o.hold = h
		return use()
	})
}
