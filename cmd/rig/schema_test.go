package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/rogpeppe/go-internal/txtar"
	"go.yaml.in/yaml/v3"

	"hilrig/profiles/yamlfile"
	"hilrig/rig/bench"
	"hilrig/rig/plan"
	"hilrig/rig/qualify"
)

// validator returns what an editor would say of a file's text.
func validator(t *testing.T, schema *yamlfile.Schema) func(text string) error {
	var parsed jsonschema.Schema
	data, _ := json.Marshal(schema)
	if err := json.Unmarshal(data, &parsed); err != nil {
		t.Fatal(err)
	}
	resolved, err := parsed.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var value map[string]any // the validator takes untyped JSON
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			return err
		}
		return resolved.Validate(value)
	}
}

// yamlExamples gathers the YAML of the docs, the shipped profiles and the script tests, by place.
func yamlExamples(t *testing.T) (documented, others map[string]string) {
	documented, others = map[string]string{}, map[string]string{}
	fenced := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	for _, pattern := range []string{"../../docs/*.md", "../../profiles/*.yaml", "testdata/script/*.txtar"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			switch filepath.Ext(path) {
			case ".md":
				for _, block := range fenced.FindAllStringSubmatch(string(data), -1) {
					documented[path+": "+block[1]] = block[1]
				}
			case ".yaml":
				documented[path] = string(data)
			default:
				for _, file := range txtar.Parse(data).Files {
					if strings.HasSuffix(file.Name, ".yaml") {
						others[path+": "+file.Name] = string(file.Data)
					}
				}
			}
		}
	}
	return documented, others
}

func TestTheLimitsSchemaTakesTheManualsExample(t *testing.T) {
	validate, found := validator(t, qualify.Schema()), false
	documented, _ := yamlExamples(t)
	for place, text := range documented {
		if regexp.MustCompile(`(?m)^checks:`).MatchString(text) {
			if found = true; validate(text) != nil {
				t.Errorf("%s: %v", place, validate(text))
			}
		}
	}
	if !found || validate("checks: {reset: {boot_time: {maximum: 1}}}") == nil {
		t.Error("the manual has no example, or the schema takes an unknown key")
	}
}

func TestSchemasTakeWhatRigTakes(t *testing.T) {
	kinds := []struct {
		marker   *regexp.Regexp
		validate func(string) error
		load     func(path string) error
		mistakes []string
	}{
		{regexp.MustCompile(`(?m)^suites:`), validator(t, plan.Schema()),
			func(path string) error { _, err := plan.Load(path, plan.Options{}); return err },
			[]string{"suite: []", "jobs: many", "suites: [{run: a}]", "suites: [{steps: [{repeat: {steps: [{sned: x}]}}]}]"}},
		{regexp.MustCompile(`(?m)^(boards|nics|radios):`), validator(t, bench.Schema()),
			func(path string) error { _, err := bench.Load(path); return err },
			[]string{"boards: {a: {power: {driver: relay}}}", "boards: {a: {power: {driver: usbhub, baud: 9600}}}", "nics: {a: {iface: x}}"}},
	}
	documented, others := yamlExamples(t)
	for _, kind := range kinds {
		for _, text := range kind.mistakes {
			if kind.validate(text) == nil {
				t.Errorf("the schema takes %s", text)
			}
		}
		for place, text := range documented {
			if err := kind.validate(text); kind.marker.MatchString(text) && err != nil {
				t.Errorf("%s: %v", place, err)
			}
		}
		loaded, path := 0, filepath.Join(t.TempDir(), "file.yaml")
		for place, text := range others {
			if !kind.marker.MatchString(text) || os.WriteFile(path, []byte(text), 0o600) != nil || kind.load(path) != nil {
				continue
			}
			loaded++
			if err := kind.validate(text); err != nil {
				t.Errorf("%s: %v", place, err)
			}
		}
		if loaded < 5 {
			t.Errorf("only %d files with %s loaded", loaded, kind.marker)
		}
	}
}
