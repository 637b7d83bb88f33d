package power

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// Shelly is one relay of a Shelly device of any generation.
type Shelly struct {
	unheld
	Web   `yaml:",inline"`
	Relay int    `yaml:"relay"` // from 0, as the device counts them
	User  string `yaml:"user"`  // only the first generation has one other than admin

	generation atomic.Int32 // 0 until the device has said
}

func (s *Shelly) String() string { return fmt.Sprintf("relay %d of Shelly %s", s.Relay, s.Host) }

func (s *Shelly) Check() error { return cmp.Or(s.validate(), inRange("relay", s.Relay, 0, 255)) }

func (s *Shelly) Probe(ctx context.Context) error {
	_, err := s.Get(ctx)
	return err
}

// shellyState has a field for each generation.
type shellyState struct {
	IsOn   *bool `json:"ison"`
	Output *bool `json:"output"`
}

// ask gets whichever path the device's generation takes.
func (s *Shelly) ask(ctx context.Context, first, later string) (state shellyState, err error) {
	if s.generation.Load() == 0 {
		about := struct{ Gen int32 }{Gen: 1}
		if err := fetch(ctx, s.Web, noPassword, "", "/shelly", &about); err != nil {
			return state, err
		}
		s.generation.Store(about.Gen)
	}
	auth, path := digestAuth, later
	if s.generation.Load() == 1 {
		auth, path = basicAuth, first
	}
	err = fetch(ctx, s.Web, auth, cmp.Or(s.User, "admin"), path, &state)
	return state, err
}

func (s *Shelly) Set(ctx context.Context, on bool) error {
	_, err := s.ask(ctx, fmt.Sprintf("/relay/%d?turn=%s", s.Relay, word(on)), fmt.Sprintf("/rpc/Switch.Set?id=%d&on=%t", s.Relay, on))
	return confirm(ctx, s, on, err)
}

func (s *Shelly) Get(ctx context.Context) (bool, error) {
	state, err := s.ask(ctx, fmt.Sprint("/relay/", s.Relay), fmt.Sprint("/rpc/Switch.GetStatus?id=", s.Relay))
	on := cmp.Or(state.IsOn, state.Output)
	if on == nil {
		return false, named(s, cmp.Or(err, errors.New("its answer has no state; check the driver and the address")))
	}
	return *on, named(s, err)
}
