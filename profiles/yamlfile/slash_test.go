package yamlfile

import (
	"slices"
	"testing"
)

func TestEscapedSlash(t *testing.T) {
	var got []string
	err := Parse("x", []byte(`["m\/s", "m\\/s", 'm\/s', m\/s]`), &got)
	if want := []string{`m/s`, `m\/s`, `m\/s`, `m\/s`}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
