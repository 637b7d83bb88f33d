package report

import (
	"cmp"
	"hash/maphash"
	"iter"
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
	for group := range spelledApart(rows) {
		if join(group) {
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

// spelledApart yields the rows of each signature that more than one id has. It
// sorts hashes, which takes a fraction of the time and memory that a map of every signature would.
func spelledApart(rows []rig.Result) iter.Seq[[]*rig.Result] {
	return func(yield func([]*rig.Result) bool) {
		var s signer
		seed, keys := maphash.MakeSeed(), make([]uint64, 0, len(rows)) // a hash above a row's place
		for i := range rows {
			if rows[i].Case != "" {
				keys = append(keys, maphash.Bytes(seed, s.bytes(&rows[i]))<<32|uint64(i))
			}
		}
		slices.Sort(keys)
		for start, end := 0, 0; start < len(keys); start = end {
			first, mixed := &rows[uint32(keys[start])], false
			for end = start + 1; end < len(keys) && keys[end]>>32 == keys[start]>>32; end++ {
				row := &rows[uint32(keys[end])]
				mixed = mixed || row.Case != first.Case || row.Suite != first.Suite
			}
			if !mixed {
				continue
			}
			groups := map[string][]*rig.Result{} // signatures may share a hash
			for _, key := range keys[start:end] {
				signature := s.sign(&rows[uint32(key)])
				groups[signature] = append(groups[signature], &rows[uint32(key)])
			}
			for _, group := range groups {
				if !yield(group) {
					return
				}
			}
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
func (s *signer) sign(row *rig.Result) string { return string(s.bytes(row)) }

// bytes is sign, but holds only until the next call.
func (s *signer) bytes(row *rig.Result) []byte {
	group, name := lastTwo(row.Case)
	if group == "" && !strings.ContainsAny(withoutTest(name), "_ ") {
		_, group = lastTwo(row.Suite)
	}
	s.buffer = appendPlain(appendPlain(s.buffer[:0], group), name)
	return s.buffer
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
