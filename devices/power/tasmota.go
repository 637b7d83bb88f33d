package power

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Tasmota is one relay of a device that runs Tasmota.
type Tasmota struct {
	unheld
	Web   `yaml:",inline"`
	Relay int `yaml:"relay"` // from 1, which is the default
}

func (t *Tasmota) relay() int { return cmp.Or(t.Relay, 1) }

func (t *Tasmota) String() string { return fmt.Sprintf("relay %d of Tasmota %s", t.relay(), t.Host) }

func (t *Tasmota) Check() error { return cmp.Or(t.validate(), inRange("relay", t.relay(), 1, 32)) }

func (t *Tasmota) Probe(ctx context.Context) error {
	_, err := t.Get(ctx)
	return err
}

func (t *Tasmota) power(ctx context.Context, argument string) (bool, error) {
	// With SetOption59, which Home Assistant sets, the answer also has numbers and objects.
	var answer map[string]json.RawMessage
	text := func(key string) (value string) {
		_ = json.Unmarshal(answer[key], &value) // Anything else is no state.
		return value
	}
	if err := fetch(ctx, t.Web, basicAuth, "admin", fmt.Sprintf("/cm?cmnd=Power%d%s", t.relay(), argument), &answer); errors.Is(err, io.EOF) {
		return false, errors.New("it hung up with no answer; give it the command SetOption128 1, which turns its HTTP API on")
	} else if err != nil {
		return false, err
	}
	state := text(fmt.Sprint("POWER", t.relay()))
	if t.relay() == 1 { // A device with one relay leaves out its number.
		state = cmp.Or(state, text("POWER"))
	}
	switch {
	case state == "ON" || state == "OFF":
		return state == "ON", nil
	case state != "":
		return false, fmt.Errorf("it calls its state %.20q; set StateText1 to OFF and StateText2 to ON", state)
	case text("WARNING") != "":
		return false, fmt.Errorf("it answered %.80q; check password_env", text("WARNING"))
	}
	return false, errors.New("it has no such relay")
}

func (t *Tasmota) Set(ctx context.Context, on bool) error {
	_, err := t.power(ctx, "%20"+word(on))
	return confirm(ctx, t, on, err)
}

func (t *Tasmota) Get(ctx context.Context) (bool, error) {
	on, err := t.power(ctx, "")
	return on, named(t, err)
}
