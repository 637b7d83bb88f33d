package report

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"hilrig/rig"
)

// lineUp gives one Key to the rows that different tools name differently, such
// as Fifo.Put, fifo.test_put and kernel.fifo.fifo.put. Ids with the same last
// two names are one case, unless that would join two cases that ran side by
// side: then the suite must agree as well.
func lineUp(rows []rig.Result) {
	type side struct{ run, target string }
	if !slices.ContainsFunc(rows, func(r rig.Result) bool { return r.Run != rows[0].Run || r.Target != rows[0].Target }) {
		return
	}
	// The rows of one signature are chained.
	last, before := make(map[string]int32, len(rows)), make([]int32, len(rows))
	var mixed []string // signatures of more than one id
	var s signer
	for i := range rows {
		if rows[i].Case == "" {
			continue
		}
		signature := s.sign(&rows[i])
		at := last[signature]
		if at > 0 && (rows[at-1].Case != rows[i].Case || rows[at-1].Suite != rows[i].Suite) {
			mixed = append(mixed, signature)
		}
		before[i], last[signature] = at, int32(i+1)
	}
	seen := map[side]*rig.Result{}
	join := func(group []*rig.Result) bool {
		clear(seen)
		for _, row := range group {
			if other := seen[side{row.Run, row.Target}]; other != nil && (other.Case != row.Case || other.Suite != row.Suite) {
				return false
			}
			seen[side{row.Run, row.Target}] = row
		}
		key := slices.MinFunc(group, preferred).ID()
		for _, row := range group {
			if row.ID() != key {
				row.Key = key
			}
		}
		return true
	}
	var group []*rig.Result
	for _, signature := range mixed {
		group = group[:0]
		for at := last[signature]; at > 0; at = before[at-1] {
			group = append(group, &rows[at-1])
		}
		if last[signature] = 0; len(group) == 0 || join(group) {
			continue
		}
		bySuite := map[string][]*rig.Result{}
		for _, row := range group {
			suite := string(appendPlain(nil, row.Suite))
			bySuite[suite] = append(bySuite[suite], row)
		}
		for _, part := range bySuite {
			join(part)
		}
	}
}

// preferred picks the spelling that names a line: one that --case takes, and then the first.
func preferred(a, b *rig.Result) int {
	if a.Imported != b.Imported {
		if b.Imported {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Suite, b.Suite), cmp.Compare(a.Case, b.Case))
}

// signer makes signatures, in a buffer that it reuses.
type signer struct{ buffer []byte }

// sign reduces a row's id to what tools agree on: its group and its name, without
// letter case, separators or the word "test". A lone word, or a position, is
// too little to go by, so the suite stands in as its group.
func (s *signer) sign(row *rig.Result) string {
	group, name := lastTwo(row.Case)
	if group == "" && !strings.ContainsAny(withoutTest(name), "_ ") {
		_, group = lastTwo(row.Suite)
	}
	s.buffer = appendPlain(appendPlain(s.buffer[:0], group), name)
	return string(s.buffer)
}

// lastTwo returns the last two names of a path. Parameters belong to their
// name, as in test_put[1.5], Put/0 and "put at 3.3 V".
func lastTwo(id string) (group, name string) {
	start := 0
	for i := 0; i < len(id)-1 && id[i] != '[' && id[i] != '(' && id[i] != ' '; i++ {
		if c, after := id[i], id[i+1]; (c == '.' || c == '/' || c == ':') && (after < '0' || after > '9') {
			if i > start {
				group = id[start:i]
			}
			start = i + 1
		}
	}
	return group, id[start:]
}

func withoutTest(name string) string {
	for _, prefix := range []string{"test_", "Test_", "DISABLED_", "Test"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok && rest != "" && (prefix != "Test" || rest[0] < 'a') {
			name = rest
		}
	}
	for _, suffix := range []string{"_tests", "_test", "Tests", "Test"} {
		if rest, ok := strings.CutSuffix(name, suffix); ok && rest != "" {
			return rest
		}
	}
	return name
}

// appendPlain drops what separates words. Between digits it stays, since 1_23 is not 12_3.
func appendPlain(b []byte, name string) []byte {
	name = withoutTest(name)
	for i, r := range name {
		if r == '_' || r == ' ' || r == '-' {
			if beforeDigit := i+1 < len(name) && unicode.IsDigit(rune(name[i+1])); !beforeDigit || r != '-' && (i == 0 || !unicode.IsDigit(rune(name[i-1]))) {
				continue
			}
		}
		b = utf8.AppendRune(b, unicode.ToLower(r))
	}
	return b
}
