package judge

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hilrig/rig"
)

// listing compares the ids that a program lists, or a document mentions, with a catalog.
type listing struct {
	*book
	criteria *rig.Criteria
	pattern  *regexp.Regexp // nil for one id a line
	catalog  catalog
	ids      []string // in order of first mention
	mentions map[string]int

	suite      string // the last googletest heading
	structured bool   // the ids are in googletest's or ztest's form, so prose is no id
}

func newListing(j *Judge) parser {
	p := &listing{book: &j.book, criteria: &j.criteria, catalog: newCatalog(j.criteria.Cases), mentions: map[string]int{}}
	if len(j.patterns) > 0 {
		p.pattern = j.patterns[0]
	}
	return p
}

func (p *listing) line(l *line) bool {
	if p.pattern != nil {
		for _, groups := range p.pattern.FindAllSubmatch(l.text, -1) {
			if id := groups[min(1, len(groups)-1)]; len(id) > 0 {
				p.mention(string(id))
			}
		}
		return true
	}
	text, _, _ := cut(l.text, "  # ") // googletest's parameters
	id := string(bytes.TrimSpace(text))
	first := firstWord(id)
	suite, name, isZtest := strings.Cut(id, "::")
	switch {
	case id == "", l.has("*** Booting "), hasPrefix(text, "Running main() from "):
	case p.suite != "" && hasPrefix(text, "  "):
		p.structured = true
		p.mention(p.suite + id)
	case p.catalog.has(id):
		p.mention(id)
	case isName(text) && hasSuffix(text, "."):
		p.suite = id
	case isName(text) && isZtest:
		p.structured = true
		if short := suite + "." + strings.TrimPrefix(name, "test_"); p.catalog.has(short) && !p.catalog.has(suite+"."+name) {
			p.mention(short)
		} else {
			p.mention(suite + "." + name)
		}
	case p.catalog.has(first): // an id, then its description
		p.mention(first)
	default:
		p.mention(id)
	}
	return true
}

func (p *listing) mention(id string) {
	if p.mentions[id]++; p.mentions[id] == 1 {
		p.ids = append(p.ids, id)
	}
	if len(p.ids) > maxCases {
		p.abort(rig.Limit, "the listing holds more ids than the limit of %d", maxCases)
	}
}

func (p *listing) listed() []string {
	return slices.DeleteFunc(slices.Clone(p.ids), func(id string) bool {
		return p.structured && strings.Contains(id, " ") && !p.catalog.has(id)
	})
}

// Listed returns a listing's ids, each once and in order. Call it after Results.
func (j *Judge) Listed() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if p, ok := j.parser.(*listing); ok {
		return p.listed()
	}
	return nil
}

func (p *listing) end(job *rig.Job) string {
	if how := job.Ending.How; how != rig.Stopped && (how != rig.Exited || job.Ending.Code != 0 && p.criteria.Expect == nil) {
		return "" // the ending is the finding
	}
	p.book.line = 0
	if len(p.criteria.Cases) == 0 {
		if len(p.ids) == 0 {
			p.complain(rig.NoCases, "the listing holds no id")
		}
		return ""
	}
	var missing, extra, repeated []string
	inCatalog := map[string]int{}
	for _, id := range p.criteria.Cases {
		if inCatalog[id]++; inCatalog[id] == 2 {
			repeated = append(repeated, id)
		} else if p.mentions[id] == 0 {
			missing = append(missing, id)
		}
	}
	for _, id := range p.listed() {
		if inCatalog[id] == 0 {
			extra = append(extra, id)
		} else if inCatalog[id] == 1 && p.mentions[id] > 1 && !p.criteria.Unordered {
			repeated = append(repeated, id)
		}
	}
	if differences := some("missing", missing) + some("extra", extra) + some("duplicate", repeated); differences != "" {
		p.complain(rig.Mismatch, "the ids differ from the catalog%s", differences)
	}
	return ""
}

// some writes a labelled list of the first few ids, or nothing if there are none.
func some(label string, ids []string) string {
	const most = 10
	switch {
	case len(ids) == 0:
		return ""
	case len(ids) > most:
		return fmt.Sprintf("%s and %d more", some(label, ids[:most]), len(ids)-most)
	}
	return "; " + label + ": " + clip(strings.Join(ids, ", "), maxDetail/4)
}
