package yamlfile

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// joinSurrogates writes out the characters that a JSON file escapes as pairs,
// as Python does an emoji. YAML has no such escape.
func joinSurrogates(data []byte) []byte {
	if !bytes.Contains(data, []byte(`\u`)) || !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	escapes := regexp.MustCompile(`\\\\|\\u[dD][89abAB]\w\w\\u[dD]\w{3}`)
	return escapes.ReplaceAllFunc(data, func(escape []byte) []byte {
		var character string
		if escape[1] != 'u' || json.Unmarshal([]byte(`"`+string(escape)+`"`), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}
