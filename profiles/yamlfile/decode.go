package yamlfile

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// decoder walks a node tree beside the Go value that it fills. The YAML
// library can decode too, but it loses places and speaks of Go types.
type decoder struct {
	file   string
	strict bool
	others []string // keys that belong to the caller
	fill   Filler   // may be nil
}

var (
	atType       = reflect.TypeFor[At]()
	rawType      = reflect.TypeFor[Raw]()
	durationType = reflect.TypeFor[time.Duration]()
)

func (d *decoder) at(n *yaml.Node) At { return At{d.file, n} }

// value fills v from n. Errors call the value what.
func (d *decoder) value(n *yaml.Node, v reflect.Value, what string) error {
	n = resolve(n)
	if isNull(n) {
		return nil
	}
	if v.Type() == rawType {
		v.Set(reflect.ValueOf(Raw{d.at(n)}))
		return nil
	}
	if _, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return d.scalar(n, v, what)
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.value(n, v.Elem(), what)
	case reflect.Struct:
		return d.structure(n, v, what)
	case reflect.Map:
		return d.mapping(n, v, what)
	case reflect.Slice:
		return d.list(n, v, what)
	}
	return d.scalar(n, v, what)
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, what string) error {
	if n.Kind != yaml.ScalarNode {
		return d.at(n).Errorf("%s must be a single value, not a list or keys; quote text that has brackets or a colon", what)
	}
	if d.fill != nil {
		text, err := d.fill(n.Value, v.Kind() == reflect.String)
		if err != nil {
			return d.at(n).Errorf("%s: %v", what, err)
		} else if text != n.Value {
			n = &yaml.Node{Kind: yaml.ScalarNode, Value: text, Line: n.Line}
		}
	}
	if text, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		if err := text.UnmarshalText([]byte(n.Value)); err != nil {
			return d.at(n).Errorf("%s: %v", what, err)
		}
		return nil
	}
	want := "a number"
	switch {
	case v.Kind() == reflect.String:
		v.SetString(n.Value) // as written: 0012 keeps its zeros
		return nil
	case v.Type() == durationType:
		want = "a duration with a unit, such as 500ms or 10s"
	case v.Kind() == reflect.Bool:
		want = "true or false"
	case v.CanInt() || v.CanUint():
		want = "a whole number in range, with no leading zero"
		// YAML would read 010 as 8 and cut 1.5 down to 1.
		if octal := len(n.Value) > 1 && n.Value[0] == '0' && n.Value[1] <= '9'; octal || n.ShortTag() == "!!float" {
			return d.at(n).Errorf("%s must be %s, not %q", what, want, n.Value)
		}
	}
	plain := yaml.Node{Kind: yaml.ScalarNode, Value: n.Value} // "8" in quotes is 8 too
	if isNull(&plain) || plain.Decode(v.Addr().Interface()) != nil {
		return d.at(n).Errorf("%s must be %s, not %q", what, want, n.Value)
	}
	return nil
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, what string) error {
	items := n.Content
	if n.Kind != yaml.SequenceNode {
		if _, ok := reflect.TypeAssert[interface{ oneOrMany() }](v); !ok {
			return d.at(n).Errorf("%s must be a list, such as [a, b]", what)
		}
		items = []*yaml.Node{n}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		switch item = resolve(item); {
		case isNull(item) && v.Type().Elem().Kind() == reflect.String:
			v.Index(i).SetString(item.Value) // the word null among arguments is that word
		case isNull(item) && d.strict:
			return d.at(item).Errorf("an item of %s is empty", what)
		default:
			if err := d.value(item, v.Index(i), "an item of "+what); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, what string) error {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	return d.pairs(n, what, map[string]bool{}, func(key, value *yaml.Node) error {
		k, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := d.scalar(key, k, "a key of "+what); err != nil {
			return err
		}
		if err := d.value(value, item, key.Value); err != nil {
			return err
		}
		v.SetMapIndex(k, item)
		return nil
	})
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, what string) error {
	fields := fieldsOf(v.Type())
	for _, index := range fields.places {
		v.FieldByIndex(index).Set(reflect.ValueOf(d.at(n)))
	}
	if short, ok := reflect.TypeAssert[Shorthand](v.Addr()); ok && n.Kind != yaml.MappingNode {
		return d.value(n, v.FieldByIndex(fields.keys[short.ShortKey()]), what)
	}
	inner := decoder{file: d.file, strict: d.strict, fill: d.fill}
	return d.pairs(n, what, map[string]bool{}, func(key, value *yaml.Node) error {
		index, known := fields.keys[key.Value]
		switch {
		case known && d.strict && isNull(resolve(value)) && !isCollection(v.FieldByIndex(index)):
			return d.at(key).Errorf("%s has no value", key.Value)
		case known:
			return inner.value(value, v.FieldByIndex(index), key.Value)
		case d.strict && !slices.Contains(d.others, key.Value):
			return d.at(key).Errorf("%s", Unknown("key", key.Value, slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(d.others), maps.Keys(fields.keys))))))
		}
		return nil
	})
}

func isCollection(v reflect.Value) bool { return v.Kind() == reflect.Map || v.Kind() == reflect.Slice }

// pairs visits a mapping's keys, and then those that it merges in with <<.
func (d *decoder) pairs(n *yaml.Node, what string, taken map[string]bool, visit func(key, value *yaml.Node) error) error {
	if n.Kind != yaml.MappingNode {
		return d.at(n).Errorf("%s must be keys with values, such as {key: value}", what)
	}
	var merged []*yaml.Node
	lines := make(map[string]int, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		key, value := resolve(n.Content[i]), resolve(n.Content[i+1])
		if first, twice := lines[key.Value]; twice && d.strict {
			return d.at(key).Errorf("%q is given twice; the first is on line %d", key.Value, first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case !taken[key.Value]:
			if err := visit(key, value); err != nil {
				return err
			}
		}
	}
	for key := range lines {
		taken[key] = true
	}
	for _, m := range merged {
		if err := d.pairs(resolve(m), what, taken, visit); err != nil {
			return err
		}
	}
	return nil
}

// Unknown words the complaint about a name that is not among the known ones.
func Unknown(kind, name string, known []string) string {
	best, distance := "", min(3, len(name)/2+1)
	for _, k := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(k)); d < distance {
			best, distance = k, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("unknown %s %q; did you mean %q?", kind, name, best)
	case len(known) == 0:
		return fmt.Sprintf("unknown %s %q; there are none", kind, name)
	case len(known) > 40:
		return fmt.Sprintf("unknown %s %q", kind, name)
	}
	return fmt.Sprintf("unknown %s %q; choose from %s", kind, name, strings.Join(known, ", "))
}

type fields struct {
	keys   map[string][]int
	places [][]int // of the At fields
}

var fieldCache sync.Map

// fieldsOf maps a struct's yaml tags to its fields, through ",inline" ones.
func fieldsOf(t reflect.Type) *fields {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(*fields)
	}
	found := &fields{keys: map[string][]int{}}
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case f.Type == atType:
			found.places = append(found.places, f.Index)
		case options == "inline":
			inner := fieldsOf(f.Type)
			for key, index := range inner.keys {
				found.keys[key] = slices.Concat(f.Index, index)
			}
			for _, index := range inner.places {
				found.places = append(found.places, slices.Concat(f.Index, index))
			}
		case name != "" && name != "-":
			found.keys[name] = f.Index
		}
	}
	fieldCache.Store(t, found)
	return found
}

// KeysOf lists the keys that a struct takes, sorted.
func KeysOf(t reflect.Type) []string { return slices.Sorted(maps.Keys(fieldsOf(t).keys)) }
