package plan

import (
	"reflect"

	"hilrig/profiles/yamlfile"
	"hilrig/rig/judge"
)

// Schema describes a profile to an editor.
func Schema() *yamlfile.Schema {
	d := &yamlfile.Describer{Words: map[string][]string{"format": judge.Formats()}}
	d.Raw = func(key string) *yamlfile.Schema {
		if key == "limits" {
			return d.Of(reflect.TypeFor[map[string]Limit](), key)
		}
		return d.Of(reflect.TypeFor[[]Step](), key)
	}
	return d.Root("A rig profile", reflect.TypeFor[profile]())
}
