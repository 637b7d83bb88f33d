package control

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/rig"
)

// DefaultWithin is how long an action waits when it names no time.
const DefaultWithin = rig.Duration(10 * time.Second)

// Action is the one table of actions, and holds exactly one of its fields. A step
// of a profile, a verb of the command line and a request on a socket all spell it
// the same way. A Board is a role of the hold, or a board's name; it may be left
// out when one board is held.
type Action struct {
	Power  *Power  `json:"power,omitempty" yaml:"power"`
	Reset  *Reset  `json:"reset,omitempty" yaml:"reset"`
	Flash  *Flash  `json:"flash,omitempty" yaml:"flash"`
	Send   *Send   `json:"send,omitempty" yaml:"send"`
	Expect *Expect `json:"expect,omitempty" yaml:"expect"`
	Line   *Line   `json:"line,omitempty" yaml:"line"`
	Link   *Link   `json:"link,omitempty" yaml:"link"`

	Multicast *Multicast `json:"multicast,omitempty" yaml:"multicast"`
	Packets   *Packets   `json:"packets,omitempty" yaml:"packets"`
	Radio     *Radio     `json:"radio,omitempty" yaml:"radio"`
	Measure   *Measure   `json:"measure,omitempty" yaml:"measure"`
}

// Keys is the type of each field of an Action.
type Keys interface {
	// Check reports a mistake that shows without a bench. It leaves patterns
	// alone, since they may hold a ${name} that is filled in later.
	Check() error
	// perform fills in the observation's device, summary and values, and returns a Fault for what goes wrong.
	perform(context.Context, *Hold, *rig.Observation) error
}

// What the Keys of some actions also say.
type (
	// A checker may state an outcome, which the code under test can miss. A case needs one to pass.
	checker interface{ Checks() bool }
	// A laster gives the time that it must wait in full to pass, or 0.
	laster interface{ lasts() rig.Duration }
	// A watcher causes nothing, so a later packets action looks back past it.
	watcher interface{ onlyWatches() }
)

// actionNames has the name of each field of Action.
var actionNames = sync.OnceValue(func() (names []string) {
	for field := range reflect.TypeFor[Action]().Fields() {
		names = append(names, field.Tag.Get("yaml"))
	}
	return names
})

// Chosen returns the name and value of the one field that is set.
func (a Action) Chosen() (name string, keys Keys, err error) {
	var given []string
	all, fields := actionNames(), reflect.ValueOf(a)
	for i := range all {
		if value := fields.Field(i); !value.IsNil() {
			given = append(given, all[i])
			keys, _ = reflect.TypeAssert[Keys](value)
		}
	}
	switch len(given) {
	case 0:
		return "", nil, fmt.Errorf("no action is given; use one of %s", strings.Join(all, ", "))
	case 1:
		return given[0], keys, nil
	}
	return "", nil, fmt.Errorf("%s are given together; write one action to a step", strings.Join(given, " and "))
}

// Check reports a mistake in the action.
func (a Action) Check() error {
	name, keys, err := a.Chosen()
	if err != nil {
		return err
	}
	if err := keys.Check(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Checks reports whether the action states an outcome.
func (a Action) Checks() bool {
	_, keys, _ := a.Chosen()
	c, is := keys.(checker)
	return is && c.Checks()
}

// Lasts is the time that the action was given, if it must wait all of it to pass.
func (a Action) Lasts() rig.Duration {
	_, keys, _ := a.Chosen()
	if l, is := keys.(laster); is {
		return l.lasts()
	}
	return 0
}

// oneOf checks a key whose value is a word. An allowed "" makes it optional.
func oneOf(key, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	words := strings.Join(slices.DeleteFunc(allowed, func(word string) bool { return word == "" }), ", ")
	if value == "" {
		return errors.New(key + " is missing; use one of " + words)
	}
	return fmt.Errorf("unknown %s %q; use one of %s", key, value, words)
}
