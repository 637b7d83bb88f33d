package zephyr

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ZtestCases lists the cases that a ztest image holds, as SUITE.CASE, from
// its symbols. A stripped image has none.
func ZtestCases(elfFile string) ([]string, error) {
	f, err := elf.Open(elfFile)
	if err != nil {
		return nil, fmt.Errorf("%s: list cases: %w", elfFile, err)
	}
	defer f.Close()
	symbols, err := f.Symbols()
	if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
		return nil, fmt.Errorf("%s: list cases: %w", elfFile, err)
	}
	var cases []string
	for _, symbol := range symbols {
		if name, ok := caseOfSymbol(symbol.Name); ok {
			cases = append(cases, name)
		}
	}
	slices.Sort(cases)
	return slices.Compact(cases), nil
}

func caseOfSymbol(symbol string) (string, bool) {
	const mark = "z_ztest_unit_test__"
	before, rest, found := strings.Cut(symbol, mark)
	if !found {
		return "", false
	}
	if before != "" {
		// C++ writes a name's length before it, and may add more after it. The
		// digits of an enclosing name can run into that length.
		length := 0
		for digits := before[len(strings.TrimRight(before, "0123456789")):]; digits != ""; digits = digits[1:] {
			if n, _ := strconv.Atoi(digits); n > len(mark) && n-len(mark) <= len(rest) {
				length = n - len(mark)
				break
			}
		}
		if !strings.HasPrefix(before, "_Z") {
			return "", false
		}
		rest = rest[:length]
	}
	rest, _, _ = strings.Cut(rest, ".") // such as .lto_priv.0
	suite, name, found := strings.Cut(rest, "__test")
	if found {
		return suite + ".test" + name, true
	}
	suite, name, found = strings.Cut(rest, "__")
	return suite + "." + name, found
}

// Cases returns the ztest cases that Twister lists, as ztest names them.
// Twister drops the test_ that it requires of each name, and may put the
// scenario in front. Old versions give no suite, and then there are none.
func (s *Scenario) Cases() []string {
	var cases []string
	for _, identifier := range s.Identifiers {
		if rest, ok := strings.CutPrefix(identifier, s.ID()+"."); ok && (strings.Contains(rest, ".") || strings.Contains(s.ID(), ".")) {
			identifier = rest
		}
		if suite, name, ok := strings.Cut(identifier, "."); ok && identifier != s.ID() && !strings.Contains(name, ".") {
			cases = append(cases, suite+".test_"+name)
		}
	}
	return cases
}

// Identifier returns Twister's name for one of the scenario's ztest cases.
func (s *Scenario) Identifier(ztestCase string) string {
	suite, name, _ := strings.Cut(ztestCase, ".")
	short := strings.TrimSuffix(suite+"."+strings.Replace(name, "test_", "", 1), ".")
	if slices.Contains(s.Identifiers, s.ID()+"."+short) {
		return s.ID() + "." + short
	}
	return short
}
