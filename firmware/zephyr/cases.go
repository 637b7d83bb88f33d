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

// Cases returns the ztest cases that Twister lists, as SUITE.CASE. Twister
// drops a name's test_, and may put the scenario in front. Old versions give
// no suite, and then there are none.
func (s *Scenario) Cases() []string {
	var cases []string
	for _, identifier := range s.Identifiers {
		name, _ := strings.CutPrefix(identifier, s.ID()+".")
		if strings.Count(name, ".") == 1 && identifier != s.ID() {
			cases = append(cases, name)
		}
	}
	slices.Sort(cases)
	return cases
}
