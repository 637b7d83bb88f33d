package plan

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

// Names that the run gives a value, and that no parameter may have.
const (
	BuildVar = "build"
	WorkVar  = "work"
	PortVar  = "port"
	CaseVar  = "case"
	CPUsVar  = "cpus"
	CCVar    = "CC"
	CXXVar   = "CXX"
)

var runVars = []string{BuildVar, WorkVar, PortVar, CaseVar, CPUsVar, CCVar, CXXVar}

// Vars are the values of ${name}s.
type Vars map[string]string

// With returns a copy that has one more value.
func (v Vars) With(name, value string) Vars {
	more := make(Vars, len(v)+1)
	maps.Copy(more, v)
	more[name] = value
	return more
}

// Fill replaces each ${name} in one pass, so a value is never read as a name.
// $${ stands for a plain ${.
func (v Vars) Fill(text string) string {
	return substitute(text, func(name string) string { return v[name] })
}

// FillAll is Fill for each of a list.
func (v Vars) FillAll(texts []string) []string {
	filled := make([]string, len(texts))
	for i, text := range texts {
		filled[i] = v.Fill(text)
	}
	return filled
}

// FillPattern is Fill for a regular expression: a value matches only itself.
func (v Vars) FillPattern(text string) string {
	return substitute(text, func(name string) string { return regexp.QuoteMeta(v[name]) })
}

// FillCriteria fills every pattern.
func (v Vars) FillCriteria(c rig.Criteria) rig.Criteria {
	c.Expect, c.Record, c.Proof = slices.Clone(c.Expect), slices.Clone(c.Record), v.FillPattern(c.Proof)
	for i, e := range c.Expect {
		c.Expect[i].Output, c.Expect[i].Never = v.FillPattern(wholeCase(e.Output, v[CaseVar])), v.FillPattern(e.Never)
	}
	for i, pattern := range c.Record {
		c.Record[i] = v.FillPattern(pattern)
	}
	return c
}

// wholeCase makes each ${case} of a pattern match a whole name, so that the
// marker of TC-10 or of TC-1-b is not taken for that of TC-1. A pattern that
// joins it to a word of its own is left so.
func wholeCase(pattern, name string) string {
	const variable = "${" + CaseVar + "}"
	isWord := func(b byte) bool {
		return b == '_' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
	}
	parts := strings.Split(pattern, variable)
	for i := 1; i < len(parts) && name != ""; i++ {
		before, after := parts[i-1], parts[i]
		if strings.HasSuffix(before, "$") {
			continue
		}
		if isWord(name[0]) && (before == "" || !isWord(before[len(before)-1]) && before[len(before)-1] != ' ') {
			parts[i-1] += `\b`
		}
		if after == "" && i == len(parts)-1 {
			parts[i] = `(?:$|[^\w-])`
		} else if after != "" && isWord(name[len(name)-1]) && !isWord(after[0]) && after[0] != ' ' {
			parts[i] = `\b` + after
		}
	}
	return strings.Join(parts, variable)
}

// Literal returns the text that Fill turns back into the given one.
func Literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

func substitute(text string, value func(name string) string) string {
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(text, "${")
		name, after, closed := strings.Cut(rest, "}")
		switch {
		case len(before) < len(text) && strings.HasSuffix(before, "$"):
			out.WriteString(before + "{")
			text = rest
		case closed:
			out.WriteString(before + value(name))
			text = after
		case out.Len() == 0:
			return text
		default:
			return out.String() + text
		}
	}
}

// namesIn lists the ${name}s that texts use.
func namesIn(texts ...string) (names []string) {
	for _, text := range texts {
		substitute(text, func(name string) string {
			names = append(names, name)
			return ""
		})
	}
	return names
}

// Uses reports whether any of the texts holds ${name}.
func Uses(name string, texts ...string) bool { return slices.Contains(namesIn(texts...), name) }

const masked = "***"

// Secret reports whether a parameter or variable is named like a secret.
func Secret(name string) bool {
	return slices.ContainsFunc([]string{"token", "secret", "passw", "passphrase", "credential", "apikey", "_key", "psk"},
		func(word string) bool { return strings.Contains(strings.ToLower(name), word) })
}

// Masked returns a copy with the values of secrets hidden.
func (v Vars) Masked() Vars {
	hidden := maps.Clone(v)
	for name := range hidden {
		if Secret(name) {
			hidden[name] = masked
		}
	}
	return hidden
}

// Hider returns what hides the secrets in any text, or nil if there are none.
func (v Vars) Hider() *strings.Replacer {
	var pairs []string
	for name, value := range v {
		if quoted := strconv.Quote(value); Secret(name) && value != "" {
			pairs = append(pairs, value, masked, quoted[1:len(quoted)-1], masked, regexp.QuoteMeta(value), masked)
		}
	}
	if pairs == nil {
		return nil
	}
	return strings.NewReplacer(pairs...)
}

// MarshalJSON keeps secrets out of every stored plan.
func (v Vars) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]string(v.Masked())) }
