package yamlfile

import (
	"encoding"
	"reflect"
)

// Schema is a JSON Schema, draft 7, which is the one that editors know best.
type Schema struct {
	Draft       string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Examples    []string           `json:"examples,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Items       *Schema            `json:"items,omitempty"`
	Properties  map[string]*Schema `json:"properties,omitempty"`
	Names       *Schema            `json:"propertyNames,omitempty"`
	Values      *Schema            `json:"additionalProperties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	AnyOf       []*Schema          `json:"anyOf,omitempty"`
	Definitions map[string]*Schema `json:"definitions,omitempty"`
}

// Describer derives schemas from the types that files are decoded into, so
// that an editor takes the same keys as Read. It leaves values to the checks
// that follow decoding.
type Describer struct {
	// Raw describes the value that a Raw holds, by its key. For a map of Raw, that is each of the values.
	Raw func(key string) *Schema
	// Words are what an editor offers as the text of a key.
	Words map[string][]string

	named map[string]*Schema
}

// Root describes a whole file.
func (d *Describer) Root(title string, t reflect.Type) *Schema {
	s := d.Object(t)
	s.Draft, s.Title, s.Definitions = "http://json-schema.org/draft-07/schema#", title, d.named
	return s
}

// Object describes a mapping that takes the keys of all these structs, and no other.
func (d *Describer) Object(structs ...reflect.Type) *Schema {
	s := &Schema{Type: []string{"object"}, Properties: map[string]*Schema{}, Names: &Schema{}}
	for _, t := range structs {
		for _, key := range KeysOf(t) {
			if s.Properties[key] == nil {
				s.Properties[key] = d.Of(t.FieldByIndex(fieldsOf(t).keys[key]).Type, key)
				s.Names.Enum = append(s.Names.Enum, key)
			}
		}
	}
	return s
}

// Of describes the value of a key.
func (d *Describer) Of(t reflect.Type, key string) *Schema {
	// A number or a truth may be in quotes, or come from a parameter.
	const filled = `|\$\{`
	switch kind := t.Kind(); {
	case t == rawType:
		return d.Raw(key)
	case kind == reflect.Pointer:
		return d.Of(t.Elem(), key)
	case kind == reflect.String, t == durationType, reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return &Schema{Type: []string{"string", "number", "boolean", "null"}, Examples: d.Words[key]}
	case kind == reflect.Bool:
		return &Schema{Type: []string{"boolean", "string"}, Pattern: `^(true|false)$` + filled}
	case kind == reflect.Map:
		return &Schema{Type: []string{"object", "null"}, Values: d.Of(t.Elem(), key)}
	case kind == reflect.Struct:
		return d.structure(t)
	case kind == reflect.Slice:
		list := &Schema{Type: []string{"array", "null"}, Items: d.Of(t.Elem(), key)}
		if t.Implements(reflect.TypeFor[interface{ oneOrMany() }]()) {
			return &Schema{AnyOf: []*Schema{list, list.Items}}
		}
		return list
	}
	return &Schema{Type: []string{"number", "string"}, Pattern: `^[-+.0-9]` + filled}
}

// structure defines each struct once, since steps hold steps.
func (d *Describer) structure(t reflect.Type) *Schema {
	if t.Name() == "" {
		return d.Object(t)
	}
	name := t.String()
	if d.named[name] == nil {
		if d.named == nil {
			d.named = map[string]*Schema{}
		}
		d.named[name] = &Schema{}
		s := d.Object(t)
		if short, ok := reflect.TypeAssert[Shorthand](reflect.New(t)); ok {
			s = &Schema{AnyOf: []*Schema{s, s.Properties[short.ShortKey()]}}
		}
		d.named[name] = s
	}
	return &Schema{Ref: "#/definitions/" + name}
}
