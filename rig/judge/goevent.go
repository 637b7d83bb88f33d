package judge

import (
	"bytes"
	"encoding/json"
	"slices"
)

// goEvent holds an event's strings as they are spelt between their quotes.
type goEvent struct{ action, pkg, test, output, elapsed, build []byte }

// parse reads the flat, compact object that test2json writes. encoding/json
// would take most of the time that the whole format may.
func (e *goEvent) parse(text []byte) bool {
	for text = text[1:]; ; text = text[1:] {
		if text = skipSpaces(text); !hasPrefix(text, `"`) {
			return false
		}
		end := stringEnd(text)
		if end < 0 || !hasPrefix(text[end:], ":") {
			return false
		}
		key := text[1 : end-1]
		var value []byte
		if text = skipSpaces(text[end+1:]); hasPrefix(text, `"`) {
			if end = stringEnd(text); end < 0 {
				return false
			}
			value = text[1 : end-1]
		} else if end = bytes.IndexAny(text, ",}"); end >= 0 {
			value = text[:end]
		} else {
			return false
		}
		e.set(key, value)
		if text = text[end:]; !hasPrefix(text, ",") {
			return string(text) == "}"
		}
	}
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

func (e *goEvent) set(key, value []byte) {
	switch string(key) {
	case "Action":
		e.action = value
	case "Package":
		e.pkg = value
	case "Test":
		e.test = value
	case "Output":
		e.output = value
	case "Elapsed":
		e.elapsed = value
	case "ImportPath", "FailedBuild":
		e.build = value
	}
}

// unescape decodes the inside of a JSON string.
func unescape(text []byte) []byte {
	var decoded string
	if bytes.IndexByte(text, '\\') < 0 || json.Unmarshal(slices.Concat([]byte(`"`), text, []byte(`"`)), &decoded) != nil {
		return text
	}
	return []byte(decoded)
}
