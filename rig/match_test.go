package rig

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzMatch(f *testing.F) {
	f.Add("a*/?[é]*b", "a.x/y[é]bb")
	f.Fuzz(func(t *testing.T, glob, name string) {
		pattern, err := regexp.Compile(`(?s)^` + strings.NewReplacer(`\*`, `.*`, `\?`, `.`, `\\`, `\\`).Replace(regexp.QuoteMeta(glob)) + `$`)
		if err == nil && Match(glob, name) != pattern.MatchString(name) {
			t.Errorf("Match gives %v, unlike %s", Match(glob, name), pattern)
		}
	})
}
