package bench

import (
	"errors"
	"maps"
	"slices"

	"hilrig/devices"
	"hilrig/profiles/yamlfile"
)

// Radio returns the radio of that name.
func (b *Bench) Radio(name string) (*Device[devices.Radio], error) {
	if radio := b.Radios[name]; radio != nil {
		return radio, nil
	}
	return nil, errors.New(yamlfile.Unknown("radio", name, slices.Sorted(maps.Keys(b.Radios))))
}

// Preset is the keys of a radio that a run tunes before it uses it.
type Preset interface{ Tuning() devices.Tuning }
