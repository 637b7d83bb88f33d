package zephyr

import (
	"bufio"
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Recording is one entry of a scenario's `recording` in twister.json.
type Recording map[string]json.RawMessage

// Extract returns the named groups of each line that a pattern matches, as Twister records them.
func (r *Record) Extract(console io.Reader) ([]Recording, error) {
	var patterns []*regexp.Regexp
	for _, python := range r.Regex {
		text, err := GoPattern(python)
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, regexp.MustCompile(text))
	}
	var records []Recording
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		line = strings.TrimRight(ansi.Strip(line), " \t\r\n")
		for _, pattern := range patterns {
			if match := pattern.FindStringSubmatch(line); match != nil && line != "" {
				records = append(records, r.fields(pattern.SubexpNames(), match))
			}
		}
		if err == io.EOF && r.Merge && len(records) > 0 {
			return []Recording{mergeRecordings(records)}, nil
		} else if err == io.EOF {
			return records, nil
		} else if err != nil {
			return nil, err
		}
	}
}

// fields keeps a group that as_json names as text if it is not JSON.
func (r *Record) fields(names, match []string) Recording {
	record := Recording{}
	for i, name := range names {
		if text := strings.TrimSpace(match[i]); slices.Contains(r.AsJSON, name) && json.Valid([]byte(text)) {
			record[name] = json.RawMessage(text)
		} else if name != "" {
			record[name], _ = json.Marshal(text)
		}
	}
	return record
}

// mergeRecordings makes a list of each field that was recorded more than once.
func mergeRecordings(records []Recording) Recording {
	values := map[string][]json.RawMessage{}
	for _, record := range records {
		for name, value := range record {
			values[name] = append(values[name], value)
		}
	}
	merged := Recording{}
	for name, list := range values {
		if merged[name] = list[0]; len(list) > 1 {
			merged[name], _ = json.Marshal(list) // each is valid
		}
	}
	return merged
}
