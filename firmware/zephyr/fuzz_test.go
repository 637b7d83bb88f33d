package zephyr

import (
	"strings"
	"testing"
)

func FuzzCoverage(f *testing.F) {
	f.Add(CoverageStart + "\n*/a/b.gcda<61646367\n" + CoverageEnd)
	f.Fuzz(func(t *testing.T, console string) {
		err := ReadCoverage(strings.NewReader(console), func(_ string, data []byte) error {
			if len(data) == 0 || len(data)%4 != 0 {
				t.Errorf("saved %x", data)
			}
			return nil
		})
		if err == nil && !strings.Contains(console, CoverageEnd) {
			t.Error("a dump with no end was accepted")
		}
	})
}

func FuzzPatternsAndSymbols(f *testing.F) {
	f.Add(`(?P<n>\d{,3})\Z`, "12\n_ZL28z_ztest_unit_test__a__test_b")
	f.Fuzz(func(t *testing.T, python, text string) {
		_, refused := GoPattern(python)
		if _, err := (&Record{Regex: []string{python}, AsJSON: []string{"n"}, Merge: true}).Extract(strings.NewReader(text)); (err == nil) != (refused == nil) {
			t.Errorf("%v, but the pattern gave %v", err, refused)
		}
		if name, ok := caseOfSymbol(text[strings.IndexByte(text, '\n')+1:]); ok && !strings.Contains(name, ".") {
			t.Errorf("the case %q has no suite", name)
		}
	})
}
