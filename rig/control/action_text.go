package control

import (
	"reflect"
	"slices"
	"strings"
)

// Text says what a string of an action is. It is the field's `is` tag.
type Text string

const (
	PlainText   Text = ""
	BoardText   Text = "board"   // a role, or a board's name
	DeviceText  Text = "device"  // a NIC or a radio, which must be held
	PatternText Text = "pattern" // a regular expression, whose named groups become values
	PathText    Text = "path"
)

// Rewrite returns a copy with each of its strings changed, the empty ones too.
func (a Action) Rewrite(change func(is Text, text string) string) Action {
	all := reflect.ValueOf(&a).Elem()
	for i := range all.NumField() {
		if chosen := all.Field(i); !chosen.IsNil() {
			keys := reflect.New(chosen.Type().Elem())
			keys.Elem().Set(chosen.Elem())
			rewrite(keys.Elem(), PlainText, change)
			chosen.Set(keys)
		}
	}
	return a
}

func rewrite(v reflect.Value, is Text, change func(Text, string) string) {
	if v.Kind() == reflect.String {
		v.SetString(change(is, v.String()))
	} else if v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				rewrite(v.Field(i), Text(field.Tag.Get("is")), change)
			}
		}
	} else if v.Kind() == reflect.Slice && !v.IsNil() {
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			rewrite(v.Index(i), is, change)
		}
	}
}

// Texts lists the action's strings of some kinds, the empty ones too.
func (a Action) Texts(kinds ...Text) (texts []string) {
	a.Rewrite(func(is Text, text string) string {
		if slices.Contains(kinds, is) {
			texts = append(texts, text)
		}
		return text
	})
	return texts
}

// unfilled reports whether a text has a ${name} that is yet to be filled in.
func unfilled(text string) bool { return strings.Contains(text, "${") }
