package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

type sample struct {
	Name  string            `yaml:"name" json:"name"`
	Count int               `yaml:"count" json:"count"`
	On    bool              `yaml:"on" json:"on"`
	Wait  time.Duration     `yaml:"wait" json:"-"`
	Words []string          `yaml:"words" json:"words"`
	Env   map[string]string `yaml:"env" json:"env"`
	Parts Items[part]       `yaml:"parts" json:"-"`
}

type part struct {
	At   At     `yaml:"-"`
	Tool string `yaml:"tool"`
	Min  string `yaml:"min"`
}

func (part) ShortKey() string { return "tool" }

const clean = "name: 0012\ncount: \"8\"\n\nwait: 2s\nwords: [null, no, 1.10]\nparts: cc\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16, clean + "---\n"} {
		var got sample
		if err := Parse("f", []byte(text), &got); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if s := fmt.Sprint(got.Name, " ", got.Count, got.Wait, got.Words, got.Parts[0].Tool, got.Parts[0].At); s != "0012 8 2s [null no 1.10]ccf:6" {
			t.Errorf("%q gave %s", text, s)
		}
	}
}

func TestMergedKeysYield(t *testing.T) {
	var got sample
	if err := Parse("f", []byte("parts:\n- &a {tool: x, min: '1'}\n- {<<: *a, tool: y}\n"), &got); err != nil || got.Parts[1].Tool+got.Parts[1].Min != "y1" {
		t.Errorf("got %+v, %v", got.Parts, err)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	bomb := "words: [&a0 [x, x, x, x, x, x, x, x, x, x]"
	for i := range 9 {
		bomb += fmt.Sprintf(", &a%d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	for text, want := range map[string]string{
		"name: a\nNamr: b":       `f:2: unknown key "Namr"; did you mean "name"?`,
		"name: a\n\nname: b":     `f:3: "name" is given twice`,
		"name:":                  "f:1: name has no value",
		"count: 010":             "f:1: count must be a whole number",
		"count: 1.5":             "f:1: count must be a whole number",
		"wait: 10":               "f:1: wait must be a duration with a unit",
		"on: maybe":              "f:1: on must be true or false",
		"words: a b":             "f:1: words must be a list",
		"name: [a]":              "f:1: name must be a single value",
		"parts:\n- a\n-":         "f:3: an item of parts is empty",
		"name: a\n\tcount: 1":    "f:2: not valid YAML",
		"env:\n\ta: b":           "line 2 is indented with a tab",
		"name:\u00a0a\ncount: 1": "line 1 has a no-break space",
		"```yaml\nname: a":       "line 1 is a Markdown fence",
		"name: a\n---\ncount: 1": "f:2: a second YAML document",
		"words: &a [*a]":         "limit of 64 levels",
		bomb + "]":               "limit of 2000000 values",
	} {
		if err := Parse("f", []byte(text), new(sample)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %s", text, err, want)
		}
	}
	if err := Parse("f", make([]byte, MaxBytes+1), new(sample)); err == nil || !strings.Contains(err.Error(), "limit of 16 MiB") {
		t.Errorf("a huge file gave %v", err)
	}
}

func TestJSONReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ -~é\t\n]*`)
		want := sample{Name: text.Draw(t, "name"), Count: rapid.Int().Draw(t, "count"), On: rapid.Bool().Draw(t, "on"),
			Words: rapid.SliceOf(text).Draw(t, "words"), Env: rapid.MapOf(rapid.StringMatching(`\w+`), text).Draw(t, "env")}
		data, _ := json.MarshalIndent(want, "", "\t")
		var got sample
		if err := Parse("f", data, &got); err != nil || !cmp.Equal(got, want) {
			t.Fatalf("%s gave %+v, %v", data, got, err)
		}
	})
}

func TestJSONEscapesAnEmojiAsAPair(t *testing.T) {
	var got sample
	if err := Parse("f", []byte(`{"name": "\ud83d\ude00 \\ud83d\\ude00"}`), &got); err != nil || got.Name != "\U0001F600 "+`\ud83d\ude00` {
		t.Errorf("got %q, %v", got.Name, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("parts: [&a {tool: x}, {<<: [*a]}]\nenv: {a: b}")
	f.Fuzz(func(t *testing.T, text string) {
		err := Parse("f", []byte(text), new(sample))
		if _, placed := errors.AsType[*Error](err); err != nil && !placed {
			t.Errorf("an error with no place: %v", err)
		}
	})
}
