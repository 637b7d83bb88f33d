package bench

import (
	"maps"
	"reflect"
	"slices"

	"hilrig/profiles/yamlfile"
)

// Schema describes a bench file to an editor.
func Schema() *yamlfile.Schema {
	d, table := &yamlfile.Describer{Words: map[string][]string{"safe": {"off", "on", "leave"}}}, allDrivers()
	d.Raw = func(key string) *yamlfile.Schema {
		switch key {
		case "boards":
			return d.Of(reflect.TypeFor[boardKeys](), key)
		case "nics":
			return d.Of(reflect.TypeFor[nicKeys](), key)
		case "qemu":
			return d.Of(reflect.TypeFor[qemuBoard](), key)
		case "console":
			return describeRole[ConsoleOptions](d, table.consoles)
		case "power":
			return describeRole[powerOptions](d, table.switches)
		case "flash":
			return describeRole[flashOptions](d, table.flashers)
		case "lines":
			return describeRole[Line](d, table.lines)
		case "meter":
			return describeRole[struct{}](d, table.meters)
		case "radios":
			return describeRole[struct{}](d, table.radios)
		}
		return &yamlfile.Schema{}
	}
	return d.Root("A rig bench file", reflect.TypeFor[benchFile]())
}

// describeRole lets the name of the driver choose the keys. O has those that the drivers share.
func describeRole[O, T any](d *yamlfile.Describer, rows map[string]row[T]) *yamlfile.Schema {
	type named struct {
		Driver string `yaml:"driver"`
	}
	role := &yamlfile.Schema{}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		blank, _ := rows[name](yamlfile.Raw{}, nil)
		keys := reflect.TypeOf(blank)
		if plain, wrapped := reflect.TypeAssert[plainPower](reflect.ValueOf(blank)); wrapped {
			keys = reflect.TypeOf(plain.Driver)
		}
		driver := d.Object(reflect.TypeFor[named](), keys.Elem(), reflect.TypeFor[O]())
		driver.Properties["driver"], driver.Required = &yamlfile.Schema{Enum: []string{name}}, []string{"driver"}
		role.AnyOf = append(role.AnyOf, driver)
	}
	return role
}
