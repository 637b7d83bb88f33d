package plan

import (
	"errors"
	"io/fs"
	"regexp"
	"strings"

	"hilrig/profiles/yamlfile"
)

// Catalog is a file that lists a suite's cases. A run only reads it.
type Catalog struct {
	At   yamlfile.At `yaml:"-" json:"-"`
	File string      `yaml:"file" json:"file"`
	// Document must mention exactly the catalog's ids, as Pattern finds them.
	Document string  `yaml:"document" json:"document,omitempty"`
	Pattern  string  `yaml:"ids" json:"ids,omitempty"`
	Entries  []Entry `yaml:"-" json:"entries"`
}

func (Catalog) ShortKey() string { return "file" }

// Entry is one case of a catalog.
type Entry struct {
	At          yamlfile.At `yaml:"-" json:"-"`
	ID          string      `yaml:"id" json:"id"`
	Description string      `yaml:"description" json:"description,omitempty"`
	Source      string      `yaml:"source" json:"source,omitempty"`
	// Negative marks a case that passes when the code refuses something.
	Negative bool `yaml:"expected_negative" json:"expected_negative,omitempty"`
	Hyphened bool `yaml:"expected-negative" json:"-"`
}

func (Entry) ShortKey() string { return "id" }

type catalogFile struct {
	Cases []Entry `yaml:"cases"`
}

func (catalogFile) ShortKey() string { return "cases" }

// IDs lists the ids in order.
func (c *Catalog) IDs() []string {
	ids := make([]string, len(c.Entries))
	for i, entry := range c.Entries {
		ids[i] = entry.ID
	}
	return ids
}

func (c *Catalog) read(s *Suite, params Vars) error {
	if err := checkNames(c.At, params, nil, c.File, c.Document); err != nil {
		return err
	}
	if _, err := regexp.Compile(c.Pattern); err != nil || c.Document != "" && c.Pattern == "" {
		return c.At.Errorf("a catalog's document needs ids, a valid pattern that finds them, such as 'TC-\\d+'")
	}
	var file catalogFile
	if err := yamlfile.Read(s.Path(c.File, params), &file); errors.Is(err, fs.ErrNotExist) {
		return c.At.Errorf("there is no catalog %s", params.Fill(c.File))
	} else if err != nil {
		return err
	}
	if c.Entries = file.Cases; len(c.Entries) == 0 {
		return c.At.Errorf("catalog %s lists no cases", params.Fill(c.File))
	}
	names := caseNames{}
	for i := range c.Entries {
		entry := &c.Entries[i]
		entry.ID, entry.Negative = strings.TrimSpace(entry.ID), entry.Negative || entry.Hyphened
		if err := names.add(entry.ID, entry.At); err != nil {
			return err
		}
	}
	return nil
}

// caseNames refuses a name that is empty or given twice.
type caseNames map[string]yamlfile.At

func (n caseNames) add(name string, at yamlfile.At) error {
	if first, twice := n[name]; twice {
		return at.Errorf("case %q is given twice; the first is on line %d", name, first.Line())
	}
	if n[name] = at; name == "" {
		return at.Errorf("a case needs a name")
	}
	return nil
}

// resolveCases lists the processes of a suite, where that takes no build and no listing.
func (s *Suite) resolveCases(params Vars) error {
	sources := 0
	for _, given := range []bool{len(s.Cases) > 0, s.Sweeps(), s.Catalog != nil || s.List != nil} {
		if given {
			sources++
		}
	}
	switch {
	case sources > 1:
		return s.At.Errorf("a suite takes its cases from one place: cases, a glob in run, or catalog and list")
	case sources == 0 && s.NamesCase():
		return s.At.Errorf("${case} needs cases, catalog or list")
	case s.CaseTimeout != 0 && !s.PerCase():
		return s.At.Key("case_timeout").Errorf("case_timeout is for cases that have their own process; use timeout")
	case s.List != nil && (len(s.List.Run) == 0 || s.Catalog == nil && !s.NamesCase()):
		return s.List.At.Errorf("list needs a command, and either a catalog to compare with or ${case} in run")
	}
	names := caseNames{}
	for _, c := range s.Cases {
		if err := names.add(c.Name, c.At); err != nil {
			return err
		}
	}
	if s.Sweeps() && s.Build == nil {
		s.Cases = s.Binaries(params)
	}
	if s.Catalog == nil {
		return nil
	}
	if err := s.Catalog.read(s, params); err != nil || !s.NamesCase() {
		return err
	}
	for _, entry := range s.Catalog.Entries {
		c := Case{Name: entry.ID}
		if entry.Negative {
			c.Notes = []string{"expected negative"}
		}
		s.Cases = append(s.Cases, c)
	}
	return nil
}
